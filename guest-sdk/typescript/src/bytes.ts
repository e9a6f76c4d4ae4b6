const encoder = new TextEncoder();
const decoder = new TextDecoder();

export function encodeText(text: string): Uint8Array {
  return encoder.encode(text);
}

/** Reads UTF-8 as `Response.text` does: a leading BOM goes, and bad bytes become U+FFFD. */
export function decodeText(bytes: Uint8Array): string {
  return decoder.decode(bytes);
}

/** One character for each byte, which is how `btoa` and `Headers` take them. */
export function byteString(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
}

export function base64(bytes: Uint8Array & { toBase64?(): string }): string {
  // Node gained `toBase64` only in version 25.
  return bytes.toBase64?.() ?? btoa(byteString(bytes));
}
