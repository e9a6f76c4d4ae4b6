import type { Host } from "./host.js";
import { Http } from "./http.js";
import { Input } from "./input.js";
import type { JsonObject } from "./json.js";
import { Llm } from "./llm.js";
import type { JsonSchema } from "./schema.js";
import { Stream } from "./stream.js";
import { Tools } from "./tools.js";

/** The caller's local time and place, unchecked. */
export interface Zone {
  /** An IANA name, such as `Europe/Paris`. */
  timezone: string;
  localDate: string;
  localTime: string;
  /** Such as `+02:00`. */
  timezoneOffset: string;
  latitude?: string | undefined;
  longitude?: string | undefined;
}

/** Who is calling, and when. */
export interface Session {
  id: string;
  workspaceId: string;
  userId: string;
  /** ISO 8601: the caller's timestamp, or else the start of the run. */
  datetime: string;
  zone?: Zone | undefined;
}

/** Instructions that a workspace shares with its agents. */
export interface Skill {
  name: string;
  description: string;
  instructions: string;
}

/** What a run is given besides its prompt. `Required` names the variables that are always there. */
export interface Context<Required extends string = never> {
  /** The granted variables. Reading one that is missing tells the operator which flag grants it. */
  readonly env: Readonly<Record<Required, string> & Record<string, string | undefined>>;
  readonly config: JsonObject;
  readonly input: Input;
  readonly session: Session | undefined;
  /** The JSON Schema that the caller expects of the data. */
  readonly outputSchema: JsonSchema | undefined;
  readonly skills: readonly Skill[];
  readonly llm: Llm;
  readonly http: Http;
  readonly tools: Tools;
  readonly stream: Stream;
}

/** The plain data of a context. */
export interface ContextData {
  env?: Record<string, string> | undefined;
  config?: JsonObject | undefined;
  input?: JsonObject | undefined;
  session?: Session | undefined;
  outputSchema?: JsonSchema | undefined;
  skills?: readonly Skill[] | undefined;
}

export function createContext(host: Host, data: ContextData): Context {
  const tools = new Tools(host);
  return {
    env: watchedEnv(host, data.env),
    config: data.config ?? {},
    input: new Input(data.input ?? {}, tools),
    session: data.session,
    outputSchema: data.outputSchema,
    skills: data.skills ?? [],
    llm: new Llm(host),
    http: new Http(host),
    tools,
    stream: new Stream(host),
  };
}

/** Names that `await` and `JSON.stringify` look for on any object. */
const PROBES = ["then", "toJSON"];

function watchedEnv(host: Host, granted: Record<string, string> = {}): Context["env"] {
  const note = (env: object, name: string | symbol): void => {
    if (typeof name === "string" && !(name in env) && !PROBES.includes(name)) host.missingEnv(name);
  };
  return new Proxy(
    { ...granted },
    {
      get(env, name) {
        note(env, name);
        return Reflect.get(env, name);
      },
      has(env, name) {
        note(env, name);
        return name in env;
      },
    },
  );
}
