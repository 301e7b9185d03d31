/** A request on which the node hands a program work, and the way to end it with nothing lost. */

import { randomBytes } from "node:crypto";
import { hasCode } from "./errors.js";
import type { Link } from "./link.js";
import type { Session } from "./session.js";

type Leave = `POST /v1/agents/{agent}/${"serving" | "handling"}/leave`;

export class Attachment {
  readonly #link: Link;
  readonly #route: Leave;
  readonly #stopping = new AbortController();
  #name: string | undefined = randomBytes(8).toString("hex");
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
  async follow(request: (program: string | undefined) => Promise<void>): Promise<void> {
    this.signal.throwIfAborted();
    try {
      this.#following = request(this.#name);
      await this.#following;
    } catch (error) {
      if (!(this.#name && hasCode(error, "invalid_input") && Object(error).message.includes("no field `program`"))) {
        throw error;
      }
      // An earlier node, which has one program at a time. The next try goes without a name.
      this.#name = undefined;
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
    if (this.#following && this.#name) {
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
    const request = this.#link.request(this.#route, { body: { program: this.#name ?? "" } });
    this.#session?.tell(request, () => this.#stopping.abort());
  }
}
