/** One call that this program is serving, from its arrival to its last reply. */

import { AsyncLocalStorage } from "node:async_hooks";
import { randomBytes } from "node:crypto";
import { type Answerer, answer } from "./answer.js";
import { DeclaredError, hasCode, isNodeAway, KeryxError, SkillError } from "./errors.js";
import type { Link } from "./link.js";
import { entry, type Logger, withoutText } from "./log.js";
import { Reporter } from "./progress.js";
import type { Body, Schemas } from "./routes.js";
import type { Session } from "./session.js";
import { type Context, RequestRefused, type Skill } from "./skill.js";

const REPLY = "POST /v1/agents/{agent}/serving/{id}";
/** Of an error's text, which its caller reads. */
const LONGEST_ERROR = 2000;

export type Call = Extract<Schemas["Work"], { event: "call" | "ask" }>;

/** What a program serves. */
export interface Offer {
  readonly skills: ReadonlyMap<string, Skill>;
  readonly answerer: Answerer | undefined;
}

const current = new AsyncLocalStorage<Run>();

export class Run {
  readonly #link: Link;
  readonly #session: Session;
  readonly #logger: Logger;
  readonly #id: string;
  readonly #name: string;
  readonly #line: string;
  readonly #isPrivate: boolean;
  readonly #cancelling = new AbortController();
  #reporter: Reporter | undefined;
  #isCancelled = false;
  #isOver = false;

  /**
   * The id of the call that this code is running for, so that its own calls share its deadline and hops. A function
   * that goes on after its call was cancelled still names it, and the node then refuses those calls.
   */
  static within(link: Link): string | undefined {
    const run = current.getStore();
    return run && run.#link === link && !run.#isOver ? run.#id : undefined;
  }

  constructor(link: Link, session: Session, logger: Logger, call: Call) {
    this.#link = link;
    this.#session = session;
    this.#logger = logger;
    // Not the call itself: the session remembers a run for a while after its reply, and a request may be large.
    this.#id = call.id;
    this.#isPrivate = call.keep_from_logs ?? false;
    this.#name = call.event === "call" ? `the skill ${call.skill}` : "the answer";
    this.#line = link.line(REPLY, { params: { id: call.id } });
  }

  /** It never rejects. */
  async serve(call: Call, offer: Offer): Promise<void> {
    try {
      await current.run(this, () => this.#respond(call, offer));
    } catch (error) {
      this.#fail(error);
    } finally {
      this.#isOver = true;
    }
  }

  cancel(): void {
    this.#isCancelled = true;
    this.#cancelling.abort(new KeryxError("cancelled", "nobody waits for the call any more"));
  }

  async #respond(call: Call, { skills, answerer }: Offer): Promise<void> {
    const cancelling = this.#cancelling;
    const context: Context = {
      caller: call.caller,
      timeoutMs: call.timeout * 1000,
      trace: call.trace ?? undefined,
      progress: (value) => {
        this.#reporter ??= new Reporter(this.#session, this.#line);
        this.#reporter.report(value);
      },
      // Node makes a signal at its first use, which is slow, and most skills never use it.
      get signal() {
        return cancelling.signal;
      },
    };
    const skill = call.event === "call" ? skills.get(call.skill) : undefined;
    if (call.event === "ask" && answerer) {
      this.#finish(await answer(answerer, call, context));
    } else if (call.event === "ask" || !skill) {
      throw new SkillError("its program does not serve this");
    } else if (skill.spec.stream) {
      await this.#stream(skill.replies(call.request, context));
    } else {
      const result = await skill.reply(call.request, context);
      if (this.#reporter) {
        // The reply could overtake the last report.
        await this.#reporter.send();
      }
      this.#finish({ result });
    }
  }

  async #stream(replies: AsyncIterable<unknown>): Promise<void> {
    for await (const result of replies) {
      try {
        await this.#session.items({ line: this.#line, body: { result, more: true } });
      } catch (error) {
        if (!(hasCode(error, "cancelled") || isNodeAway(error))) {
          throw error;
        }
        this.cancel();
        return;
      }
    }
    this.#finish({});
  }

  #finish(body: Body<typeof REPLY>): void {
    this.#session.tell({ line: this.#line, body }, (error) => {
      if (error.code !== "cancelled") {
        this.#fail(error);
      }
    });
  }

  #fail(error: unknown): void {
    const isAbort = hasCode(error, "cancelled") || (error instanceof Error && error.name === "AbortError");
    if (this.#isCancelled && isAbort) {
      return;
    }
    const text = error instanceof SkillError ? error.message : this.#log(error);
    const body: Body<typeof REPLY> = {
      error: wellFormed(text),
      error_name: error instanceof DeclaredError ? wellFormed(error.declared) : undefined,
    };
    this.#session.tell({ line: this.#line, body }, () => {});
  }

  /** An error's text can hold anything, such as a password, so the caller gets only a reference to the log. */
  #log(error: unknown): string {
    const reference = randomBytes(6).toString("hex");
    const cause = this.#isPrivate ? withoutText(error) : error;
    this.#logger.error(entry(`${this.#name} failed (reference ${reference})`, cause));
    const what = error instanceof RequestRefused ? error.message : "its program had an error";
    return `${what}; that program's log has the cause, under the reference ${reference}`;
  }
}

function wellFormed(text: string): string {
  return String(text).slice(0, LONGEST_ERROR).toWellFormed();
}
