import { agent, type IsletError, ok, sleep, timeout } from "islet-sdk";

const about = { id: "frozen-typescript", version: "1.0.0", description: "Uses each capability" };

export default agent({ ...about, llm: { model: "openai:scripted" } }, async (prompt, ctx) => {
  const [site, began] = [ctx.env.DECLARED, performance.now()];
  const seen: Record<string, unknown> = { prompt, config: ctx.config };
  const describe = (error: IsletError) => [error.kind, error.message];
  ctx.stream.intent("Starting");
  const id = crypto.randomUUID();
  seen.random = [Math.random(), id];
  seen.began = Date.now();
  seen.text = (await ctx.llm.generate(`Say ${id}`)).text;
  seen.object = (await ctx.llm.generateObject('{"name": "Lima"}', { type: "object" })).object;
  const stream = ctx.llm.stream("One piece at a time");
  for await (const piece of stream) ctx.stream.progress(piece);
  seen.streamed = (await stream.response).text;
  const tools = await ctx.tools.list();
  seen.tools = tools.map((tool) => tool.name);
  seen.loop = (await ctx.llm.runTools("Add", { tools: tools.filter((it) => it.name === "echo") })).text;
  seen.tool = await (await ctx.tools.call("echo", { n: 2n ** 60n + 1n })).json();
  const body = Uint8Array.of(0, 255, 254);
  seen.binary = (await ctx.http.fetch(`${site}/echo`, { method: "POST", body })).bytes;
  const order: string[] = [];
  await Promise.all([600, 0].map(async (ms) => order.push(await (await fetch(`${site}/after/${ms}`)).text())));
  seen.order = order;
  const hang = (signal: AbortSignal) => ctx.http.fetch(`${site}/after/600000`, { signal });
  seen.gaveUp = await timeout(50, hang).catch((error: IsletError) => error.kind);
  seen.refused = await ctx.http.fetch("http://127.0.0.1:1/").catch(describe);
  await sleep(10);
  Object.assign(seen, { took: performance.now() - began, ended: Date.now(), last: Math.random() });
  ctx.stream.emit("data-took", { ms: seen.took });
  return ok(seen, { reasoning: "Used each capability" });
});
