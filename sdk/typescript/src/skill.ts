/** A function as a skill. */

import { isGeneratorFunction } from "node:util/types";
import { Codec, type Input, type Output, Refusal, type Schema } from "./codec.js";
import { checkKeys, many } from "./options.js";
import type { Body } from "./routes.js";

/** About the call that a skill is serving. */
export interface Context {
  /** The DID of the agent that called. It has proved that it holds the key. */
  readonly caller: string;
  /** Aborts when nobody waits for the call any more. */
  readonly signal: AbortSignal;
  /** The time that the caller had left when the call arrived. */
  readonly timeoutMs: number;
  /** The W3C `traceparent` that the call came with. The calls that the skill makes are in the same trace. */
  readonly trace: string | undefined;
  /** Says how far a job has come, as any JSON. A live call's caller never sees it. */
  readonly progress: (value: unknown) => void;
}

export interface SkillOptions<In extends Schema = Schema, Out extends Schema = Schema> {
  /** What it does. Searches and models read this. */
  description?: string | undefined;
  /** The schema of a request. The default takes anything. */
  input?: In;
  /** The schema of each reply. The caller gets what the schema makes of it, so `z.object` drops other fields. */
  output?: Out;
  /** Whether it gives any number of replies. The default is true for a generator function. */
  stream?: boolean | undefined;
  /** Whether running it twice is harmless. */
  idempotent?: boolean | undefined;
  /** Whether each run must wait for a person. */
  approval?: boolean | undefined;
  /** What each successful call costs, such as `"0.25 EUR"`. */
  price?: string | undefined;
  /** The most calls that it runs at once. */
  concurrency?: number | undefined;
  /** The names of the errors that are outcomes of it, such as `sold_out`. */
  errors?: readonly string[] | undefined;
  /** The labels of all that it is given and returns. `label` marks one field. */
  labels?: string | readonly string[] | undefined;
  /** The labels of the data that a model, a routine or another agent may give it. */
  clearance?: string | readonly string[] | undefined;
  /** Whether outsiders write its results. */
  untrusted?: boolean | undefined;
  /** Whether it changes and sends nothing. It is then idempotent too. */
  readOnly?: boolean | undefined;
  /** With `false`, the node's model is not told of it. */
  model?: boolean | undefined;
}

type Replies<T> = AsyncIterable<T> | Generator<T>;

/** Returns the reply, or for a stream yields each one. */
export type Handler<In extends Schema = Schema, Out extends Schema = Schema> = (
  request: Output<In>,
  context: Context,
) => Input<Out> | Replies<Input<Out>> | PromiseLike<Input<Out> | Replies<Input<Out>>>;

/** The schema's library refused a request that the node let in. The message is safe for its caller to read. */
export class RequestRefused extends Error {
  override readonly name = "RequestRefused";
}

const KEYS = [
  "description",
  "input",
  "output",
  "stream",
  "idempotent",
  "approval",
  "price",
  "concurrency",
  "errors",
  "labels",
  "clearance",
  "untrusted",
  "readOnly",
  "model",
];

/** Labels a field: `z.string().meta(label("personal"))`, or `{ type: "string", ...label("personal") }`. */
export function label(name: string, ...more: string[]): { "x-keryx-label": string | string[] } {
  return { "x-keryx-label": more.length === 0 ? name : [name, ...more] };
}

export class Skill {
  readonly spec: Body<"POST /v1/agents/{agent}/serving">["skills"][number];
  readonly #handler: Handler;
  readonly #input: Codec | undefined;
  readonly #output: Codec | undefined;

  constructor(name: string, options: SkillOptions, handler: Handler) {
    if (typeof handler !== "function") {
      throw new TypeError("a skill is a name, its options and a function");
    }
    checkKeys(options, KEYS);
    const {
      input,
      output,
      errors,
      labels,
      clearance,
      readOnly,
      stream = isGeneratorFunction(handler),
      ...terms
    } = options;
    this.#handler = handler;
    try {
      this.#input = input && Codec.of(input);
      this.#output = output && Codec.of(output);
      const schemas = { input: this.#input?.describe("input"), output: this.#output?.describe("output") };
      const lists = { errors: many(errors), labels: many(labels), clearance: many(clearance) };
      this.spec = { name, ...terms, ...schemas, ...lists, read_only: readOnly, stream };
    } catch (cause) {
      throw new TypeError(`the skill ${name} has a schema that cannot be used: ${Object(cause).message}`, { cause });
    }
  }

  async reply(request: unknown, context: Context): Promise<unknown> {
    const reply = await this.#handler(await this.#read(request), context);
    if (Symbol.asyncIterator in Object(reply)) {
      throw new TypeError("the function returned an async iterable, so its skill needs `stream: true`");
    }
    return this.#write(reply);
  }

  async *replies(request: unknown, context: Context): AsyncGenerator<unknown, void> {
    const replies = await this.#handler(await this.#read(request), context);
    if (typeof replies !== "object") {
      throw new TypeError("the function of a skill that streams must return an iterable of replies");
    }
    for await (const reply of replies as Replies<unknown>) {
      yield await this.#write(reply);
    }
  }

  async #read(request: unknown): Promise<unknown> {
    try {
      return this.#input ? await this.#input.read(request) : request;
    } catch (cause) {
      throw cause instanceof Refusal
        ? new RequestRefused(`the request is not valid in ${cause.where}`, { cause })
        : cause;
    }
  }

  /** A function that returns nothing replies with null. */
  async #write(reply: unknown): Promise<unknown> {
    return (this.#output ? await this.#output.check(reply) : reply) ?? null;
  }
}
