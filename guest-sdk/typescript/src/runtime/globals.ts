// Replaces the globals that would trap, starve or mislead in a component without `wasi:http`.

import { fetchThrough } from "../fetch.js";
import type { Host } from "../host.js";
import { Request, Response, streamOf } from "./body.js";
import type { EventLoop } from "./event-loop.js";
import { formatThrown } from "./stack.js";

export const CONSOLE_METHODS = ["debug", "error", "info", "log", "warn"] as const;

export function installGlobals(host: Host, loop: EventLoop): void {
  Object.assign(globalThis, { fetch: fetchThrough(host), Request, Response });
  installTimers(loop);
  installSignals();
  installStreams();
  for (const method of CONSOLE_METHODS) {
    const write = console[method];
    console[method] = (...values) =>
      write(...values.map((value) => (value instanceof Error ? formatThrown(value) : value)));
  }
}

function installTimers(loop: EventLoop): void {
  const setTimer =
    (repeats: boolean) =>
    (callback: unknown, delay?: unknown, ...args: unknown[]): number => {
      const run = callable(callback);
      return loop.setTimer(() => run(...args), Math.max(Number(delay) || 0, 0), repeats);
    };
  const clearTimer = (id: unknown): void => loop.clearTimer(Number(id));
  const enqueue = queueMicrotask;
  Object.assign(globalThis, {
    setTimeout: setTimer(false),
    setInterval: setTimer(true),
    clearTimeout: clearTimer,
    clearInterval: clearTimer,
    queueMicrotask(callback: unknown): void {
      const run = callable(callback);
      enqueue(() => loop.guard(run));
    },
  });
}

/** The engine's own forms of these lose the reason, or leave an exception pending that traps later. */
function installSignals(): void {
  const signalOf = (arrange: (abort: (reason: unknown) => void) => void): AbortSignal => {
    const controller = new AbortController();
    arrange((reason) => controller.abort(reason));
    return controller.signal;
  };
  AbortSignal.abort = (reason) => signalOf((abort) => abort(reason));
  AbortSignal.timeout = (ms) =>
    signalOf((abort) =>
      setTimeout(() => abort(new DOMException(`timed out after ${ms} ms`, "TimeoutError")), ms),
    );
  AbortSignal.any = (signals) =>
    signalOf((abort) => {
      for (const signal of signals) {
        if (signal.aborted) return abort(signal.reason);
        signal.addEventListener("abort", () => abort(signal.reason));
      }
    });
  AbortSignal.prototype.throwIfAborted = function throwIfAborted() {
    if (this.aborted) throw this.reason;
  };
}

function callable(callback: unknown): (...args: unknown[]) => unknown {
  if (typeof callback !== "function") throw new TypeError("the callback must be a function");
  return callback as (...args: unknown[]) => unknown;
}

function installStreams(): void {
  // The engine feeds a blob's stream from its own event loop, which does not turn during `wait`.
  Object.assign(Blob.prototype, {
    stream(this: Blob): ReadableStream<Uint8Array> {
      return streamOf(() => this.bytes());
    },
  });
  Object.assign(ReadableStream.prototype, { values: chunks, [Symbol.asyncIterator]: chunks });
}

async function* chunks<T>(this: ReadableStream<T>): AsyncGenerator<T, void> {
  const reader = this.getReader();
  try {
    for (let read = await reader.read(); !read.done; read = await reader.read()) yield read.value;
  } finally {
    await reader.cancel();
    reader.releaseLock();
  }
}
