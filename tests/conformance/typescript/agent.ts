/** The TypeScript conformance guest. docs/conformance.md says what each step does. */

import type { Context, Schema, Session } from "islet-sdk";
import { agent, err, IsletError, ok, parseInput, sleep, timeout } from "islet-sdk";
import { calls } from "./calls.js";
import { Operation, Options, Order, Prices, parseSteps, type Step } from "./step.js";

const TYPES: Record<string, Schema> = {
  order: Order,
  options: Options,
  operation: Operation,
  prices: Prices,
};
let count = 0;

export default agent(
  {
    id: "conformance",
    displayName: "Conformance ✓",
    summary: "A guest under test",
    constraints: "Does only as told",
    examples: ["[]"],
    inputSchema: { type: "object" },
    outputSchema: { type: "array" },
    useWorkspaceSkills: true,
    llm: { provider: "openai", model: "small", temperature: 0.5, maxTokens: 256 },
    environment: {
      required: [
        { name: "TEAM", description: "Who asks", linkRef: { provider: "vault", key: "team" } },
      ],
      optional: [
        { name: "REGION", default: "eu" },
        { name: "TICKET", validation: "^[0-9]+$" },
      ],
    },
    mcp: { notes: { transport: { type: "stdio", command: "notes-server", args: ["--stdio"] } } },
    httpHosts: ["api.islet.invalid"],
    tools: ["t_*"],
  },
  async (text, ctx) => {
    const newline = text.indexOf("\n");
    const steps = parseSteps(text.slice(0, newline));
    const ending = ["ok", "err"].includes(steps.at(-1)?.op ?? "") ? steps.pop() : undefined;
    const values = await follow({ prompt: text.slice(newline + 1), ctx }, steps);
    if (!ending) return ok(values);
    return ending.op === "err" ? err(ending.text) : ok(ending.data, ending);
  },
);

interface Run {
  prompt: string;
  ctx: Context;
  signal?: AbortSignal;
}

async function follow(run: Run, steps: Step[]): Promise<unknown[]> {
  const values = [];
  for (const step of steps) {
    try {
      values.push(await perform(run, step));
    } catch (error) {
      const isCall = step.op in calls || step.op === "timeout";
      if (!(error instanceof IsletError) || !isCall || step.raise) throw error;
      values.push({ kind: error.kind, message: error.message, status: error.status ?? null });
    }
  }
  return values;
}

function perform(run: Run, step: Step): unknown {
  const { prompt, ctx, signal } = run;
  switch (step.op) {
    case "all":
      return Promise.all(step.branches.map((branch) => follow(run, branch)));
    case "race": {
      const losers = new AbortController();
      const branches = step.branches.map((it) => follow({ ...run, signal: losers.signal }, it));
      return Promise.race(branches).finally(() => losers.abort());
    }
    case "timeout":
      return timeout(step.ms, (signal) => follow({ ...run, signal }, step.steps));
    case "sleep":
      return sleep(step.ms, { signal });
    case "lacks":
      return [];
    case "prompt":
      return prompt;
    case "context":
      return readContext(ctx)[step.read ?? ""];
    case "env":
      return ctx.env[step.name];
    case "input":
      return readInput(ctx, step);
    case "parse":
      return parseInput(prompt, TYPES[step.read ?? ""], ctx.input);
    case "increment":
      return BigInt(ctx.input.require(step.name) as number | bigint) + 1n;
    case "float":
      return Number(step.text);
    case "repeat":
      return step.text.repeat(step.count);
    case "count":
      return ++count;
    case "random":
      return step.secure ? crypto.randomUUID() : String(Math.random());
    case "clock":
      return Date.now();
    case "print":
      return console.log(step.text);
    case "progress":
      return ctx.stream.progress(step.text, { toolName: step.tool });
    case "intent":
      return ctx.stream.intent(step.text);
    case "emit":
      return ctx.stream.emit(step.name, step.data);
    case "throw":
      throw new RangeError(step.text);
    case "panic":
      throw step.text;
    case "recurse":
      return [perform(run, step)];
    default:
      return calls[step.op](ctx, step, signal);
  }
}

function readContext(ctx: Context): Record<string, unknown> {
  const { env, config, skills } = ctx;
  const session = ctx.session && sessionOf(ctx.session);
  return { env, config, skills, session, input: ctx.input.raw, output_schema: ctx.outputSchema };
}

function sessionOf({ id, workspaceId, userId, datetime, zone }: Session): unknown {
  return {
    ...{ id, datetime, workspace_id: workspaceId, user_id: userId },
    zone: zone && {
      timezone: zone.timezone,
      local_date: zone.localDate,
      local_time: zone.localTime,
      timezone_offset: zone.timezoneOffset,
      latitude: zone.latitude,
      longitude: zone.longitude,
    },
  };
}

function readInput({ input }: Context, { read, name }: Step): unknown {
  if (read === "get" || read === "require") return input[read](name);
  return read === "artifact_refs" ? input.artifactRefs(name) : input.artifactJson(name);
}
