/** A request on which the node hands a program work, and the way to end it with nothing lost. */

import { randomBytes } from "node:crypto";
import type { Link } from "./link.js";
import type { Session } from "./session.js";

type Leave = `POST /v1/agents/{agent}/${"serving" | "handling"}/leave`;

export class Attachment {
  readonly #link: Link;
  readonly #route: Leave;
  readonly #stopping = new AbortController();
  readonly #name = randomBytes(8).toString("hex");
  #following: Promise<void> | undefined;
  /** Set while the node gives it work. */
  #session: Session | undefined;
  #isLeaving = false;

  constructor(link: Link, route: Leave) {
    this.#link = link;
    this.#route = route;
  }

  /** Aborts once it has left, or has run out of time to. */
  get signal(): AbortSignal {
    return this.#stopping.signal;
  }

  get isLeaving(): boolean {
    return this.#isLeaving;
  }

  /** Runs the request, which is given the program's name for itself. */
  async follow(request: (program: string) => Promise<void>): Promise<void> {
    this.signal.throwIfAborted();
    try {
      this.#following = request(this.#name);
      await this.#following;
    } finally {
      this.#following = undefined;
      this.#session = undefined;
    }
  }

  /** The node has said that it is ready. */
  attached(session: Session): void {
    this.#session = session;
    if (this.#isLeaving) {
      this.#sayLeaving();
    }
  }

  /** Has the node send no more. Resolves once the work in hand is finished, or with false at the timeout. */
  async leave(timeoutMs: number): Promise<boolean> {
    let isInTime = true;
    this.#isLeaving = true;
    if (this.#following) {
      const timer = setTimeout(() => {
        isInTime = false;
        this.#stopping.abort();
      }, timeoutMs);
      this.#sayLeaving();
      await this.#following.catch(() => {});
      clearTimeout(timer);
    }
    this.#stopping.abort();
    return isInTime;
  }

  #sayLeaving(): void {
    const request = this.#link.request(this.#route, { body: { program: this.#name } });
    this.#session?.tell(request, () => this.#stopping.abort());
  }
}
