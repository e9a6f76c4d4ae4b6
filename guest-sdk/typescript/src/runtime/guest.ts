// The component's exports. The builder bundles this with the agent, in the same way for both forms.

import { Agent, encodeData } from "../agent.js";
import { typeName } from "../check.js";
import { createContext, type Session, type Skill } from "../context.js";
import { describeError } from "../errors.js";
import type { Pairs } from "../host.js";
import { type JsonObject, parseJson } from "../json.js";
import { lowerMetadata, type PackageDefaults } from "../metadata.js";
import type { Ok } from "../result.js";
import { fieldsOf } from "../typed-input.js";
import type { Bindings } from "./bindings.js";
import { componentHost } from "./component-host.js";
import { EventLoop } from "./event-loop.js";
import { installGlobals } from "./globals.js";
import { loadsRepeatably } from "./preload.js";
import { rehearse } from "./rehearsal.js";
import { formatThrown, installStacks, type Origins } from "./stack.js";
import { installUnicodeClasses, type UnicodeClasses } from "./unicode.js";

/** What the builder knows of the agent. */
export interface Project {
  /** Evaluates the agent's module. */
  load(): Promise<{ default?: unknown }>;
  defaults: PackageDefaults;
}

/** What the builder works out from the finished bundle. */
export interface Tables {
  origins: Origins;
  unicode: UnicodeClasses;
}

interface WireContext {
  env: Pairs;
  config: string;
  input: string;
  session: Session | undefined;
  outputSchema: string | undefined;
  skills: Skill[];
}

type Outcome<T> = { tag: "ok"; val: T } | { tag: "err"; val: string };

export interface Guest {
  metadata(): Outcome<JsonObject> | Promise<Outcome<JsonObject>>;
  execute(prompt: string, context: WireContext): Promise<Outcome<string>>;
  /** Does ahead of a snapshot what every run would. False means that this state must not be kept. */
  preload(): Promise<boolean>;
}

const NODE_GLOBAL =
  /^ReferenceError: (process|Buffer|require|__dirname|__filename) is not defined$/;

export function createGuest(project: Project, bindings: Bindings, tables: Tables): Guest {
  const loop = new EventLoop(bindings.calls);
  const host = componentHost(bindings, loop);
  installStacks(tables.origins);
  installUnicodeClasses(tables.unicode);
  installGlobals(host, loop);

  let loaded: { agent: Agent; metadata?: Outcome<JsonObject> } | undefined;
  const load = async (): Promise<Agent> => {
    const agent = (await project.load()).default;
    if (agent instanceof Agent) return agent;
    throw new TypeError(
      `the module's default export is ${typeName(agent)}: write \`export default agent(...)\``,
    );
  };
  const describe = (agent: Agent): Outcome<JsonObject> => ({
    tag: "ok",
    val: lowerMetadata(agent.options, project.defaults),
  });

  return {
    metadata: () =>
      loaded?.metadata ??
      loop.run(async () => describe(await load())).catch((thrown) => failure(trace(thrown))),

    execute: (prompt, context) =>
      loop
        .run(async (): Promise<Outcome<string>> => {
          const agent = loaded?.agent ?? (await load());
          const result = await agent.handle(prompt, createContext(host, liftContext(context)));
          if (!result.ok) return failure(result.error);
          const json = encodeData(result);
          reportExtras(bindings, result);
          return { tag: "ok", val: json };
        })
        .catch((thrown) => {
          const full = trace(thrown);
          if (full.includes("\n    at ")) writeError(full);
          return failure(explain(thrown));
        }),

    preload: async () => {
      await rehearse(bindings);
      return loadsRepeatably(async () => {
        const agent = await load();
        if (agent.options.input) fieldsOf(agent.options.input);
        loaded = { agent, metadata: describe(agent) };
      }).catch(() => false);
    },
  };
}

const writeError = console.error;

function failure(message: unknown): Outcome<never> {
  return { tag: "err", val: String(message) };
}

function explain(thrown: unknown): string {
  const message = String(describeError(thrown));
  if (!NODE_GLOBAL.test(message)) return message;
  return `${message} (an agent has the web's globals, not Node's; variables are in ctx.env)`;
}

function trace(thrown: unknown): string {
  try {
    return formatThrown(thrown).replace(describeError(thrown), () => explain(thrown));
  } catch {
    return explain(thrown);
  }
}

function liftContext(context: WireContext): Parameters<typeof createContext>[1] {
  const parseObject = (json: string): JsonObject => parseJson(json) as JsonObject;
  return {
    env: Object.fromEntries(context.env),
    config: parseObject(context.config),
    input: parseObject(context.input),
    // The bindings have globals of their own, whose objects would fail an author's `instanceof`.
    session: context.session && structuredClone(context.session),
    outputSchema:
      context.outputSchema === undefined ? undefined : parseObject(context.outputSchema),
    skills: Array.from(context.skills, (skill) => ({ ...skill })),
  };
}

function reportExtras({ report }: Bindings, result: Ok<unknown>): void {
  const { reasoning, artifactRefs, outlineRefs } = result;
  if (reasoning === undefined && artifactRefs.length + outlineRefs.length === 0) return;
  const withKind = (ref: { type?: string | undefined }): object => ({ ...ref, kind: ref.type });
  report.setExtras({
    reasoning,
    artifactRefs: artifactRefs.map(withKind),
    outlineRefs: outlineRefs.map(withKind),
  });
}
