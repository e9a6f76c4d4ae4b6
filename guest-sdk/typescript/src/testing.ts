/** Fakes for testing an agent in plain Node: script the replies, run it, then look at its calls. */

import { decodeText, encodeText } from "./bytes.js";
import { type Context, type ContextData, createContext } from "./context.js";
import { IsletError } from "./errors.js";
import { fetchThrough } from "./fetch.js";
import type * as wire from "./host.js";
import { abortable, outsideHost } from "./host.js";
import { type Fields, lowerFields, toHeaders } from "./http.js";
import { encodeJson, type JsonObject, jsonOrText, parseJson } from "./json.js";
import type { FinishReason, Usage } from "./llm.js";
import { liftMessage, lowerMessage, type Message, textOf } from "./messages.js";
import type { JsonSchema } from "./schema.js";
import { liftDefinition, lowerDefinition, type ToolDefinition } from "./tools.js";

/** Replies in order, or a function from a call to its reply. An `Error` fails the call. */
export type Script<Call, Reply> =
  readonly (Reply | Error)[] | ((call: Call) => Reply | Error | Promise<Reply | Error>);

/** A generation that the agent asked for. */
export interface LlmCall {
  messages: Message[];
  /** The text of the last message. */
  prompt: string;
  model: string | undefined;
  maxTokens: number | undefined;
  temperature: number | undefined;
  outputSchema: JsonSchema | undefined;
  tools: ToolDefinition[];
}

/** What a model answers. A string is its text. */
export type LlmReply =
  | string
  | {
      /** A list gives the pieces of a stream. */
      text?: string | readonly string[];
      object?: unknown;
      toolCalls?: readonly { name: string; arguments?: JsonObject; id?: string }[];
      usage?: Partial<Usage>;
      finishReason?: FinishReason;
    };

/** A request that the agent made. */
export interface HttpCall {
  method: string;
  /** With the query. */
  url: string;
  headers: Headers;
  bytes: Uint8Array | undefined;
  /** The body as text. */
  body: string | undefined;
}

/** What a server answers. The status defaults to 200. */
export interface HttpReply {
  status?: number;
  headers?: Fields;
  body?: string | Uint8Array;
  json?: unknown;
}

/** Stands in for a tool. A string is its text, any other value JSON, and a throw an error reply. */
export type FakeTool = (args: JsonObject) => unknown;

/** The data and the scripted capabilities of a test's context. */
export interface TestOptions extends ContextData {
  llm?: Script<LlmCall, LlmReply>;
  http?: Script<HttpCall, HttpReply>;
  tools?: Record<string, FakeTool>;
}

/** A context that remembers what the agent did with it. */
export interface TestContext extends Context {
  readonly calls: { llm: LlmCall[]; http: HttpCall[]; tools: { name: string; args: JsonObject }[] };
  /** Stream events, as the caller would get them. */
  readonly events: { type: string; data: unknown }[];
  /** Names that the agent read and `env` lacks. */
  readonly missingEnv: string[];
  /** A standard `fetch` over the `http` script, to put in place of the global one. */
  readonly fetch: typeof fetch;
}

/** Makes a context for `agent.run`. A call with no scripted reply fails, and never leaves the process. */
export function testContext(options: TestOptions = {}): TestContext {
  const calls: TestContext["calls"] = { llm: [], http: [], tools: [] };
  const events: TestContext["events"] = [];
  const missingEnv: string[] = [];
  const generate = player("llm", options.llm, calls.llm);
  const request = player("http", options.http, calls.http);
  const tools = new Map(Object.entries(options.tools ?? {}));

  const host: wire.Host = {
    async generate(asked, signal, onText) {
      const reply = await generate(llmCall(asked), signal);
      const pieces = [typeof reply === "string" ? reply : (reply.text ?? [])].flat();
      for (const piece of pieces) if (piece) onText?.(piece);
      return llmResponse(asked, pieces.join(""), typeof reply === "string" ? {} : reply);
    },
    async fetch(asked, signal) {
      const call = httpCall(asked);
      return httpResponse(call.url, await request(call, signal));
    },
    async callTool({ name, arguments: json }, signal) {
      signal?.throwIfAborted();
      const args = parseJson(json) as JsonObject;
      calls.tools.push({ name, args });
      if (!options.tools) throw outsideHost("tools");
      const fake = tools.get(name);
      if (!fake) throw new IsletError("invalid-request", `the test has no tool named ${name}`);
      return abortable(toolReply(fake, args), signal);
    },
    listTools: async () =>
      [...tools.keys()].map((name) =>
        lowerDefinition({ name, inputSchema: { type: "object" } }, name),
      ),
    progress: (content, toolName = "agent") =>
      events.push({ type: "data-tool-progress", data: { toolName, content } }),
    intent: (content) => events.push({ type: "data-intent", data: { content } }),
    emit: (type, data) => events.push({ type, data: parseJson(data) }),
    missingEnv: (name) => missingEnv.push(name),
  };
  return { ...createContext(host, options), calls, events, missingEnv, fetch: fetchThrough(host) };
}

