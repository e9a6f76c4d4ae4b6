import { count, list, object, optional } from "./check.js";
import { describeError, IsletError } from "./errors.js";
import { abortable } from "./host.js";
import { encodeJson, type JsonObject } from "./json.js";
import type { Llm, LlmOptions, LlmResponse, ToolChoice, Usage } from "./llm.js";
import {
  type Message,
  type Prompt,
  type ToolCall,
  type ToolResult,
  toMessages,
} from "./messages.js";
import { conform, isSchema, type JsonSchema, type Schema, schemaForModel } from "./schema.js";
import type { Abortable } from "./time.js";
import { type ToolDefinition, ToolError, type ToolReply, type Tools } from "./tools.js";

/** One of the agent's own functions, offered to a model. Make one with `tool`. */
export interface LocalTool extends ToolDefinition {
  run(args: JsonObject, options: Abortable): unknown;
}

/** The options of `llm.runTools`. */
export interface ToolLoopOptions extends LlmOptions {
  /** Host tools from `tools.list()`, and functions from `tool()`. The model can run no others. */
  tools: readonly (ToolDefinition | LocalTool)[];
  /** Holds for the first step only, so that the model is free to finish. */
  toolChoice?: ToolChoice | undefined;
  /** How many generations there may be before an `over-budget` error. Defaults to 10. */
  maxSteps?: number | undefined;
  /** Told of each call before it runs, for example to report progress. */
  onToolCall?: ((call: ToolCall) => void) | undefined;
}

/** The model's last reply, with the usage of all steps summed. */
export interface ToolLoopResponse extends LlmResponse {
  /** The whole conversation, the last reply included. */
  messages: Message[];
  /** How many generations it took. */
  steps: number;
}

const DEFAULT_MAX_STEPS = 10;

/** Describes a function for `llm.runTools`. A string result goes back as it is, any other as JSON. */
export function tool<Args = JsonObject>(definition: {
  name: string;
  description: string;
  /** Describes the arguments. A Standard Schema also checks them. */
  input: Schema<unknown, Args> | JsonSchema;
  run: (args: Args, options: Abortable) => unknown;
}): LocalTool {
  const { name, description, input, run } = definition;
  const checker = isSchema(input) ? (input as Schema<unknown, Args>) : undefined;
  return {
    name,
    description,
    inputSchema: schemaForModel(input, `the input of tool ${name}`),
    run: async (args, options) => run(await conform(checker, args, "the input"), options),
  };
}

export async function runToolLoop(
  llm: Llm,
  hostTools: Tools,
  prompt: Prompt,
  options: ToolLoopOptions,
): Promise<ToolLoopResponse> {
  object(options, "the options");
  const { signal, onToolCall } = options;
  const maxSteps = optional(count, options.maxSteps, "maxSteps") ?? DEFAULT_MAX_STEPS;
  const offered = byName(options.tools);
  const messages = toMessages(prompt);
  let usage: Usage = { promptTokens: undefined, completionTokens: undefined };

  const perform = async ({ name, arguments: args }: ToolCall): Promise<string> => {
    const chosen = offered.get(name);
    if (!chosen) {
      throw new IsletError("tool", `unknown tool ${name}: use ${[...offered.keys()].join(", ")}`);
    }
    if (!("run" in chosen)) return contentOf(await hostTools.call(name, args, { signal }));
    // A copy, because the call's own arguments go back to the model.
    const value = await chosen.run(structuredClone(args), { signal });
    return typeof value === "string" ? value : encodeJson(value, "the tool's result");
  };

  for (let steps = 1; steps <= maxSteps; steps++) {
    const toolChoice = steps === 1 ? options.toolChoice : "auto";
    const response = await llm.generate(messages, { ...options, toolChoice });
    messages.push(response.message);
    usage = addUsage(usage, response.usage);
    if (response.toolCalls.length === 0) return { ...response, usage, messages, steps };
    // No step is left to read the results, so the tools must not take effect.
    if (steps === maxSteps) break;
    for (const call of response.toolCalls) onToolCall?.(call);
    const results = response.toolCalls.map((call) => resultOf(call, perform(call)));
    messages.push({ role: "tool", content: await abortable(Promise.all(results), signal) });
  }
  throw new IsletError(
    "over-budget",
    `the model was still calling tools after ${maxSteps} steps: raise maxSteps if it needs more`,
  );
}

function byName(tools: ToolLoopOptions["tools"]): Map<string, ToolDefinition | LocalTool> {
  list(object, tools, "tools");
  const named = new Map<string, ToolDefinition | LocalTool>();
  for (const each of tools ?? []) {
    if (named.has(each.name)) {
      throw new IsletError("invalid-request", `two tools are named ${each.name}`);
    }
    named.set(each.name, each);
  }
  return named;
}

/** A tool may give structured content and no text. */
async function contentOf(reply: ToolReply): Promise<string> {
  return (
    reply.text ||
    reply.json().then(
      (value) => encodeJson(value, "the reply"),
      () => "",
    )
  );
}

async function resultOf(call: ToolCall, outcome: Promise<string>): Promise<ToolResult> {
  const answering = { type: "tool-result", callId: call.id, name: call.name } as const;
  try {
    return { ...answering, content: await outcome, isError: false };
  } catch (error) {
    const content =
      error instanceof ToolError ? await contentOf(error.reply) : describeError(error);
    return { ...answering, content, isError: true };
  }
}

function addUsage(total: Usage, step: Usage): Usage {
  const add = (key: keyof Usage): number | undefined =>
    step[key] === undefined ? total[key] : (total[key] ?? 0) + step[key];
  return { promptTokens: add("promptTokens"), completionTokens: add("completionTokens") };
}
