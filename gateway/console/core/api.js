// The node's local API, under this tab's session.

import { Failure } from "./failure.js";
import { parse } from "./json.js";
import { resume, token, UNCACHED } from "./session.js";

/** A list that has no pages is read only this far. */
const MOST_ITEMS = 200;
const MOST_CHARACTERS = 4_000_000;

/** A `body` goes as JSON, unless it is a file.
 * @typedef {{method?: string, body?: unknown, signal?: AbortSignal}} Options */

/** A path with each value escaped.
 * @param {TemplateStringsArray} parts @param {string[]} values */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** A query of the parameters that have a value. @param {Record<string, string | number | null | undefined>} all */
export function query(all) {
  const given = Object.entries(all).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return `?${new URLSearchParams(given.map(([name, value]) => [name, `${value}`]))}`;
}

/** Makes a request, and gives each line of its answer as it comes. It ends only if the answer was complete.
 * @param {string} route @param {Options} [options] @returns {AsyncGenerator<{item: any, length: number}>} */
export async function* lines(route, options = {}) {
  const response = await request(route, options);
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (;;) {
      const { value, done } = await reader.read().catch(() => lost(options));
      const whole = (done ? "\n" : value).split("\n");
      whole[0] = rest + whole[0];
      rest = whole.pop() ?? "";
      for (const line of whole.filter(Boolean)) {
        const item = parseLine(line, options);
        if (line.startsWith('{"error":')) throw new Failure(item.error.code, item.error.message);
        yield { item, length: line.length };
      }
      if (done) return;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** The start of a list. @param {string} route @param {Options & {most?: number}} [options]
 * @returns {Promise<Page<any>>} */
export async function page(route, { most = MOST_ITEMS, ...options } = {}) {
  const items = [];
  let characters = 0;
  for await (const { item, length } of lines(route, options)) {
    if (items.length >= most || characters >= MOST_CHARACTERS) return { items, isCut: true };
    items.push(item);
    characters += length;
  }
  return { items, isCut: false };
}

/** All of a list that the node or the route bounds. `slim` leaves out what need not stay in memory.
 * @param {string} route @param {(item: any) => any} [slim] @returns {Promise<any[]>} */
export async function all(route, slim = (item) => item) {
  const items = [];
  for await (const { item } of lines(route)) items.push(slim(item));
  return items;
}

/** @param {Parameters<typeof lines>} request @returns {Promise<any>} */
export async function one(...request) {
  const [item] = (await page(...request)).items;
  if (item === undefined) throw new Failure("outcome_unknown", "The node's answer was empty.");
  return item;
}

/** @param {string} route */
export async function bytes(route) {
  return (await request(route, {})).blob().catch(() => lost({}));
}

/** @param {string} route @param {Options} options */
async function request(route, options) {
  const { body, method = body === undefined ? "GET" : "POST", signal } = options;
  const content = body instanceof Blob ? body : JSON.stringify(body);
  const send = () => {
    const headers = { authorization: `Bearer ${token()}` };
    return fetch(`/v1/${route}`, { ...UNCACHED, method, headers, signal, body: content }).catch(() => lost(options));
  };
  const used = token();
  let response = await send();
  // A request that was turned away has done nothing, so it is safe to make it again.
  if (response.status === 401 && (await resume(used).catch(() => lost({})))) response = await send();
  if (response.status === 401) throw new Failure("locked", "This tab has no session with the node.");
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Failure(error?.code ?? "internal", error?.message ?? `The node answered with status ${response.status}.`);
}

/** @param {Options} options @returns {never} */
function lost({ body, method, signal }) {
  if (signal?.aborted) throw new Failure("cancelled", "It was stopped here. What had begun may have had its effect.");
  if (body === undefined && method === undefined) {
    throw new Failure("node_not_running", "The node does not answer. It may have stopped.");
  }
  throw new Failure("outcome_unknown", "The connection to the node broke, so this may or may not have been done.");
}

/** @param {string} line @param {Options} options */
function parseLine(line, options) {
  try {
    return parse(line);
  } catch {
    return lost(options);
  }
}
