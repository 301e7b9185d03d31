/** Sending a skill's reports of its progress to the node. */

import { parse, stringify } from "./json.js";
import type { Session } from "./session.js";

/** A skill may report in a tight loop, and only its latest report matters. */
const PAUSE_MS = 200;

export class Reporter {
  readonly #session: Session;
  readonly #line: string;
  #latest = "";
  #timer: NodeJS.Timeout | undefined;

  /** `line` is the request that replies to the call. */
  constructor(session: Session, line: string) {
    this.#session = session;
    this.#line = `${line}/progress`;
  }

  report(progress: unknown): void {
    // Written now, so that what is not JSON fails in the skill, and later changes to it are not sent.
    this.#latest = stringify({ progress: progress ?? null });
    this.#timer ??= setTimeout(() => this.send(), PAUSE_MS).unref();
  }

  /** Resolves once the node has the latest report. It never rejects: the call may have ended. */
  async send(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    try {
      await this.#session.items({ line: this.#line, body: parse(this.#latest) });
    } catch {
      // A report is only advice.
    }
  }
}
