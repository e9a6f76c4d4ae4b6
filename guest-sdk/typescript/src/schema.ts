import { invalid, isObject } from "./check.js";
import { IsletError } from "./errors.js";
import type { JsonObject } from "./json.js";

/** A [Standard Schema](https://standardschema.dev), as zod, Valibot and ArkType make them. */
export interface Schema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Validation<Output> | Promise<Validation<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
    readonly jsonSchema?: Record<Side, (options: JsonSchemaOptions) => JsonObject>;
  };
}

type Side = "input" | "output";

interface JsonSchemaOptions {
  readonly target: "draft-2020-12";
  readonly libraryOptions?: JsonObject | undefined;
}

type Validation<T> =
  { readonly value: T; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

/** A JSON Schema document. */
export type JsonSchema = JsonObject;

const ISSUES_SHOWN = 5;

export function isSchema(value: unknown): value is Schema {
  return value !== null && value !== undefined && "~standard" in Object(value);
}

export function standardSchema(value: unknown, name: string): Schema {
  if (!isSchema(value)) throw invalid(name, "a Standard Schema, such as one from zod", value);
  return value;
}

export function describeIssues(issues: readonly Issue[]): string {
  const lines = issues.slice(0, ISSUES_SHOWN).map(({ message, path = [] }) => {
    const keys = Array.from(path, (step) => String(typeof step === "object" ? step.key : step));
    return keys.length > 0 ? `${keys.join(".")}: ${message}` : message;
  });
  if (issues.length > ISSUES_SHOWN) lines.push(`and ${issues.length - ISSUES_SHOWN} more`);
  return lines.join("; ");
}

/** Gives `value` as the schema reads it, or a `decode` error that names `what`. */
export async function conform<T>(
  schema: Schema<unknown, T> | undefined,
  value: unknown,
  what: string,
): Promise<T> {
  if (schema === undefined) return value as T;
  standardSchema(schema, "schema");
  const outcome = await schema["~standard"].validate(value);
  if (!outcome.issues) return outcome.value;
  throw new IsletError("decode", `${what} does not fit: ${describeIssues(outcome.issues)}`);
}

/** The JSON Schema of one side of a schema, if its library offers one. */
export function jsonSchemaOf(schema: Schema, side: Side): JsonSchema | undefined {
  // Without the option, zod throws at a date or a bigint instead of leaving that part open.
  const libraryOptions = { unrepresentable: "any" };
  return schema["~standard"].jsonSchema?.[side]({ target: "draft-2020-12", libraryOptions });
}

/** The JSON Schema that tells a model what to write. */
export function schemaForModel(schema: unknown, name: string): JsonSchema {
  const described = isSchema(schema) ? jsonSchemaOf(schema, "input") : schema;
  if (isObject(described)) return described;
  throw new IsletError(
    "invalid-request",
    `${name} must be a JSON Schema object, or a schema that implements Standard JSON Schema, ` +
      "as zod does from version 4.2",
  );
}
