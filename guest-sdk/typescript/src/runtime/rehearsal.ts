// The engine specialises each line of code the first time that it runs, which costs more than a short run
// itself. So the SDK's common paths run once ahead of the snapshot, with no host.

import { type Agent, agent } from "../agent.js";
import type { Context } from "../context.js";
import { type Ok, ok } from "../result.js";
import type { Bindings } from "./bindings.js";
import { componentHost } from "./component-host.js";
import { EventLoop } from "./event-loop.js";
import { respond, type WireContext } from "./respond.js";

/** A line is specialised for what it saw before, so it takes a few rounds. */
const ROUNDS = 3;
const CONTEXT: WireContext = {
  env: [],
  config: "{}",
  input: "{}",
  session: undefined,
  outputSchema: undefined,
  skills: [],
};

async function commonCalls(_prompt: string, ctx: Context): Promise<Ok<unknown>> {
  ctx.stream.progress("rehearsing");
  const page = await ctx.http.fetch("http://rehearsal.invalid/", { errorForStatus: true });
  const posted = { method: "POST", headers: { accept: "*/*" }, json: {} };
  await ctx.http.fetch(page.url, posted);
  const answer = await ctx.llm.generate(await page.text());
  return ok({ text: answer.text });
}

export async function rehearse(bindings: Bindings): Promise<void> {
  const wait: Bindings["calls"]["wait"] = (calls, timeoutMs) => {
    bindings.calls.wait(calls, timeoutMs);
    return Uint32Array.of(0);
  };
  const loop = new EventLoop({ ...bindings.calls, wait });
  const host = componentHost(bindings, loop);
  const understudy: Agent = agent({ id: "rehearsal" }, commonCalls);
  bindings.calls.rehearse(true);
  try {
    for (let round = 0; round < ROUNDS; round++) {
      const result = await loop.runWithoutTimers(respond(understudy, host, bindings, "", CONTEXT));
      if (result.tag === "err") throw new Error(`the rehearsal failed: ${result.val}`);
    }
  } finally {
    bindings.calls.rehearse(false);
  }
}
