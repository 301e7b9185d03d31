/** The outbox and the inbox. */

import { randomUUID } from "node:crypto";
import { pause } from "./abort.js";
import { Codec, type Output, type Schema } from "./codec.js";
import { fromJson, hasCode, isNodeAway, KeryxError } from "./errors.js";
import { readFileOf } from "./files.js";
import { isRecord } from "./json.js";
import type { Link } from "./link.js";
import { type Abortable, type Delivery, seconds } from "./options.js";
import type { Body, Item, Schemas, Sent } from "./routes.js";

type Outgoing = Body<"POST /v1/agents/{agent}/outbox">["messages"][number];

/** A message in the inbox. Its `file_name` is the sender's text: never use it as a path. */
export type Message = Schemas["Received"] & {
  /** Its bytes, a file's too. */
  bytes(): Promise<Uint8Array>;
  /** For the reply to a durable call: its result, checked against `output` if that is given, or else its error. */
  result<Out extends Schema>(output?: Out): Promise<Output<Out>>;
};

export async function send(
  link: Link,
  to: string,
  message: Outgoing,
  delivery: Delivery,
  trace?: string,
): Promise<Sent> {
  const { wait, signal, timeoutMs } = delivery;
  // With a key, it is safe to send again if the node restarts before it has answered.
  const messages = [{ ...message, key: delivery.key ?? randomUUID(), ttl: seconds("ttlMs", delivery.ttlMs) }];
  const query = { timeout: seconds("timeoutMs", timeoutMs) };
  const options = { query, body: { to, messages, wait, trace }, signal, timeoutMs, repeatable: true };
  return reached(await link.one("POST /v1/agents/{agent}/outbox", options));
}

export async function waitFor(link: Link, sent: Sent, { wait, signal, timeoutMs }: Delivery): Promise<Sent> {
  if (wait === undefined || wait === "queued") {
    return sent;
  }
  const query = { timeout: seconds("timeoutMs", timeoutMs) };
  const options = { query, body: { ids: [sent.id], state: wait }, signal, timeoutMs, repeatable: true };
  return reached(await link.one("POST /v1/agents/{agent}/outbox/wait", options));
}

export async function* inbox(link: Link, follow: boolean, { signal }: Abortable): AsyncGenerator<Message, void> {
  while (!link.closed.aborted) {
    try {
      for await (const received of link.stream("GET /v1/agents/{agent}/inbox", { query: { follow }, signal })) {
        yield messageOf(link, received);
        // Not with the signal: a message that was handled is acknowledged even if the loop is to end.
        await acknowledge(link, received.id, false);
      }
      return;
    } catch (error) {
      if (link.closed.aborted) {
        return;
      }
      if (!isNodeAway(error)) {
        throw error;
      }
      // Only a loop that follows the inbox waits for the node without end.
      await (follow ? pause(signal) : pause(signal).then(() => link.session({ signal })));
    }
  }
}

export async function acknowledge(link: Link, id: string, deleteFile: boolean): Promise<void> {
  try {
    if (deleteFile) {
      await link.items("DELETE /v1/agents/{agent}/inbox/{id}/file", { params: { id } });
    } else {
      await link.items("POST /v1/agents/{agent}/inbox/ack", { body: { ids: [id] }, repeatable: true });
    }
  } catch (error) {
    // Acknowledging twice is harmless, but a file that was not deleted must not pass for one that was.
    if (deleteFile || !hasCode(error, "not_found")) {
      throw error;
    }
  }
}

function reached({ failure, ...sent }: Item<"POST /v1/agents/{agent}/outbox">): Sent {
  if (failure) {
    throw fromJson(failure);
  }
  return sent;
}

function messageOf(link: Link, received: Schemas["Received"]): Message {
  const { text, base64, reply } = received;
  return {
    ...received,
    async bytes() {
      if (received.file) {
        return readFileOf(link, received);
      }
      return typeof text === "string" ? Buffer.from(text) : Buffer.from(base64 ?? "", "base64");
    },
    async result<Out extends Schema>(output?: Out) {
      if (isRecord(reply) && isRecord(reply.error)) {
        throw fromJson(reply.error);
      }
      if (!(isRecord(reply) && "result" in reply)) {
        throw new KeryxError("invalid_input", "the message is not the reply to a call");
      }
      return (output ? await Codec.of(output).readReply(reply.result) : reply.result) as Output<Out>;
    },
  };
}
