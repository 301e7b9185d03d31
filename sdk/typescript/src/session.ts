/** One connection to a node's local API, on which any number of requests run at once. */

import { AsyncResource } from "node:async_hooks";
import type { Socket } from "node:net";
import { onAbort } from "./abort.js";
import { closedError, Disconnected, fromJson, KeryxError } from "./errors.js";
import { begin, type Endpoint, readAnswer } from "./http.js";
import { parse, stringify } from "./json.js";
import type { Item } from "./routes.js";
import { Table } from "./table.js";

/** Items of one stream that may wait for their reader. */
const WINDOW = 16;
/** A node on this machine answers at once, unless it hangs. */
const GREETING_MS = 10_000;
/** Frames are written together, but so many keep the node busy while the rest are made. */
const FRAMES_AT_ONCE = 16;
/** The failure of a quiet request is heard if it comes before so many later ones are made. */
const QUIET = 1024;

/**
 * A socket's events run in the async context that made it. In this one, skills do not inherit the span or the
 * `AsyncLocalStorage` of whichever request happened to connect.
 */
const neutralContext = new AsyncResource("keryx");

interface Frame {
  id: number | null;
  item?: unknown;
  error?: unknown;
}

export interface Request {
  /** A method and a path. */
  line: string;
  body?: unknown;
  signal?: AbortSignal | undefined;
}

interface Reader {
  take(item: unknown): void;
  done(): void;
  fail(error: unknown): void;
}

export class Session {
  readonly endpoint: Endpoint;
  readonly #socket: Socket;
  readonly #open = new Table<{ reader: Reader; unwatch: (() => void) | undefined }>();
  readonly #quiet: Array<{ id: number; failed: (error: KeryxError) => void }> = [];
  #quietCount = 0;
  #lastId = 0;
  #longest = Number.POSITIVE_INFINITY;
  #unread = "";
  #unwritten: string[] = [];
  #ending: (() => KeryxError) | undefined;

  static async connect(endpoint: Endpoint): Promise<Session> {
    const session = new Session(endpoint, await neutralContext.runInAsyncScope(() => upgrade(endpoint)));
    try {
      const [limits] = await session.items({ line: "GET /v1/limits" });
      // As the node reckons it. A longer frame would end every request on the connection.
      session.#longest = 6 * (limits as Item<"GET /v1/limits">).body_bytes + (2 << 20);
      return session;
    } catch (error) {
      session.close();
      throw error;
    }
  }

