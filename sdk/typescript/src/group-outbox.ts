/**
 * Sends to one group, which keep their order and share requests.
 *
 * One request queues messages at a time, and the next takes all that were sent meanwhile. The node then encrypts and
 * stores those together.
 */

import { onAbort, pause } from "./abort.js";
import { hasCode, isNodeAway } from "./errors.js";
import type { Link } from "./link.js";
import { type GroupDelivery, seconds } from "./options.js";
import type { Body, Item } from "./routes.js";

const MESSAGES = "POST /v1/agents/{agent}/groups/{group}/messages";
const WAIT = "POST /v1/agents/{agent}/groups/{group}/wait";
/** Enough to spread the cost of a write to disk, and few enough that the first does not wait long. */
const BATCH_MESSAGES = 256;
/** JSON takes at most six bytes for a character, and a request has 2 MiB to spare beyond one body. */
const BATCH_CHARACTERS = 256 << 10;

type Outgoing = Body<typeof MESSAGES>["messages"][number];
type Line = Item<typeof MESSAGES>;

/** One message, and whoever waits for it. */
class Send {
  readonly message: Outgoing;
  readonly wait: NonNullable<GroupDelivery["wait"]>;
  readonly timeout: number | undefined;
  readonly answer: Promise<Line>;
  /** The node gives it when it queues the message. */
  id = "";
  isOver = false;
  resolve: (line: Line) => void = () => {};
  reject: (error: unknown) => void = () => {};

  constructor(message: Outgoing, { wait = "queued", timeoutMs, signal }: GroupDelivery) {
    this.message = message;
    this.wait = wait;
    this.timeout = seconds("timeoutMs", timeoutMs);
    signal?.throwIfAborted();
    const unwatch = signal && onAbort(signal, () => this.reject(signal.reason));
    this.answer = new Promise<Line>((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    }).finally(() => {
      this.isOver = true;
      unwatch?.();
    });
  }
}

export class GroupOutbox {
  static readonly #all = new WeakMap<Link, Map<string, GroupOutbox>>();

  readonly #link: Link;
  readonly #params: { group: string };
  readonly #unsent: Send[] = [];
  #isQueueing = false;

  static of(link: Link, group: string): GroupOutbox {
    const outboxes = GroupOutbox.#all.get(link) ?? new Map<string, GroupOutbox>();
    const outbox = outboxes.get(group) ?? new GroupOutbox(link, group);
    GroupOutbox.#all.set(link, outboxes.set(group, outbox));
    return outbox;
  }

  private constructor(link: Link, group: string) {
    this.#link = link;
    this.#params = { group };
  }

  /** The node's line for the message. The signal ends the wait, and nothing is sent if it is still here. */
  send(message: Outgoing, delivery: GroupDelivery): Promise<Line> {
    const send = new Send(message, delivery);
    this.#unsent.push(send);
    if (!this.#isQueueing) {
      this.#isQueueing = true;
      queueMicrotask(() => this.#queueAll());
    }
    return send.answer;
  }

  async #queueAll(): Promise<void> {
    while (this.#unsent.length > 0) {
      const batch = this.#nextBatch().filter((send) => !send.isOver);
      if (batch.length > 0) {
        await this.#queue(batch);
      }
    }
    this.#isQueueing = false;
  }

  #nextBatch(): Send[] {
    let count = 0;
    let length = 0;
    for (const { message } of this.#unsent) {
      length += (message.text ?? message.base64 ?? "").length;
      if (count === BATCH_MESSAGES || (count > 0 && length > BATCH_CHARACTERS)) {
        break;
      }
      count += 1;
    }
    return this.#unsent.splice(0, count);
  }

  async #queue(batch: Send[]): Promise<void> {
    const body = { messages: batch.map((send) => send.message) };
    let lines: Line[];
    try {
      lines = await this.#link.items(MESSAGES, { params: this.#params, body, repeatable: true });
    } catch (error) {
      for (const send of batch) {
        if (batch.length > 1 && mayBeOfOneMessage(error)) {
          // The node takes all or none, and one bad message must not fail the others.
          await this.#queue([send]);
        } else {
          send.reject(error);
        }
      }
      return;
    }
    const waits = new Map<string, Send[]>();
    for (const [index, send] of batch.entries()) {
      const line = lines[index] as Line;
      if (send.wait === "queued") {
        send.resolve(line);
        continue;
      }
      send.id = line.id;
      const terms = `${send.wait} ${send.timeout}`;
      const alike = waits.get(terms) ?? [];
      alike.push(send);
      waits.set(terms, alike);
    }
    for (const alike of waits.values()) {
      void this.#wait(alike);
    }
  }

  /** Each is answered as soon as its line comes. The node gives them in the order asked. */
  async #wait(left: Send[]): Promise<void> {
    // So that a wait for a member who is away ends when its last sender has given up.
    const ending = new AbortController();
    const { signal } = ending;
    void Promise.allSettled(left.map((send) => send.answer)).then(() => ending.abort());
    try {
      for (let first = left[0]; first; first = left[0]) {
        const session = await this.#link.session({ signal });
        const body = { ids: left.map((send) => send.id), state: first.wait };
        const query = { timeout: first.timeout };
        const request = this.#link.request(WAIT, { params: this.#params, query, body, signal });
        await session
          .follow(request, (line) => left.shift()?.resolve(line as Line))
          .catch((error: unknown) => (isNodeAway(error) ? pause(signal) : Promise.reject(error)));
      }
    } catch (error) {
      for (const send of left) {
        send.reject(error);
      }
    }
  }
}

function mayBeOfOneMessage(error: unknown): boolean {
  return (["invalid_input", "not_found", "too_large"] as const).some((code) => hasCode(error, code));
}
