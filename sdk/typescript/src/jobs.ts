/** Following and cancelling durable calls. */

import type { Requests } from "./link.js";
import type { Abortable } from "./options.js";
import type { Item } from "./routes.js";

/** A durable call, as one of its two sides sees it. */
export type Job = Item<"GET /v1/agents/{agent}/jobs">;

/** An agent's `jobs`. */
export class Jobs {
  readonly #node: Requests;

  constructor(node: Requests) {
    this.#node = node;
  }

  /** The durable calls that it has made or serves, oldest first. */
  list({ signal }: Abortable = {}): Promise<Job[]> {
    return this.#node.items("GET /v1/agents/{agent}/jobs", { signal });
  }

  /** One of them, by the id that `sendCall` gave. */
  get(id: string, { signal }: Abortable = {}): Promise<Job> {
    return this.#node.one("GET /v1/agents/{agent}/jobs/{id}", { params: { id }, signal });
  }

  /** Stops its skill, or keeps that from starting. `outcome_unknown` means that the node goes on asking. */
  cancel(id: string, { signal }: Abortable = {}): Promise<Job> {
    return this.#node.one("DELETE /v1/agents/{agent}/jobs/{id}", { params: { id }, signal, repeatable: true });
  }
}
