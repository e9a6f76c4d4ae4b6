// Makes what every component of this SDK has in common. `snapshot.js` makes the memory that tells them apart.

import { cp, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { tuneBindings } from "./bindings.js";
import { BUNDLE_FILE, importFrom, runJob } from "./tools.js";

/**
 * @typedef {object} Job
 * @property {string} tools The folder with the builder's packages.
 * @property {string} wit The folder with the agent world.
 * @property {string} devWit The folder with the interface that supplies a bundle at run time.
 * @property {string} template Where to write `component.wasm`, `engine.wasm` and `engine.json`.
 */

/**
 * What `engine.wasm` needs to start, besides the agent's module.
 * @typedef {{initializer: string, variables: string[]}} EngineSettings
 */

/**
 * @typedef {object} Spliced
 * @property {Uint8Array} wasm
 * @property {string} jsBindings
 * @property {[string, {params: string[], paramptr: boolean, ret?: string, retptr: boolean, retsize: number}][]} exports
 * @property {[string, string, number][]} imports
 */

const PACKAGE = "@bytecodealliance/componentize-js";
const WORLD = `package islet:agent@0.1.0;
world runtime { include agent; export islet:dev/source@0.1.0; }`;
const PLACEHOLDER =
  "export const guest = { metadata() {}, execute() {} }, source = { mount() {} };";

await runJob(async (/** @type {Job} */ job) => {
  const scratch = await mkdtemp(join(tmpdir(), "islet-"));
  try {
    process.chdir(scratch);
    await cp(job.wit, "wit", { recursive: true, dereference: true });
    await cp(job.devWit, "wit/deps/dev", { recursive: true, dereference: true });
    await writeFile("wit/runtime.wit", WORLD);
    await writeFile(BUNDLE_FILE, PLACEHOLDER);
    const { component, spliced } = await componentize(job.tools);
    /** @type {EngineSettings} */
    const settings = { initializer: spliced.jsBindings, variables: variablesOf(spliced) };
    await writeFile(join(job.template, "component.wasm"), component);
    await writeFile(join(job.template, "engine.wasm"), spliced.wasm);
    await writeFile(join(job.template, "engine.json"), JSON.stringify(settings));
  } finally {
    process.chdir(tmpdir());
    await rm(scratch, { recursive: true });
  }
});

/**
 * Gives the component, and the engine as it was before it started.
 * @param {string} tools
 * @returns {Promise<{component: Uint8Array, spliced: Spliced}>}
 */
async function componentize(tools) {
  const { componentize } = await importFrom(tools, `${PACKAGE}/src/componentize.js`);
  const { splicer } = await importFrom(tools, `${PACKAGE}/lib/spidermonkey-embedding-splicer.js`);
  const { spliceBindings } = splicer;
  /** @type {Spliced | undefined} */
  let spliced;
  splicer.spliceBindings = (/** @type {unknown[]} */ ...args) => {
    const original = spliceBindings(...args);
    spliced = { ...original, jsBindings: tuneBindings(original.jsBindings) };
    return spliced;
  };
  const { component } = await componentize({
    sourcePath: join(process.cwd(), BUNDLE_FILE),
    witPath: "wit",
    worldName: "runtime",
    disableFeatures: ["http", "fetch-event"],
  });
  if (!spliced) throw new Error("ComponentizeJS made no bindings");
  return { component, spliced };
}

/**
 * The engine learns the world's functions from its environment.
 * @param {Spliced} spliced
 */
function variablesOf({ exports, imports }) {
  const indirect = (/** @type {boolean} */ isPointer) => (isPointer ? "*" : "");
  return [
    "DEBUG=",
    "FEATURE_CLOCKS=1",
    "SOURCE_NAME=source.js",
    `EXPORT_CNT=${exports.length}`,
    ...exports.flatMap(([name, type], at) => [
      `EXPORT${at}_NAME=${name}`,
      `EXPORT${at}_ARGS=${indirect(type.paramptr)}${type.params.join()}`,
      `EXPORT${at}_RET=${indirect(type.retptr)}${type.ret ?? ""}`,
      `EXPORT${at}_RETSIZE=${type.retsize}`,
    ]),
    `IMPORT_CNT=${imports.length}`,
    ...imports.flatMap(([, name, count], at) => [
      `IMPORT${at}_NAME=${name}`,
      `IMPORT${at}_ARGCNT=${count}`,
    ]),
  ];
}
