import assert from "node:assert/strict";
import test from "node:test";
import { IsletError, sleep, ToolError, timeout, tool } from "islet-sdk";
import { testContext } from "islet-sdk/testing";
import * as z from "zod";

const local = (name, run) => tool({ name, description: "", input: { type: "object" }, run });

test("the calls of a step overlap, and results and failures go back in call order", async () => {
  let release;
  const released = new Promise((resolve) => {
    release = resolve;
  });
  const toolCalls = ["slow", "quick", "broken", "hidden"].map((name) => ({ name }));
  const ctx = testContext({
    llm: [
      { toolCalls, usage: { promptTokens: 2 } },
      { text: "done", usage: { promptTokens: 3 } },
    ],
    tools: { broken: () => Promise.reject(new Error("no luck")), hidden: () => "ran" },
  });
  const [broken] = await ctx.tools.list();
  const tools = [local("slow", () => released), local("quick", () => release({ n: 1 })), broken];

  const { text, usage, steps, messages } = await ctx.llm.runTools("go", { tools });

  assert.deepEqual([text, usage.promptTokens, steps, messages.length], ["done", 5, 2, 4]);
  assert.deepEqual(
    ctx.calls.llm[1].messages[2].content.map(({ content, isError }) => [content, isError]),
    [
      ['{"n":1}', false],
      ["null", false],
      ["no luck", true],
      ["unknown tool hidden: use slow, quick, broken", true],
    ],
  );
  assert.deepEqual(ctx.calls.tools, [{ name: "broken", args: {} }]);
});

test("the loop stops at ten steps, without running tools that nothing would read", async () => {
  let runs = 0;
  const ctx = testContext({ llm: () => ({ toolCalls: [{ name: "again" }] }) });
  const tools = [local("again", () => ++runs)];
  await assert.rejects(ctx.llm.runTools("go", { tools }), { kind: "over-budget" });
  assert.deepEqual([ctx.calls.llm.length, runs], [10, 9]);
});

test("a signature goes back with its message", async () => {
  const ctx = testContext({ llm: ["ok"] });
  await ctx.llm.generate([{ role: "assistant", content: "a", signature: "sig" }], { system: "s" });
  const sent = ctx.calls.llm[0].messages.map(({ role, signature }) => [role, signature]);
  assert.deepEqual(sent, [
    ["system", undefined],
    ["assistant", "sig"],
  ]);
});

test("a stream gives its pieces, then its response or its failure", async () => {
  const { llm } = testContext({
    llm: [{ text: ["a", "b"] }, new IsletError("interrupted", "cut")],
  });
  const read = async (stream) => {
    const pieces = [];
    for await (const piece of stream) pieces.push(piece);
    return [pieces, (await stream.response).text];
  };
  assert.deepEqual(await read(llm.stream("hi")), [["a", "b"], "ab"]);
  await assert.rejects(read(llm.stream("hi")), { kind: "interrupted" });
  await assert.rejects(llm.generate("hi"), /no reply for llm call 3/);
});

test("an object is read through its schema", async () => {
  const { llm, calls } = testContext({ llm: [{ object: { n: "1" } }, { object: {} }] });
  const schema = z.object({ n: z.string().transform(Number) });
  assert.deepEqual((await llm.generateObject("hi", schema)).object, { n: 1 });
  assert.equal(calls.llm[0].outputSchema.properties.n.type, "string");
  await assert.rejects(llm.generateObject("hi", schema), { kind: "decode" });
});

test("http errors name the URL without its query", async () => {
  const { http, calls } = testContext({
    http: () => ({ status: 503, body: "busy", headers: { a: "世" } }),
  });
  const options = { query: { key: "secret", absent: undefined }, bearer: "t" };
  await assert.rejects(http.fetch("https://a.test/x", { ...options, errorForStatus: true }), {
    kind: "upstream",
    status: 503,
    message: "https://a.test/x answered with status 503: busy",
  });
  assert.equal(calls.http[0].url, "https://a.test/x?key=secret");
  assert.equal(calls.http[0].headers.get("authorization"), "Bearer t");
  const response = await http.fetch("https://a.test");
  assert.equal(Buffer.from(response.headers.get("a"), "latin1").toString(), "世");
  await assert.rejects(response.json(), { kind: "decode" });
});

test("the standard fetch follows the script too", async () => {
  const ctx = testContext({ http: [{ status: 204 }, { status: 302 }] });
  const response = await ctx.fetch("https://a.test/", { method: "PUT", body: "sent" });
  assert.deepEqual(
    [response.status, response.url, ctx.calls.http[0].body],
    [204, "https://a.test/", "sent"],
  );
  await assert.rejects(ctx.fetch("https://a.test/", { redirect: "error" }), TypeError);
});

test("a tool's reply reads as text, JSON or raw, and a failed one rejects", async () => {
  const { tools } = testContext({
    tools: { good: () => [1], plain: () => "words", bad: () => Promise.reject("no") },
  });
  const reply = await tools.call("good");
  assert.deepEqual(
    [reply.text, await reply.json(), reply.raw.content[0].text],
    ["[1]", [1], "[1]"],
  );
  await assert.rejects((await tools.call("plain")).json(), { kind: "decode" });
  const error = await tools.call("bad").catch((thrown) => thrown);
  assert.deepEqual(
    [error instanceof ToolError, error.kind, error.reply.text],
    [true, "tool", "no"],
  );
});

test("an artifact is read by its id, and a reply that is none is a decode error", async () => {
  const stored = { id: "a", type: "file", title: "T", summary: "S", contents: "text" };
  const { tools } = testContext({
    tools: { get_artifact: ({ artifactId }) => (artifactId === "a" ? stored : [1]) },
  });
  assert.deepEqual(await tools.getArtifact("a"), stored);
  await assert.rejects(tools.getArtifact("b"), { kind: "decode" });
});

test("an artifact of bytes goes as base64", async () => {
  const { tools, calls } = testContext({
    tools: { create_artifact: () => ({ id: "a", type: "file" }) },
  });
  const ref = await tools.createArtifact({
    title: "t",
    summary: "s",
    content: new Uint8Array([0, 255]),
  });
  assert.deepEqual(ref, { id: "a", type: "file", summary: "s" });
  assert.deepEqual(calls.tools[0].args.data, {
    type: "file",
    content: "AP8=",
    contentEncoding: "base64",
  });
});

test("timeout cancels its work, and otherwise gives the value", async () => {
  await assert.rejects(
    timeout(1, (signal) => sleep(600_000, { signal })),
    { kind: "timed-out" },
  );
  assert.equal(await timeout(600_000, Promise.resolve(1)), 1);
});
