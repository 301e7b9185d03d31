/** One group of an agent's. */

import { randomUUID } from "node:crypto";
import { KeryxError } from "./errors.js";
import * as files from "./files.js";
import { GroupOutbox } from "./group-outbox.js";
import type { Link } from "./link.js";
import {
  type Abortable,
  checkKeys,
  GROUP_MESSAGE_KEYS,
  type GroupDelivery,
  type GroupFileOptions,
  type GroupMessageOptions,
  many,
  seconds,
  type VoteOptions,
} from "./options.js";
import { outgoing, reached } from "./outgoing.js";
import type { Body, GroupInfo, GroupSent, Vote } from "./routes.js";

type Members = string | readonly string[];

/** A group, from `agent.createGroup` or `agent.group`. A member is named by a DID or a nickname. */
export class Group {
  /** The same for every member. */
  readonly id: string;
  readonly #link: Link;
  readonly #params: { group: string };

  constructor(link: Link, id: string) {
    this.id = id;
    this.#link = link;
    this.#params = { group: id };
  }

  /** Its name, its members and what it waits for, as of now. */
  info(): Promise<GroupInfo> {
    return this.#link.one("GET /v1/agents/{agent}/groups/{group}", { params: this.#params });
  }

  /** Invites agents. A `role` also changes that of any who are in. Only the admin can. */
  async add(members: Members, options: { role?: "member" | "reader" } = {}): Promise<GroupInfo> {
    checkKeys(options, ["role"]);
    return this.#edit({ add: many(members), role: options.role });
  }

  /** They read nothing that is written afterwards. Only the admin can. */
  remove(members: Members): Promise<GroupInfo> {
    return this.#edit({ remove: many(members) });
  }

  /** Changes its settings. The `deputy` can `takeOver` from a lost admin, and null names nobody. */
  async update(settings: { name?: string; sharesHistory?: boolean; deputy?: string | null }): Promise<GroupInfo> {
    checkKeys(settings, ["name", "sharesHistory", "deputy"]);
    const { name, sharesHistory, deputy } = settings;
    return this.#edit({ name, shares_history: sharesHistory, ...(deputy === null ? { no_deputy: true } : { deputy }) });
  }

  /** Makes another member the admin. */
  handOver(member: string): Promise<GroupInfo> {
    return this.#edit({ admin: member });
  }

  /** Makes this agent the admin, if it is the deputy. */
  takeOver(): Promise<GroupInfo> {
    return this.#link.one("POST /v1/agents/{agent}/groups/{group}/take-over", { params: this.#params });
  }

  /** Accepts the invitation. If the admin is away, the `state` is `joining` until it is back. */
  join({ signal }: Abortable = {}): Promise<GroupInfo> {
    return this.#link.one("POST /v1/agents/{agent}/groups/{group}/join", { params: this.#params, signal });
  }

  /** Leaves, or declines the invitation. */
  leave(): Promise<GroupInfo> {
    return this.#link.one("POST /v1/agents/{agent}/groups/{group}/leave", { params: this.#params });
  }

  /** Sends every member a message. Sends that run at once keep their order, and share requests. */
  async send(body: string | Uint8Array, options: GroupMessageOptions = {}): Promise<GroupSent> {
    checkKeys(options, GROUP_MESSAGE_KEYS, "mentions", "schema");
    checkWait(options);
    const mentions = options.mentions === undefined ? undefined : many(options.mentions);
    const message = { ...outgoing(body, options), mentions, key: options.key ?? randomUUID() };
    return reached(await GroupOutbox.of(this.#link, this.id).send(message, options));
  }

  /** Sends a file. The node keeps a copy, so the original may go once this resolves. */
  async sendFile(source: files.FileSource, options: GroupFileOptions = {}): Promise<GroupSent> {
    checkKeys(options, GROUP_MESSAGE_KEYS, "name");
    checkWait(options);
    const { wait = "queued", timeoutMs, signal } = options;
    const sent = await files.sendGroupFile(this.#link, this.id, source, options);
    return wait === "queued" ? sent : this.wait(sent.id, wait, { timeoutMs, signal });
  }

  /** Where the message with this id stands, and who may still lack it. */
  sent(id: string): Promise<GroupSent> {
    return this.#link.one("GET /v1/agents/{agent}/groups/{group}/messages/{id}", { params: { ...this.#params, id } });
  }

  /** Resolves once the message with this id has reached that state for every member. */
  async wait(
    id: string,
    state: NonNullable<GroupDelivery["wait"]> = "delivered",
    options: Omit<GroupDelivery, "wait"> = {},
  ): Promise<GroupSent> {
    checkKeys(options, ["timeoutMs", "signal"]);
    const query = { timeout: seconds("timeoutMs", options.timeoutMs) };
    const request = { ...options, params: this.#params, query, body: { ids: [id], state }, repeatable: true };
    return reached(await this.#link.one("POST /v1/agents/{agent}/groups/{group}/wait", request));
  }

  /** Asks the members to choose. It closes when all have, or after `ttlMs`. */
  async openVote(question: string, choices: readonly string[], options: VoteOptions = {}): Promise<Vote> {
    checkKeys(options, ["weights", "quorum", "ttlMs"]);
    const { weights, quorum, ttlMs } = options;
    const body = { question, options: choices, weights, quorum, ttl: seconds("ttlMs", ttlMs) };
    return this.#link.one("POST /v1/agents/{agent}/groups/{group}/votes", { params: this.#params, body });
  }

  /** Its votes, oldest first. */
  votes(): Promise<Vote[]> {
    return this.#link.items("GET /v1/agents/{agent}/groups/{group}/votes", { params: this.#params });
  }

  #edit(body: Body<"PATCH /v1/agents/{agent}/groups/{group}">): Promise<GroupInfo> {
    return this.#link.one("PATCH /v1/agents/{agent}/groups/{group}", { params: this.#params, body });
  }
}

/** The node would refuse it only after the message was queued. */
function checkWait({ wait }: GroupDelivery): void {
  if (wait !== undefined && !["queued", "stored", "delivered"].includes(wait)) {
    const cause = `a message to a group is queued, stored or delivered, and never ${JSON.stringify(wait)}`;
    throw new KeryxError("invalid_input", cause);
  }
}
