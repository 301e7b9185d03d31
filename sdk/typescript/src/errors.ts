/** One error for everything that the node reports, and two for skills to throw. */

import type { components } from "./openapi.js";

/** A later node may send a code that is not listed here. `retry` then says what to do. */
export type ErrorCode = components["schemas"]["Code"];

const RETRIED: ReadonlySet<ErrorCode> = new Set([
  "unreachable",
  "rate_limited",
  "overloaded",
  "mailbox_full",
  "storage_full",
  "node_not_running",
]);

/** Any failure. Its message may be another agent's text. */
export class KeryxError extends Error {
  override readonly name = "KeryxError";
  readonly code: ErrorCode;
  /** Whether the same request may succeed later, and is safe to repeat. */
  readonly retry: boolean;
  /** The name of the error, if a skill has failed with one that it declares. */
  readonly declared: string | undefined;

  constructor(code: ErrorCode, message: string, details: { retry?: boolean; declared?: string; cause?: unknown } = {}) {
    super(message, "cause" in details ? { cause: details.cause } : undefined);
    this.code = code;
    this.retry = details.retry ?? RETRIED.has(code);
    this.declared = details.declared;
  }
}

/** For a skill to throw. It is the one error whose message the caller reads, as `skill_failed`. */
export class SkillError extends Error {
  override readonly name: string = "SkillError";
}

/** For a skill to throw, with a name from its `errors`: an outcome, such as `sold_out`, rather than a fault. */
export class DeclaredError extends SkillError {
  override readonly name: string = "DeclaredError";
  readonly declared: string;

  constructor(declared: string, message = "") {
    super(message);
    this.declared = declared;
  }
}

/** The connection to this agent's own node broke. */
export class Disconnected extends KeryxError {
  constructor(cause?: unknown) {
    super("outcome_unknown", "the node stopped before it had answered", cause === undefined ? {} : { cause });
  }
}

export function hasCode(error: unknown, code: ErrorCode): error is KeryxError {
  return error instanceof KeryxError && error.code === code;
}

export function isNodeAway(error: unknown): error is KeryxError {
  return error instanceof Disconnected || hasCode(error, "node_not_running");
}

export function closedError(): KeryxError {
  return new KeryxError("cancelled", "the agent is closed");
}

/** The error in a durable call's reply is a peer's JSON, so no field is taken on trust. */
export function fromJson(error: unknown): KeryxError {
  const { code, message, retry, name }: Record<string, unknown> = Object(error);
  const known = typeof code === "string" ? (code as ErrorCode) : "internal";
  const declared = typeof name === "string" ? { declared: name } : {};
  return new KeryxError(known, typeof message === "string" ? message : "", { retry: retry === true, ...declared });
}
