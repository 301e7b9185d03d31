/** A function that answers `ask`. */

import type { Schemas } from "./routes.js";
import type { Context } from "./skill.js";

type Ask = Extract<Schemas["Work"], { event: "ask" }>;

/** One side's words, in the shape that chat models take. */
export type Turn = { role: "user"; content: string } | { role: "assistant"; content: string };

/** One caller's conversation with this agent. The node keeps it. */
export interface Conversation {
  /** The same in every round, and never chosen by a caller, so it is safe as a key. */
  readonly id: string;
  /** The earlier rounds, oldest first. */
  readonly history: Turn[];
  /** `history`, and then what the caller says now. */
  readonly messages: Turn[];
  /** Any JSON, which is kept for the next round. It is null at first, and the caller never sees it. */
  state: unknown;
}

export interface AnswerContext extends Context {
  readonly conversation: Conversation;
}

/** Returns the answer, whole or in pieces. */
export type Answerer = (
  text: string,
  context: AnswerContext,
) => string | AsyncIterable<string> | PromiseLike<string | AsyncIterable<string>>;

export async function answer(
  answerer: Answerer,
  ask: Ask,
  context: Context,
): Promise<{ result: string; state: unknown }> {
  const { text, history, state } = ask;
  const conversation: Conversation = {
    id: ask.conversation,
    history,
    messages: [...history, { role: "user", content: text }],
    state,
  };
  const said = await answerer(text, { ...context, conversation });
  let result = "";
  for await (const piece of Symbol.asyncIterator in Object(said) ? said : [said]) {
    context.signal.throwIfAborted();
    if (typeof piece !== "string") {
      throw new TypeError("an answer is a string, or an async iterable of strings");
    }
    result += piece;
  }
  return { result, state: conversation.state ?? null };
}
