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
  // The arguments of each import would stay allocated until the run ends.
  [
    /^defineBuiltinModule\(/m,
    `const releasing = (call) => (...args) => {
      const allocate = $realloc;
      const allocated = [];
      $realloc = (...request) => (allocated[allocated.length] = allocate(...request));
      try {
        return call(...args);
      } finally {
        $realloc = allocate;
        for (let at = allocated.length; at > 0; at--) $dealloc(allocated[at - 1]);
      }
    };
    $&`,
  ],
  [/^( {2}\w+): (import_islet_[\w$]+)(,?)$/gm, "$1: releasing($2)$3"],
  // Each call builds log records that nothing reads.
  [/\b_debugLog\(/g, "false && $&"],
];

/** @param {string} bindings */
export function tuneBindings(bindings) {
  return EDITS.reduce((source, [pattern, replacement]) => {
    const edited = source.replace(pattern, replacement);
    if (edited === source) throw new Error(`the generated bindings have nothing like ${pattern}`);
    return edited;
  }, bindings);
}
