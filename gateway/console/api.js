// The node's local API, under this tab's session.

import { parse } from "./json.js";

const SESSION = "keryx.session";
/** A list is read only this far, since an inbox can hold a gigabyte. */
const MOST_ITEMS = 200;
const MOST_CHARACTERS = 4_000_000;

export class Failure extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Trades a link's ticket for a session. A link that has been used leaves the tab's own in place.
 * @param {string} ticket */
export async function enter(ticket) {
  const response = await fetch("session", { method: "POST", headers: { authorization: `Bearer ${ticket}` } });
  if (response.ok) sessionStorage.setItem(SESSION, (await response.json()).token);
}

/** A path with each value escaped.
 * @param {TemplateStringsArray} parts @param {string[]} values */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** @typedef {{method?: string, body?: unknown, signal?: AbortSignal}} Options */

/** Makes a request, and gives each line of its answer as it comes. It ends only if the answer was complete.
 * @param {string} route @param {Options} [options] @returns {AsyncGenerator<{item: any, length: number}>} */
export async function* lines(route, { body, method = body === undefined ? "GET" : "POST", signal } = {}) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem(SESSION)}` };
  const lost = () => {
    if (signal?.aborted) throw new Failure("cancelled", "It was stopped here. What had begun may have had its effect.");
    if (method === "GET") throw new Failure("node_not_running", "The node does not answer. It may have stopped.");
    throw new Failure("outcome_unknown", "The connection to the node broke, so this may or may not have been done.");
  };
  const response = await fetch(`/v1/${route}`, { method, headers, signal, body: JSON.stringify(body) }).catch(lost);
  if (response.status === 401) throw new Failure("locked", "This tab has no session with the node.");
  if (!response.ok) {
    const { error } = await response.json().catch(() => ({}));
    throw new Failure(error?.code ?? "internal", error?.message ?? `The node answered with status ${response.status}.`);
  }
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (;;) {
      const { value, done } = await reader.read().catch(lost);
      const whole = (rest + (done ? "\n" : value)).split("\n");
      rest = whole.pop() ?? "";
      for (const line of whole.filter(Boolean)) {
        const item = parseOr(line, lost);
        if (line.startsWith('{"error":')) throw new Failure(item.error.code, item.error.message);
        yield { item, length: line.length };
      }
      if (done) return;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** @param {string} line @param {() => never} fail */
function parseOr(line, fail) {
  try {
    return parse(line);
  } catch {
    return fail();
  }
}

/** The start of a list, or of those of its items that `only` takes.
 * @param {string} route @param {Options & {only?: (item: any) => boolean, most?: number}} [options]
 * @returns {Promise<Page<any>>} */
export async function page(route, { only = () => true, most = MOST_ITEMS, ...options } = {}) {
  const items = [];
  let characters = 0;
  for await (const { item, length } of lines(route, options)) {
    if (!only(item)) continue;
    if (items.length >= most || characters >= MOST_CHARACTERS) return { items, isCut: true };
    items.push(item);
    characters += length;
  }
  return { items, isCut: false };
}

/** @param {Parameters<typeof lines>} request @returns {Promise<any>} */
export async function one(...request) {
  const [item] = (await page(...request)).items;
  if (item === undefined) throw new Failure("outcome_unknown", "The node's answer was empty.");
  return item;
}
