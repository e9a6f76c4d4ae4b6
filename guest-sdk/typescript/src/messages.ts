import { bytes, invalid, list, object, optional, text } from "./check.js";
import { IsletError } from "./errors.js";
import type * as wire from "./host.js";
import { type JsonObject, objectJson, parseJson } from "./json.js";

/** A model's request to use a tool. */
export interface ToolCall {
  type: "tool-call";
  id: string;
  name: string;
  arguments: JsonObject;
}

/** The answer to a `ToolCall`. */
export interface ToolResult {
  type: "tool-result";
  callId: string;
  name: string;
  content: string;
  isError?: boolean | undefined;
}

/** A piece of a message. An image is bytes, since a provider would fetch a URL outside the policy. */
export type Part =
  | { type: "text"; text: string }
  | { type: "image"; mediaType: string; data: Uint8Array | ArrayBuffer }
  | ToolCall
  | ToolResult;

/** One turn of a conversation. */
export interface Message {
  role: "system" | "user" | "assistant" | "tool";
  content: string | readonly Part[];
  /** A provider's proof of its reasoning. It has to go back unchanged with its message. */
  signature?: string | undefined;
}

/** One user message, or a whole conversation. */
export type Prompt = string | readonly Message[];

const ROLES: readonly wire.Message["role"][] = ["system", "user", "assistant", "tool"];

export function toMessages(prompt: Prompt): Message[] {
  if (typeof prompt === "string") return [{ role: "user", content: prompt }];
  if (!Array.isArray(prompt))
    throw invalid("the prompt", "a string or an array of messages", prompt);
  return [...prompt];
}

export function lowerMessage(value: unknown, name: string): wire.Message {
  const message = object(value, name);
  const role = ROLES.find((known) => known === message.role);
  if (!role)
    throw new IsletError("invalid-request", `${name}.role must be one of ${ROLES.join(", ")}`);
  const { content } = message;
  return {
    role,
    parts:
      typeof content === "string"
        ? [{ tag: "text", val: content }]
        : list(lowerPart, content, `${name}.content`),
    signature: optional(text, message.signature, `${name}.signature`),
  };
}

function lowerPart(value: unknown, name: string): wire.Part {
  const part = object(value, name);
  const field = (key: string): string => text(part[key], `${name}.${key}`);
  switch (part.type) {
    case "text":
      return { tag: "text", val: field("text") };
    case "image":
      return {
        tag: "image",
        val: { mediaType: field("mediaType"), data: bytes(part.data, `${name}.data`) },
      };
    case "tool-call": {
      const args = objectJson(part.arguments, `${name}.arguments`);
      return { tag: "tool-call", val: { id: field("id"), name: field("name"), arguments: args } };
    }
    case "tool-result": {
      const named = { callId: field("callId"), name: field("name") };
      return {
        tag: "tool-result",
        val: { ...named, content: field("content"), isError: Boolean(part.isError) },
      };
    }
    default:
      throw new IsletError(
        "invalid-request",
        `${name}.type must be one of text, image, tool-call, tool-result`,
      );
  }
}

export function liftMessage({
  role,
  parts,
  signature,
}: wire.Message): Message & { content: Part[] } {
  const content = parts.map(liftPart);
  return signature === undefined ? { role, content } : { role, content, signature };
}

function liftPart({ tag, val }: wire.Part): Part {
  switch (tag) {
    case "text":
      return { type: tag, text: val };
    case "image":
      return { type: tag, ...val };
    case "tool-call":
      return { type: tag, ...val, arguments: parseJson(val.arguments) as JsonObject };
    case "tool-result":
      return { type: tag, ...val };
  }
}

/** The text parts of a message, run together. */
export function textOf(content: readonly Part[]): string {
  return content.map((part) => (part.type === "text" ? part.text : "")).join("");
}
