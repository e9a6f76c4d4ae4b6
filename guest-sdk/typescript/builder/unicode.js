// The build's half of `src/runtime/unicode.ts`. Node has the tables that the agent's engine lacks.

/** Where the surrogates start and end: they are no characters, and would pair up in a string. */
const [GAP_START, GAP_END] = [0xd800, 0xe000];
const CODE_POINTS = 0x110000;
const BLOCK = 0x800;

/**
 * The characters of each `\p{...}` and `\P{...}` that `code` mentions.
 * @param {string} code
 * @returns {import("../src/runtime/unicode.js").UnicodeClasses}
 */
export function unicodeClassesIn(code) {
  const names = [...new Set(code.match(/\\[pP]\{[\w=]+\}/g))].filter(isClass);
  const everything = names.length > 0 ? allCharacters() : "";
  return Object.fromEntries(names.map((name) => [name, rangesOf(name, everything)]));
}

/** @param {string} name */
function isClass(name) {
  try {
    return Boolean(new RegExp(name, "u"));
  } catch {
    return false;
  }
}

function allCharacters() {
  const blocks = [];
  const block = new Array(BLOCK);
  for (let start = 0; start < CODE_POINTS; start += BLOCK) {
    if (start >= GAP_START && start < GAP_END) continue;
    for (let at = 0; at < BLOCK; at++) block[at] = start + at;
    blocks.push(String.fromCodePoint(...block));
  }
  return blocks.join("");
}

/**
 * @param {string} name
 * @param {string} everything
 */
function rangesOf(name, everything) {
  const escaped = (/** @type {string} */ text) => `\\u{${text.codePointAt(0)?.toString(16)}}`;
  const runs = everything.match(new RegExp(`${name}+`, "gu")) ?? [];
  return runs.map((run) => `${escaped(run)}-${escaped([...run.slice(-2)].at(-1) ?? "")}`).join("");
}
