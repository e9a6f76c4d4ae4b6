// The engine has no Unicode tables, so it refuses `\p{...}`. The builder turns each literal that might
// use it into a call of `RegExp`, and supplies the characters of every such escape in the bundle's text.

/** From an escape such as `\p{L}` to its characters, written as the inside of a class. */
export type UnicodeClasses = Record<string, string>;

const TOKEN = /\\[pP]\{[^}]*\}|\\.|[[\]]/gs;

export function installUnicodeClasses(classes: UnicodeClasses): void {
  if (Object.keys(classes).length === 0) return;
  const spellOut = ([pattern, flags]: unknown[]): unknown[] => {
    const applies = typeof pattern === "string" && typeof flags === "string" && /[uv]/.test(flags);
    if (!applies || !/\\[pP]\{/.test(pattern)) return [pattern, flags];
    let inClass = false;
    const spelt = pattern.replace(TOKEN, (token) => {
      if (token.length === 1) inClass = token === "[";
      const characters = classes[token];
      if (characters === undefined) return token;
      // Classes nest under the `v` flag, and only there.
      return inClass && !flags.includes("v") ? characters : `[${characters}]`;
    });
    return [spelt, flags];
  };
  const engine = RegExp;
  globalThis.RegExp = new Proxy(engine, {
    apply: (_, self, args) => Reflect.apply(engine, self, spellOut(args)),
    construct: (_, args, subclass) => Reflect.construct(engine, spellOut(args), subclass),
  });
  engine.prototype.constructor = RegExp;
  // `split` takes its quick way only if it is handed the engine's own constructor.
  Object.defineProperty(engine, Symbol.species, {
    get() {
      return this === RegExp ? engine : this;
    },
  });
}
