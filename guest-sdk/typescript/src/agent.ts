import { invalid, object, typeName } from "./check.js";
import { type Context, createContext } from "./context.js";
import { describeError } from "./errors.js";
import { absentHost } from "./host.js";
import { encodeJson } from "./json.js";
import type { Metadata } from "./metadata.js";
import { Err, Ok, type Result } from "./result.js";
import { conform, type Schema } from "./schema.js";
import { parseInput } from "./typed-input.js";

/** An agent's metadata, and the schemas that type its handler. */
export interface AgentOptions<In, Returned, Data, Required extends string>
  extends Metadata<Required> {
  /** The handler takes the first object in the input or the prompt that fits, not the prompt. */
  input?: Schema<unknown, In>;
  /** Checks the data of each `ok`. The caller gets the data as this schema reads it. */
  output?: Schema<Returned, Data>;
}

/** The function that an agent is. */
export type Handler<In, Data, Required extends string = never> = (
  input: In,
  ctx: Context<Required>,
) => Result<Data> | Promise<Result<Data>>;

/** An agent, to be the default export of its module. Make one with `agent`. */
export class Agent<Data = unknown> {
  /** @internal */
  readonly options: AgentOptions<unknown, unknown, unknown, string>;
  readonly #handler: Handler<unknown, unknown>;

  /** @internal */
  constructor(options: Agent["options"], handler: Handler<unknown, unknown>) {
    this.options = options;
    this.#handler = handler;
  }

  /** Runs the agent in this process, as a test does. An exception comes back as an `Err`. */
  async run(prompt: string, ctx: Context = createContext(absentHost, {})): Promise<Result<Data>> {
    try {
      const result = await this.handle(prompt, ctx);
      if (result.ok) encodeData(result);
      return result as Result<Data>;
    } catch (thrown) {
      return new Err(describeError(thrown), thrown);
    }
  }

  /** @internal */
  async handle(prompt: string, ctx: Context): Promise<Result> {
    const { input, output } = this.options;
    const argument = input ? await parseInput(prompt, input, ctx.input) : prompt;
    const result: unknown = await this.#handler(argument, ctx);
    if (result instanceof Err) return result;
    if (!(result instanceof Ok)) {
      return new Err(`the handler returned ${typeName(result)}: return ok(data) or err(message)`);
    }
    return output ? new Ok(await conform(output, result.data, "the result"), result) : result;
  }
}

export function encodeData(result: Ok<unknown>): string {
  return encodeJson(result.data, "the result");
}

/**
 * Defines an agent.
 *
 * ```ts
 * export default agent({ id: "echo" }, (prompt) => ok(prompt));
 * ```
 */
export function agent<
  In = string,
  Returned = unknown,
  Data = Returned,
  const Required extends string = never,
>(
  options: AgentOptions<In, Returned, Data, Required>,
  handler: Handler<NoInfer<In>, NoInfer<Returned>, NoInfer<Required>>,
): Agent<Data> {
  object(options, "the first argument of agent()");
  if (typeof handler !== "function") {
    throw invalid("the second argument of agent()", "a function", handler);
  }
  return new Agent(options, handler as Handler<unknown, unknown>);
}
