import { count, finite, invalid, isObject, list, object, optional, text } from "./check.js";
import { IsletError } from "./errors.js";
import type * as wire from "./host.js";
import { type JsonObject, objectJson, parseJson } from "./json.js";
import {
  liftMessage,
  lowerMessage,
  type Message,
  type Prompt,
  type ToolCall,
  textOf,
  toMessages,
} from "./messages.js";
import { conform, isSchema, type JsonSchema, type Schema, schemaForModel } from "./schema.js";
import type { Abortable } from "./time.js";
import { runToolLoop, type ToolLoopOptions, type ToolLoopResponse } from "./tool-loop.js";
import { lowerDefinition, type ToolDefinition, Tools } from "./tools.js";

/** The options of every generation. What is left out comes from the agent's `llm` metadata. */
export interface LlmOptions extends Abortable {
  /** `provider:model`, or a model of the metadata's provider. */
  model?: string | undefined;
  /** A system message to put first. */
  system?: string | undefined;
  maxTokens?: number | undefined;
  /** 0 to 2. */
  temperature?: number | undefined;
  /** Tuning options in camelCase, such as `topP` or `seed`. */
  providerOptions?: JsonObject | undefined;
  /** For the whole call, with retries and repair. Defaults to 10 minutes. */
  timeoutMs?: number | undefined;
}

/** Whether the model may, must not or must call a tool, or which one it must call. */
export type ToolChoice = "auto" | "forbidden" | "required" | { name: string };

/** The options of `llm.generate` and `llm.stream`. */
export interface GenerateOptions extends LlmOptions {
  /** Tools that the model may ask for. Nothing runs them: see `llm.runTools`. */
  tools?: readonly ToolDefinition[] | undefined;
  toolChoice?: ToolChoice | undefined;
}

/** Why the model stopped. `length` means that `maxTokens` cut the text short. */
export type FinishReason = "stop" | "length" | "content-filter" | "tool-calls" | "error" | "other";

/** Tokens spent, where the provider says. */
export interface Usage {
  promptTokens: number | undefined;
  completionTokens: number | undefined;
}

/** A finished generation. */
export interface LlmResponse {
  text: string;
  toolCalls: ToolCall[];
  /** The assistant's whole turn, ready to append to the conversation. */
  message: Message;
  /** The resolved `provider:model`. */
  model: string;
  usage: Usage;
  finishReason: FinishReason;
}

/** A finished generation of a value that fits a schema. */
export interface ObjectResponse<T> extends LlmResponse {
  object: T;
}

/** Text as the model writes it. Leaving a `for await` loop early cancels the generation. */
export interface LlmStream extends AsyncIterable<string> {
  /** The whole response, whether or not the pieces are read. */
  readonly response: Promise<LlmResponse>;
}

/** Language models. The host holds the keys, and retries rate limits and passing faults. */
export class Llm {
  readonly #host: wire.Host;

  /** @internal */
  constructor(host: wire.Host) {
    this.#host = host;
  }

  /** Generates one reply. */
  async generate(prompt: Prompt, options: GenerateOptions = {}): Promise<LlmResponse> {
    return liftResponse(await this.#host.generate(lowerRequest(prompt, options), options.signal));
  }

  /** Generates a value that fits `schema`. The host checks it, and lets the model repair it once. */
  async generateObject<T = unknown>(
    prompt: Prompt,
    schema: Schema<unknown, T> | JsonSchema,
    options: LlmOptions = {},
  ): Promise<ObjectResponse<T>> {
    const outputSchema = objectJson(schemaForModel(schema, "the schema"), "the schema");
    const request = { ...lowerRequest(prompt, options), outputSchema };
    const response = await this.#host.generate(request, options.signal);
    if (response.object === undefined) throw new IsletError("decode", "the model gave no object");
    const checker = isSchema(schema) ? (schema as Schema<unknown, T>) : undefined;
    const value = await conform(checker, parseJson(response.object), "the model's object");
    return { ...liftResponse(response), object: value };
  }

  /** Starts a generation whose text arrives piece by piece. A stream that ends early throws. */
  stream(prompt: Prompt, options: GenerateOptions = {}): LlmStream {
    return streamOf(async (onText, stopped) => {
      const request = { ...lowerRequest(prompt, options), streaming: true };
      const signal = options.signal ? AbortSignal.any([options.signal, stopped]) : stopped;
      return liftResponse(await this.#host.generate(request, signal, onText));
    });
  }

  /** Lets the model call tools, step by step, until it answers without one. */
  runTools(prompt: Prompt, options: ToolLoopOptions): Promise<ToolLoopResponse> {
    return runToolLoop(this, new Tools(this.#host), prompt, options);
  }
}

function streamOf(
  start: (onText: (piece: string) => void, stopped: AbortSignal) => Promise<LlmResponse>,
): LlmStream {
  const controller = new AbortController();
  const unread: string[] = [];
  let over = false;
  let wake: (() => void) | undefined;
  const response = start((piece) => {
    unread.push(piece);
    wake?.();
  }, controller.signal);
  const end = (): void => {
    over = true;
    wake?.();
  };
  response.then(end, end);

  async function* read(): AsyncGenerator<string, void> {
    try {
      while (unread.length > 0 || !over) {
        if (unread.length > 0) for (const piece of unread.splice(0)) yield piece;
        else {
          await new Promise<void>((resolve) => {
            wake = resolve;
          });
        }
      }
      await response;
    } finally {
      controller.abort();
    }
  }
  const pieces = read();
  return { response, [Symbol.asyncIterator]: () => pieces };
}

function lowerRequest(prompt: Prompt, options: GenerateOptions): wire.LlmRequest {
  object(options, "the options");
  const messages = list(lowerMessage, toMessages(prompt), "messages");
  const system = optional(text, options.system, "system");
  if (system !== undefined) messages.unshift(lowerMessage({ role: "system", content: system }, ""));
  return {
    messages,
    model: optional(text, options.model, "model"),
    maxTokens: optional(count, options.maxTokens, "maxTokens"),
    temperature: optional(finite, options.temperature, "temperature"),
    outputSchema: undefined,
    tools: list(lowerDefinition, options.tools, "tools"),
    toolChoice: lowerToolChoice(options.toolChoice ?? "auto"),
    providerOptions: optional(objectJson, options.providerOptions, "providerOptions"),
    streaming: false,
    timeoutMs: optional(count, options.timeoutMs, "timeoutMs"),
  };
}

function lowerToolChoice(choice: unknown): wire.LlmRequest["toolChoice"] {
  if (choice === "auto" || choice === "forbidden" || choice === "required") return { tag: choice };
  if (isObject(choice)) return { tag: "named", val: text(choice.name, "toolChoice.name") };
  throw invalid("toolChoice", '"auto", "forbidden", "required" or { name }', choice);
}

function liftResponse(response: wire.LlmResponse): LlmResponse {
  const message = liftMessage(response.message);
  return {
    text: textOf(message.content),
    toolCalls: message.content.filter((part) => part.type === "tool-call"),
    message,
    model: response.model,
    usage: { ...response.usage },
    finishReason: response.finishReason,
  };
}
