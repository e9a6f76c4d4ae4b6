/** Why a call failed. The first nine come from the host; `tool` and `decode` come from this SDK. */
export type ErrorKind =
  | "denied"
  | "over-budget"
  | "timed-out"
  | "invalid-request"
  | "unsupported"
  | "upstream"
  | "interrupted"
  | "outcome-unknown"
  | "other"
  | "tool"
  | "decode";

/** A failure of a capability. Branch on `kind`; the message names the cause and the fix. */
export class IsletError extends Error {
  override name = "IsletError";
  readonly kind: ErrorKind;
  /** The HTTP status of an `upstream` failure, if the service answered with one. */
  readonly status: number | undefined;

  constructor(kind: ErrorKind, message: string, options: { status?: number | undefined } = {}) {
    super(message);
    this.kind = kind;
    this.status = options.status;
  }
}

/** One line for whatever was thrown, which in JavaScript may be any value. */
export function describeError(thrown: unknown): string {
  try {
    if (thrown instanceof IsletError) return thrown.message;
    if (thrown instanceof Error) return `${thrown.name}: ${thrown.message}`;
    return typeof thrown === "object" ? JSON.stringify(thrown) : String(thrown);
  } catch {
    return "a value that cannot be printed was thrown";
  }
}
