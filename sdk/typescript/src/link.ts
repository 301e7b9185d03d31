/** An agent's way to its node, across that node's restarts. */

import { abortable, pause } from "./abort.js";
import { closedError, isNodeAway, KeryxError } from "./errors.js";
import { defaultHome, Home } from "./home.js";
import { type Endpoint, endpointOf } from "./http.js";
import { type Abortable, type AgentOptions, many } from "./options.js";
import { type Item, type Route, type RouteOptions, requestLine, type Target } from "./routes.js";
import { type Request, Session } from "./session.js";

/** How long a request waits for a node that is restarting. */
const PATIENCE_MS = 15_000;

export interface Waiting extends Abortable {
  /** Shortens the wait for a node that is away. */
  timeoutMs?: number | undefined;
  /** Has the request made again if the node restarts before it has answered. A GET always is. */
  repeatable?: boolean;
}

/** Requests that first open their agent. */
export type Requests = Pick<Link, "items" | "one">;

export class Link {
  readonly #agent: string;
  readonly #place: Home | Endpoint;
  readonly #flags: readonly string[] | undefined;
  readonly #closing = new AbortController();
  #session: Session | undefined;
  #connecting: Promise<void> | undefined;

  constructor(agent: string, options: AgentOptions) {
    this.#agent = agent;
    this.#place = placeOf(options);
    const join = many(options.join).map((address) => `--join=${address}`);
    const listen = many(options.listen).map((address) => `--listen=${address}`);
    this.#flags = options.start === false ? undefined : [...join, ...listen];
  }

  /** Aborts when the link is closed. */
  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  /** Whether this program can read the node's folder. */
  get sharesFiles(): boolean {
    return this.#place instanceof Home;
  }

  async session({ signal, timeoutMs = PATIENCE_MS }: Waiting = {}): Promise<Session> {
    const deadline = performance.now() + Math.min(timeoutMs, PATIENCE_MS);
    while (!this.#session?.isOpen) {
      this.closed.throwIfAborted();
      signal?.throwIfAborted();
      this.#connecting ??= this.#connect().finally(() => {
        this.#connecting = undefined;
      });
      let cause: unknown;
      try {
        await abortable(this.#connecting, signal);
      } catch (error) {
        // A node that was never there is not waited for.
        if (!isNodeAway(error) || !this.#session) {
          throw error;
        }
        cause = error;
      }
      if (!this.#session?.isOpen) {
        if (performance.now() > deadline) {
          throw new KeryxError("node_not_running", "the node has not come back in time", cause ? { cause } : {});
        }
        await pause(signal);
      }
    }
    return this.#session;
  }

  request<R extends Route>(route: R, options: RouteOptions<R>): Request {
    return { line: this.line(route, options as Target), body: options.body, signal: options.signal };
  }

  line(route: Route, target: Target): string {
    return requestLine(route, this.#agent, target);
  }

  /** Does `work` on a session, and again on the next one if that is safe. */
  async attempt<T>(waiting: Waiting, work: (session: Session) => Promise<T>): Promise<T> {
    for (;;) {
      const session = this.#session?.isOpen ? this.#session : await this.session(waiting);
      try {
        return await work(session);
      } catch (error) {
        if (!(waiting.repeatable && isNodeAway(error))) {
          throw error;
        }
      }
      await pause(waiting.signal);
    }
  }

  items<R extends Route>(route: R, options: RouteOptions<R> & Waiting): Promise<Item<R>[]> {
    const request = this.request(route, options);
    const waiting = route.startsWith("GET ") ? { ...options, repeatable: true } : options;
    return this.attempt(waiting, (session) => session.items(request) as Promise<Item<R>[]>);
  }

  async one<R extends Route>(route: R, options: RouteOptions<R> & Waiting): Promise<Item<R>> {
    const [item] = await this.items(route, options);
    if (item === undefined) {
      throw new KeryxError("internal", `the node gave no answer to ${route}`);
    }
    return item;
  }

  async *stream<R extends Route>(route: R, options: RouteOptions<R> & Waiting): AsyncGenerator<Item<R>, void> {
    const session = await this.session(options);
    for await (const [item] of session.batches(this.request(route, options), 1)) {
      yield item as Item<R>;
    }
  }

  async close(): Promise<void> {
    this.#closing.abort(closedError());
    this.#session?.close();
    await this.#connecting?.catch(() => {});
    this.#session?.close();
    if (this.#place instanceof Home) {
      await this.#place.leave(this);
    }
  }

  async #connect(): Promise<void> {
    if (!(this.#place instanceof Home)) {
      this.#session = await Session.connect(this.#place);
      return;
    }
    const endpoint = await this.#place.endpoint(this, this.#flags);
    try {
      this.#session = endpoint ? await Session.connect(endpoint) : this.#session;
    } catch (error) {
      // The node was stopping, as after this program's last run. The next look finds or starts another.
      if (!isNodeAway(error)) {
        throw error;
      }
    }
  }
}

function placeOf(options: AgentOptions): Home | Endpoint {
  const inherited = options.home === undefined ? process.env : {};
  const url = options.url ?? inherited.KERYX_URL;
  const token = options.token ?? inherited.KERYX_TOKEN;
  if (url && token) {
    return endpointOf(url, token);
  }
  if (url || token) {
    throw new KeryxError("invalid_input", "a `url` and a `token` go together");
  }
  return Home.at(options.home || defaultHome());
}
