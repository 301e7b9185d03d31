// What DIDs are called here. Only the operator's own names count: an agent's word for itself does not.

import { code, h } from "./dom.js";

/** @type {Map<string, string>} */
let names = new Map();

/** @param {{name: string, did: string}[]} all */
export function learn(all) {
  names = new Map(all.map(({ name, did }) => [did, name]));
}

/** @param {string} did */
export function nameOf(did) {
  return names.get(did);
}

/** A DID is never shortened, since anyone can make a key whose ends match another's.
 * @param {string} did */
export function who(did) {
  return names.has(did) ? h("b", { title: did }, names.get(did)) : code(did);
}

/** For hashes and peer ids, on which no decision rests. @param {string} id */
export function short(id) {
  return id.startsWith("12D3KooW") ? `…${id.slice(-6)}` : id.slice(0, 8);
}
