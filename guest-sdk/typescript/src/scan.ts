// Finds JSON objects in prose. The engine interprets JavaScript, so regular expressions do the
// walking, and only braces and quotes cost a turn of a loop here.

const OPENING = /\{[ \t\r\n]*"/g;
const STRUCTURE = /[{}"\\`]/g;
const IN_STRING = /["\\\n]/g;
const MAY_FOLLOW_STRING = ",:]} \t\r\n";

/**
 * The outermost balanced `{...}` spans of `text` that open like a JSON object with members, from the
 * left. They may still be malformed.
 *
 * The time is linear. A walk that fails marks each brace that it left open, and no walk starts from a
 * marked one. A later walk can start inside one of its strings, but then has strings and the rest
 * swapped for good, so two failing walks at most cross any position.
 */
export function* objectSpans(text: string): Generator<string, void> {
  const prose = text.slice(0, text.lastIndexOf("}") + 1);
  let unclosed: Uint8Array | undefined;
  for (let from = after(OPENING, prose, 0); from > 0; from = after(OPENING, prose, from)) {
    const start = prose.lastIndexOf("{", from - 1);
    if (unclosed?.[start]) continue;
    const open = [start];
    const end = walk(prose, open);
    if (open.length === 0) {
      from = end;
      yield prose.slice(start, end);
    } else {
      unclosed ??= new Uint8Array(prose.length);
      for (const brace of open) unclosed[brace] = 1;
    }
  }
}

/** Follows the one brace in `open` until it closes or the text turns out to be prose. */
function walk(text: string, open: number[]): number {
  let end = (open[0] as number) + 1;
  while (open.length > 0 && end > 0) {
    end = after(STRUCTURE, text, end);
    const mark = text[end - 1];
    if (mark === "{") open.push(end - 1);
    else if (mark === "}") open.pop();
    else if (mark === '"') end = afterString(text, end);
    // Stopping at a backtick keeps anything before a code fence from swallowing it.
    else break;
  }
  return end;
}

/** The position after the string's closing quote, or 0 if the opening one was a stray. */
function afterString(text: string, from: number): number {
  let end = after(IN_STRING, text, from);
  while (text[end - 1] === "\\") end = after(IN_STRING, text, end + 1);
  return text[end - 1] === '"' && MAY_FOLLOW_STRING.includes(text.charAt(end)) ? end : 0;
}

/** The position after the next match, or 0 if there is none. */
function after(pattern: RegExp, text: string, from: number): number {
  pattern.lastIndex = from;
  pattern.test(text);
  return pattern.lastIndex;
}
