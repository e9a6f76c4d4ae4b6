import { MAX_U32 } from "../check.js";
import type { Bindings, Call } from "./bindings.js";

// The engine's own timers starve while `wait` blocks, so the agent's timers live here. One use of the
// engine's is left: a timer of 0 ms fires once all promise jobs have run, which is when to wait.
const afterJobs = setTimeout;

interface Timer {
  id: number;
  due: number;
  repeatMs: number | undefined;
  callback: () => void;
}

/** Runs timers and host calls until the run's promise settles. */
export class EventLoop {
  readonly #wait: Bindings["calls"]["wait"];
  readonly #calls = new Map<Call, () => void>();
  /** Soonest first; timers that are due together keep the order in which they were set. */
  readonly #queue: Timer[] = [];
  readonly #timers = new Map<number, Timer>();
  #lastId = 0;
  #fail: (reason: unknown) => void = () => {};

  constructor(calls: Bindings["calls"]) {
    this.#wait = calls.wait;
  }

  /** Settles as `main` does. It rejects if a callback throws, or if nothing could settle `main`. */
  run<T>(main: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#fail = reject;
      const turn = (): void => {
        this.guard(() => this.#turn());
        afterJobs(turn, 0);
      };
      afterJobs(turn, 0);
      main().then(resolve, reject);
    });
  }

  /** As `run`, for a build, where the engine has no timers. */
  async runWithoutTimers<T>(main: Promise<T>): Promise<T> {
    let hasSettled = false;
    const settle = (): void => {
      hasSettled = true;
    };
    main.then(settle, settle);
    for (; !hasSettled; await undefined) {
      if (this.#calls.size > 0) this.guard(() => this.#turn());
    }
    return main;
  }

  /** Calls back where no caller could catch an exception, which therefore fails the run. */
  guard(callback: () => unknown): void {
    try {
      const returned = callback();
      if (returned instanceof Promise) returned.catch(this.#fail);
    } catch (thrown) {
      this.#fail(thrown);
    }
  }

  /** Calls `onReady` each time that `call` is ready, until it is forgotten. */
  watch(call: Call, onReady: () => void): void {
    this.#calls.set(call, onReady);
  }

  /** Says whether the call was still being watched. */
  forget(call: Call): boolean {
    return this.#calls.delete(call);
  }

  setTimer(callback: () => void, delayMs: number, repeats: boolean): number {
    const id = ++this.#lastId;
    const repeatMs = repeats ? delayMs : undefined;
    this.#schedule({ id, due: performance.now() + delayMs, repeatMs, callback });
    return id;
  }

  clearTimer(id: number): void {
    const timer = this.#timers.get(id);
    if (!timer) return;
    this.#timers.delete(id);
    this.#queue.splice(this.#queue.lastIndexOf(timer, this.#countDueBy(timer.due) - 1), 1);
  }

  #schedule(timer: Timer): void {
    this.#timers.set(timer.id, timer);
    this.#queue.splice(this.#countDueBy(timer.due), 0, timer);
  }

  #countDueBy(time: number): number {
    let [low, high] = [0, this.#queue.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#queue[middle] as Timer).due <= time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** Serves the ready calls or else one timer, so that promise jobs run between timers. */
  #turn(): void {
    const timer = this.#queue[0];
    if (!timer && this.#calls.size === 0) {
      throw new Error(
        "the agent awaits a promise that can never settle: no call or timer is pending",
      );
    }
    const left = timer && Math.min(Math.max(Math.ceil(timer.due - performance.now()), 0), MAX_U32);
    // Iterators are slow in this engine, and this is on the way of every call.
    const calls: Call[] = [];
    this.#calls.forEach((_, call) => void calls.push(call));
    const ready = calls.length > 0 || left !== 0 ? this.#wait(calls, left) : [];
    for (let at = 0; at < ready.length; at++)
      this.#calls.get(calls[ready[at] as number] as Call)?.();
    // An overdue timer runs even beside ready calls, or a fast stream would starve it.
    if (timer && (ready.length === 0 || left === 0)) this.#fire(timer);
  }

  #fire(timer: Timer): void {
    this.#queue.shift();
    this.#timers.delete(timer.id);
    if (timer.repeatMs !== undefined) {
      this.#schedule({ ...timer, due: performance.now() + timer.repeatMs });
    }
    this.guard(timer.callback);
  }
}
