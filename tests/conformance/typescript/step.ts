/** The JSON that the guest reads. */

import type { Extras, JsonObject, Message } from "islet-sdk";
import * as z from "zod";

export interface Turn {
  role: Message["role"];
  text?: string;
  image?: { media_type: string; hex: string };
  tool_calls?: { id: string; name: string; arguments: JsonObject }[];
  tool_results?: { call_id: string; name: string; content: string; is_error: boolean }[];
  signature?: string;
}

/** Each step has only the members that its `op` reads. */
export interface Step extends Extras {
  op: string;
  read?: string;
  raise?: boolean;
  name: string;
  text: string;
  data?: object;
  count: number;
  ms: number;
  secure?: boolean;
  tool?: string;
  steps: Step[];
  branches: Step[][];
  timeout_ms?: number;

  messages?: Turn[];
  model?: string;
  max_tokens?: number;
  temperature?: number;
  output_schema?: JsonObject;
  provider_options?: JsonObject;
  tools?: { name: string; description: string; input_schema: JsonObject }[];
  tool_choice?: string;
  streaming?: boolean;
  take?: number;
  max_steps?: number;

  method?: string;
  url: string;
  query?: [string, string][];
  headers?: [string, string][];
  body?: string;
  hex?: string;
  json?: unknown;
  retries?: number;
  follow_redirects?: boolean;
  check?: boolean;

  summary: string;
  mime_type?: string;
}

/** An integer that a number cannot hold becomes a `bigint`, as in the SDK's own JSON. */
export function parseSteps(line: string): Step[] {
  return JSON.parse(line, (_key, value, token?: { source?: string }) =>
    !Number.isSafeInteger(value) && /^-?\d+$/.test(token?.source ?? "")
      ? BigInt(token?.source ?? "")
      : value,
  );
}

export const Order = z.object({ item: z.string(), quantity: z.int() });
export const Options = z.object({ limit: z.int().default(10), sort: z.string().default("asc") });
export const Prices = z.record(z.string(), z.number());
export const Operation = z.discriminatedUnion("operation", [
  z.object({ operation: z.literal("add"), a: z.int(), b: z.int() }),
  z.object({ operation: z.literal("negate"), value: z.int() }),
]);
