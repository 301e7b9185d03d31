/** Sending and receiving files. A session carries only JSON, so each has a connection of its own. */

import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { open, rename, rm, writeFile } from "node:fs/promises";
import type { ClientRequest, IncomingMessage } from "node:http";
import { basename, dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { fileURLToPath } from "node:url";
import { onAbort } from "./abort.js";
import { Disconnected, KeryxError } from "./errors.js";
import { begin, readAnswer } from "./http.js";
import type { Link } from "./link.js";
import { type Abortable, type FileOptions, seconds } from "./options.js";
import type { GroupSent, Sent } from "./routes.js";

/** A path, or the bytes. A Node stream and a web stream are async iterables. */
export type FileSource = string | URL | Uint8Array | Blob | AsyncIterable<Uint8Array>;

/** A message of the inbox or the history, and where the node keeps its file if it has one. */
export interface StoredFile {
  id: string;
  file?: string | null;
}

export function sendFile(link: Link, to: string, source: FileSource, options: FileOptions): Promise<Sent> {
  const query = { to, ...queryOf(source, options), ttl: seconds("ttlMs", options.ttlMs) };
  return upload(link, link.line("POST /v1/agents/{agent}/outbox/file", { query }), source, options);
}

export function sendGroupFile(link: Link, group: string, source: FileSource, options: FileOptions): Promise<GroupSent> {
  const target = { params: { group }, query: queryOf(source, options) };
  return upload(link, link.line("POST /v1/agents/{agent}/groups/{group}/file", target), source, options);
}

function queryOf(source: FileSource, options: FileOptions) {
  return {
    name: options.name ?? nameOf(source instanceof URL ? fileURLToPath(source) : source),
    content_type: options.contentType ?? (source instanceof Blob && source.type ? source.type : undefined),
    key: options.key ?? randomUUID(),
    reply_to: options.replyTo,
  };
}

function upload<Answer>(link: Link, line: string, source: FileSource, options: FileOptions): Promise<Answer> {
  const file = source instanceof URL ? fileURLToPath(source) : source;
  // A stream can be read only once.
  const repeatable = !(Symbol.asyncIterator in Object(file));
  return link.attempt({ ...options, repeatable }, ({ endpoint }) =>
    exchange(link, begin(endpoint, line), options, async (request, response, fail) => {
      // A node that refuses the file may stop reading it. Its answer says why.
      pipeline(piecesOf(file, fail), request).catch(() => {});
      return (await readAnswer(await response)) as Answer;
    }),
  );
}

export function readFileOf(link: Link, message: StoredFile): Promise<Uint8Array> {
  return receive(link, message, {}, buffer);
}

/** The file appears at `path` whole or not at all. */
export async function saveFile(link: Link, message: StoredFile, path: string | URL, options: Abortable): Promise<void> {
  const target = path instanceof URL ? fileURLToPath(path) : path;
  const partial = join(dirname(target), `.keryx-${randomUUID()}`);
  try {
    await receive(link, message, options, (bytes) =>
      writeFile(partial, bytes, { mode: 0o600, signal: options.signal }),
    );
    // The program may have the node delete its copy next.
    const written = await open(partial, "r+");
    await written.sync().finally(() => written.close());
    await rename(partial, target);
  } finally {
    await rm(partial, { force: true });
  }
}

/** From the node's folder where that is this program's too, since the node serves it only until it is acknowledged. */
async function receive<T>(
  link: Link,
  { id, file }: StoredFile,
  options: Abortable,
  take: (bytes: AsyncIterable<Uint8Array>) => Promise<T>,
): Promise<T> {
  if (!file) {
    throw new KeryxError("invalid_input", "the message is not a file");
  }
  if (link.sharesFiles) {
    const source = await open(file).catch((cause: unknown) => {
      throw new KeryxError("not_found", "the message's file is no longer in the node's folder", { cause });
    });
    return take(source.createReadStream({ autoClose: false })).finally(() => source.close());
  }
  const line = link.line("GET /v1/agents/{agent}/inbox/{id}/file", { params: { id } });
  return link.attempt({ ...options, repeatable: true }, ({ endpoint }) =>
    exchange(link, begin(endpoint, line).end(), options, async (_, coming) => {
      const response = await coming;
      if (response.statusCode !== 200) {
        await readAnswer(response);
        throw new KeryxError("internal", `the node answered with the status ${response.statusCode}`);
      }
      return take(response).catch((cause: unknown) =>
        Promise.reject(response.errored ? new Disconnected(cause) : cause),
      );
    }),
  );
}

/** Runs one request, which the signal, closing the agent or a call to `fail` breaks off. */
async function exchange<T>(
  link: Link,
  request: ClientRequest,
  { signal }: Abortable,
  work: (request: ClientRequest, response: Promise<IncomingMessage>, fail: (error: unknown) => void) => Promise<T>,
): Promise<T> {
  const signals = signal ? [signal, link.closed] : [link.closed];
  const response = new Promise<IncomingMessage>((resolve, reject) => {
    request.on("response", resolve).on("error", (cause) => reject(new Disconnected(cause)));
  });
  response.catch(() => {});
  let failure: unknown;
  const fail = (error: unknown) => {
    failure ??= error;
    request.destroy();
  };
  const watches = signals.map((one) => onAbort(one, () => fail(one.reason)));
  try {
    for (const one of signals) {
      one.throwIfAborted();
    }
    return await work(request, response, fail);
  } catch (error) {
    throw failure ?? error;
  } finally {
    request.destroy();
    for (const stop of watches) {
      stop();
    }
  }
}

function nameOf(file: Exclude<FileSource, URL>): string | undefined {
  if (typeof file === "string") {
    return basename(file);
  }
  return "name" in file && typeof file.name === "string" ? file.name : undefined;
}

/** A source that fails breaks the request off, so that the node never takes part of a file for the whole. */
async function* piecesOf(file: Exclude<FileSource, URL>, fail: (error: unknown) => void): AsyncGenerator<Uint8Array> {
  try {
    for await (const piece of opened(file)) {
      if (!(piece instanceof Uint8Array)) {
        throw new TypeError("its pieces must be bytes");
      }
      yield piece;
    }
  } catch (cause) {
    fail(new KeryxError("invalid_input", `the file cannot be read: ${Object(cause).message}`, { cause }));
    throw cause;
  }
}

function opened(file: Exclude<FileSource, URL>): AsyncIterable<unknown> | Iterable<unknown> {
  if (typeof file === "string") {
    return createReadStream(file);
  }
  if (file instanceof Uint8Array) {
    return [file];
  }
  return file instanceof Blob ? file.stream() : file;
}
