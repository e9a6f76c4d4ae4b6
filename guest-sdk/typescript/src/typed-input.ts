import { isObject } from "./check.js";
import { IsletError } from "./errors.js";
import type { Input } from "./input.js";
import { type JsonObject, jsonOrText, parseJson } from "./json.js";
import { objectSpans } from "./scan.js";
import { describeIssues, type JsonSchema, jsonSchemaOf, type Schema } from "./schema.js";

/** Finds the first object that fits `schema`: in `input` if that is given, then in the prompt. */
export async function parseInput<T>(
  prompt: string,
  schema: Schema<unknown, T>,
  input?: Input,
): Promise<T> {
  const fields = fieldsOf(schema);
  const shared = (keys: string[]): number => keys.filter((key) => fields.has(key)).length;
  let nearest: { shared: number; reason: string } | undefined;
  const missed = (keys: string[], reason: string): void => {
    if (!nearest || shared(keys) > nearest.shared) nearest = { shared: shared(keys), reason };
  };
  // Where all fields are optional any object fits, so one with none of them is only a last resort.
  let unrelated: { value: T } | undefined;

  for (const candidate of candidates(prompt, input)) {
    if ("malformed" in candidate) {
      missed(candidate.malformed.split('"'), candidate.reason);
      continue;
    }
    const keys = Object.keys(candidate.value);
    // A prompt may hold thousands of objects about something else, and one stands for them all.
    if (fields.size > 0 && (nearest || unrelated) && shared(keys) === 0) continue;
    const pending = schema["~standard"].validate(candidate.value);
    const outcome = pending instanceof Promise ? await pending : pending;
    if (outcome.issues) missed(keys, describeIssues(outcome.issues));
    else if (fields.size > 0 ? shared(keys) > 0 : keepsAny(outcome.value, keys))
      return outcome.value;
    else unrelated ??= outcome;
  }

  // A candidate with one of the fields was meant as the input: running on defaults would hide its fault.
  if (!nearest?.shared) {
    const defaults = await schema["~standard"].validate({});
    if (!defaults.issues && (fields.size > 0 || !nearest)) return defaults.value;
    if (unrelated) return unrelated.value;
  }
  const wanted = fields.size > 0 ? ` with its fields (${[...fields].join(", ")})` : "";
  const why = nearest
    ? `the nearest object fails at ${nearest.reason}`
    : `the input and the prompt hold no JSON object${wanted}`;
  throw new IsletError("decode", `no input fits the agent's schema: ${why}`);
}

type Candidate = { value: JsonObject } | { malformed: string; reason: string };

function* candidates(prompt: string, input: Input | undefined): Generator<Candidate, void> {
  if (input) yield* withMembers([input.config, ...Object.values(input.config), input.raw]);
  // Most prompts are one object, which the native parser reads far faster than a scan does.
  const whole = jsonOrText(prompt);
  if (isObject(whole)) return yield* withMembers([whole, whole.config]);
  for (const span of objectSpans(prompt)) {
    let found: JsonObject;
    try {
      found = parseJson(span) as JsonObject;
    } catch (error) {
      yield { malformed: span, reason: `its JSON syntax: ${(error as Error).message}` };
      continue;
    }
    yield { value: found };
    if (found.config) yield* withMembers([found.config]);
  }
}

function withMembers(values: unknown[]): Candidate[] {
  return values.flatMap((value) =>
    isObject(value) && Object.keys(value).length > 0 ? { value } : [],
  );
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
