import { type ErrorKind, IsletError } from "../errors.js";
import { abortable, type Host } from "../host.js";
import type { Bindings, Call } from "./bindings.js";
import type { EventLoop } from "./event-loop.js";
import { adoptStack } from "./stack.js";

type CallError = { tag: ErrorKind; val: string | { status: number | undefined; message: string } };

/** The host behind the component's imports, with each handle turned into a promise. */
export function componentHost(bindings: Bindings, loop: EventLoop): Host {
  const { llm, http, tools, stream, report } = bindings;

  /** `readPieces` says whether a ready call had only pieces of a stream to give. */
  function perform<T>(
    start: () => Call,
    finish: (call: Call) => T,
    signal: AbortSignal | undefined,
    readPieces?: (call: Call) => boolean,
  ): Promise<T> {
    if (signal && !(signal instanceof AbortSignal)) {
      return Promise.reject(new IsletError("invalid-request", "signal must be an AbortSignal"));
    }
    if (signal?.aborted) return Promise.reject(signal.reason);
    // A failure arrives on the event loop's stack. The author needs the line that made the call.
    const origin = new Error();
    const call = start();
    const outcome = new Promise<T>((resolve, reject) => {
      loop.watch(call, () => {
        if (readPieces?.(call)) return;
        loop.forget(call);
        try {
          resolve(finish(call));
        } catch (thrown) {
          reject(liftError(thrown, origin));
        }
      });
    });
    return abortable(outcome, signal, () => {
      if (loop.forget(call)) call[Symbol.dispose]();
    });
  }

  return {
    generate(request, signal, onText) {
      const readPieces = (call: Call): boolean => {
        const pieces = llm.arrived(call);
        for (const piece of pieces) onText?.(piece);
        return pieces.length > 0;
      };
      return perform(() => llm.start(request), llm.finish, signal, onText && readPieces);
    },
    fetch: (request, signal) => perform(() => http.start(request), http.finish, signal),
    callTool: (request, signal) => perform(() => tools.start(request), tools.finishSplit, signal),
    listTools: (signal) => perform(tools.startList, tools.finishList, signal),
    progress: stream.progress,
    intent: stream.intent,
    emit: stream.emit,
    missingEnv: report.missingEnv,
  };
}

function liftError(thrown: unknown, origin: Error): unknown {
  const { payload } = Object(thrown) as { payload?: CallError };
  if (!payload) return thrown;
  const { tag, val } = payload;
  const error =
    typeof val === "string" ? new IsletError(tag, val) : new IsletError(tag, val.message, val);
  return adoptStack(error, origin);
}
