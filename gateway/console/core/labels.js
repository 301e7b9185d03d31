// Short labels for the members of groups who have no nickname.
//
// Anyone can make a key that ends as another does. So a label is given only to a DID that has been compared with all
// the other members and authors that this tab has met, and two that would look alike keep their whole DIDs.

import { allNames, nameOf } from "./names.js";

/** Short enough to read and to type, and too long for two to match by chance. */
const LENGTH = 8;
/** By their ending, in lower case. @type {Map<string, Set<string>>} */
const met = new Map();

/** @param {string[]} dids */
export function meet(dids) {
  for (const did of dids) {
    const ending = did.slice(-LENGTH).toLowerCase();
    met.set(ending, (met.get(ending) ?? new Set()).add(did));
  }
}

/** @param {Group} group */
export function meetMembers(group) {
  meet(group.roster.map(({ did }) => did));
  return group;
}

/** The end of a DID, if that tells it from all others. @param {string} did */
export function labelOf(did) {
  const label = did.slice(-LENGTH);
  const alike = met.get(label.toLowerCase());
  const isNickname = allNames().some((name) => name.toLowerCase() === label.toLowerCase());
  return alike?.size === 1 && alike.has(did) && !isNickname ? label : undefined;
}

/** What follows the at sign in a mention. @param {string} did */
export function handleOf(did) {
  return nameOf(did) ?? labelOf(did) ?? did;
}
