// Runs the case that the prompt's first line names. The rest of the prompt is the case's argument.

import { agent, err, IsletError, ok, sleep, timeout, tool } from "islet-sdk";
import * as z from "zod";
import { explode } from "./helper.ts";

const LETTERS = await Promise.resolve(/\p{Lu}\p{L}+/gu);
const JOINED = ["evaluated", "ahead", "of", "time"].join("+");
let runs = 0;

/** What a call that has to fail says of itself. */
async function failureOf(call) {
  try {
    await call();
  } catch (error) {
    const { name, kind, status, message } = error;
    return { name, kind, status, message, isIslet: error instanceof IsletError };
  }
  throw new Error(`${call} did not fail`);
}

const cases = {
  context: (_, { env, config, session, outputSchema, skills, input }) => ({
    ...{ env, config, session, outputSchema, skills },
    input: input.raw,
    absent: env.ABSENT ?? null,
  }),
  fresh: () => ({
    runs: ++runs,
    drawn: [Math.random(), crypto.randomUUID(), crypto.getRandomValues(new Uint32Array(4)).join()],
    now: Date.now(),
  }),
  joined: () => JOINED,
  letters: (text) =>
    [LETTERS, /[\p{P}\p{S}]/gu, /[\p{Lu}--[A-Z]]/gv, /[^\P{Ll}a-z]/gu].map((p) => text.match(p)),
  nan: () => ({ scores: [1, Number.NaN] }),
  explode: () => explode(),
  async explodeLater() {
    await sleep(1);
    explode();
  },
  explodeInTimer: () => new Promise(() => setTimeout(explode, 1)),
  explodeInMicrotask: () => new Promise(() => queueMicrotask(explode)),
  invalid: () => z.number().parse("one"),
  unhandled: (url, ctx) => ctx.http.fetch(url),
  hang: () => new Promise(() => {}),
  node: () => process.env.HOME,
  recurse() {
    const deeper = (depth) => deeper(depth + 1) + 1;
    return failureOf(() => deeper(0));
  },
  log(_, ctx) {
    console.log("logged", { n: 1 });
    console.error(new RangeError("shown"));
    ctx.stream.intent("first");
    ctx.stream.progress("second", { toolName: "search" });
    ctx.stream.emit("third", { n: 3 });
  },

  async timers() {
    const order = [];
    setTimeout(() => order.push("late"), 200);
    clearTimeout(setTimeout(() => order.push("cleared"), 1));
    setTimeout((what) => Promise.resolve().then(() => order.push(what)), 0, "job of first");
    setTimeout(() => order.push("second"), 0);
    let ticks = 0;
    await new Promise((resolve) => {
      const interval = setInterval(() => ++ticks === 3 && resolve(clearInterval(interval)), 1);
    });
    await sleep(250);
    // Neither of these may keep the run alive.
    setInterval(() => {}, 1);
    setTimeout(() => {}, 1e9);
    return { order, ticks };
  },
  overlap: (url, ctx) =>
    Promise.all(
      [0, 1, 2, 3].map(async (n) => (await (n % 2 ? fetch(url) : ctx.http.fetch(url))).text()),
    ),
  cancel: (url, ctx) =>
    Promise.all([
      failureOf(() => timeout(50, (signal) => ctx.http.fetch(url, { signal }))),
      failureOf(() => fetch(url, { signal: AbortSignal.timeout(50) })),
      failureOf(() => ctx.http.fetch(url, { signal: AbortSignal.abort(new Error("mine")) })),
      failureOf(() => AbortSignal.any([AbortSignal.abort()]).throwIfAborted()),
    ]),
  denied: (url, ctx) =>
    Promise.all([failureOf(() => ctx.http.fetch(url)), failureOf(() => fetch(url))]),
  misuse: (url, { http, llm, tools, stream }) =>
    Promise.all(
      [
        () => http.fetch(7),
        () => http.fetch(url, null),
        () => http.fetch(url, { timeoutMs: -1 }),
        () => http.fetch(url, { body: { a: 1 } }),
        () => http.fetch(url, { headers: { a: {} } }),
        () => http.fetch(url, { signal: {} }),
        () => llm.generate(undefined),
        () => llm.generate([{ role: "robot", content: "" }]),
        () => llm.generate([{ role: "user", content: [{ type: "image", data: "AAAA" }] }]),
        () => llm.generate("hi", { maxTokens: 2 ** 40 }),
        () => llm.generate("hi", { temperature: Number.NaN }),
        () => llm.stream(Symbol()).response,
        () => llm.generateObject("hi", "schema"),
        () => tools.call("name", [1]),
        () => tools.createArtifact({ content: 1 }),
        () => stream.progress({}),
        () => stream.emit("type", Number.POSITIVE_INFINITY),
        () => ok(1, { artifactRefs: [{ id: 1 }] }),
        () => sleep("soon"),
      ].map(failureOf),
    ),

  async http(url, ctx) {
    const response = await ctx.http.fetch(url, {
      method: "POST",
      query: { q: ["a b", 2] },
      json: { id: 2n ** 64n },
      basic: { username: "zoë", password: "pw" },
    });
    return {
      header: response.headers.get("X-Reply"),
      isBytes: response.bytes instanceof Uint8Array,
      json: await response.json(),
      failure: await failureOf(() => response.errorForStatus()),
    };
  },
  async fetch(url) {
    const body = new FormData();
    body.append("note", "hello");
    body.append("file", new Blob([new Uint8Array([0, 255])]), "a.bin");
    const request = new Request(url, { method: "POST", body, headers: { "x-sent": "1" } });
    const response = await fetch(request);
    const copy = response.clone();
    const chunks = await Array.fromAsync(response.body);
    const { status, ok, redirected, headers } = copy;
    const bytes = chunks.flatMap((chunk) => [...chunk]);
    const again = () => copy.text();
    const read = { text: await copy.text(), again: (await failureOf(again)).name };
    return {
      status,
      ok,
      redirected,
      url: copy.url,
      header: headers.get("x-reply"),
      bytes,
      ...read,
    };
  },
  async relay(url, ctx) {
    const text = await (await fetch(url)).text();
    for (let sent = 0; sent < 12; sent++) await ctx.http.fetch(url, { method: "PUT", body: text });
    return text.length;
  },

  async generate(_, ctx) {
    const image = { type: "image", mediaType: "image/png", data: new Uint8Array([1, 2, 3]) };
    const content = [{ type: "text", text: "Describe" }, image];
    const { text, usage, finishReason } = await ctx.llm.generate([{ role: "user", content }]);
    const { object } = await ctx.llm.generateObject("Count", z.object({ n: z.number() }));
    return { text, usage, finishReason, object };
  },
  async stream(_, ctx) {
    const stream = ctx.llm.stream("Tell");
    const pieces = await Array.fromAsync(stream);
    const { text } = await stream.response;
    for await (const piece of ctx.llm.stream("Tell again")) return { pieces, text, first: piece };
  },
  async runTools(_, ctx) {
    const input = z.object({ n: z.number() });
    const double = tool({ name: "double", description: "", input, run: ({ n }) => 2 * n });
    const tools = [double, ...(await ctx.tools.list())];
    const { text, usage, steps } = await ctx.llm.runTools("Work", { tools });
    return { text, usage, steps };
  },
};

export default agent(
  {
    id: "typescript-cases",
    version: "1.0.0",
    description: "Does what the TypeScript tests ask",
    llm: { provider: "openai", model: "scripted" },
    environment: { optional: [{ name: "GREETING", default: "hello" }] },
  },
  async (prompt, ctx) => {
    const [name] = prompt.split("\n", 1);
    if (name === "err") return err("it went wrong");
    if (name === "bare") return { ok: true };
    if (name === "extras") {
      const artifactRefs = [{ id: "a", type: "file", summary: "s" }];
      const outlineRefs = [{ service: "web", title: "t", type: "link" }];
      return ok(1, { reasoning: "why", artifactRefs, outlineRefs });
    }
    if (!(name in cases)) return ok(prompt);
    return ok(await cases[name](prompt.slice(name.length + 1), ctx));
  },
);
