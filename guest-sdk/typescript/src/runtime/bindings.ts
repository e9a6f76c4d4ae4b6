// The component's imports, as ComponentizeJS generates them from `wit/`.

import type * as wire from "../host.js";
import type { JsonObject } from "../json.js";

/** A handle. Once spent it aliases a later call, so none ever leaves the event loop. */
export interface Call {
  [Symbol.dispose](): void;
}

/** A `finish` reports a `call-error` by throwing an error with that as its `payload`. */
interface Capability<Request, Response> {
  start(request: Request): Call;
  finish(call: Call): Response;
}

export interface Bindings {
  calls: {
    wait(calls: Call[], timeoutMs: number | undefined): Uint32Array;
    /** The builder adds this. While it is on, no import reaches a host, and each gives an empty success. */
    rehearse(isOn: boolean): void;
  };
  llm: Capability<wire.LlmRequest, wire.LlmResponse> & { arrived(call: Call): string[] };
  http: Capability<wire.HttpRequest, wire.HttpResponse>;
  tools: {
    start(request: wire.ToolRequest): Call;
    finishSplit(call: Call): wire.ToolReply;
    startList(): Call;
    finishList(call: Call): wire.ToolDefinition[];
  };
  stream: Pick<wire.Host, "progress" | "intent" | "emit">;
  report: { setExtras(extras: JsonObject): void; missingEnv(name: string): void };
}
