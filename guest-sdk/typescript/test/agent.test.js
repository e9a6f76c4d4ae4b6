import assert from "node:assert/strict";
import test from "node:test";
import fc from "fast-check";
import { agent, ok } from "islet-sdk";
import { testContext } from "islet-sdk/testing";
import * as z from "zod";
import { encodeJson } from "../dist/json.js";
import { lowerMetadata } from "../dist/metadata.js";

const run = (handler, options = {}) => agent({ id: "a", ...options }, handler).run("prompt");

test("outside the host calls say what to do, there are no tools, and the stream is silent", async () => {
  const result = await run(async (_, { llm, http, tools, stream }) => {
    stream.progress("unheard");
    for (const call of [llm.generate("hi"), http.fetch("https://a.test"), tools.call("t")].map(
      (c) => c.catch((e) => e),
    )) {
      assert.equal((await call).kind, "unsupported");
      assert.match((await call).message, /testContext/);
    }
    return ok(await tools.list());
  });
  assert.deepEqual(result.data, []);
});

test("anything thrown is an err", async () => {
  for (const [thrown, message] of [
    [new RangeError("far"), "RangeError: far"],
    ["text", "text"],
    [{ a: 1 }, '{"a":1}'],
  ]) {
    const result = await run(() => Promise.reject(thrown));
    assert.deepEqual([result.ok, result.error, result.cause], [false, message, thrown]);
  }
});

test("the output schema checks and shapes the data", async () => {
  const output = z.object({ n: z.number() });
  const result = await run(() => ok({ n: 1, secret: 2 }, { reasoning: "why" }), { output });
  assert.deepEqual([result.data, result.reasoning], [{ n: 1 }, "why"]);
  assert.match((await run(() => ok({ n: "1" }), { output })).error, /result does not fit: n:/);
});

test("data that JSON cannot hold fails the run", async () => {
  const cycle = {};
  cycle.self = cycle;
  for (const data of [
    { a: [Number.NaN] },
    new Float64Array([1 / 0]),
    { a: Promise.resolve() },
    cycle,
  ]) {
    assert.match((await run(() => ok(data))).error, /cannot be written as JSON/);
  }
});

test("JSON keeps big integers and collections, and no string passes for a number", () => {
  const data = [-(2n ** 70n), new Map([["a", new Set([1])]]), "\ud8001", "\\ud8001", undefined];
  assert.equal(
    encodeJson(data, ""),
    '[-1180591620717411303424,{"a":[1]},"\ufffd1","\\\\ud8001",null]',
  );
  fc.assert(
    fc.property(fc.jsonValue(), fc.bigInt(), (value, big) => {
      assert.equal(encodeJson([value, big], ""), `[${JSON.stringify(value)},${big}]`);
    }),
    { seed: 20260102, numRuns: 500 },
  );
});

test("only names that env lacks are reported", async () => {
  const ctx = testContext({ env: { SET: "1" } });
  assert.deepEqual([ctx.env.SET, ctx.env.READ, "ASKED" in ctx.env], ["1", undefined, false]);
  assert.equal(JSON.stringify(await ctx.env), '{"SET":"1"}');
  assert.deepEqual(ctx.missingEnv, ["READ", "ASKED"]);
});

test("metadata publishes schemas, and takes defaults from the package", () => {
  const linkRef = { provider: "github", key: "token" };
  const transport = { type: "stdio", command: "server" };
  const metadata = lowerMetadata(
    {
      id: "a",
      version: "2.0.0",
      input: z.object({ when: z.coerce.date() }),
      outputSchema: { type: "string" },
      environment: { required: [{ name: "A", linkRef }], optional: [{ name: "B", default: "b" }] },
      mcp: { time: { transport } },
    },
    { version: "1.0.0", description: "from the package" },
  );
  assert.deepEqual([metadata.version, metadata.description], ["2.0.0", "from the package"]);
  assert.deepEqual(Object.keys(JSON.parse(metadata.inputSchema).properties), ["when"]);
  assert.equal(metadata.outputSchema, '{"type":"string"}');
  assert.deepEqual(JSON.parse(JSON.stringify(metadata.environment)), [
    { name: "A", required: true, linkRef },
    { name: "B", required: false, defaultValue: "b" },
  ]);
  assert.deepEqual(metadata.mcp, [{ id: "time", config: JSON.stringify({ transport }) }]);
});
