// `Request` and `Response` over plain bytes. The engine's own keep their bodies in `wasi:http`, which
// an agent does not have, so they would trap.

import { decodeText, encodeText } from "../bytes.js";
import { bytes } from "../check.js";

type Content = Uint8Array | Blob | ReadableStream<Uint8Array> | null;

/** The content of a body, and the type that goes with it by default. */
function extract(body: unknown): [Content, string?] {
  if (body === undefined || body === null) return [null];
  if (body instanceof ReadableStream) return [body];
  if (body instanceof Blob) return [body, body.type];
  if (body instanceof ArrayBuffer || ArrayBuffer.isView(body)) return [bytes(body, "body").slice()];
  if (body instanceof FormData) return multipart(body);
  const type = body instanceof URLSearchParams ? "application/x-www-form-urlencoded" : "text/plain";
  return [encodeText(String(body)), `${type};charset=UTF-8`];
}

function multipart(form: FormData): [Blob, string] {
  const boundary = `islet-${crypto.randomUUID()}`;
  const quote = (name: string): string => `"${name.replace(/["\r\n]/g, encodeURIComponent)}"`;
  const parts = Array.from(form).flatMap(([name, value]) => {
    const head = `--${boundary}\r\nContent-Disposition: form-data; name=${quote(name)}`;
    if (typeof value === "string") return [`${head}\r\n\r\n`, value, "\r\n"];
    const type = value.type || "application/octet-stream";
    return [
      `${head}; filename=${quote(value.name)}\r\nContent-Type: ${type}\r\n\r\n`,
      value,
      "\r\n",
    ];
  });
  return [new Blob([...parts, `--${boundary}--\r\n`]), `multipart/form-data; boundary=${boundary}`];
}

/** A stream of one chunk, which is not made until it is read. */
export function streamOf(read: () => Promise<Uint8Array>): ReadableStream<Uint8Array> {
  const pull = async (controller: ReadableStreamDefaultController): Promise<void> => {
    const chunk = await read();
    if (chunk.length > 0) controller.enqueue(chunk);
    controller.close();
  };
  return new ReadableStream({ pull }, { highWaterMark: 0 });
}

async function readAll(content: Content): Promise<Uint8Array> {
  if (content instanceof Blob) return content.bytes();
  if (!(content instanceof ReadableStream)) return content ?? new Uint8Array();
  const chunks: Uint8Array<ArrayBuffer>[] = [];
  for await (const chunk of content) chunks.push(bytes(chunk, "a chunk of the body").slice());
  return new Blob(chunks).bytes();
}

class Body {
  readonly headers: Headers;
  #content: Content;
  #used = false;

  /** Given another `Body`, it takes a copy of that one's content. */
  constructor(body: unknown, headers: HeadersInit | undefined) {
    const [content, type] = body instanceof Body ? [body.#copy()] : extract(body);
    this.#content = content;
    this.headers = new Headers(headers);
    if (type && !this.headers.has("content-type")) this.headers.set("content-type", type);
  }

  get body(): ReadableStream<Uint8Array> | null {
    const content = this.#content;
    if (content === null || content instanceof ReadableStream) return content;
    this.#content = streamOf(() => readAll(content));
    return this.#content;
  }

  get bodyUsed(): boolean {
    return this.#used || (this.#content instanceof ReadableStream && this.#content.locked);
  }

  async bytes(): Promise<Uint8Array> {
    this.#requireUnused();
    this.#used = this.#content !== null;
    return readAll(this.#content);
  }

  async arrayBuffer(): Promise<ArrayBuffer> {
    return (await this.bytes()).buffer as ArrayBuffer;
  }

  async blob(): Promise<Blob> {
    return new Blob([await this.arrayBuffer()], { type: this.headers.get("content-type") ?? "" });
  }

  async text(): Promise<string> {
    return decodeText(await this.bytes());
  }

  async json(): Promise<unknown> {
    return JSON.parse(await this.text());
  }

  #copy(): Content {
    this.#requireUnused();
    if (!(this.#content instanceof ReadableStream)) return this.#content?.slice() ?? null;
    const [kept, copy] = this.#content.tee();
    this.#content = kept;
    return copy;
  }

  #requireUnused(): void {
    if (this.bodyUsed) throw new TypeError("the body has already been read");
  }
}

export class Request extends Body {
  readonly url: string;
  readonly method: string;
  readonly redirect: RequestRedirect;
  readonly signal: AbortSignal;

  constructor(input: unknown, init?: RequestInit | null) {
    const base = input instanceof Request ? input : undefined;
    super(init?.body ?? base, init?.headers ?? base?.headers);
    this.url = base?.url ?? new URL(String(input)).href;
    this.method = String(init?.method ?? base?.method ?? "GET").toUpperCase();
    this.redirect = init?.redirect ?? base?.redirect ?? "follow";
    this.signal = init?.signal ?? base?.signal ?? new AbortController().signal;
  }

  clone(): Request {
    return new Request(this);
  }
}

export class Response extends Body {
  readonly status: number;
  readonly statusText: string;
  readonly type: ResponseType = "default";
  readonly url: string = "";
  readonly redirected: boolean = false;

  constructor(body?: unknown, init?: ResponseInit | null) {
    super(body, init?.headers);
    this.status = init?.status ?? 200;
    this.statusText = init?.statusText ?? "";
  }

  static json(data: unknown, init?: ResponseInit): Response {
    return new Response(new Blob([JSON.stringify(data)], { type: "application/json" }), init);
  }

  get ok(): boolean {
    return this.status >= 200 && this.status < 300;
  }

  clone(): Response {
    return Object.assign(new Response(this, this), { url: this.url, redirected: this.redirected });
  }
}
