/** The steps that call a capability. */

import type { Context, GenerateOptions, LlmResponse, Message, Part, Usage } from "islet-sdk";
import { ToolError, tool } from "islet-sdk";
import * as z from "zod";
import { Order, type Step, type Turn } from "./step.js";

type Call = (ctx: Context, step: Step, signal: AbortSignal | undefined) => Promise<unknown>;

const fromHex = (hex: string) =>
  Uint8Array.from(hex.match(/../g) ?? [], (byte) => Number.parseInt(byte, 16));
const toHex = (bytes: Uint8Array) =>
  Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
const contentOf = (step: Step) => (step.hex === undefined ? step.body : fromHex(step.hex));

function message({ role, text, image, signature, ...turn }: Turn): Message {
  const content: Part[] = text === undefined ? [] : [{ type: "text", text }];
  if (image) content.push({ type: "image", mediaType: image.media_type, data: fromHex(image.hex) });
  for (const call of turn.tool_calls ?? []) content.push({ type: "tool-call", ...call });
  for (const { call_id: callId, is_error: isError, ...result } of turn.tool_results ?? []) {
    content.push({ type: "tool-result", callId, isError, ...result });
  }
  return { role, content, signature };
}

function tuning(step: Step, signal: AbortSignal | undefined): GenerateOptions {
  const name = step.tool_choice ?? "auto";
  return {
    model: step.model,
    maxTokens: step.max_tokens,
    temperature: step.temperature,
    providerOptions: step.provider_options,
    timeoutMs: step.timeout_ms,
    tools: step.tools?.map(({ input_schema: inputSchema, ...rest }) => ({ inputSchema, ...rest })),
    toolChoice: name === "auto" || name === "forbidden" || name === "required" ? name : { name },
    signal,
  };
}

const usageOf = (usage: Usage) => ({
  prompt_tokens: usage.promptTokens ?? null,
  completion_tokens: usage.completionTokens ?? null,
});

function describe(response: LlmResponse, step: Step): unknown {
  if (step.read !== "all") return response.text;
  return {
    text: response.text,
    tool_calls: response.toolCalls.map(({ type: _, ...call }) => call),
    signature: response.message.signature ?? null,
    model: response.model,
    usage: usageOf(response.usage),
    finish_reason: response.finishReason,
  };
}

const add = tool({
  name: "add",
  description: "Adds two integers.",
  input: z.object({ a: z.int(), b: z.int() }),
  run: ({ a, b }) => a + b,
});

export const calls: Record<string, Call> = {
  async llm(ctx, step, signal) {
    const prompt = step.messages?.map(message) ?? step.text;
    const options = tuning(step, signal);
    const schema = step.read === "order" ? Order : step.output_schema;
    if (schema) return (await ctx.llm.generateObject(prompt, schema, options)).object;
    if (!step.streaming) return describe(await ctx.llm.generate(prompt, options), step);
    const stream = ctx.llm.stream(prompt, options);
    let taken = 0;
    for await (const piece of stream) {
      ctx.stream.progress(piece);
      if (++taken === step.take) return null;
    }
    return describe(await stream.response, step);
  },

  async run_tools(ctx, step, signal) {
    const tools = [...(await ctx.tools.list({ signal })), add];
    const options = { ...tuning(step, signal), tools, maxSteps: step.max_steps };
    const { text, steps, usage } = await ctx.llm.runTools(step.text, options);
    return { text, steps, usage: usageOf(usage) };
  },

  async http(ctx, step, signal) {
    const { method, query, headers, json, retries } = step;
    const response = await ctx.http.fetch(step.url, {
      ...{ method, query, headers, json, retries, signal },
      body: contentOf(step),
      timeoutMs: step.timeout_ms,
      followRedirects: step.follow_redirects,
      errorForStatus: step.check,
    });
    switch (step.read) {
      case "all":
        return { status: response.status, url: response.url, text: await response.text() };
      case "hex":
        return toHex(response.bytes);
      case "header":
        return response.headers.get(step.name) ?? "";
      case "json":
        return response.json();
      case "order":
        return response.json(Order);
      default:
        return response.text();
    }
  },

  async tool(ctx, step, signal) {
    const reply = ctx.tools.call(step.name, step.data, { timeoutMs: step.timeout_ms, signal });
    switch (step.read) {
      case "text":
        return (await reply).text;
      case "value":
        return (await reply).json().catch(() => null);
      case "order":
        return (await reply).json(Order);
    }
    try {
      return (await reply).raw;
    } catch (error) {
      if (error instanceof ToolError) return error.reply.raw;
      throw error;
    }
  },

  async tools(ctx, _step, signal) {
    const tools = await ctx.tools.list({ signal });
    return tools.map(({ inputSchema, ...rest }) => ({ ...rest, input_schema: inputSchema }));
  },

  create_artifact(ctx, step) {
    const { text: title, summary, mime_type: mimeType, name: originalName } = step;
    const content = contentOf(step) ?? "";
    return ctx.tools.createArtifact({ title, summary, content, mimeType, originalName });
  },
};
