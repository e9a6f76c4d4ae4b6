// Starts the JavaScript engine on one module, inside Node, which needs no wait for a compiler. The
// engine sees none of this machine, and the same clock and randomness each time, so equal modules
// leave equal memories.

import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { BUNDLE_FILE, importFrom } from "./tools.js";

const INITIALIZER = "initializer.js";
const ARGUMENTS = `--initializer-script-path ${INITIALIZER} ${BUNDLE_FILE}`;
/** Most of the engine's code never runs here, and the rest runs briefly. These make it four times as quick. */
const V8_FLAGS = "--wasm-lazy-validation --no-wasm-dynamic-tiering --no-wasm-tier-up";
const NANOSECONDS_PER_READING = 1000n;

/**
 * Gives a function from a module's source to the engine's memory once it has run. That function
 * throws what the engine printed, if the module fails.
 * @param {string} tools The folder with the builder's packages.
 * @param {string} template The folder that `template.js` filled.
 * @returns {Promise<(source: string) => Uint8Array>}
 */
export async function loadEngine(tools, template) {
  const shim = await importFrom(tools, "@bjorn3/browser_wasi_shim/dist/index.js");
  setFlagsFromString(V8_FLAGS);
  const engine = await WebAssembly.compile(await readFile(join(template, "engine.wasm")));
  /** @type {import("./template.js").EngineSettings} */
  const settings = JSON.parse(await readFile(join(template, "engine.json"), "utf8"));
  const file = (/** @type {string} */ text) => new shim.File(Buffer.from(text), { readonly: true });

  return (source) => {
    let printed = "";
    const output = () =>
      shim.ConsoleStdout.lineBuffered((/** @type {string} */ line) => {
        printed += `${line}\n`;
      });
    const root = new shim.PreopenDirectory("/", [
      [INITIALIZER, file(settings.initializer)],
      [BUNDLE_FILE, file(source)],
    ]);
    const streams = [new shim.OpenFile(file(ARGUMENTS)), output(), output(), root];
    const wasi = new shim.WASI([], settings.variables, streams, { debug: false });
    const memory = () => /** @type {WebAssembly.Memory} */ (instance.exports.memory).buffer;
    const preview1 = { ...wasi.wasiImport, ...fixedInputs(memory) };
    const instance = new WebAssembly.Instance(engine, importsOf(engine, preview1));
    const call = (/** @type {string} */ name) => /** @type {Function} */ (instance.exports[name])();
    try {
      wasi.initialize(instance);
      call("componentize.wizer");
      // Checking allocates, so the memory is taken first.
      const taken = new Uint8Array(memory().slice(0));
      if (call("check_init") === 0) return taken;
    } catch (error) {
      printed += String(error);
    }
    throw new Error(`the engine cannot start the agent's code:\n${printed}`);
  };
}

/** @param {() => ArrayBuffer} memory */
function fixedInputs(memory) {
  let [readings, draws] = [0n, 0];
  return {
    /** @type {(clock: number, precision: bigint, at: number) => number} */
    clock_time_get(_clock, _precision, at) {
      new DataView(memory()).setBigUint64(at, ++readings * NANOSECONDS_PER_READING, true);
      return 0;
    },
    /** @type {(at: number, length: number) => number} */
    random_get(at, length) {
      const hash = createHash("shake128", { outputLength: length }).update(String(draws++));
      new Uint8Array(memory()).set(hash.digest(), at);
      return 0;
    },
  };
}

/**
 * Every import but WASI's first preview needs a host, which only a run has.
 * @param {WebAssembly.Module} engine
 * @param {WebAssembly.ModuleImports} preview1
 */
function importsOf(engine, preview1) {
  /** @type {Record<string, WebAssembly.ModuleImports>} */
  const imports = {};
  for (const { module, name } of WebAssembly.Module.imports(engine)) {
    imports[module] ??= {};
    imports[module][name] = () => {
      throw new Error(`${module} ${name} is not available during the build`);
    };
  }
  return { ...imports, wasi_snapshot_preview1: preview1 };
}
