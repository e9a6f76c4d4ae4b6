// One run of an agent, from the context as the host gives it to the result as the host takes it.

import { type Agent, encodeData } from "../agent.js";
import { createContext, type Session, type Skill } from "../context.js";
import type { Host, Pairs } from "../host.js";
import { type JsonObject, parseJson } from "../json.js";
import type { Ok } from "../result.js";
import type { Bindings } from "./bindings.js";

export interface WireContext {
  env: Pairs;
  config: string;
  input: string;
  session: Session | undefined;
  outputSchema: string | undefined;
  skills: Skill[];
}

export type Outcome<T> = { tag: "ok"; val: T } | { tag: "err"; val: string };

export function failure(message: unknown): Outcome<never> {
  return { tag: "err", val: String(message) };
}

/** `loaded` is the agent, or its promise if the snapshot does not hold it. */
export async function respond(
  loaded: Agent | Promise<Agent>,
  host: Host,
  bindings: Bindings,
  prompt: string,
  context: WireContext,
): Promise<Outcome<string>> {
  const agent = loaded instanceof Promise ? await loaded : loaded;
  const result = await agent.handle(prompt, createContext(host, liftContext(context)));
  if (!result.ok) return failure(result.error);
  const json = encodeData(result);
  reportExtras(bindings, result);
  return { tag: "ok", val: json };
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
