import { IsletError } from "./errors.js";
import type { Host, HttpResponse } from "./host.js";
import { toHeaders } from "./http.js";

const REDIRECTS = [301, 302, 303, 307, 308];
const BODILESS = [204, 205, 304];

/** The standard `fetch`, over the host and so under its policy. */
export function fetchThrough(host: Host): typeof fetch {
  return async function fetch(input, init) {
    const request = new Request(input, init);
    const answer = await send(host, request);
    if (request.redirect === "error" && REDIRECTS.includes(answer.status)) {
      throw new TypeError(
        `fetch failed: status ${answer.status} redirects, and redirect is "error"`,
      );
    }
    const body = BODILESS.includes(answer.status) ? null : (answer.body as Uint8Array<ArrayBuffer>);
    const response = new Response(body, { headers: toHeaders(answer.headers) });
    // The constructor takes no URL, and refuses a status above 599, which real servers do send.
    return Object.defineProperties(response, {
      status: { value: answer.status },
      ok: { value: answer.status >= 200 && answer.status < 300 },
      url: { value: answer.url },
      redirected: { value: answer.url.split("#")[0] !== request.url.split("#")[0] },
    });
  };
}

async function send(host: Host, request: Request): Promise<HttpResponse> {
  const body = new Uint8Array(await request.arrayBuffer());
  const lowered = {
    method: request.method,
    url: request.url,
    query: [],
    headers: Array.from(request.headers),
    body: body.length > 0 || !["GET", "HEAD"].includes(request.method) ? body : undefined,
    timeoutMs: undefined,
    retries: undefined,
    followRedirects: request.redirect === "follow",
  };
  try {
    return await host.fetch(lowered, request.signal);
  } catch (cause) {
    if (!(cause instanceof IsletError) || cause === request.signal.reason) throw cause;
    // Libraries know a network failure by its being a TypeError.
    const failure = new TypeError(`fetch failed: ${cause.message}`, { cause });
    throw Object.assign(failure, { kind: cause.kind });
  }
}
