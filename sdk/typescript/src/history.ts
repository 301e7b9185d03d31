/** Looking back at what was said. */

import type { Link, Requests } from "./link.js";
import { type Contents, withContents } from "./mail.js";
import { type Abortable, checkKeys } from "./options.js";
import type { Item } from "./routes.js";

/** As the node's own lists have it. */
const PAGE = 100;

/** A message that the agent has sent or received. */
export type HistoryEntry = Item<"GET /v1/agents/{agent}/history"> & Contents;
/** The history with one agent or group. */
export type ConversationSummary = Item<"GET /v1/agents/{agent}/conversations">;
/** Whether an agent keeps its history, and how much it has. */
export type HistoryStatus = Item<"GET /v1/agents/{agent}/history/status">;
/** How many messages were taken out of the history, and how many of those stay in the inbox. */
export type Deleted = Item<"DELETE /v1/agents/{agent}/history">;

export interface HistoryOptions extends Abortable {
  /** An agent or a group. The default is all of them. */
  with?: string | undefined;
  thread?: string | undefined;
  /** Only messages that have all of these words. */
  search?: string | undefined;
  since?: Date | undefined;
  until?: Date | undefined;
  /** The default is 100, and `Infinity` gives all. */
  limit?: number | undefined;
  /** An entry's `cursor`, for the page before it. */
  before?: string | undefined;
  /** An entry's `cursor`, for the page after it. */
  after?: string | undefined;
}

export interface DeleteOptions {
  /** Also takes the messages out of the inbox. */
  acknowledge?: boolean | undefined;
}

/** An agent's `history`. */
export class History {
  readonly #node: Requests;
  readonly #link: Link;

  constructor(node: Requests, link: Link) {
    this.#node = node;
    this.#link = link;
  }

  /** The latest messages that match, oldest first. */
  async list(options: HistoryOptions = {}): Promise<HistoryEntry[]> {
    checkKeys(options, ["with", "thread", "search", "since", "until", "limit", "before", "after", "signal"]);
    const { since, until, limit = PAGE, signal, ...filters } = options;
    const query = {
      ...filters,
      since: since?.toISOString(),
      until: until?.toISOString(),
      limit: limit === Number.POSITIVE_INFINITY ? undefined : limit,
    };
    const lines = await this.#node.items("GET /v1/agents/{agent}/history", { query, signal });
    return lines.map((line) => withContents(this.#link, line));
  }

  /** The message with this id. */
  async get(id: string): Promise<HistoryEntry> {
    return withContents(this.#link, await this.#node.one("GET /v1/agents/{agent}/history/{id}", { params: { id } }));
  }

  /** Each agent and group that it has messages with, newest first. `before` is the `cursor` of the last one. */
  async conversations(options: { limit?: number; before?: string } = {}): Promise<ConversationSummary[]> {
    checkKeys(options, ["limit", "before"]);
    return this.#node.items("GET /v1/agents/{agent}/conversations", { query: options });
  }

  /** Notes that a person has seen a conversation, or up to the cursor `through`. It acknowledges nothing. */
  async markRead(who: string, options: { through?: string } = {}): Promise<void> {
    checkKeys(options, ["through"]);
    await this.#node.one("POST /v1/agents/{agent}/conversations/read", { body: { with: who, ...options } });
  }

  /** Deletes the conversation with an agent or a group, and its files, on this node. */
  delete(who: string, options: DeleteOptions = {}): Promise<Deleted> {
    return this.#delete({ with: who }, options);
  }

  /** The same, for the message with this id. */
  deleteMessage(id: string, options: DeleteOptions = {}): Promise<Deleted> {
    return this.#delete({ id }, options);
  }

  /** The same, for every conversation. */
  clear(options: DeleteOptions = {}): Promise<Deleted> {
    return this.#delete({ all: true }, options);
  }

  /** Whether it is on, and how much it holds. */
  status(): Promise<HistoryStatus> {
    return this.#node.one("GET /v1/agents/{agent}/history/status", {});
  }

  /** Turns it on or off. What it holds stays until it is deleted. */
  keep(on: boolean): Promise<HistoryStatus> {
    return this.#node.one("PATCH /v1/agents/{agent}/history/status", { body: { on }, repeatable: true });
  }

  async #delete(what: { with: string } | { id: string } | { all: true }, options: DeleteOptions): Promise<Deleted> {
    checkKeys(options, ["acknowledge"]);
    return this.#node.one("DELETE /v1/agents/{agent}/history", { query: { ...what, ...options } });
  }
}
