// Corrects the bindings that ComponentizeJS generates. It has no option for any of this, so the edits
// are to its text; its version is pinned, and an edit that no longer applies fails the build.

/** @type {[RegExp, string][]} */
const EDITS = [
  // The bindings have globals of their own, whose byte arrays would fail an author's `instanceof`.
  [/^let \{ TextEncoder, TextDecoder /, "$&, Uint8Array "],
  // A string that starts with U+FEFF would lose it.
  [/new TextDecoder\(\)/, 'new TextDecoder("utf-8", { ignoreBOM: true })'],
  // The original measures a string character by character, in the interpreter: seconds for 10 MB.
  [
    /^function _utf8AllocateAndEncode\(s, realloc, memory\) \{$.*?^\}$/ms,
    `function _utf8AllocateAndEncode(s, realloc, memory) {
      if (typeof s !== "string") throw new TypeError("expected a string, not " + typeof s);
      if (s === "") return { ptr: 1, len: 0 };
      const bytes = TEXT_ENCODER_UTF8.encode(s);
      const ptr = realloc(0, 0, 1, bytes.length);
      new Uint8Array(memory.buffer, ptr, bytes.length).set(bytes);
      return { ptr, len: bytes.length };
    }`,
  ],
  // Each read asks the engine whether the memory has grown. A view stays good for what it covers, and what is
  // lifted was allocated before the import returned or the export began.
  [
    /^( *)(ret = \$import_.*;|async function export_.*\{)$/gm,
    "$1$2 $$heap = dataView($$memory).buffer;",
  ],
  [/dataView\(\$memory\)\.get/g, "dv.get"],
  [/\.decode\(new Uint8Array\(\$memory\.buffer/g, ".decode(new Uint8Array($$heap"],
  // The event loop finishes or drops every call itself.
  [/^ *finalizationRegistry_[\w$]+\.(un)?register\(.*\);$/gm, ""],
  [
    /Object\.defineProperty\((\w+), symbolRscHandle, \{ writable: true, value: (\w+)\}\)/g,
    "$1[symbolRscHandle] = $2",
  ],
  // For the rehearsal, each import gives a block of zeros, which reads as success with nothing in it.
  [
    /^let \[\$memory, \$realloc, \$dealloc, (.*)\] = \$bindings;$/m,
    `$&
    let $$heap;
    const $$imports = $$bindings.slice(3), $$allocate = $$realloc;
    const $$zeros = () => {
      const block = $$allocate(0, 0, 8, 256);
      new Uint8Array($$memory.buffer, block, 256).fill(0);
      return block;
    };
    const $$rehearse = (isOn) => void ([$1] = isOn ? $$imports.map(() => $$zeros) : $$imports);`,
  ],
  [/^ {2}Call: import_calls_/m, "  rehearse: $$rehearse,\n$&"],
  // The arguments of each import would stay allocated until the run ends.
  [
    /^defineBuiltinModule\(/m,
    `const $$allocated = [];
    const $$tracked = (old, size, align, bytes) => ($$allocated[$$allocated.length] = $$allocate(old, size, align, bytes));
    const releasing = (call) => (first, second) => {
      const outer = $$realloc, kept = $$allocated.length;
      $$realloc = $$tracked;
      try {
        return call(first, second);
      } finally {
        $$realloc = outer;
        while ($$allocated.length > kept) $$dealloc($$allocated.pop());
      }
    };
    $&`,
  ],
  [/^( {2}(?!finish|next|arrived)\w+): (import_islet_[\w$]+)(,?)$/gm, "$1: releasing($2)$3"],
  // Each call builds log records that nothing reads.
  [/\b_debugLog\(/g, "false && $&"],
];

/** @param {string} bindings */
export function tuneBindings(bindings) {
  if (/^function import_\S+\(arg0, arg1, /m.test(bindings)) {
    throw new Error("`releasing` passes two arguments, and an import has more");
  }
  return EDITS.reduce((source, [pattern, replacement]) => {
    const edited = source.replace(pattern, replacement);
    if (edited === source) throw new Error(`the generated bindings have nothing like ${pattern}`);
    return edited;
  }, bindings);
}