function player<Call, Reply>(
  capability: string,
  script: Script<Call, Reply> | undefined,
  log: Call[],
): (call: Call, signal: AbortSignal | undefined) => Promise<Reply> {
  return async (call, signal) => {
    signal?.throwIfAborted();
    const number = log.push(call);
    if (!script) throw outsideHost(capability);
    const scripted = typeof script === "function" ? script(call) : script[number - 1];
    const reply = await abortable(Promise.resolve(scripted), signal);
    if (reply instanceof Error) throw reply;
    if (reply !== undefined) return reply;
    throw new IsletError("other", `the test has no reply for ${capability} call ${number}`);
  };
}

function llmCall(request: wire.LlmRequest): LlmCall {
  const { model, maxTokens, temperature, outputSchema } = request;
  const messages = request.messages.map(liftMessage);
  return {
    messages,
    prompt: textOf(messages.at(-1)?.content ?? []),
    model,
    maxTokens,
    temperature,
    outputSchema: outputSchema ? (parseJson(outputSchema) as JsonSchema) : undefined,
    tools: request.tools.map(liftDefinition),
  };
}

function llmResponse(
  request: wire.LlmRequest,
  text: string,
  reply: Exclude<LlmReply, string>,
): wire.LlmResponse {
  const toolCalls = (reply.toolCalls ?? []).map((call, index) => ({
    type: "tool-call",
    id: `call-${request.messages.length}-${index}`,
    arguments: {},
    ...call,
  }));
  const content = text ? [{ type: "text", text }, ...toolCalls] : toolCalls;
  return {
    message: lowerMessage({ role: "assistant", content }, "the scripted reply"),
    object: "object" in reply ? encodeJson(reply.object, "the scripted object") : undefined,
    model: request.model ?? "test:model",
    usage: { promptTokens: undefined, completionTokens: undefined, ...reply.usage },
    finishReason: reply.finishReason ?? (toolCalls.length > 0 ? "tool-calls" : "stop"),
  };
}

function httpCall({ method, url, query, headers, body }: wire.HttpRequest): HttpCall {
  const full = new URL(url);
  for (const [name, value] of query) full.searchParams.append(name, value);
  return {
    method: method.toUpperCase(),
    url: full.href,
    headers: toHeaders(headers),
    bytes: body,
    body: body && decodeText(body),
  };
}

function httpResponse(url: string, reply: HttpReply): wire.HttpResponse {
  const isJson = reply.json !== undefined;
  const body = isJson ? encodeJson(reply.json, "the scripted JSON") : (reply.body ?? "");
  const headers = reply.headers ?? (isJson ? { "content-type": "application/json" } : {});
  return {
    status: reply.status ?? 200,
    headers: lowerFields(headers, "the scripted headers"),
    body: typeof body === "string" ? encodeText(body) : body,
    url,
  };
}

async function toolReply(fake: FakeTool, args: JsonObject): Promise<wire.ToolReply> {
  const reply = (text: string, isError: boolean): wire.ToolReply => ({
    raw: JSON.stringify({ content: [{ type: "text", text }], isError }),
    text,
    value: jsonOrText(text) === text ? undefined : text,
    isError,
  });
  try {
    const value = await fake(args);
    return reply(typeof value === "string" ? value : encodeJson(value, "the tool's result"), false);
  } catch (error) {
    // An `IsletError` stands for the host's own failure, such as a refusal.
    if (error instanceof IsletError) throw error;
    return reply(error instanceof Error ? error.message : String(error), true);
  }
}
