// A snapshot holds the agent's modules already evaluated, which is what makes it start quickly. That
// is only right if evaluating them again would give the same: an id drawn or a time read at the top of
// a module must not be frozen into every run.

import { CONSOLE_METHODS } from "./globals.js";

/** Loads the agent, and says whether that went without randomness, time, timers, HTTP or output. */
export async function loadsRepeatably(load: () => Promise<unknown>): Promise<boolean> {
  const { promise: verdict, resolve } = Promise.withResolvers<boolean>();
  const restores: (() => void)[] = [];
  const watch = (owner: object, names: readonly string[]): void => {
    for (const name of names) {
      const original = Reflect.get(owner, name);
      // A module may keep this wrapper, so it has to work for good.
      const wrapper = (...args: unknown[]): unknown => {
        if (restores.length === 0) return original.apply(owner, args);
        resolve(false);
        throw new Error(`${name} is not available during the build`);
      };
      Reflect.set(owner, name, wrapper);
      restores.push(
        () => Reflect.get(owner, name) === wrapper && Reflect.set(owner, name, original),
      );
    }
  };
  watch(Math, ["random"]);
  watch(crypto, ["getRandomValues", "randomUUID"]);
  watch(Date, ["now"]);
  watch(performance, ["now"]);
  watch(console, CONSOLE_METHODS);
  watch(globalThis, ["fetch", "setTimeout", "setInterval"]);
  watchDateConstructor(() => resolve(false));

  try {
    return await Promise.race([verdict, load().then(() => true)]);
  } finally {
    for (const restore of restores.splice(0)) restore();
  }
}

/** The proxy stays, since a module may have kept `Date` to compare constructors with. */
function watchDateConstructor(onNow: () => void): void {
  globalThis.Date = new Proxy(Date, {
    apply(date) {
      onNow();
      return date();
    },
    construct(date, args, subclass) {
      if (args.length === 0) onNow();
      return Reflect.construct(date, args, subclass);
    },
  });
  Date.prototype.constructor = Date;
}
