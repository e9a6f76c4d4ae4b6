import { count, finite, list, object, optional, text } from "./check.js";
import { type JsonObject, objectJson } from "./json.js";
import { type JsonSchema, jsonSchemaOf, type Schema, standardSchema } from "./schema.js";

/** A variable that the agent reads from `ctx.env`. */
export interface EnvVar<Name extends string = string> {
  name: Name;
  description?: string;
  /** A regular expression that must match somewhere in the value. */
  validation?: string;
  /** A credential that Friday stores. */
  linkRef?: { provider: string; key: string };
}

/** An MCP server that the agent wants, as Friday describes one. */
export interface McpServer extends JsonObject {
  transport:
    | { type: "stdio"; command: string; args?: readonly string[] }
    | { type: "http"; url: string };
  env?: JsonObject;
  auth?: { type: "bearer"; token_env?: string };
  tools?: { allow: readonly string[] } | { deny: readonly string[] };
}

/** What an agent says about itself. It asks for access here; asking grants nothing. */
export interface Metadata<Required extends string = string> {
  /** 1 to 64 characters of `a-z`, `0-9` and `-`. */
  id: string;
  /** Defaults to the version in `package.json`. */
  version?: string;
  /** Defaults to the description in `package.json`. */
  description?: string;
  displayName?: string;
  summary?: string;
  constraints?: string;
  /** Prompts that the agent handles well. */
  examples?: readonly string[];
  /** Published in place of the one that `input` gives. It checks nothing. */
  inputSchema?: JsonSchema;
  /** Published in place of the one that `output` gives. It checks nothing. */
  outputSchema?: JsonSchema;
  /** Whether Friday should fill `ctx.skills`. */
  useWorkspaceSkills?: boolean;
  /** Defaults for what a generation leaves out. */
  llm?: { provider?: string; model?: string; temperature?: number; maxTokens?: number };
  environment?: {
    /** Without one of these, the run fails before the agent starts. */
    required?: readonly EnvVar<Required>[];
    optional?: readonly (EnvVar & { default?: string })[];
  };
  /** Servers by id. Each starts only if the operator grants its id. */
  mcp?: Record<string, McpServer>;
  /** Hosts that the agent wants to reach, as `--allow-http` takes them. */
  httpHosts?: readonly string[];
  /** Tools that the agent wants to call, as `--allow-tool` takes them. */
  tools?: readonly string[];
}

/** What the project's `package.json` says. */
export type PackageDefaults = Pick<Metadata, "version" | "description">;

/** Checks the types and gives the WIT record. The rules for the values are the host's to check. */
export function lowerMetadata(
  metadata: Metadata & { input?: Schema | undefined; output?: Schema | undefined },
  defaults: PackageDefaults,
): JsonObject {
  const defaulted = (key: keyof PackageDefaults): string =>
    text(metadata[key] ?? defaults[key], `${key} (in agent() or in package.json)`);
  const published = (side: "input" | "output"): string | undefined => {
    const key = `${side}Schema` as const;
    const schema = optional(standardSchema, metadata[side], side);
    return optional(objectJson, metadata[key] ?? (schema && jsonSchemaOf(schema, side)), key);
  };
  const environment = onlyKeys(metadata.environment, "environment", ["required", "optional"]);
  const variables = (key: string): JsonObject[] =>
    list(
      (v, name) => lowerEnvVar(v, name, key === "required"),
      environment[key],
      `environment.${key}`,
    );
  const lowered = {
    id: text(metadata.id, "id"),
    version: defaulted("version"),
    description: defaulted("description"),
    displayName: optional(text, metadata.displayName, "displayName"),
    summary: optional(text, metadata.summary, "summary"),
    constraints: optional(text, metadata.constraints, "constraints"),
    examples: list(text, metadata.examples, "examples"),
    inputSchema: published("input"),
    outputSchema: published("output"),
    useWorkspaceSkills: Boolean(metadata.useWorkspaceSkills),
    llm: optional(lowerLlm, metadata.llm, "llm"),
    environment: [...variables("required"), ...variables("optional")],
    mcp: Object.entries(optional(object, metadata.mcp, "mcp") ?? {}).map(([id, config]) => ({
      id,
      config: objectJson(config, `mcp.${id}`),
    })),
    httpHosts: list(text, metadata.httpHosts, "httpHosts"),
    tools: list(text, metadata.tools, "tools"),
  };
  onlyKeys(metadata, "agent()", [...Object.keys(lowered), "input", "output"]);
  return lowered;
}

function lowerLlm(value: unknown, name: string): JsonObject {
  const llm = onlyKeys(value, name, ["provider", "model", "temperature", "maxTokens"]);
  return {
    provider: optional(text, llm.provider, "llm.provider"),
    model: optional(text, llm.model, "llm.model"),
    temperature: optional(finite, llm.temperature, "llm.temperature"),
    maxTokens: optional(count, llm.maxTokens, "llm.maxTokens"),
  };
}

function lowerEnvVar(value: unknown, name: string, required: boolean): JsonObject {
  const keys = ["name", "description", "validation", "linkRef", "default"];
  const variable = onlyKeys(object(value, name), name, keys);
  const link = optional(object, variable.linkRef, `${name}.linkRef`);
  return {
    name: text(variable.name, `${name}.name`),
    description: optional(text, variable.description, `${name}.description`),
    required,
    defaultValue: optional(text, variable.default, `${name}.default`),
    validation: optional(text, variable.validation, `${name}.validation`),
    linkRef: link && {
      provider: text(link.provider, `${name}.linkRef.provider`),
      key: text(link.key, `${name}.linkRef.key`),
    },
  };
}

/** A build checks no types, so a misspelt key would otherwise be dropped in silence. */
function onlyKeys(value: unknown, name: string, known: string[]): JsonObject {
  const given = optional(object, value, name) ?? {};
  const unknown = Object.keys(given).find((key) => !known.includes(key));
  if (unknown === undefined) return given;
  throw new TypeError(`${name} has no option ${unknown}; it takes ${known.join(", ")}`);
}
