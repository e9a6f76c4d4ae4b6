// Bundles an agent, its packages and the SDK into one JavaScript expression: a function from the
// component's imports to its exports. A snapshot embeds it, and the development runtime evaluates it.

import { readFile, writeFile } from "node:fs/promises";
import { isBuiltin } from "node:module";
import { posix, resolve } from "node:path";
import { originsOf, withoutMachinePaths } from "./origins.js";
import { requireFrom, runJob } from "./tools.js";
import { unicodeClassesIn } from "./unicode.js";

/**
 * @typedef {object} Job
 * @property {string} tools The folder with the builder's packages.
 * @property {string} root The agent's folder.
 * @property {string} entry The agent's module, relative to `root`.
 * @property {string | null} packages A `node_modules` with what the project has not installed.
 * @property {{version?: string, description?: string}} defaults
 * @property {string} bundle Where to write the bundle.
 * @property {string} inputs Where to write the JSON list of the files that went into it.
 */

const SDK = "islet-sdk";
const META = JSON.stringify({ url: "file:///agent.js" });

await runJob(async (/** @type {Job} */ job) => {
  const require = requireFrom(job.tools);
  /** @type {typeof import("esbuild")} */
  const esbuild = require("esbuild");
  const built = await esbuild.build(options(job)).catch(async (failure) => {
    if (!failure.errors) throw failure;
    const messages = await esbuild.formatMessages(failure.errors.map(explain), { kind: "error" });
    throw new Error(messages.join("").trimEnd());
  });
  const [map = "", code = ""] = built.outputFiles.map((file) => file.text);
  const inputs = Object.keys(built.metafile.inputs);
  const body = withoutMachinePaths(code, inputs);
  const origins = originsOf(JSON.parse(map), require);
  const tables = JSON.stringify({ origins, unicode: unicodeClassesIn(code) });
  // The body starts on the first line, where its map has it.
  const start = `function ($bindings, $tables, $meta, $guest) { "use strict"; ${body}\nreturn $guest; }`;
  await writeFile(job.bundle, `((bindings) => (${start})(bindings, ${tables}, ${META}))`);
  const files = inputs.filter((input) => !input.startsWith(`${SDK}:`));
  await writeFile(job.inputs, JSON.stringify(files.map((file) => resolve(job.root, file))));
});

/**
 * @param {Job} job
 * @returns {import("esbuild").BuildOptions & {metafile: true, write: false}}
 */
function options(job) {
  // `import()` makes esbuild put the agent's modules in a function, to run when the guest chooses.
  const load = `() => import(${JSON.stringify(`./${job.entry}`)})`;
  const contents = `
    import { createGuest } from "${SDK}/runtime/guest";
    const project = { load: ${load}, defaults: ${JSON.stringify(job.defaults)} };
    $guest = createGuest(project, $bindings, $tables);`;
  return {
    stdin: { contents, resolveDir: job.root, sourcefile: `${SDK}:entry` },
    absWorkingDir: job.root,
    nodePaths: job.packages ? [job.packages] : [],
    plugins: [embeddedSdk()],
    bundle: true,
    format: "esm",
    platform: "browser",
    conditions: ["worker", "module"],
    target: "es2024",
    supported: {
      "dynamic-import": false,
      "regexp-sticky-and-unicode-flags": false,
      "regexp-set-notation": false,
      hashbang: false,
    },
    define: { "process.env.NODE_ENV": '"production"', "import.meta": "$meta" },
    loader: { ".md": "text" },
    legalComments: "eof",
    sourcemap: "external",
    sourcesContent: false,
    outfile: "bundle.js",
    metafile: true,
    write: false,
    logLevel: "silent",
  };
}

/**
 * Resolves `islet-sdk` to the copy beside this script, whatever the project has installed.
 * @returns {import("esbuild").Plugin}
 */
function embeddedSdk() {
  const module = (/** @type {string} */ path) => ({ path, namespace: SDK, sideEffects: false });
  return {
    name: SDK,
    setup(build) {
      build.onResolve({ filter: /^islet-sdk(\/testing|\/runtime\/guest)?$/ }, ({ path }) =>
        module(`${path.slice(SDK.length + 1) || "index"}.ts`),
      );
      build.onResolve({ filter: /^\./, namespace: SDK }, ({ path, importer }) =>
        module(posix.join(importer, "..", path.replace(/\.js$/, ".ts"))),
      );
      build.onLoad({ filter: /./, namespace: SDK }, async ({ path }) => ({
        contents: await readFile(new URL(`../src/${path}`, import.meta.url)),
        loader: "ts",
      }));
    },
  };
}

/**
 * esbuild's advice is for its own users: an agent cannot mark a module as external.
 * @param {import("esbuild").Message} message
 * @returns {import("esbuild").PartialMessage}
 */
function explain(message) {
  const name = /^Could not resolve "(.+)"$/.exec(message.text)?.[1];
  if (name === undefined) return message;
  if (isBuiltin(name)) {
    const advice =
      "An agent has no files, processes or sockets. Use ctx.http or fetch, ctx.tools, and the " +
      "web's globals such as crypto and TextEncoder, or a package that runs in browsers.";
    const text = `"${name}" is built into Node, which an agent does not run on`;
    return { ...message, text, notes: [{ text: advice }] };
  }
  const advice = 'Add the package to "dependencies" in package.json, and Islet installs it.';
  return { ...message, notes: /^[./]/.test(name) ? [] : [{ text: advice }] };
}
