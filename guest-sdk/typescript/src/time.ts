import { count } from "./check.js";
import { IsletError } from "./errors.js";
import { abortable } from "./host.js";

/** What every call that waits accepts. */
export interface Abortable {
  /** Aborting cancels the work, and the call rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** Resolves after `ms` milliseconds. Other calls go on meanwhile. */
export async function sleep(ms: number, { signal }: Abortable = {}): Promise<void> {
  const delay = count(ms, "the time to sleep");
  let timer: ReturnType<typeof setTimeout>;
  const elapsed = new Promise<void>((resolve) => {
    timer = setTimeout(resolve, delay);
  });
  await abortable(elapsed, signal, () => clearTimeout(timer));
}

/**
 * Gives `work` at most `ms` milliseconds, then rejects with a `timed-out` error. Pass a function and
 * hand its signal to your calls, so that they are cancelled too.
 */
export async function timeout<T>(
  ms: number,
  work: PromiseLike<T> | ((signal: AbortSignal) => PromiseLike<T>),
): Promise<T> {
  const controller = new AbortController();
  const timer = setTimeout(
    () => controller.abort(new IsletError("timed-out", `timed out after ${ms} ms`)),
    count(ms, "the timeout"),
  );
  try {
    const started = typeof work === "function" ? work(controller.signal) : work;
    return await abortable(Promise.resolve(started), controller.signal);
  } finally {
    clearTimeout(timer);
  }
}
