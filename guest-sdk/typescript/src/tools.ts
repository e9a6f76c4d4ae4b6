import { base64 } from "./bytes.js";
import { bytes, count, isObject, object, optional, text } from "./check.js";
import { IsletError } from "./errors.js";
import type * as wire from "./host.js";
import { type JsonObject, objectJson, parseJson } from "./json.js";
import type { ArtifactRef } from "./result.js";
import { conform, type JsonSchema, type Schema } from "./schema.js";
import type { Abortable } from "./time.js";

/** A tool, as `tools.list` gives it and as a model is offered it. */
export interface ToolDefinition {
  name: string;
  description: string;
  inputSchema: JsonSchema;
}

/** The options of `tools.call`. */
export interface ToolCallOptions extends Abortable {
  /** Defaults to an hour, since a tool may wait for a person. */
  timeoutMs?: number | undefined;
}

/** A file to store with `tools.createArtifact`. */
export interface NewArtifact {
  /** 1 to 200 characters. */
  title: string;
  /** 10 to 500 characters. */
  summary: string;
  content: string | Uint8Array;
  mimeType?: string | undefined;
  originalName?: string | undefined;
}

/** A stored file, as `tools.getArtifact` gives it. */
export interface Artifact extends ArtifactRef, JsonObject {
  title: string;
  /** The content, if it is text. */
  contents?: string;
}

type OneText = { content: [{ text: string }] };

/** What a tool answered. */
export class ToolReply {
  /** The text parts, joined by newlines. */
  readonly text: string;
  readonly isError: boolean;
  readonly #name: string;
  readonly #reply: wire.ToolReply;

  /** @internal */
  constructor(name: string, reply: wire.ToolReply) {
    this.text = reply.text;
    this.isError = reply.isError;
    this.#name = name;
    this.#reply = reply;
  }

  /** The reply as the tool gave it: for MCP, `{content, isError?, structuredContent?}`. */
  get raw(): unknown {
    const raw = parseJson(this.#reply.raw);
    if (this.#reply.textAt !== undefined) (raw as OneText).content[0].text = this.#reply.text;
    return raw;
  }

  /** The structured content, or else the text as JSON, checked against `schema` if one is given. */
  async json<T = unknown>(schema?: Schema<unknown, T>): Promise<T> {
    const what = `the reply of tool ${this.#name}`;
    const json = this.#reply.textIsValue ? this.#reply.text : this.#reply.value;
    if (json === undefined) throw new IsletError("decode", `${what} is not JSON`);
    return conform(schema, parseJson(json), what);
  }
}

/** A tool reported a failure. Its kind is `tool`. */
export class ToolError extends IsletError {
  readonly reply: ToolReply;

  /** @internal */
  constructor(name: string, reply: ToolReply) {
    super("tool", `tool ${name} failed: ${reply.text}`);
    this.reply = reply;
  }
}

/** The tools that the operator granted. */
export class Tools {
  readonly #host: wire.Host;

  /** @internal */
  constructor(host: wire.Host) {
    this.#host = host;
  }

  /** The granted tools. With no grant the list is empty. */
  async list({ signal }: Abortable = {}): Promise<ToolDefinition[]> {
    return (await this.#host.listTools(signal)).map(liftDefinition);
  }

  /** Calls a tool. A reply marked `isError` rejects with a `ToolError`, which holds the reply. */
  async call(name: string, args: object = {}, options: ToolCallOptions = {}): Promise<ToolReply> {
    const request = {
      name: text(name, "the tool's name"),
      arguments: objectJson(args, "the tool's arguments"),
      timeoutMs: optional(count, options.timeoutMs, "timeoutMs"),
    };
    const reply = new ToolReply(name, await this.#host.callTool(request, options.signal));
    if (reply.isError) throw new ToolError(name, reply);
    return reply;
  }

  /** Stores a file through the `create_artifact` tool, and gives a ref for the result's extras. */
  async createArtifact(artifact: NewArtifact, options?: ToolCallOptions): Promise<ArtifactRef> {
    object(artifact, "the artifact");
    const { title, summary, content, mimeType, originalName } = artifact;
    const encoded =
      typeof content === "string"
        ? { content }
        : { content: base64(bytes(content, "content")), contentEncoding: "base64" };
    const data = { type: "file", ...encoded, mimeType, originalName };
    const reply = await this.call("create_artifact", { data, title, summary }, options);
    const stored = await reply.json();
    if (!isObject(stored) || typeof stored.id !== "string") {
      throw new IsletError("decode", "the reply of tool create_artifact has no artifact id");
    }
    return artifactRefOf(stored.id, stored, { type: "file", summary });
  }

  /** Reads a stored file through the `get_artifact` tool. */
  async getArtifact(id: string, options?: ToolCallOptions): Promise<Artifact> {
    const reply = await this.call("get_artifact", { artifactId: text(id, "the id") }, options);
    const stored = await reply.json();
    if (isObject(stored)) return stored as Artifact;
    throw new IsletError("decode", "the reply of tool get_artifact is not an object");
  }
}

/** A ref with the type and summary of `source` where it has them. */
export function artifactRefOf(
  id: string,
  source: JsonObject,
  defaults: Omit<ArtifactRef, "id">,
): ArtifactRef {
  return {
    id,
    type: typeof source.type === "string" ? source.type : defaults.type,
    summary: typeof source.summary === "string" ? source.summary : defaults.summary,
  };
}

export function liftDefinition(tool: wire.ToolDefinition): ToolDefinition {
  const inputSchema = parseJson(tool.inputSchema) as JsonSchema;
  return { name: tool.name, description: tool.description, inputSchema };
}

export function lowerDefinition(value: unknown, name: string): wire.ToolDefinition {
  const tool = object(value, name);
  return {
    name: text(tool.name, `${name}.name`),
    description: optional(text, tool.description, `${name}.description`) ?? "",
    inputSchema: objectJson(tool.inputSchema, `${name}.inputSchema`),
  };
}
