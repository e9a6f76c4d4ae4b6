// Stack traces in the author's terms. The engine knows only the bundle, so the builder adds a table.

import { describeError } from "../errors.js";

/** Where the bundle's code came from. `builder/bundle.js` writes it. */
export interface Origins {
  /** The name that the engine has for the bundle. */
  file: string;
  sources: string[];
  /** A line for each of the bundle's, of `column,source,line,column` again and again, all from 0. */
  table: string;
}

const CAUSES_SHOWN = 5;
const SDK_SOURCE = "islet-sdk:";
const ENGINE_FRAME = /^(.*)@(.*):(\d+):(\d+)$/;

const engineStack = Object.getOwnPropertyDescriptor(Error.prototype, "stack");
const adopted = new WeakMap<object, Error>();
let origins: Origins;
let tableLines: string[] | undefined;

/** Makes `error.stack` read as it does in Node, with the author's files and lines. */
export function installStacks(bundle: Origins): void {
  origins = bundle;
  Object.defineProperty(Error.prototype, "stack", {
    ...engineStack,
    get(this: Error): string {
      const frames: string = engineStack?.get?.call(adopted.get(this) ?? this);
      return `${this.name}: ${this.message}${mapFrames(frames)}`;
    },
  });
}

/** Gives `error` the stack of `origin`. */
export function adoptStack(error: Error, origin: Error): Error {
  adopted.set(error, origin);
  return error;
}

/** Whatever was thrown, with its stack and its causes. */
export function formatThrown(thrown: unknown, depth = 0): string {
  if (!(thrown instanceof Error)) return describeError(thrown);
  const heading = `${thrown.name}: ${thrown.message}`;
  const stack = String(thrown.stack ?? "");
  // `Error.captureStackTrace` and `DOMException` bypass the getter, and leave the engine's own form.
  const own = stack.startsWith(heading) ? stack : heading + mapFrames(stack);
  if (thrown.cause === undefined || depth === CAUSES_SHOWN) return own;
  return `${own}\nCaused by ${formatThrown(thrown.cause, depth + 1)}`;
}

function mapFrames(stack: string): string {
  return stack.split("\n").map(mapFrame).join("");
}

function mapFrame(frame: string): string {
  const [, rawName = "", file, line, column] = ENGINE_FRAME.exec(frame) ?? [];
  if (file === undefined) return frame.startsWith("    at ") ? `\n${frame}` : "";
  const place = file === origins.file ? locate(Number(line) - 1, Number(column) - 1) : undefined;
  if (place === undefined || place.startsWith(SDK_SOURCE)) return "";
  // The engine names a nameless function after its surroundings, as in `outer/<`.
  const name = /(?:^|[/*])([\w$#]+)$/.exec(rawName)?.[1];
  return name ? `\n    at ${name} (${place})` : `\n    at ${place}`;
}

function locate(line: number, column: number): string | undefined {
  tableLines ??= origins.table.split("\n");
  if (!tableLines[line]) return undefined;
  const numbers = tableLines[line].split(",").map(Number);
  let at = 0;
  while ((numbers[at + 4] ?? Number.POSITIVE_INFINITY) <= column) at += 4;
  const [source = 0, sourceLine = 0, sourceColumn = 0] = numbers.slice(at + 1, at + 4);
  return `${origins.sources[source]}:${sourceLine + 1}:${sourceColumn + 1}`;
}
