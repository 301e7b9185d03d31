/** Giving a handler its agent's messages. The node keeps their order, retries, and guards against loops. */

import { AsyncLocalStorage } from "node:async_hooks";
import { abortable, pause } from "./abort.js";
import { Attachment } from "./attachment.js";
import { hasCode, isNodeAway, KeryxError } from "./errors.js";
import type { HistoryEntry } from "./history.js";
import type { Link } from "./link.js";
import { entry, type Logger } from "./log.js";
import { type Message, withContents } from "./mail.js";
import { LONGEST_TIMER_MS, seconds } from "./options.js";
import { answerTo, automatic, content } from "./outgoing.js";
import type { Body, Item } from "./routes.js";
import type { Session } from "./session.js";

const HANDLING = "POST /v1/agents/{agent}/handling";
const OUTCOME = "POST /v1/agents/{agent}/handling/{id}";
/** As `--on-message` has it. */
const TIMEOUT_MS = 300_000;
/** An earlier node refuses a second handler, also just after the first has ended, which is not worth a warning. */
const QUIET_TRIES = 10;

type Line = Item<typeof HANDLING>;
type Woken = NonNullable<Line["message"]>;
type Outcome = Body<typeof OUTCOME>;

export interface MessageContext {
  /** Up to 50 earlier messages with this sender or group, oldest first. It is empty if the history is off. */
  readonly conversation: HistoryEntry[];
  /** From 1. It is higher after the handler has failed for this message. */
  readonly attempt: number;
  /** False for an event, the reply to a durable call, and a group that the agent only reads. */
  readonly mayReply: boolean;
  /** Aborts when the node no longer waits for this attempt. */
  readonly signal: AbortSignal;
}

/** Returns the reply, if there is one: text, whole or in pieces, or bytes, or anything else to be sent as JSON. */
export type MessageHandler = (message: Message, context: MessageContext) => unknown;

const current = new AsyncLocalStorage<AbortController>();

export class Handling {
  /** Resolves once the node offers messages, or another handler is known to have them. */
  readonly ready: Promise<void>;
  /** Rejects with what ends the handling, unless that is `drain`. */
  readonly ended: Promise<void>;
  readonly #link: Link;
  readonly #logger: Logger;
  readonly #handler: MessageHandler;
  readonly #timeoutMs: number;
  readonly #attachment: Attachment;
  #start: (prepared: Promise<void>) => void = () => {};
  #markReady: () => void = () => {};
  #work: AbortController | undefined;

