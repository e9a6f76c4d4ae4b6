// What a bundle says about where its code came from: enough for stack traces, and nothing about the
// machine that built it.

import { BUNDLE_FILE } from "./tools.js";

/** The way from the agent to a `node_modules` outside its folder. */
const WAY_TO_PACKAGES = /^(?:\.\.\/|\/).*?(?<=\/)(?=node_modules\/)/;

/**
 * esbuild names each module by its path, in a comment and as a key.
 * @param {string} code
 * @param {string[]} inputs
 */
export function withoutMachinePaths(code, inputs) {
  const ways = new Set(inputs.flatMap((input) => WAY_TO_PACKAGES.exec(input) ?? []));
  return [...ways].reduce(
    (rest, way) =>
      rest
        .replaceAll(`// ${way}node_modules/`, "// node_modules/")
        .replaceAll(`"${way}node_modules/`, '"node_modules/'),
    code,
  );
}

/**
 * Recasts a source map so that the guest can read one line of it without decoding those before.
 * @param {{sources: string[], mappings: string}} map
 * @param {NodeJS.Require} require
 * @returns {import("../src/runtime/stack.js").Origins}
 */
export function originsOf(map, require) {
  const sources = map.sources.map((source) => source.replace(WAY_TO_PACKAGES, ""));
  const isAuthors = sources.map((source) => !/^islet-sdk:|node_modules\//.test(source));
  /** @type {[column: number, source: number, line: number, column: number][][]} */
  const lines = require("@jridgewell/sourcemap-codec").decode(map.mappings);
  const rows = lines.map((segments) =>
    segments
      // For a package the line is enough, and its columns would be most of the table.
      .filter(([, source, line], at) => isAuthors[source] || line !== segments[at - 1]?.[2])
      .map((segment) => segment.slice(0, 4))
      .join(),
  );
  return { file: BUNDLE_FILE, sources, table: rows.join("\n") };
}
