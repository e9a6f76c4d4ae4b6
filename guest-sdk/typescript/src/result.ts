import { list, object, optional, text } from "./check.js";
import { describeError } from "./errors.js";

/** A stored artifact that a result refers to. */
export interface ArtifactRef {
  id: string;
  type: string;
  summary: string;
}

/** An entry for the outline of a conversation. */
export interface OutlineRef {
  service: string;
  title: string;
  content?: string | undefined;
  artifactId?: string | undefined;
  artifactLabel?: string | undefined;
  type?: string | undefined;
}

/** What may go with the data of a successful run. */
export interface Extras {
  reasoning?: string | undefined;
  artifactRefs?: readonly ArtifactRef[] | undefined;
  outlineRefs?: readonly OutlineRef[] | undefined;
}

/** A successful run. Make one with `ok`. */
export class Ok<Data> {
  readonly ok = true;
  readonly data: Data;
  readonly reasoning: string | undefined;
  readonly artifactRefs: readonly ArtifactRef[];
  readonly outlineRefs: readonly OutlineRef[];

  constructor(data: Data, extras: Extras) {
    this.data = data;
    this.reasoning = optional(text, extras.reasoning, "reasoning");
    this.artifactRefs = list(artifactRef, extras.artifactRefs, "artifactRefs");
    this.outlineRefs = list(outlineRef, extras.outlineRefs, "outlineRefs");
  }
}

/** A failed run. Make one with `err`. */
export class Err {
  readonly ok = false;
  readonly error: string;
  /** What was thrown, if the run ended with an exception. */
  readonly cause: unknown;

  constructor(error: string, cause?: unknown) {
    this.error = error;
    this.cause = cause;
  }
}

/** What a handler returns. */
export type Result<Data = unknown> = Ok<Data> | Err;

/** Ends the run with `data`, which must be expressible as JSON. */
export function ok<Data>(data: Data, extras?: Extras): Ok<Data> {
  return new Ok(data, optional(object, extras, "extras") ?? {});
}

/** Ends the run with a message for people. */
export function err(message: string | Error): Err {
  return new Err(describeError(message));
}

function artifactRef(value: unknown, name: string): ArtifactRef {
  const ref = object(value, name);
  return {
    id: text(ref.id, `${name}.id`),
    type: text(ref.type, `${name}.type`),
    summary: text(ref.summary, `${name}.summary`),
  };
}

function outlineRef(value: unknown, name: string): OutlineRef {
  const ref = object(value, name);
  const checked: OutlineRef = {
    service: text(ref.service, `${name}.service`),
    title: text(ref.title, `${name}.title`),
  };
  for (const key of ["content", "artifactId", "artifactLabel", "type"] as const) {
    const field = optional(text, ref[key], `${name}.${key}`);
    if (field !== undefined) checked[key] = field;
  }
  return checked;
}
