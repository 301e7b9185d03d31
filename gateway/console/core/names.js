// What DIDs are called here. Only the operator's own names count: an agent's word for itself does not.

import { Failure } from "./failure.js";

/** @type {{name: string, did: string}[]} */
let known = [];
/** @type {Map<string, string>} */
let names = new Map();

/** Returns whether any name has changed. @param {{name: string, did: string}[]} all */
export function learn(all) {
  const before = JSON.stringify(known);
  known = all.map(({ name, did }) => ({ name, did }));
  names = new Map(all.map(({ name, did }) => [did, name]));
  return JSON.stringify(known) !== before;
}

/** @param {string} did */
export function nameOf(did) {
  return names.get(did);
}

export function allNames() {
  return [...new Set(known.map(({ name }) => name))];
}

/** The address that a person means by a name, or has pasted. @param {string} typed */
export function findAddress(typed) {
  const text = typed.trim();
  const named = known.findLast(({ name }) => name === text);
  return named?.did ?? text.match(/\b(did|wba):[^\s"'<>`]*[^\s"'<>`.,;)]/)?.[0];
}

/** @param {string} typed */
export function address(typed) {
  const found = findAddress(typed);
  if (!found) throw new Failure("invalid_input", `“${typed.trim()}” is neither a nickname nor a DID.`);
  return found;
}

/** A group's id, unlike any address, has no colon. @param {string} other */
export function isGroup(other) {
  return !other.includes(":");
}

/** For hashes and peer ids, on which no decision rests. @param {string} id */
export function short(id) {
  return id.startsWith("12D3KooW") ? `…${id.slice(-6)}` : id.slice(0, 8);
}