  constructor(link: Link, logger: Logger, handler: MessageHandler, timeoutMs = TIMEOUT_MS) {
    if (typeof handler !== "function") {
      throw new TypeError("`onMessage` takes a function");
    }
    if (!seconds("timeoutMs", timeoutMs)) {
      throw new KeryxError("invalid_input", "a handler's timeoutMs must be above 0");
    }
    this.#link = link;
    this.#logger = logger;
    this.#handler = handler;
    this.#timeoutMs = timeoutMs;
    this.#attachment = new Attachment(link, "POST /v1/agents/{agent}/handling/leave");
    this.ended = new Promise<void>((start) => {
      this.#start = start;
    }).then(() => this.#run());
    this.ready = new Promise((resolve, reject) => {
      this.#markReady = resolve;
      this.ended.catch(reject);
    });
    this.ready.catch(() => {});
  }

  /** It asks the node for messages once `prepared` resolves, and until it is drained. */
  start(prepared: Promise<void>): void {
    this.#start(prepared);
  }

  /** Whether this code is running for the message in hand. */
  get isCurrent(): boolean {
    return this.#work !== undefined && current.getStore() === this.#work;
  }

  /** Takes no more messages, and resolves once it has finished the one that it has. */
  async drain(timeoutMs: number): Promise<void> {
    if (!(await this.#attachment.leave(timeoutMs))) {
      this.#logger.warn(entry("stopped handling with a message unfinished", "drainTimeoutMs has passed"));
    }
  }

  async #run(): Promise<void> {
    const attachment = this.#attachment;
    const { signal } = attachment;
    let hasBeenReady = false;
    let failures = 0;
    while (!attachment.isLeaving) {
      try {
        const session = await this.#link.session({ signal });
        const take = (item: unknown) => {
          const { ready, message } = item as Line;
          if (ready) {
            hasBeenReady = true;
            failures = 0;
            attachment.attached(session);
            this.#markReady();
          } else if (message) {
            void this.#handle(session, message);
          }
        };
        await attachment.follow((program) => {
          const body = { timeout: this.#timeoutMs / 1000, program };
          return session.follow(this.#link.request(HANDLING, { body, signal }), take);
        });
      } catch (error) {
        if (attachment.isLeaving) {
          break;
        }
        if (!isNodeAway(error) && !hasCode(error, "overloaded")) {
          if (hasBeenReady || failures >= QUIET_TRIES) {
            this.#logger.error(entry("stopped handling messages", Object(error).message));
          }
          throw error;
        }
        failures += 1;
        if (failures === QUIET_TRIES) {
          this.#logger.warn(entry("waiting to handle messages", error.message));
          this.#markReady();
        }
      } finally {
        this.#work?.abort();
      }
      await pause(signal).catch(() => {});
    }
    this.#markReady();
  }

  async #handle(session: Session, woken: Woken): Promise<void> {
    this.#work?.abort();
    const work = new AbortController();
    this.#work = work;
    const late = () => work.abort(new KeryxError("timeout", "the handler's time is up"));
    const timer = setTimeout(late, Math.min(this.#timeoutMs, LONGEST_TIMER_MS));
    let outcome: Outcome;
    try {
      const handle = () => current.run(work, () => this.#outcome(woken, work.signal));
      const running = automatic.run((woken.automatic ?? 0) + 1, handle);
      outcome = await abortable(running, work.signal);
    } catch (error) {
      if (work.signal.aborted && !hasCode(error, "timeout")) {
        return;
      }
      this.#logger.error(entry(`the handler failed for the message ${woken.id}`, error));
      // An error's text can hold anything, such as a password, so only the log gets it.
      outcome = { error: "the handler failed; its program's log has the cause" };
    } finally {
      clearTimeout(timer);
    }
    await this.#report(session, woken.id, outcome);
  }

  async #outcome({ conversation, attempt, may_reply, ...received }: Woken, signal: AbortSignal): Promise<Outcome> {
    const message = withContents(this.#link, received);
    const earlier = conversation.map((line) => withContents(this.#link, line));
    const said = await this.#handler(message, { conversation: earlier, attempt, mayReply: may_reply, signal });
    const answer = Symbol.asyncIterator in Object(said) ? await joined(said as AsyncIterable<unknown>, signal) : said;
    if (answer === undefined || answer === null || answer === "" || (answer instanceof Uint8Array && !answer.length)) {
      return {};
    }
    const { body, contentType } = answerTo(message, answer);
    return { reply: { ...content(body), content_type: contentType } };
  }

  async #report(session: Session, id: string, body: Outcome): Promise<void> {
    try {
      await session.items(this.#link.request(OUTCOME, { params: { id }, body }));
    } catch (error) {
      if (!session.isOpen || body.error) {
        return;
      }
      const { message } = Object(error);
      this.#logger.error(entry(`the node did not take what the handler made of the message ${id}`, message));
      // A reply that never reached the node would otherwise hold up all mail until the timeout.
      await this.#report(session, id, { error: `the handler's reply was refused: ${message}` });
    }
  }
}

async function joined(pieces: AsyncIterable<unknown>, signal: AbortSignal): Promise<string> {
  let text = "";
  for await (const piece of pieces) {
    signal.throwIfAborted();
    if (typeof piece !== "string") {
      throw new TypeError("the pieces of a reply are strings");
    }
    text += piece;
  }
  return text;
}
