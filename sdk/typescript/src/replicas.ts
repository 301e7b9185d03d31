/** Giving an agent replicas on other nodes. */

import { resolve } from "node:path";
import type { Requests } from "./link.js";
import type { Abortable } from "./options.js";
import type { Item } from "./routes.js";

/** A key that serves an agent's live calls from another node than its home. */
export type Replica = Item<"GET /v1/agents/{agent}/replicas">;

/** An agent's `replicas`. Adding and revoking need the admin's token. */
export class Replicas {
  readonly #node: Requests;

  constructor(node: Requests) {
    this.#node = node;
  }

  /** Writes a file, on the node's machine, for `keryx agent import` on another. */
  add(file: string, { passphrase, signal }: Abortable & { passphrase?: string } = {}): Promise<Replica> {
    const body = { file: resolve(file), passphrase };
    return this.#node.one("POST /v1/agents/{agent}/replicas", { body, signal });
  }

  /** Its replicas. Of a replica, this is only itself. */
  list({ signal }: Abortable = {}): Promise<Replica[]> {
    return this.#node.items("GET /v1/agents/{agent}/replicas", { signal });
  }

  /** Cuts one off, for good. */
  async revoke(key: string, { signal }: Abortable = {}): Promise<void> {
    await this.#node.one("DELETE /v1/agents/{agent}/replicas/{did}", { params: { did: key }, signal });
  }
}
