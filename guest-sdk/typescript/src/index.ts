/** Write an AI agent as one function, and run it as a sandboxed WebAssembly component. */

export { type Agent, type AgentOptions, agent, type Handler } from "./agent.js";
export type { Context, Session, Skill, Zone } from "./context.js";
export { type ErrorKind, IsletError } from "./errors.js";
export type { Fields, Http, HttpOptions, HttpResponse } from "./http.js";
export type { Input } from "./input.js";
export type { JsonObject } from "./json.js";
export type {
  FinishReason,
  GenerateOptions,
  Llm,
  LlmOptions,
  LlmResponse,
  LlmStream,
  ObjectResponse,
  ToolChoice,
  Usage,
} from "./llm.js";
export type { Message, Part, Prompt, ToolCall, ToolResult } from "./messages.js";
export type { EnvVar, McpServer, Metadata } from "./metadata.js";
export type { ArtifactRef, Err, Extras, Ok, OutlineRef, Result } from "./result.js";
export { err, ok } from "./result.js";
export type { JsonSchema, Schema } from "./schema.js";
export type { Stream } from "./stream.js";
export { type Abortable, sleep, timeout } from "./time.js";
export { type LocalTool, type ToolLoopOptions, type ToolLoopResponse, tool } from "./tool-loop.js";
export type {
  Artifact,
  NewArtifact,
  ToolCallOptions,
  ToolDefinition,
  ToolReply,
  Tools,
} from "./tools.js";
export { ToolError } from "./tools.js";
export { parseInput } from "./typed-input.js";
