// The conformance cases for typed input, which every SDK's tests read.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { parseInput } from "islet-sdk";
import { testContext } from "islet-sdk/testing";
import * as z from "zod";
import { encodeJson } from "../dist/json.js";

const TABLE = new URL("../../../tests/conformance/cases/typed-input.json", import.meta.url);
const TYPES = {
  order: z.object({ item: z.string(), quantity: z.int() }),
  options: z.object({ limit: z.int().default(10), sort: z.string().default("asc") }),
  operation: z.discriminatedUnion("operation", [
    z.object({ operation: z.literal("add"), a: z.int(), b: z.int() }),
    z.object({ operation: z.literal("negate"), value: z.int() }),
  ]),
  prices: z.record(z.string(), z.number()),
};

function spelled(text) {
  if (text.$join) return text.$join.map(spelled).join("");
  return text.$repeat ? text.$repeat[0].repeat(text.$repeat[1]) : text;
}

const { cases } = JSON.parse(readFileSync(TABLE, "utf8"));
for (const { name, steps, prompt = "", context, expect } of cases) {
  test(name, async () => {
    const { input } = testContext({ input: context?.input });
    const parsed = parseInput(spelled(prompt), TYPES[steps[0].read], input);
    if (expect.data) {
      assert.deepEqual([JSON.parse(encodeJson(await parsed, "the data"))], expect.data);
    } else {
      await assert.rejects(parsed, ({ kind, message }) => {
        assert.equal(kind, "decode");
        for (const part of expect.error.$contains) assert.ok(message.includes(part), message);
        return true;
      });
    }
  });
}