  private constructor(endpoint: Endpoint, socket: Socket) {
    this.endpoint = endpoint;
    this.#socket = socket;
    socket.setTimeout(0).setNoDelay().setEncoding("utf8");
    socket.on("data", (text: string) => this.#read(text));
    socket.on("error", (cause) => this.#end(() => new Disconnected(cause)));
    socket.on("end", () => this.#end(() => new Disconnected()));
    socket.on("close", () => this.#end(() => new Disconnected()));
  }

  get isOpen(): boolean {
    return !this.#ending;
  }

  /** The whole answer. */
  items(request: Request): Promise<unknown[]> {
    return new Promise((resolve, fail) => {
      const items: unknown[] = [];
      this.#start(request, { take: (item) => items.push(item), done: () => resolve(items), fail });
    });
  }

  /** Gives each item to `take` as soon as it is read. */
  follow(request: Request, take: (item: unknown) => void): Promise<void> {
    return new Promise((done, fail) => this.#start(request, { take, done, fail }));
  }

  /** As many items at a time as have come, and only as fast as they are read. Leaving the loop cancels the request. */
  async *batches(request: Request, most: number): AsyncGenerator<unknown[], void> {
    const window = Math.max(WINDOW, most);
    const waiting: unknown[] = [];
    let end: { error: unknown } | "done" | undefined;
    let wake = () => {};
    const finish = (how: typeof end) => {
      end = how;
      wake();
    };
    const take = (item: unknown) => {
      waiting.push(item);
      wake();
    };
    const id = this.#start(request, { take, done: () => finish("done"), fail: (error) => finish({ error }) }, window);
    try {
      for (let taken = 0; ; ) {
        if (waiting.length === 0 && !end) {
          await new Promise<void>((resolve) => {
            wake = resolve;
          });
        }
        request.signal?.throwIfAborted();
        if (waiting.length === 0) {
          break;
        }
        const batch = waiting.splice(0, most);
        taken += batch.length;
        if (taken >= window / 2) {
          this.#send(`{"id":${id},"more":${taken}}`);
          taken = 0;
        }
        yield batch;
      }
    } finally {
      this.#cancel(id);
    }
    if (typeof end === "object") {
      throw end.error;
    }
  }

  /** A request whose success is not answered. It is for replies. */
  tell(request: Request, failed: (error: KeryxError) => void): void {
    const id = this.#request(request, ',"quiet":true');
    this.#quiet[this.#quietCount++ % QUIET] = { id, failed };
  }

  close(): void {
    this.#flush();
    this.#end(closedError);
  }

  #start(request: Request, reader: Reader, window?: number): number {
    const { signal } = request;
    signal?.throwIfAborted();
    if (this.#ending) {
      throw this.#ending();
    }
    const id = this.#request(request, window ? `,"window":${window}` : "");
    const unwatch = signal && onAbort(signal, () => this.#cancel(id)?.fail(signal.reason));
    this.#open.add(id, { reader, unwatch });
    if (this.#open.size === 1) {
      this.#socket.ref();
    }
    return id;
  }

  #request({ line, body }: Request, more: string): number {
    const id = ++this.#lastId;
    const fields = body === undefined ? more : `,"body":${stringify(body)}${more}`;
    const frame = `{"id":${id},"request":${stringify(line)}${fields}}`;
    // A UTF-16 unit takes at most three bytes, so most frames need no counting.
    if (3 * frame.length >= this.#longest && Buffer.byteLength(frame) >= this.#longest) {
      throw new KeryxError("too_large", "it is larger than a body may be (limits.body_bytes)");
    }
    this.#send(frame);
    return id;
  }

  #cancel(id: number): Reader | undefined {
    const reader = this.#remove(id);
    if (reader) {
      this.#send(`{"id":${id},"cancel":true}`);
    }
    return reader;
  }

  #remove(id: number): Reader | undefined {
    const open = this.#open.take(id);
    open?.unwatch?.();
    // A program that waits for nothing may end.
    if (this.#open.size === 0) {
      this.#socket.unref();
    }
    return open?.reader;
  }

  #send(frame: string): void {
    const count = this.#unwritten.push(frame);
    if (count >= FRAMES_AT_ONCE) {
      this.#flush();
    } else if (count === 1) {
      setImmediate(() => this.#flush());
    }
  }

  #flush(): void {
    const frames = this.#unwritten;
    this.#unwritten = [];
    if (frames.length > 0 && this.isOpen) {
      this.#socket.write(`${frames.join("\n")}\n`);
    }
  }

  #read(text: string): void {
    let start = 0;
    for (let end = text.indexOf("\n"); end >= 0; end = text.indexOf("\n", start)) {
      const line = this.#unread + text.slice(start, end);
      this.#unread = "";
      start = end + 1;
      try {
        this.#dispatch(parse(line) as Frame);
      } catch (cause) {
        this.#end(() => new Disconnected(cause));
        return;
      }
    }
    this.#unread += text.slice(start);
  }

  #dispatch(frame: Frame): void {
    if (frame.id === null) {
      throw fromJson(frame.error);
    }
    if ("item" in frame) {
      this.#open.get(frame.id)?.reader.take(frame.item);
    } else if ("error" in frame) {
      const error = fromJson(frame.error);
      const fail = this.#remove(frame.id)?.fail ?? this.#quiet.find(({ id }) => id === frame.id)?.failed;
      fail?.(error);
    } else {
      this.#remove(frame.id)?.done();
    }
  }

  #end(ending: () => KeryxError): void {
    this.#ending ??= ending;
    this.#socket.destroy();
    for (const id of this.#open.ids()) {
      this.#remove(id)?.fail(this.#ending());
    }
  }
}

function upgrade(endpoint: Endpoint): Promise<Socket> {
  return new Promise((resolve, reject) => {
    const request = begin(endpoint, "GET /v1/session", { connection: "upgrade", upgrade: "keryx-session" });
    const away = (cause: Error) => {
      const message = `no node answers at ${endpoint.url.origin}: ${cause.message}`;
      reject(new KeryxError("node_not_running", message, { cause }));
    };
    request.setTimeout(GREETING_MS, () => request.destroy(new Error("it stayed silent")));
    request.on("error", away);
    request.on("upgrade", (_, socket) => resolve(socket));
    request.on("response", (response) => {
      if ([502, 503, 504].includes(response.statusCode ?? 0)) {
        response.destroy();
        return away(new Error(`a reverse proxy answered ${response.statusCode}`));
      }
      const other = new KeryxError("internal", `what answers at ${endpoint.url.origin} is not a node`);
      readAnswer(response).then(() => reject(other), reject);
    });
    request.end();
  });
}
