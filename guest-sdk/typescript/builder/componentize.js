// Makes a component: a snapshot of one bundle or, given none, the runtime that evaluates any bundle.

import { cp, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { tuneBindings } from "./bindings.js";
import { BUNDLE_FILE, runJob } from "./tools.js";

/**
 * @typedef {object} Job
 * @property {string} tools The folder with the builder's packages.
 * @property {string} wit The folder with the agent world.
 * @property {string} devWit The folder with the interface that supplies a bundle at run time.
 * @property {string | null} bundle
 * @property {string} component Where to write the component.
 */

const INTERFACES = ["calls", "llm", "http", "tools", "stream", "report"];
const IMPORTS = INTERFACES.map((name) => `import * as $${name} from "islet:agent/${name}@0.1.0";`);
const BINDINGS = `{ ${INTERFACES.map((name) => `${name}: { ...$${name} }`).join(", ")} }`;

const SLOW_START =
  "the agent's modules could not be evaluated ahead of time, so each run starts more slowly; keep " +
  "randomness, clocks, timers, fetch and console out of their top level";

const DEV_WORLD = `package islet:agent@0.1.0;
world dev { include agent; import islet:dev/source@0.1.0; }`;

const DEV_RUNTIME = `${IMPORTS.join("")}
import { read } from "islet:dev/source@0.1.0";
const source = () => new TextDecoder().decode(read()) + "\\n//# sourceURL=${BUNDLE_FILE}";
const start = () => (0, eval)(source())(${BINDINGS});
const call = (name) => (...args) => {
  try {
    return start()[name](...args);
  } catch (error) {
    const line = source().split("\\n")[error.lineNumber - 1]?.trim().slice(0, 200);
    return { tag: "err", val: "the engine cannot read the agent's code: " + error + "\\n" + line };
  }
};
export const guest = { metadata: call("metadata"), execute: call("execute") };`;

await runJob(async (/** @type {Job} */ job) => {
  const componentize = await loadComponentizer(job.tools);
  const scratch = await mkdtemp(join(tmpdir(), "islet-"));
  try {
    // The engine sees this folder as its root, and gets no environment.
    process.chdir(scratch);
    await cp(job.wit, "wit", { recursive: true, dereference: true });
    await cp(job.devWit, "wit/deps/dev", { recursive: true, dereference: true });
    await writeFile("wit/dev.wit", DEV_WORLD);
    const component = job.bundle
      ? await snapshot(componentize, await readFile(job.bundle, "utf8"))
      : await componentize("dev", "islet-runtime.js", DEV_RUNTIME);
    await writeFile(job.component, component);
  } finally {
    process.chdir(tmpdir());
    await rm(scratch, { recursive: true });
  }
});

/** @typedef {(world: string, file: string, source: string) => Promise<Uint8Array>} Componentize */

/**
 * Evaluates the agent's modules into the snapshot, unless that would freeze what should be fresh.
 * @param {Componentize} componentize
 * @param {string} bundle
 */
async function snapshot(componentize, bundle) {
  const deferred = `export const guest = ${bundle}(${BINDINGS});\n${IMPORTS.join("")}`;
  const preloaded = `${deferred}\nif (!(await guest.preload())) throw new Error("not repeatable");`;
  try {
    return await componentize("agent", BUNDLE_FILE, preloaded);
  } catch {
    // Whatever went wrong with the agent shows when it is loaded, as it does in the other form.
    console.log(SLOW_START);
    return await componentize("agent", BUNDLE_FILE, deferred);
  }
}

/**
 * @param {string} tools
 * @returns {Promise<Componentize>}
 */
async function loadComponentizer(tools) {
  const folder = join(tools, "node_modules/@bytecodealliance/componentize-js");
  const load = (/** @type {string} */ path) => import(pathToFileURL(join(folder, path)).href);
  const { componentize } = await load("src/componentize.js");
  const { splicer } = await load("lib/spidermonkey-embedding-splicer.js");
  const { spliceBindings } = splicer;
  splicer.spliceBindings = (/** @type {unknown[]} */ ...args) => {
    const spliced = spliceBindings(...args);
    return { ...spliced, jsBindings: tuneBindings(spliced.jsBindings) };
  };
  return async (worldName, file, source) => {
    await writeFile(file, source);
    const built = await componentize({
      sourcePath: join(process.cwd(), file),
      witPath: "wit",
      worldName,
      disableFeatures: ["http", "fetch-event"],
    });
    return built.component;
  };
}
