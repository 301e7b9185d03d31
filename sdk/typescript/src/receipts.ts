/** What an agent's priced calls have cost and earned. */

import type { Requests } from "./link.js";
import { type Abortable, checkKeys } from "./options.js";
import type { Item } from "./routes.js";

/** What one call has cost. `keryx verify` checks its JSON. */
export type Receipt = Item<"GET /v1/agents/{agent}/receipts">;

/** The calls with one partner, in one direction and one unit. Its amounts are exact decimals, as text. */
export type StatementLine = Item<"GET /v1/agents/{agent}/statement">;

/** A span of time. An end that is absent is open. */
export interface Period extends Abortable {
  since?: Date | undefined;
  until?: Date | undefined;
}

/** An agent's `receipts`. */
export class Receipts {
  readonly #node: Requests;

  constructor(node: Requests) {
    this.#node = node;
  }

  /** Those for the priced calls that it has made or answered, oldest first. */
  async list(period: Period = {}): Promise<Receipt[]> {
    return this.#node.items("GET /v1/agents/{agent}/receipts", requestFor(period));
  }

  /** Those, summed for each partner, direction and unit. */
  async statement(period: Period = {}): Promise<StatementLine[]> {
    return this.#node.items("GET /v1/agents/{agent}/statement", requestFor(period));
  }

  /** Lets a partner call priced skills again. Resolves to how many receipts it had left unsigned. */
  async waive(partner: string): Promise<number> {
    return (await this.#node.one("POST /v1/agents/{agent}/receipts/waive", { body: { partner } })).waived;
  }
}

function requestFor(period: Period) {
  checkKeys(period, ["since", "until", "signal"]);
  return { query: { since: period.since?.toISOString(), until: period.until?.toISOString() }, signal: period.signal };
}
