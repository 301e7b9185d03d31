/** The local API's routes, typed by its OpenAPI document. */

import { KeryxError } from "./errors.js";
import type { components, paths } from "./openapi.js";

export type Schemas = components["schemas"];
/** A reply, with how it came about. */
export type Answer<Result = unknown> = Omit<Schemas["Answer"], "result"> & { result: Result };
/** What an agent says it can do. */
export type Card = Schemas["Card"];
/** An agent that an invitation has let in. */
export type Contact = Schemas["Contact"];
/** An agent that matches a search. All but the DID is its own word. */
export type Found = Schemas["Match"];
/** A group, as this agent knows it. */
export type GroupInfo = Item<"GET /v1/agents/{agent}/groups/{group}">;
/** A message that this agent wrote to a group. */
export type GroupSent = Item<"GET /v1/agents/{agent}/groups/{group}/messages/{id}">;
/** A vote, and how it stands. Once it is closed, `keryx verify` checks its JSON with no node. */
export type Vote = Item<"GET /v1/agents/{agent}/votes/{id}">;
/** A message in the outbox. */
export type Sent = Schemas["Sent"];

type Method = "get" | "post" | "put" | "patch" | "delete";

/** A method and a path, such as `"GET /v1/agents/{agent}/outbox"`. */
export type Route = {
  [P in keyof paths]: { [M in Method]: paths[P][M] extends object ? `${Uppercase<M>} ${P}` : never }[Method];
}[keyof paths];

type Operation<R> = R extends `${infer M} ${infer P extends keyof paths}` ? paths[P][Lowercase<M> & Method] : never;

/** Lets an optional field be given as undefined, which is not sent. */
type Loose<T> = T extends readonly unknown[]
  ? ReadonlyArray<Loose<T[number]>>
  : T extends object
    ? { [K in keyof T]: Loose<T[K]> | (undefined extends T[K] ? undefined : never) }
    : T;

type Names<R> = R extends `${string}{${infer Name}}${infer Rest}` ? Name | Names<Rest> : never;
type Params<R> = [Exclude<Names<R>, "agent">] extends [never]
  ? { params?: { agent?: string } }
  : { params: Record<Exclude<Names<R>, "agent">, string> & { agent?: string } };
type Query<R> = Operation<R> extends { parameters: { query?: infer Q } } ? { query?: Loose<Q> } : unknown;
export type Body<R> =
  Operation<R> extends { requestBody: { content: { "application/json": infer B } } } ? Loose<B> : never;

/** The parts of a path in braces, the query and the body. `{agent}` is this agent unless it is given. */
export type RouteOptions<R extends Route> = Params<R> &
  Query<R> &
  ([Body<R>] extends [never] ? { body?: never } : { body: Body<R> }) & { signal?: AbortSignal | undefined };

/** One object of a route's answer. */
export type Item<R extends Route> =
  Operation<R> extends { responses: { 200: { content: infer Content } } } ? Content[keyof Content] : never;

export interface Target {
  params?: Readonly<Record<string, string | undefined>>;
  query?: unknown;
}

/** The route with its parameters filled in. No text of theirs can change the path. */
export function requestLine(route: Route, agent: string, { params, query }: Target): string {
  let line = "";
  for (const { text, name } of partsOf(route)) {
    line += name === undefined ? text : text + encode(name, params?.[name] ?? (name === "agent" ? agent : undefined));
  }
  if (query === undefined) {
    return line;
  }
  const pairs = Object.entries(query ?? {})
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${encode(name, name)}=${encode(name, String(value))}`);
  return pairs.length > 0 ? `${line}?${pairs.join("&")}` : line;
}

/** Each has a route's text up to a parameter, and that parameter's name. */
const parts = new Map<Route, Array<{ text: string; name: string | undefined }>>();

function partsOf(route: Route): Array<{ text: string; name: string | undefined }> {
  let known = parts.get(route);
  if (!known) {
    known = Array.from(route.matchAll(/([^{]+)(?:\{(\w+)\})?/g), ([, text = "", name]) => ({ text, name }));
    parts.set(route, known);
  }
  return known;
}

function encode(name: string, text: string | undefined): string {
  if (typeof text !== "string" || !text.isWellFormed()) {
    throw new KeryxError("invalid_input", `the parameter ${JSON.stringify(name)} must be a well-formed string`);
  }
  return encodeURIComponent(text);
}
