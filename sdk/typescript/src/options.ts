/** What an agent and its methods can be told. */

import type { Schema } from "./codec.js";
import { KeryxError } from "./errors.js";
import type { Logger } from "./log.js";

/** A longer timer would fire at once. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** As a stopping node gives its calls. It is within the 30 seconds that Kubernetes allows. */
const DRAIN_MS = 20_000;

export interface AgentOptions {
  /**
   * DIDs, nicknames, domains, roles or "anyone", who may call the agent and send it messages.
   *
   * It replaces what a program declared before, and leaves the operator's rules alone. Without it, a program
   * that serves skills declares nobody, and any other changes nothing.
   */
  allow?: string | readonly string[] | undefined;
  /** What the agent is for. */
  description?: string | undefined;
  /** The node's folder. The default is KERYX_HOME, or else the one that `keryx` uses. */
  home?: string | undefined;
  /** Whether to start a node if none runs. The default is true. */
  start?: boolean | undefined;
  /** For a node that is started: peers to enter the network through. */
  join?: string | readonly string[] | undefined;
  /** For a node that is started: its addresses. By default it only dials out. */
  listen?: string | readonly string[] | undefined;
  /** With `token`, a node to use in place of that in `home`. The default is KERYX_URL. */
  url?: string | undefined;
  /** The default is KERYX_TOKEN. */
  token?: string | undefined;
  /** How long its calls and its message get to finish, on `close` or a signal. The default is 20 seconds. */
  drainTimeoutMs?: number | undefined;
  /** Gets the errors of skills, and word that the node is away. The default is `console`. */
  logger?: Logger | undefined;
}

export interface Abortable {
  /** Ends the request, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface CallOptions extends Abortable {
  /** The call's deadline, which the other agent is told. The default is the node's. */
  timeoutMs?: number | undefined;
  /** The W3C `traceparent` that the call is part of. The default is OpenTelemetry's active span. */
  trace?: string | undefined;
  /** The most that it may cost, such as `"0.25 EUR"`. The default is what the agent's policy pays, or else nothing. */
  maxPrice?: string | undefined;
}

export interface AskOptions extends CallOptions {
  /** The `conversation` of the last answer, to go on with it. */
  conversation?: string | null | undefined;
}

export interface Delivery {
  /** Resolves at this state or a later one. The default is "queued". */
  wait?: "queued" | "stored" | "delivered" | "processed" | undefined;
  /** Names the message, so that for 7 days sending it again is harmless. */
  key?: string | undefined;
  /** How long the node keeps trying. */
  ttlMs?: number | undefined;
  /** Bounds the wait. A message that is queued stays so. */
  timeoutMs?: number | undefined;
  /** Ends the wait. A message that is queued stays so. */
  signal?: AbortSignal | undefined;
}

export interface MessageOptions extends Delivery {
  /** The id of the message that it answers. */
  replyTo?: string | undefined;
  /** Its media type. The default is plain text or an octet stream. */
  contentType?: string | undefined;
  /** Makes it a question, which a person sees as a form. */
  schema?: Schema | undefined;
}

export interface FileOptions extends Omit<MessageOptions, "schema"> {
  /** What to call the file. The default is the last part of its path, or a `File`'s name. */
  name?: string | undefined;
}

export interface BatchOptions extends Abortable {
  /** The most messages in one batch. The default is 100. */
  most?: number | undefined;
  /** With false, only the messages that are there. */
  follow?: boolean | undefined;
}

export interface Patience extends Abortable {
  /** Bounds the wait. */
  timeoutMs?: number | undefined;
}

export interface GroupDelivery extends Patience {
  /** Resolves once the message is at this state or a later one for every member. The default is "queued". */
  wait?: "queued" | "stored" | "delivered" | undefined;
}

export interface GroupMessageOptions extends GroupDelivery, Omit<MessageOptions, "wait" | "ttlMs"> {
  /** The members whom it addresses. */
  mentions?: string | readonly string[] | undefined;
}

export interface GroupFileOptions extends GroupDelivery, Omit<FileOptions, "wait" | "ttlMs"> {}

export interface VoteOptions {
  /** What each member's ballot counts for. */
  weights?: Readonly<Record<string, number>> | undefined;
  /** The weight that must be cast for there to be a winner. */
  quorum?: number | undefined;
  /** The time to its deadline. */
  ttlMs?: number | undefined;
}

export type SkillNames = "all" | readonly string[];

export interface AcceptOptions extends Abortable {
  /** A nickname for the inviter. */
  name?: string | undefined;
  /** Offered to the inviter as a nickname for this agent. It is the agent's name unless given, and "none" offers none. */
  myName?: string | undefined;
  /** What the inviter may call. */
  skills?: SkillNames | undefined;
}

export const AGENT_KEYS = [
  "allow",
  "description",
  "home",
  "start",
  "join",
  "listen",
  "url",
  "token",
  "drainTimeoutMs",
  "logger",
];
export const CALL_KEYS = ["signal", "timeoutMs", "trace", "maxPrice"];
export const DELIVERY_KEYS = ["wait", "key", "ttlMs", "timeoutMs", "signal"];
export const MESSAGE_KEYS = [...DELIVERY_KEYS, "replyTo", "contentType"];
export const GROUP_MESSAGE_KEYS = MESSAGE_KEYS.filter((key) => key !== "ttlMs");

/** For JavaScript, where a misspelt `skills` or `approval` would otherwise let in more than was meant. */
export function checkKeys(options: object, known: readonly string[], ...more: string[]): void {
  if (typeof options !== "object" || options === null) {
    throw new TypeError("the options must be an object");
  }
  for (const key of Object.keys(options)) {
    if (!known.includes(key) && !more.includes(key)) {
      throw new TypeError(`there is no option ${JSON.stringify(key)}; there are ${[...known, ...more].join(", ")}`);
    }
  }
}

export function many(given: string | readonly string[] | undefined): readonly string[] {
  return typeof given === "string" ? [given] : (given ?? []);
}

/** The local API counts in seconds. */
export function seconds(name: string, ms: number | undefined): number | undefined {
  if (ms !== undefined && !(Number.isFinite(ms) && ms >= 0)) {
    throw new KeryxError("invalid_input", `${name} must be a number of milliseconds from 0 up`);
  }
  return ms === undefined ? undefined : ms / 1000;
}

export function drainMs({ drainTimeoutMs = DRAIN_MS }: AgentOptions): number {
  seconds("drainTimeoutMs", drainTimeoutMs);
  return Math.min(drainTimeoutMs, LONGEST_TIMER_MS);
}
