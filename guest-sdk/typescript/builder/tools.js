// The builder's packages are installed apart from these scripts, so that a new SDK needs no new install.

import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

/**
 * @param {string} tools The folder in which this folder's package.json is installed.
 * @returns {NodeJS.Require}
 */
export function requireFrom(tools) {
  return createRequire(join(tools, "package.json"));
}

/**
 * @param {string} tools
 * @param {string} path A package's name, and a module's path in it.
 * @returns {Promise<any>}
 */
export function importFrom(tools, path) {
  return import(pathToFileURL(join(tools, "node_modules", path)).href);
}

/**
 * Runs `main` on the JSON job in the first argument. A failure is a message and exit status 1.
 * @template Job
 * @param {(job: Job) => Promise<void>} main
 */
export async function runJob(main) {
  try {
    await main(JSON.parse(process.argv[2] ?? ""));
  } catch (error) {
    console.error(error instanceof Error ? error.message : error);
    process.exitCode = 1;
  }
}

/** The name that the engine has for a bundle in stack traces. */
export const BUNDLE_FILE = "islet-bundle.js";
