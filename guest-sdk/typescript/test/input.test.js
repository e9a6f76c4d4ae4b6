import assert from "node:assert/strict";
import test from "node:test";
import { parseInput } from "islet-sdk";
import { testContext } from "islet-sdk/testing";
import * as z from "zod";

const Trip = z.object({ city: z.string(), days: z.number().default(1) });
const Options = z.object({ limit: z.number().default(10) });
const parse = (prompt, schema, input) => parseInput(prompt, schema, testContext({ input }).input);

test("the first candidate that fits wins", async () => {
  const cityIn = async (prompt, input) => (await parse(prompt, Trip, input)).city;
  const prompt = 'Facts {"date": 1}, {"config": {"city": "wrapped"}} and {"city": "later"}';
  const document = { city: "document" };
  assert.equal(
    await cityIn(prompt, { city: "raw", config: { city: "config", document } }),
    "config",
  );
  assert.equal(await cityIn(prompt, { city: "raw", config: { document } }), "document");
  assert.equal(await cityIn(prompt, { city: "raw" }), "raw");
  assert.equal(await cityIn(prompt, {}), "wrapped");
});

test("with only optional fields, an object that has one beats any that has none", async () => {
  assert.deepEqual(await parse('{"other": 1} {"config": {"limit": 3}}', Options), { limit: 3 });
  assert.deepEqual(await parse('{"other": 1}', Options), { limit: 10 });
  assert.deepEqual(await parse("no object", Options), { limit: 10 });
});

test("a mistake in the real input is reported, not passed over for defaults", async () => {
  await assert.rejects(parse('{"limit": "3"}', Options), {
    kind: "decode",
    message: /limit: .*number/,
  });
  await assert.rejects(parse('{"limit": 3,}', Options), /JSON syntax/);
});

test("the error is about the nearest candidate", async () => {
  await assert.rejects(
    parse('{"a": 1} {"city": "Rome", "days": "2"} {"b": 2}', Trip),
    /fails at days:/,
  );
  await assert.rejects(parse("just words", Trip), /no JSON object with its fields \(city, days\)/);
});

test("a tagged union dispatches on the operation", async () => {
  const Operation = z.discriminatedUnion("operation", [
    z.object({ operation: z.literal("get"), id: z.number() }),
    z.object({ operation: z.literal("list") }),
  ]);
  const prompt = '{"operation": "get"} {"operation": "list"}';
  assert.deepEqual(await parse(prompt, Operation), { operation: "list" });
});

test("a schema needs no JSON Schema, and may be asynchronous", async () => {
  const bare = {
    "~standard": { validate: (value) => Options.parseAsync(value).then((v) => ({ value: v })) },
  };
  assert.deepEqual(await parse('{"other": 1} {"limit": 3}', bare), { limit: 3 });
});

test("a schema may rename keys before it checks them", async () => {
  const Renamed = z.preprocess(({ town }) => ({ city: town }), Trip);
  assert.deepEqual(await parse('Go to {"town": "Rome"}', Renamed), { city: "Rome", days: 1 });
});

test("get and require look in config first", () => {
  const { input } = testContext({ input: { a: 1, b: 2, config: { a: null } } });
  assert.deepEqual(
    [input.get("a"), input.require("b"), input.get("toString")],
    [null, 2, undefined],
  );
  assert.throws(() => input.require("c"), /lacks c; it has a, b, config/);
});

test("artifacts are found at any depth, once each, and read", async () => {
  const step = {
    artifactRefs: [{ id: "a" }, { artifactId: "b" }],
    artifactContent: { artifactRef: { id: "c" } },
  };
  const { input } = testContext({
    input: {
      artifactRef: { id: "a", type: "file", summary: "s" },
      config: { steps: [step], one: { artifactRef: { id: "a" } } },
    },
    tools: {
      get_artifact: ({ artifactId }) => ({ contents: artifactId === "a" ? "[1]" : "text" }),
    },
  });
  assert.deepEqual(input.artifactRefs(), [
    { id: "a", type: "file", summary: "s" },
    { id: "b", type: "Artifact", summary: "" },
  ]);
  assert.deepEqual(await input.artifactJson(), [[1], "text"]);
  assert.deepEqual(await input.artifactJson("one"), [1]);
  await assert.rejects(input.artifactJson("none"), /refers to no artifact/);
});
