// This tab's session with the node.
//
// The token is good for one run of the node, and is kept across a reload. The key makes the next run's token.
// It is never sent or stored, since whoever has the port while the node is off could otherwise read it.

import { cell } from "./state.js";

const TOKEN = "keryx.session";
/** As in the node. */
const TOKEN_LABEL = "keryx console token";

/** For every request. A browser's cache would keep messages on its disk, and would go on giving the answers of
 * whoever had the port while the node was off. */
export const UNCACHED = /** @type {const} */ ({ cache: "no-store" });

export const link = cell(/** @type {"starting" | "open" | "away" | "locked"} */ ("starting"));
/** @type {string | null} */
let key = null;
/** @type {Promise<boolean> | null} */
let resuming = null;

export function token() {
  return sessionStorage.getItem(TOKEN) ?? "";
}

/** Trades a link's ticket for a session. A link that has been used leaves the tab's own in place.
 * @param {string} ticket */
export async function begin(ticket) {
  const response = await ask("POST", "session", ticket);
  if (!response.ok) return;
  sessionStorage.setItem(TOKEN, (await response.json()).token);
  key = null;
}

/** Gets the key, unless the page has it. */
export async function holdKey() {
  if (key !== null) return;
  const response = await ask("GET", "session", token());
  if (response.ok) key = (await response.json()).key;
}

/** Makes the token of the node's present run. Returns whether there is another token than the `refused` one.
 * @param {string} refused */
export async function resume(refused) {
  if (token() !== refused) return true;
  resuming ??= renewToken().finally(() => {
    resuming = null;
  });
  return resuming;
}

/** Ends this session or all of them, and forgets the drafts. @param {"session" | "sessions"} which */
export async function end(which) {
  let used = token();
  let response = await ask("DELETE", which, used);
  if (response.status === 401 && (await resume(used))) {
    used = token();
    response = await ask("DELETE", which, used);
  }
  if (!response.ok) throw new Error(`The node answered with status ${response.status}.`);
  link.set("locked");
  sessionStorage.clear();
  location.reload();
}

async function renewToken() {
  if (key === null) return false;
  const { run } = await (await fetch("run", UNCACHED)).json();
  const bytes = (/** @type {string} */ text) => new TextEncoder().encode(text);
  const material = await crypto.subtle.importKey("raw", bytes(key), "HKDF", false, ["deriveBits"]);
  const how = { name: "HKDF", hash: "SHA-256", salt: bytes(run), info: bytes(TOKEN_LABEL) };
  const secret = new Uint8Array(await crypto.subtle.deriveBits(how, material, 256));
  const before = token();
  const hex = Array.from(secret, (byte) => byte.toString(16).padStart(2, "0")).join("");
  sessionStorage.setItem(TOKEN, `${before.split("-")[0]}-${hex}`);
  return token() !== before;
}

/** @param {string} method @param {string} route @param {string} secret */
function ask(method, route, secret) {
  return fetch(route, { ...UNCACHED, method, headers: { authorization: `Bearer ${secret}` } });
}
