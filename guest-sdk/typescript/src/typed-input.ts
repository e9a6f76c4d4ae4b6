// Chooses an agent's input. docs/capabilities/context.md has the rule, which every SDK follows.

import { isObject } from "./check.js";
import { IsletError } from "./errors.js";
import type { Input } from "./input.js";
import { type JsonObject, parseJson } from "./json.js";
import { objectSpans } from "./scan.js";
import { describeIssues, type JsonSchema, jsonSchemaOf, type Schema } from "./schema.js";

const MAX_DEPTH = 127;

/** A span that is not JSON. */
class Broken {
  readonly text: string;
  readonly reason: string;

  constructor(text: string, reason: string) {
    this.text = text;
    this.reason = reason;
  }
}

type Candidate = JsonObject | Broken;

/** Finds the first object that fits `schema`: in `input` if that is given, then in the prompt. */
export async function parseInput<T>(
  prompt: string,
  schema: Schema<unknown, T>,
  input?: Input,
): Promise<T> {
  const fields = [...fieldsOf(schema)];
  let nearest: { likeness: number; reason: string } | undefined;
  let unrelated: { value: T } | undefined;

  for (const candidate of candidates(prompt, input, fields)) {
    const alike = likeness(candidate, fields);
    if (alike === 0) continue;
    let reason: string;
    if (candidate instanceof Broken) reason = candidate.reason;
    else {
      const pending = schema["~standard"].validate(candidate);
      const outcome = pending instanceof Promise ? await pending : pending;
      if (!outcome.issues) {
        if (fields.length > 0 || keepsAny(outcome.value, Object.keys(candidate)))
          return outcome.value;
        unrelated ??= outcome;
        continue;
      }
      reason = describeIssues(outcome.issues);
    }
    if (alike > (nearest?.likeness ?? 0)) nearest = { likeness: alike, reason };
  }

  if (!nearest) {
    const defaults = await schema["~standard"].validate({});
    if (!defaults.issues) return defaults.value;
    // A schema that renames keys before it checks them reads fields that it does not list.
    for (const first of candidates(prompt, input, [])) {
      if (first instanceof Broken) continue;
      const outcome = await schema["~standard"].validate(first);
      if (!outcome.issues) return outcome.value;
      break;
    }
  }
  if (unrelated) return unrelated.value;
  const wanted = fields.length > 0 ? ` with its fields (${fields.join(", ")})` : "";
  const why = nearest
    ? `the nearest object fails at ${nearest.reason}`
    : `the input and the prompt hold no JSON object${wanted}`;
  throw new IsletError("decode", `no input fits the agent's schema: ${why}`);
}

/** How many of `fields` it has. Broken JSON is judged by its quoted words, so that a typo is reported. */
function likeness(candidate: Candidate, fields: string[]): number {
  if (fields.length === 0) return 1;
  return fields.filter((field) =>
    candidate instanceof Broken
      ? candidate.text.includes(`"${field}"`)
      : Object.hasOwn(candidate, field),
  ).length;
}

/** Each object that might be the input, in order. */
function* candidates(
  prompt: string,
  input: Input | undefined,
  fields: string[],
): Generator<Candidate, void> {
  if (input) yield* [input.config, ...Object.values(input.config), input.raw].filter(hasMembers);
  // A prompt is often one object, and parsing is several times faster than scanning.
  if (prompt.trimStart().startsWith("{")) {
    const whole = read(prompt);
    if (!(whole[0] instanceof Broken)) return yield* whole;
  }
  // A prompt may hold thousands of objects about something else. Only an escape could disguise a field.
  const signs = [...fields.map((field) => `"${field}"`), "\\"];
  for (const span of objectSpans(prompt)) {
    if (fields.length === 0 || signs.some((sign) => span.includes(sign))) yield* read(span);
  }
}

/** A span's object and then its `config`, which is where a Friday job puts the payload. */
function read(span: string): Candidate[] {
  let found: JsonObject;
  try {
    found = parseJson(span) as JsonObject;
  } catch (error) {
    return [new Broken(span, `its JSON syntax: ${(error as Error).message}`)];
  }
  if (span.length > MAX_DEPTH && nestsDeeper(found, MAX_DEPTH)) {
    return [
      new Broken(span, `its JSON, which is nested too deeply: the limit is ${MAX_DEPTH} levels`),
    ];
  }
  return [found, found.config].filter(hasMembers);
}

function nestsDeeper(container: object, levels: number): boolean {
  if (levels === 0) return true;
  if (Array.isArray(container)) {
    for (let at = 0; at < container.length; at++) {
      const item = container[at];
      if (typeof item === "object" && item && nestsDeeper(item, levels - 1)) return true;
    }
  } else {
    for (const key in container) {
      const member = (container as JsonObject)[key];
      if (typeof member === "object" && member && nestsDeeper(member, levels - 1)) return true;
    }
  }
  return false;
}

function hasMembers(value: unknown): value is JsonObject {
  return isObject(value) && Object.keys(value).length > 0;
}

/** For a schema that does not name its fields, what it keeps of a candidate shows them. */
function keepsAny(value: unknown, keys: string[]): boolean {
  return !isObject(value) || keys.some((key) => key in value);
}

const knownFields = new WeakMap<Schema, Set<string>>();

/** The names that the schema, or any branch of it, has at its top level. */
export function fieldsOf(schema: Schema): Set<string> {
  const fields = knownFields.get(schema) ?? new Set(propertyNames(jsonSchemaOf(schema, "input")));
  knownFields.set(schema, fields);
  return fields;
}

function propertyNames(schema: JsonSchema | undefined): string[] {
  const branches = [schema?.anyOf, schema?.oneOf, schema?.allOf].flat().filter(isObject);
  return [...Object.keys(schema?.properties ?? {}), ...branches.flatMap(propertyNames)];
}
