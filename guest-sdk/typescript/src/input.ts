import { isObject } from "./check.js";
import { IsletError } from "./errors.js";
import { type JsonObject, parseJson } from "./json.js";
import type { ArtifactRef } from "./result.js";
import { artifactRefOf, type Tools } from "./tools.js";

/** What the caller sent besides the prompt. */
export class Input {
  /** The whole object: Friday's `task`, `config`, `artifactRefs`, `body` and `headers`. */
  readonly raw: JsonObject;
  /** The `config` of `raw` if that is an object, and otherwise empty. */
  readonly config: JsonObject;
  readonly #tools: Tools;

  /** @internal */
  constructor(raw: JsonObject, tools: Tools) {
    this.raw = raw;
    this.config = isObject(raw.config) ? raw.config : {};
    this.#tools = tools;
  }

  /** Looks `name` up in `config`, then in `raw`. */
  get(name: string): unknown {
    return [this.config, this.raw].find((holder) => Object.hasOwn(holder, name))?.[name];
  }

  /** Like `get`, but a missing name is an error that lists the names present. */
  require(name: string): unknown {
    const value = this.get(name);
    if (value !== undefined) return value;
    const present = Object.keys({ ...this.config, ...this.raw }).join(", ") || "nothing";
    throw new IsletError("decode", `the input lacks ${name}; it has ${present}`);
  }

  /** The artifacts that the input, or its member `name`, refers to at any depth. Each comes once. */
  artifactRefs(name?: string): ArtifactRef[] {
    const found = new Map<string, ArtifactRef>();
    collectRefs(name === undefined ? this.raw : this.get(name), found);
    return [...found.values()];
  }

  /** Fetches those artifacts and gives their contents as JSON: a value for one, a list for several. */
  async artifactJson(name?: string): Promise<unknown> {
    const refs = this.artifactRefs(name);
    if (refs.length === 0) {
      throw new IsletError("decode", `${name ?? "the input"} refers to no artifact`);
    }
    const values = await Promise.all(refs.map(({ id }) => this.#contents(id)));
    return values.length === 1 ? values[0] : values;
  }

  async #contents(artifactId: string): Promise<unknown> {
    const artifact = await (await this.#tools.call("get_artifact", { artifactId })).json();
    const contents = isObject(artifact) ? artifact.contents : undefined;
    if (typeof contents !== "string") return artifact;
    try {
      return parseJson(contents.replace(/^\ufeff/, ""));
    } catch {
      return contents;
    }
  }
}

function collectRefs(value: unknown, found: Map<string, ArtifactRef>): void {
  if (isObject(value)) {
    const listed = Array.isArray(value.artifactRefs) ? value.artifactRefs : [];
    for (const ref of [value.artifactRef, ...listed].filter(isObject)) {
      const id = ref.id || ref.artifactId || ref.artifact_id;
      if (typeof id !== "string" || id === "" || found.has(id)) continue;
      found.set(id, artifactRefOf(id, ref, { type: "Artifact", summary: "" }));
    }
  }
  if (typeof value !== "object" || value === null) return;
  for (const [key, member] of Object.entries(value)) {
    if (key !== "artifactContent") collectRefs(member, found);
  }
}
