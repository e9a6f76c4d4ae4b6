import assert from "node:assert/strict";
import test from "node:test";
import fc from "fast-check";
import { objectSpans } from "../dist/scan.js";

const SEEDED = { seed: 20260102, numRuns: 2000 };

const textOf = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 30 });
const awkward = textOf("{", "}", '"', "\\", "`", "\n", " ", ":", ",", "a", "é", "🦀", '{"');
const { object } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    awkward,
    fc.integer(),
    fc.array(tie("value"), { maxLength: 3 }),
    tie("object"),
  ),
  object: fc.dictionary(awkward, tie("value"), { minKeys: 1, maxKeys: 3 }),
}));
const json = fc
  .tuple(object, fc.constantFrom(0, 2))
  .map(([value, indent]) => JSON.stringify(value, null, indent));
const spans = (text) => [...objectSpans(text)];

/** The rule itself, from each brace in turn and with no memory, so in quadratic time. */
function slowSpans(text) {
  const token = /"(?:[^"\\\n]|\\[^\n])*"(?=[,:\]} \t\r\n])|[^"\\`]/y;
  const found = [];
  for (let start = 0; start < text.length; start++) {
    if (!/^\{[ \t\r\n]*"/.test(text.slice(start))) continue;
    token.lastIndex = start;
    let depth = 0;
    for (let next = token.exec(text); next; next = token.exec(text)) {
      depth += { "{": 1, "}": -1 }[next[0]] ?? 0;
      if (depth > 0) continue;
      found.push(text.slice(start, token.lastIndex));
      start = token.lastIndex - 1;
      break;
    }
  }
  return found;
}

test("any text gives what the slow and plain rule gives", () => {
  const pieces = fc.array(fc.oneof(awkward, json, fc.constantFrom('{"a": ', '"}')), {
    maxLength: 8,
  });
  fc.assert(
    fc.property(pieces, (parts) =>
      assert.deepEqual(spans(parts.join("")), slowSpans(parts.join(""))),
    ),
    SEEDED,
  );
});

test("objects among stray braces, or among stray quotes, are found whole and in order", () => {
  const prose = fc.oneof(textOf("{", "}", "word", " ", "\n"), textOf('"', "word", " ", "\n", "\\"));
  fc.assert(
    fc.property(fc.array(fc.tuple(prose, json), { maxLength: 4 }), (pairs) => {
      assert.deepEqual(
        spans(pairs.flat().join("")),
        pairs.map(([, text]) => text),
      );
    }),
    SEEDED,
  );
});

test("a fenced object is found whatever surrounds it", () => {
  fc.assert(
    fc.property(awkward, json, awkward, (before, text, after) =>
      spans(`${before}\n\`\`\`json\n${text}\n\`\`\`\n${after}`).includes(text),
    ),
    SEEDED,
  );
});

test("megabytes of unclosed openings do not hide the object after them", () => {
  // A quadratic scan would take hours over each.
  for (const unit of ["{", '{"', '{"a":', '{"a":"{ ', '{"\\"', '{ \\"', '{"a":{"b":1},', "{ "]) {
    assert.equal(spans(`${unit.repeat(500_000)}\n{"k": 1}`).at(-1), '{"k": 1}', unit);
  }
});
