/** Publishing events, and subscribing to those of others. */

import { randomUUID } from "node:crypto";
import type { Requests } from "./link.js";
import { type Abortable, checkKeys, DELIVERY_KEYS, type Delivery, seconds } from "./options.js";
import { reached } from "./outgoing.js";
import type { Item } from "./routes.js";

/** An event, and whom it was queued for. */
export type Published = Omit<Item<"POST /v1/agents/{agent}/events">, "failure">;
/** An agent that gets the events of one of this agent's topics. */
export type Subscriber = Item<"GET /v1/agents/{agent}/subscribers">;
/** A topic of another agent's, whose events come to this agent's inbox. */
export type Subscription = Item<"GET /v1/agents/{agent}/subscriptions">;

/** An agent's `topics`. */
export class Topics {
  readonly #node: Requests;

  constructor(node: Requests) {
    this.#node = node;
  }

  /** Sends each subscriber an event, which is any JSON, as `send` would. */
  async publish(topic: string, event: unknown, options: Delivery = {}): Promise<Published> {
    checkKeys(options, DELIVERY_KEYS);
    const { wait, signal, timeoutMs } = options;
    const events = [{ data: event, key: options.key ?? randomUUID(), ttl: seconds("ttlMs", options.ttlMs) }];
    const query = { timeout: seconds("timeoutMs", timeoutMs) };
    const request = { query, body: { topic, events, wait }, signal, timeoutMs, repeatable: true };
    return reached(await this.#node.one("POST /v1/agents/{agent}/events", request));
  }

  /** Those of all its topics. */
  subscribers(): Promise<Subscriber[]> {
    return this.#node.items("GET /v1/agents/{agent}/subscribers", {});
  }

  /** Ends another's subscription, and tells it. It can subscribe again while a rule allows that. */
  async dropSubscriber(who: string, topic: string): Promise<void> {
    await this.#node.one("DELETE /v1/agents/{agent}/subscribers/{did}", { params: { did: who }, query: { topic } });
  }

  /** Has a topic's events come to the inbox. It is `pending` while the publisher is away. */
  subscribe(publisher: string, topic: string, { signal }: Abortable = {}): Promise<Subscription> {
    const request = { body: { publisher, topic }, signal, repeatable: true };
    return this.#node.one("POST /v1/agents/{agent}/subscriptions", request);
  }

  /** Its events then no longer get in. */
  async unsubscribe(publisher: string, topic: string): Promise<void> {
    const request = { params: { did: publisher }, query: { topic } };
    await this.#node.one("DELETE /v1/agents/{agent}/subscriptions/{did}", request);
  }

  /** The topics that it has subscribed to. */
  subscriptions(): Promise<Subscription[]> {
    return this.#node.items("GET /v1/agents/{agent}/subscriptions", {});
  }
}
