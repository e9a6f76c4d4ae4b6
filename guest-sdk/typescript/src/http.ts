import { base64, byteString, decodeText, encodeText } from "./bytes.js";
import { bytes, count, invalid, object, optional, text } from "./check.js";
import { IsletError } from "./errors.js";
import type * as wire from "./host.js";
import { decodeJson, encodeJson } from "./json.js";
import { conform, type Schema } from "./schema.js";
import type { Abortable } from "./time.js";

type Scalar = string | number | bigint | boolean;

/** Names and values. An array repeats the name, and `undefined` or `null` leaves it out. */
export type Fields =
  | Record<string, Scalar | readonly Scalar[] | null | undefined>
  | Iterable<readonly [string, Scalar]>;

/** The options of `http.fetch`. */
export interface HttpOptions extends Abortable {
  /** Defaults to `GET`. */
  method?: string | undefined;
  headers?: Fields | undefined;
  /** Encoded and appended to the URL's own query. */
  query?: Fields | undefined;
  /** Sent as it is. `URLSearchParams` goes as a form, with that content type. */
  body?: string | Uint8Array | ArrayBuffer | URLSearchParams | undefined;
  /** Sent as JSON, with that content type. */
  json?: unknown;
  /** A token for `Authorization: Bearer`. */
  bearer?: string | undefined;
  /** Credentials for `Authorization: Basic`. */
  basic?: { username: string; password?: string | undefined } | undefined;
  /** For the whole call, with redirects, retries and the body. Defaults to 30 seconds. */
  timeoutMs?: number | undefined;
  /** Defaults to 2 where repeating is safe, and to 0 otherwise. The host honours `Retry-After`. */
  retries?: number | undefined;
  /** Defaults to true. */
  followRedirects?: boolean | undefined;
  /** Whether a status of 400 or more is an `upstream` error. Defaults to false. */
  errorForStatus?: boolean | undefined;
}

const BODY_BYTES_IN_ERRORS = 300;

/** An answer, with its whole body. */
export class HttpResponse {
  readonly status: number;
  /** The URL that answered, after redirects. */
  readonly url: string;
  readonly bytes: Uint8Array;
  readonly #pairs: wire.Pairs;
  #headers: Headers | undefined;

  /** @internal */
  constructor(response: wire.HttpResponse) {
    this.status = response.status;
    this.url = response.url;
    this.bytes = response.body;
    this.#pairs = response.headers;
  }

  /** Whether the status is from 200 to 299. */
  get ok(): boolean {
    return this.status >= 200 && this.status < 300;
  }

  get headers(): Headers {
    this.#headers ??= toHeaders(this.#pairs);
    return this.#headers;
  }

  /** The body as UTF-8. */
  async text(): Promise<string> {
    return decodeText(this.bytes);
  }

  /** The body as JSON, checked against `schema` if one is given. A failure is a `decode` error. */
  async json<T = unknown>(schema?: Schema<unknown, T>): Promise<T> {
    const what = `the body from ${withoutQuery(this.url)} (status ${this.status})`;
    return conform(schema, decodeJson(decodeText(this.bytes), what), what);
  }

  /** Throws an `upstream` error if the status is 400 or more. */
  errorForStatus(): this {
    if (this.status < 400) return this;
    const start = decodeText(this.bytes.subarray(0, BODY_BYTES_IN_ERRORS)).trim();
    const message = `${withoutQuery(this.url)} answered with status ${this.status}`;
    throw new IsletError("upstream", start ? `${message}: ${start}` : message, {
      status: this.status,
    });
  }
}

/** HTTP and HTTPS, to the hosts that the operator granted. */
export class Http {
  readonly #host: wire.Host;

  /** @internal */
  constructor(host: wire.Host) {
    this.#host = host;
  }

  /** Makes a request. Any status is a success, unless `errorForStatus` is set. */
  async fetch(url: string | URL, options: HttpOptions = {}): Promise<HttpResponse> {
    const request = lowerRequest(url, options);
    const response = new HttpResponse(await this.#host.fetch(request, options.signal));
    return options.errorForStatus ? response.errorForStatus() : response;
  }
}

/** `Headers` holds bytes, so other text goes in as UTF-8, as it would from a socket. */
export function toHeaders(pairs: wire.Pairs): Headers {
  const asBytes = (value: string): string =>
    /[\u0080-\uffff]/.test(value) ? byteString(encodeText(value)) : value;
  return new Headers(pairs.map(([name, value]): [string, string] => [name, asBytes(value)]));
}

/** A query often holds a key, which does not belong in an error message. */
function withoutQuery(url: string): string {
  return url.replace(/[?#].*/, "");
}

function lowerRequest(url: string | URL, options: HttpOptions): wire.HttpRequest {
  object(options, "the options");
  const headers = lowerFields(options.headers, "headers");
  const { body, contentType } = lowerBody(options);
  const credentials = authorization(options);
  if (contentType !== undefined) setDefault(headers, "content-type", contentType);
  if (credentials !== undefined) setDefault(headers, "authorization", credentials);
  return {
    method: optional(text, options.method, "method") ?? "GET",
    url: url instanceof URL ? url.href : text(url, "the URL"),
    query: lowerFields(options.query, "query"),
    headers,
    body,
    timeoutMs: optional(count, options.timeoutMs, "timeoutMs"),
    retries: optional(count, options.retries, "retries"),
    followRedirects: options.followRedirects ?? true,
  };
}

function setDefault(headers: wire.Pairs, name: string, value: string): void {
  if (headers.some(([given]) => given.toLowerCase() === name)) return;
  headers.push([name, value]);
}

function lowerBody({ body, json }: HttpOptions): { body?: Uint8Array; contentType?: string } {
  const hasBody = body !== undefined && body !== null;
  if (json !== undefined) {
    if (hasBody) throw new IsletError("invalid-request", "give either body or json, not both");
    return { body: encodeText(encodeJson(json, "json")), contentType: "application/json" };
  }
  if (!hasBody) return {};
  if (typeof body === "string") return { body: encodeText(body) };
  if (body instanceof URLSearchParams) {
    return { body: encodeText(body.toString()), contentType: "application/x-www-form-urlencoded" };
  }
  if (body instanceof ArrayBuffer || ArrayBuffer.isView(body)) return { body: bytes(body, "body") };
  throw invalid("body", "text, bytes or URLSearchParams (`json` takes other values)", body);
}

function authorization({ bearer, basic }: HttpOptions): string | undefined {
  if (bearer !== undefined) return `Bearer ${text(bearer, "bearer")}`;
  if (basic === undefined) return undefined;
  const username = text(object(basic, "basic").username, "basic.username");
  const password = optional(text, basic.password, "basic.password") ?? "";
  return `Basic ${base64(encodeText(`${username}:${password}`))}`;
}

export function lowerFields(fields: Fields | undefined, name: string): wire.Pairs {
  if (fields === undefined || fields === null) return [];
  if (typeof fields !== "object") throw invalid(name, "an object or a list of pairs", fields);
  const entries = Symbol.iterator in fields ? Array.from(fields) : Object.entries(fields);
  return entries.flatMap(([key, values]) =>
    [values ?? []].flat().map((value): [string, string] => {
      if (Object(value) === value) throw invalid(`${name}.${key}`, "text or a number", value);
      return [text(key, `a name in ${name}`), String(value)];
    }),
  );
}
