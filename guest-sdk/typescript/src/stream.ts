import { optional, text } from "./check.js";
import type { Host } from "./host.js";
import { encodeJson } from "./json.js";

/** Progress that the caller sees live, in order and before the result. */
export class Stream {
  readonly #host: Host;

  /** @internal */
  constructor(host: Host) {
    this.#host = host;
  }

  /** Says what the agent is doing now. `toolName` defaults to `agent`. */
  progress(content: string, options: { toolName?: string | undefined } = {}): void {
    this.#host.progress(text(content, "content"), optional(text, options.toolName, "toolName"));
  }

  /** Says what the agent is about to do. */
  intent(content: string): void {
    this.#host.intent(text(content, "content"));
  }

  /** Sends an event of your own. */
  emit(type: string, data: unknown): void {
    this.#host.emit(text(type, "type"), encodeJson(data, "the event's data"));
  }
}
