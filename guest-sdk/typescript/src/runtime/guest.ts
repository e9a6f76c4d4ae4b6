// The component's exports. The builder bundles this with the agent, in the same way for both forms.

import { Agent } from "../agent.js";
import { typeName } from "../check.js";
import { describeError } from "../errors.js";
import type { JsonObject } from "../json.js";
import { lowerMetadata, type PackageDefaults } from "../metadata.js";
import { fieldsOf } from "../typed-input.js";
import type { Bindings } from "./bindings.js";
import { componentHost } from "./component-host.js";
import { EventLoop } from "./event-loop.js";
import { installGlobals } from "./globals.js";
import { loadsRepeatably } from "./preload.js";
import { rehearse } from "./rehearsal.js";
import { failure, type Outcome, respond, type WireContext } from "./respond.js";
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
        .run(() => respond(loaded?.agent ?? load(), host, bindings, prompt, context))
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
