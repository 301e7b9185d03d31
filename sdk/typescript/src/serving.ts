/** Keeping the node supplied with an agent's skills, for as long as the agent is open. */

import { pause } from "./abort.js";
import type { Answerer } from "./answer.js";
import { Attachment } from "./attachment.js";
import { hasCode, isNodeAway } from "./errors.js";
import type { Link } from "./link.js";
import { entry, type Logger } from "./log.js";
import type { Schemas } from "./routes.js";
import { type Offer, Run } from "./run.js";
import type { Session } from "./session.js";
import type { Skill } from "./skill.js";

export class Serving {
  readonly #link: Link;
  readonly #logger: Logger;
  readonly #drainMs: number;
  readonly #prepare: () => Promise<void>;
  #offer: Offer = { skills: new Map(), answerer: undefined };
  #accepted: Offer | undefined;
  #isStarted = false;
  #attachment: Attachment | undefined;
  /** Of attachments that still have calls to finish. */
  readonly #departures = new Set<Promise<void>>();
  #pending: Promise<void> | undefined;
  #refusal: unknown;
  #failure = failure();

  /** `prepare` is awaited before the node is given the skills. */
  constructor(link: Link, logger: Logger, drainMs: number, prepare: () => Promise<void>) {
    this.#link = link;
    this.#logger = logger;
    this.#drainMs = drainMs;
    this.#prepare = prepare;
  }

  /** Whether the node has yet to take or refuse the latest skills. */
  get isPending(): boolean {
    return this.#pending !== undefined;
  }

  /** Rejects with what ends the serving. */
  get failed(): Promise<never> {
    return this.#failure.promise;
  }

  add(skill: Skill): void {
    this.#change({ ...this.#offer, skills: new Map(this.#offer.skills).set(skill.spec.name, skill) });
  }

  answerWith(answerer: Answerer): void {
    this.#change({ ...this.#offer, answerer });
  }

  start(): void {
    this.#isStarted = true;
    this.#restart();
  }

  /** Takes no more calls, and resolves once it has finished those that it has. */
  async drain(): Promise<void> {
    this.#isStarted = false;
    this.#leave();
    await Promise.all(this.#departures);
  }

  async settled(): Promise<void> {
    while (this.#pending) {
      await this.#pending;
    }
  }

  /** Throws the node's refusal of the latest skills. If earlier ones are still served, it does so once. */
  check(): void {
    const refusal = this.#refusal;
    if (this.#offer === this.#accepted) {
      this.#refusal = undefined;
    }
    if (refusal) {
      throw refusal;
    }
  }

  #change(offer: Offer): void {
    this.#offer = offer;
    this.#refusal = undefined;
    this.#restart();
  }

  #leave(): void {
    const departure = this.#attachment?.leave(this.#drainMs).then((isInTime) => {
      if (!isInTime) {
        this.#logger.warn(entry("stopped serving with calls unfinished", "drainTimeoutMs has passed"));
      }
    });
    this.#attachment = undefined;
    if (departure) {
      this.#departures.add(departure);
      void departure.then(() => this.#departures.delete(departure));
    }
  }

  #restart(): void {
    const offer = this.#offer;
    if (!this.#isStarted || (offer.skills.size === 0 && !offer.answerer)) {
      return;
    }
    this.#leave();
    const attachment = new Attachment(this.#link, "POST /v1/agents/{agent}/serving/leave");
    this.#attachment = attachment;
    if (this.#failure.isOver) {
      this.#failure = failure();
    }
    const pending = new Promise<void>((resolve) => {
      const settle = () => {
        this.#pending = this.#pending === pending ? undefined : this.#pending;
        resolve();
      };
      this.#serve(offer, attachment, settle)
        .catch((error: unknown) => attachment.isLeaving || this.#ended(offer, error))
        .finally(settle);
    });
    this.#pending = pending;
  }

  #ended(offer: Offer, error: unknown): void {
    const accepted = this.#accepted;
    if (offer !== accepted) {
      this.#refusal = error;
    }
    if (accepted && offer !== accepted && hasCode(error, "invalid_input")) {
      this.#logger.error(entry("the node refused the new skills, so the earlier ones stay", error.message));
      this.#offer = accepted;
      this.#restart();
      return;
    }
    if (accepted) {
      this.#logger.error(entry("stopped serving", Object(error).message));
    }
    this.#failure.reject(error);
  }

  async #serve(offer: Offer, attachment: Attachment, ready: () => void): Promise<void> {
    const { signal } = attachment;
    let hasWarned = false;
    const onReady = () => {
      hasWarned = false;
      if (!attachment.isLeaving) {
        this.#accepted = offer;
      }
      ready();
    };
    for (;;) {
      try {
        const session = await this.#link.session({ signal });
        signal.throwIfAborted();
        if (!this.#accepted) {
          await this.#prepare();
        }
        await this.#takeCalls(session, offer, attachment, onReady);
      } catch (error) {
        if (attachment.isLeaving || !isNodeAway(error)) {
          throw error;
        }
        if (!hasWarned) {
          this.#logger.warn(entry("waiting for the node", error.message));
        }
        hasWarned = true;
      }
      await pause(signal);
    }
  }

  async #takeCalls(session: Session, offer: Offer, attachment: Attachment, ready: () => void): Promise<void> {
    const runs = new Map<string, Run>();
    const take = (work: Schemas["Work"]) => {
      if (work.event === "call" || work.event === "ask") {
        const run = new Run(this.#link, session, this.#logger, work);
        runs.set(work.id, run);
        run.serve(work, offer).finally(() => runs.delete(work.id));
      } else if (work.event === "cancel") {
        runs.get(work.id)?.cancel();
      } else if (work.event === "ping") {
        const line = this.#link.line("POST /v1/agents/{agent}/serving/{id}", { params: { id: work.id } });
        session.tell({ line, body: {} }, () => {});
      } else if (work.event === "ready") {
        attachment.attached(session);
        ready();
      }
    };
    const skills = [...offer.skills.values()].map((skill) => skill.spec);
    const body = { skills, ask: offer.answerer !== undefined, pings: true };
    try {
      await attachment.follow((program) => {
        const options = { body: { ...body, program }, signal: attachment.signal };
        const request = this.#link.request("POST /v1/agents/{agent}/serving", options);
        return session.follow(request, (item) => take(item as Schemas["Work"]));
      });
    } finally {
      for (const run of runs.values()) {
        run.cancel();
      }
    }
  }
}

/** A rejection that nobody has to wait for. */
function failure(): { promise: Promise<never>; isOver: boolean; reject(error: unknown): void } {
  let rejectPromise: (error: unknown) => void;
  const promise = new Promise<never>((_, reject) => {
    rejectPromise = reject;
  });
  promise.catch(() => {});
  return {
    promise,
    isOver: false,
    reject(error) {
      this.isOver = true;
      rejectPromise(error);
    },
  };
}
