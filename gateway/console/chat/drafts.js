// What has been written for each conversation and not yet sent.

import { cell, kept } from "../core/state.js";

/** A browser cannot store a chosen file, so these last only until a reload. @type {Map<string, Cell<File[]>>} */
const attached = new Map();

/** @param {string} agent @param {string} other */
export function draftOf(agent, other) {
  const key = `${agent} ${other}`;
  const files = attached.get(key) ?? cell(/** @type {File[]} */ ([]));
  attached.set(key, files);
  return {
    text: kept(`draft ${key}`, ""),
    replyTo: kept(`reply ${key}`, /** @type {{id: string, gist: string, isQuestion?: boolean} | null} */ (null)),
    files,
  };
}

export function hasUnsentFiles() {
  return [...attached.values()].some((files) => files.value.length > 0);
}
