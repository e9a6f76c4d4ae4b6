// Makes a component's memory: that of one bundle or, given none, of the runtime that evaluates any bundle.

import { readFile, writeFile } from "node:fs/promises";
import { loadEngine } from "./engine.js";
import { BUNDLE_FILE, runJob } from "./tools.js";

/**
 * @typedef {object} Job
 * @property {string} tools The folder with the builder's packages.
 * @property {string} template The folder that `template.js` filled.
 * @property {string | null} bundle
 * @property {string} memory Where to write the memory.
 */

const INTERFACES = ["calls", "llm", "http", "tools", "stream", "report"];
const IMPORTS = INTERFACES.map((name) => `import * as $${name} from "islet:agent/${name}@0.1.0";`);
const BINDINGS = `{ ${INTERFACES.map((name) => `${name}: { ...$${name} }`).join(", ")} }`;

const SLOW_START =
  "the agent's modules could not be evaluated ahead of time, so each run starts more slowly; keep " +
  "randomness, clocks, timers, fetch and console out of their top level";

const DEV_RUNTIME = `${IMPORTS.join("")}
let code;
const mount = (bundle) => {
  code = new TextDecoder().decode(bundle) + "\\n//# sourceURL=${BUNDLE_FILE}";
};
const call = (name) => (...args) => {
  try {
    return (0, eval)(code)(${BINDINGS})[name](...args);
  } catch (error) {
    const line = code.split("\\n")[error.lineNumber - 1]?.trim().slice(0, 200);
    return { tag: "err", val: "the engine cannot read the agent's code: " + error + "\\n" + line };
  }
};
export const source = { mount }, guest = { metadata: call("metadata"), execute: call("execute") };`;

await runJob(async (/** @type {Job} */ job) => {
  const start = await loadEngine(job.tools, job.template);
  const memory = job.bundle
    ? snapshot(start, await readFile(job.bundle, "utf8"))
    : start(DEV_RUNTIME);
  await writeFile(job.memory, memory);
});

/**
 * Evaluates the agent's modules into the memory, unless that would freeze what should be fresh.
 * @param {(source: string) => Uint8Array} start
 * @param {string} bundle
 */
function snapshot(start, bundle) {
  const deferred = `export const guest = ${bundle}(${BINDINGS}), source = { mount() {} };\n${IMPORTS.join("")}`;
  try {
    return start(`${deferred}\nif (!(await guest.preload())) throw new Error("not repeatable");`);
  } catch {
    // Whatever went wrong with the agent shows when it is loaded, as it does in the other form.
    const memory = start(deferred);
    console.log(SLOW_START);
    return memory;
  }
}
