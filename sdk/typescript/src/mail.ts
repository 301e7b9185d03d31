/** The outbox and the inbox. */

import { randomUUID } from "node:crypto";
import { pause } from "./abort.js";
import { Codec, type Output, Refusal, type Schema } from "./codec.js";
import { fromJson, hasCode, isNodeAway, KeryxError } from "./errors.js";
import { readFileOf, type StoredFile } from "./files.js";
import { isRecord, parse } from "./json.js";
import type { Link } from "./link.js";
import { type BatchOptions, type Delivery, seconds } from "./options.js";
import { reached } from "./outgoing.js";
import type { Body, Schemas, Sent } from "./routes.js";

/** A batch is held in memory, and a larger one saves no more time. */
const LARGEST_BATCH = 1000;

type Outgoing = Body<"POST /v1/agents/{agent}/outbox">["messages"][number];

/** What a message holds, in the inbox or in the history. */
export interface Contents {
  /** Its bytes, a file's too. */
  bytes(): Promise<Uint8Array>;
  /** Its JSON, as of an event or of the answer to a question, checked against `schema` if that is given. */
  data<Out extends Schema>(schema?: Out): Promise<Output<Out>>;
  /** For the reply to a durable call: its result, checked against `output` if that is given, or else its error. */
  result<Out extends Schema>(output?: Out): Promise<Output<Out>>;
}

/** A message in the inbox. Its `file_name` is the sender's text: never use it as a path. */
export type Message = Schemas["Received"] & Contents;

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

export async function* inbox(link: Link, options: BatchOptions): AsyncGenerator<Message[], void> {
  const { most = 100, follow = true, signal } = options;
  if (!(Number.isInteger(most) && most >= 1 && most <= LARGEST_BATCH)) {
    throw new KeryxError("invalid_input", `a batch has 1 to ${LARGEST_BATCH} messages`);
  }
  const request = link.request("GET /v1/agents/{agent}/inbox", { query: { follow }, signal });
  while (!link.closed.aborted) {
    try {
      const session = await link.session({ signal });
      for await (const batch of session.batches(request, most) as AsyncGenerator<Schemas["Received"][]>) {
        yield batch.map((received) => withContents(link, received));
        // Not with the signal: a message that was handled is acknowledged even if the loop is to end.
        const ids = batch.map(({ id }) => id);
        await acknowledge(link, ids);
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

export async function acknowledge(link: Link, ids: readonly string[]): Promise<void> {
  try {
    await link.items("POST /v1/agents/{agent}/inbox/ack", { body: { ids }, repeatable: true });
  } catch (error) {
    if (!hasCode(error, "not_found")) {
      throw error;
    }
    // The node takes all or none, and the program may have acknowledged some itself.
    if (ids.length > 1) {
      await Promise.all(ids.map((id) => acknowledge(link, [id])));
    }
  }
}

type Line = Partial<Pick<Schemas["Received"], "text" | "base64" | "reply">> & StoredFile & { size?: number | null };

export function withContents<Given extends Line>(link: Link, line: Given): Given & Contents {
  const { text, base64, reply } = line;
  const bytes = async () => {
    if (line.file) {
      return readFileOf(link, line);
    }
    if (typeof line.size === "number") {
      throw new KeryxError("not_found", "the history keeps the name and size of this file, but not its bytes");
    }
    return typeof text === "string" ? Buffer.from(text) : Buffer.from(base64 ?? "", "base64");
  };
  return {
    ...line,
    bytes,
    async data<Out extends Schema>(schema?: Out) {
      const value = parseBody(text ?? Buffer.from(await bytes()).toString());
      return (schema ? await Codec.of(schema).read(value).catch(violation) : value) as Output<Out>;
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

function parseBody(text: string): unknown {
  try {
    // `parse` keeps the digits of a number only inside an array or an object.
    JSON.parse(text);
    return (parse(`[${text}]`) as unknown[])[0];
  } catch (cause) {
    throw new KeryxError("invalid_input", "the message is not JSON", { cause });
  }
}

function violation(cause: unknown): never {
  throw cause instanceof Refusal
    ? new KeryxError("schema_violation", `the message does not match the schema in ${cause.where}`, { cause })
    : cause;
}
