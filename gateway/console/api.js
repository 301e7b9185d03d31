// The node's local API, under this tab's session.

const SESSION = "keryx.session";
/** A list is read only this far, since an inbox can hold a gigabyte. */
export const MOST_ITEMS = 200;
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

/** Keeps whole numbers that a float cannot hold, so that what is shown or sent is exact.
 * @param {string} text @returns {any} */
export function parse(text) {
  /** @param {string} _ @param {unknown} value @param {{source?: string}} [context] */
  const exact = (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context?.source && JSON.rawJSON
      ? JSON.rawJSON(context.source)
      : value;
  return JSON.parse(text, exact);
}

/** A path with each value escaped.
 * @param {TemplateStringsArray} parts @param {string[]} values */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** Makes a request, and gives each line of its answer as it comes. It returns whether it stopped short.
 * @param {string} route @param {{method?: string, body?: unknown, signal?: AbortSignal}} [options]
 * @returns {AsyncGenerator<any, boolean>} */
export async function* lines(route, { body, method = body === undefined ? "GET" : "POST", signal } = {}) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem(SESSION)}` };
  const response = await fetch(`/v1/${route}`, { method, headers, signal, body: JSON.stringify(body) }).catch(() => {
    throw new Failure("node_not_running", "The node does not answer. It may have stopped.");
  });
  if (response.status === 401) throw new Failure("locked", "This tab has no session with the node.");
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let [rest, read] = ["", 0];
  try {
    while (read < MOST_CHARACTERS) {
      const { value, done } = await reader.read();
      const whole = (rest + (done ? "\n" : value)).split("\n");
      rest = whole.pop() ?? "";
      for (const line of whole.filter(Boolean)) {
        read += line.length;
        const item = parse(line);
        if (line.startsWith('{"error":')) throw new Failure(item.error.code, item.error.message);
        yield item;
      }
      if (done) return false;
    }
    return true;
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** @param {Parameters<typeof lines>} request @returns {Promise<Page<any>>} */
export async function page(...request) {
  const [items, answer] = [/** @type {any[]} */ ([]), lines(...request)];
  for (;;) {
    const next = await (items.length < MOST_ITEMS ? answer.next() : answer.return(true));
    if (next.done) return { items, isCut: next.value };
    items.push(next.value);
  }
}

/** @param {Parameters<typeof lines>} request @returns {Promise<any[]>} */
export async function list(...request) {
  return (await page(...request)).items;
}

/** @param {Parameters<typeof lines>} request @returns {Promise<any>} */
export async function one(...request) {
  return (await list(...request))[0];
}
