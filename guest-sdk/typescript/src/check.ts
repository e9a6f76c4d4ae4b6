// Types do not bind plain JavaScript, and the bindings wrap a bad number silently. So each value is
// checked on its way to the host, where the error can still name the field.

import { IsletError } from "./errors.js";

export const MAX_U32 = 0xffff_ffff;

export type Check<T> = (value: unknown, name: string) => T;

/** Names a value's type, or gives the value itself if it is a number. */
export function typeName(value: unknown): string {
  if (value === null || value === undefined || typeof value === "number") return String(value);
  if (Array.isArray(value)) return "an array";
  return typeof value === "object" ? "an object" : `a ${typeof value}`;
}

export function invalid(name: string, expected: string, value: unknown): IsletError {
  return new IsletError("invalid-request", `${name} must be ${expected}, not ${typeName(value)}`);
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function text(value: unknown, name: string): string {
  if (typeof value !== "string") throw invalid(name, "a string", value);
  return value;
}

export function object(value: unknown, name: string): Record<string, unknown> {
  if (!isObject(value)) throw invalid(name, "an object", value);
  return value;
}

export function finite(value: unknown, name: string): number {
  if (!Number.isFinite(value)) throw invalid(name, "a finite number", value);
  return value as number;
}

/** A count or a number of milliseconds, rounded up. */
export function count(value: unknown, name: string): number {
  if (typeof value !== "number" || !(value >= 0 && value <= MAX_U32)) {
    throw invalid(name, `a number from 0 to ${MAX_U32}`, value);
  }
  return Math.ceil(value);
}

export function bytes(value: unknown, name: string): Uint8Array {
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (!ArrayBuffer.isView(value)) throw invalid(name, "a Uint8Array or an ArrayBuffer", value);
  return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
}

export function optional<T>(check: Check<T>, value: unknown, name: string): T | undefined {
  return value === undefined || value === null ? undefined : check(value, name);
}

/** An absent list is an empty one. */
export function list<T>(check: Check<T>, value: unknown, name: string): T[] {
  if (value === undefined || value === null) return [];
  if (!Array.isArray(value)) throw invalid(name, "an array", value);
  return Array.from(value, (item, index) => check(item, `${name}[${index}]`));
}
