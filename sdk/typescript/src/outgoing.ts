/** Messages as the node takes them, and its word on each. */

import { AsyncLocalStorage } from "node:async_hooks";
import { Codec } from "./codec.js";
import { fromJson } from "./errors.js";
import { isRecord, stringify, toBase64 } from "./json.js";
import type { MessageOptions } from "./options.js";

type Bytes = string | Uint8Array;

/** Set while a handler runs, so that the node's loop guard also counts what that sends by itself. */
export const automatic = new AsyncLocalStorage<number>();

export function content(body: Bytes): { text: string } | { base64: string } {
  if (typeof body !== "string" && !(body instanceof Uint8Array)) {
    throw new TypeError("a message is a string or a Uint8Array");
  }
  return typeof body === "string" ? { text: body } : { base64: toBase64(body) };
}

export function outgoing(body: Bytes, options: Pick<MessageOptions, "replyTo" | "contentType" | "schema">) {
  return {
    ...content(body),
    reply_to: options.replyTo,
    content_type: options.contentType,
    schema: options.schema && Codec.of(options.schema).describe("input"),
    automatic: automatic.getStore(),
  };
}

/** Text and bytes go as they are, unless a string was asked for. Anything else goes as JSON. */
export function answerTo({ schema }: { schema?: unknown }, answer: unknown): { body: Bytes; contentType?: string } {
  const wantsString = isRecord(schema) && schema.type === "string";
  if (answer instanceof Uint8Array || (typeof answer === "string" && !wantsString)) {
    return { body: answer };
  }
  return { body: stringify(answer), contentType: "application/json" };
}

/** Throws why a message has not reached the state that was waited for. */
export function reached<Line extends { failure?: unknown }>({ failure, ...sent }: Line): Omit<Line, "failure"> {
  if (failure) {
    throw fromJson(failure);
  }
  return sent;
}
