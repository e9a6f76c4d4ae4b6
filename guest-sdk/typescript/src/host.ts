// The seam between the SDK and whatever runs it: the component's imports, or a test's fakes. The
// shapes are those of `wit/`, as the bindings spell them. None of this is public.

import { IsletError } from "./errors.js";

export type Pairs = [string, string][];

export interface ToolDefinition {
  name: string;
  description: string;
  inputSchema: string;
}

export type Part =
  | { tag: "text"; val: string }
  | { tag: "image"; val: { mediaType: string; data: Uint8Array } }
  | { tag: "tool-call"; val: { id: string; name: string; arguments: string } }
  | {
      tag: "tool-result";
      val: { callId: string; name: string; content: string; isError: boolean };
    };

export interface Message {
  role: "system" | "user" | "assistant" | "tool";
  parts: Part[];
  signature: string | undefined;
}

export interface LlmRequest {
  messages: Message[];
  model: string | undefined;
  maxTokens: number | undefined;
  temperature: number | undefined;
  outputSchema: string | undefined;
  tools: ToolDefinition[];
  toolChoice: { tag: "auto" | "forbidden" | "required" } | { tag: "named"; val: string };
  providerOptions: string | undefined;
  streaming: boolean;
  timeoutMs: number | undefined;
}

export interface LlmResponse {
  message: Message;
  object: string | undefined;
  model: string;
  usage: { promptTokens: number | undefined; completionTokens: number | undefined };
  finishReason: "stop" | "length" | "content-filter" | "tool-calls" | "error" | "other";
}

export interface HttpRequest {
  method: string;
  url: string;
  query: Pairs;
  headers: Pairs;
  body: Uint8Array | undefined;
  timeoutMs: number | undefined;
  retries: number | undefined;
  followRedirects: boolean;
}

export interface HttpResponse {
  status: number;
  headers: Pairs;
  body: Uint8Array;
  url: string;
}

export interface ToolRequest {
  name: string;
  arguments: string;
  timeoutMs: number | undefined;
}

export interface ToolReply {
  raw: string;
  /** If set, `raw` has an empty string in place of the text of its only part. */
  textAt?: number | undefined;
  text: string;
  value: string | undefined;
  textIsValue?: boolean;
  isError: boolean;
}

type Signal = AbortSignal | undefined;

export interface Host {
  /** `onText` gets each piece of a request that streams. */
  generate(
    request: LlmRequest,
    signal: Signal,
    onText?: (piece: string) => void,
  ): Promise<LlmResponse>;
  fetch(request: HttpRequest, signal: Signal): Promise<HttpResponse>;
  callTool(request: ToolRequest, signal: Signal): Promise<ToolReply>;
  listTools(signal: Signal): Promise<ToolDefinition[]>;
  progress(content: string, toolName: string | undefined): void;
  intent(content: string): void;
  emit(type: string, data: string): void;
  missingEnv(name: string): void;
}

/** Settles as `work` does, or rejects with the signal's reason and calls `cancel` if that is first. */
export function abortable<T>(work: Promise<T>, signal: Signal, cancel?: () => void): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = (): void => {
      cancel?.();
      reject(signal.reason);
    };
    if (signal.aborted) abort();
    else signal.addEventListener("abort", abort, { once: true });
    work.then(resolve, reject).then(() => signal.removeEventListener("abort", abort));
  });
}

export function outsideHost(capability: string): IsletError {
  return new IsletError(
    "unsupported",
    `${capability} needs the Islet host: run the agent with \`islet run\`, or script replies with ` +
      `testContext({ ${capability}: ... }) from "islet-sdk/testing"`,
  );
}

/** The host of an agent that runs outside Islet with nothing scripted. */
export const absentHost: Host = {
  generate: () => Promise.reject(outsideHost("llm")),
  fetch: () => Promise.reject(outsideHost("http")),
  callTool: () => Promise.reject(outsideHost("tools")),
  listTools: () => Promise.resolve([]),
  progress() {},
  intent() {},
  emit() {},
  missingEnv() {},
};
