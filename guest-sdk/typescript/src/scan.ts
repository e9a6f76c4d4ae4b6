// Finds the JSON objects in a prompt. docs/capabilities/context.md has the rule, which every SDK follows.
// The engine interprets both JavaScript and regular expressions, so long stretches are crossed with
// `indexOf`, which is native.

const WHITESPACE = " \t\r\n";
const MAY_FOLLOW_STRING = `,:]}${WHITESPACE}`;

/**
 * The outermost balanced `{...}` spans of `text` that open like a JSON object with members, from the
 * left. They may still be broken.
 *
 * The time is linear. A walk that fails marks each brace that it left open, and no walk starts from a
 * marked one. A later walk can start inside one of its strings, but then has strings and the rest
 * swapped for good, so two failing walks at most cross any position.
 */
export function* objectSpans(text: string): Generator<string, void> {
  const prose = text.slice(0, text.lastIndexOf("}") + 1);
  const unclosed = new Uint8Array(prose.length);
  for (let quote = prose.indexOf('"'); quote >= 0; quote = prose.indexOf('"', quote + 1)) {
    let start = quote - 1;
    while (start > 0 && WHITESPACE.includes(prose[start] as string)) start--;
    if (prose[start] !== "{" || unclosed[start]) continue;
    const end = spanEnd(prose, start, unclosed);
    if (end < 0) continue;
    quote = end - 1;
    yield prose.slice(start, end);
  }
}

/** Where the span that opens at `start` ends. If it turns into prose, marks the braces still open. */
function spanEnd(text: string, start: number, unclosed: Uint8Array): number {
  const stillOpen = [start];
  for (let at = start + 1; at < text.length; at++) {
    const character = text[at];
    if (character === '"') {
      at = closingQuote(text, at);
      if (at < 0) break;
    } else if (character === "{") stillOpen.push(at);
    else if (character === "}") {
      stillOpen.pop();
      if (stillOpen.length === 0) return at + 1;
    }
    // Stopping at a backtick keeps anything before a code fence from swallowing it.
    else if (character === "`" || character === "\\") break;
  }
  for (let at = 0; at < stillOpen.length; at++) unclosed[stillOpen[at] as number] = 1;
  return -1;
}

/** Where the string that opens at `start` closes, or -1 if that quote was a stray. */
function closingQuote(text: string, start: number): number {
  let end = text.indexOf('"', start + 1);
  while (text[end - 1] === "\\" && isEscaped(text, end)) end = text.indexOf('"', end + 1);
  if (end < 0 || !MAY_FOLLOW_STRING.includes(text[end + 1] as string)) return -1;
  return text.slice(start, end).includes("\n") ? -1 : end;
}

function isEscaped(text: string, at: number): boolean {
  let first = at;
  while (text[first - 1] === "\\") first--;
  return (at - first) % 2 === 1;
}
