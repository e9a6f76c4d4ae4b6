import { object } from "./check.js";
import { IsletError } from "./errors.js";

/** A JSON object whose members have not been checked. */
export type JsonObject = Record<string, unknown>;

// Spelt out and not counted, which lets the engine skip ahead.
const LONG_DIGITS = new RegExp("\\d".repeat(16));

/** Parses JSON. An integer that a number cannot hold exactly becomes a `bigint`. */
export function parseJson(json: string): unknown {
  return LONG_DIGITS.test(json) ? JSON.parse(json, keepDigits) : JSON.parse(json);
}

function keepDigits(_key: string, value: unknown, token?: { source?: string }): unknown {
  if (typeof value !== "number" || Number.isSafeInteger(value)) return value;
  return token?.source && /^-?\d+$/.test(token.source) ? BigInt(token.source) : value;
}

/** Like `parseJson`, for text from elsewhere: a failure is a `decode` error that names `what`. */
export function decodeJson(json: string, what: string): unknown {
  try {
    return parseJson(json);
  } catch (error) {
    throw new IsletError("decode", `${what} is not JSON: ${(error as Error).message}`);
  }
}

/** The value of JSON text, or the text itself if it is not JSON. */
export function jsonOrText(content: string): unknown {
  try {
    return parseJson(content);
  } catch {
    return content;
  }
}

// Node 20 has no `JSON.rawJSON`, so a bigint passes through `stringify` as a string that starts with
// a lone surrogate. No other string value can, since all are made well-formed.
const BIGINT_MARK = "\ud800";
const MARKED_BIGINT = /"\\ud800(-?\d+)"(?!:)/g;

/** Writes JSON, keeping or refusing what `JSON.stringify` would silently turn into `null` or `{}`. */
export function encodeJson(data: unknown, what: string): string {
  let hasBigint = false;
  const replace = (key: string, value: unknown): unknown => {
    switch (typeof value) {
      case "string":
        return value.toWellFormed();
      case "bigint":
        hasBigint = true;
        return BIGINT_MARK + value;
      case "number":
        if (Number.isFinite(value)) return value;
        throw new RangeError(`${place(key)} is ${value}, and JSON has no NaN or Infinity`);
      case "object":
        return plain(key, value);
      default:
        return value;
    }
  };
  try {
    const json: string = JSON.stringify(data, replace) ?? "null";
    return hasBigint ? json.replace(MARKED_BIGINT, "$1") : json;
  } catch (error) {
    const reason = error instanceof Error ? error.message : String(error);
    throw new IsletError("invalid-request", `${what} cannot be written as JSON: ${reason}`);
  }
}

function plain(key: string, value: object | null): unknown {
  if (value === null || value.constructor === Object || Array.isArray(value)) return value;
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set || ArrayBuffer.isView(value)) return Array.from(value as Set<unknown>);
  if (value instanceof Error) return { ...value, name: value.name, message: value.message };
  if (value instanceof Promise) throw new TypeError(`${place(key)} is a promise: await it first`);
  return value;
}

function place(key: string): string {
  return key === "" ? "the value" : `the value at ${JSON.stringify(key)}`;
}

/** Writes a value that has to be a JSON object. */
export function objectJson(value: unknown, name: string): string {
  return encodeJson(object(value, name), name);
}
