// Where the unread messages of a conversation begin.

import { all, path, query } from "../core/api.js";

/** Most conversations are found with one request, and most first unread messages too. */
const PAGE = 200;

/** It goes back from the latest message until it has met as many unread ones as the node counts.
 * @param {string} agent @param {string} other @returns {Promise<{id: string, cursor: string} | undefined>} */
export async function findFirstUnread(agent, other) {
  const slim = (/** @type {Message} */ { id, cursor, unread }) => ({ id, cursor, unread });
  let left = await countUnread(agent, other);
  let first;
  let before;
  while (left > 0) {
    /** @type {ReturnType<typeof slim>[]} */
    const lines = await all(path`agents/${agent}/history` + query({ with: other, limit: PAGE, before }), slim);
    const unread = lines.filter((line) => line.unread);
    first = unread[0] ?? first;
    left -= unread.length;
    before = lines[0]?.cursor;
    if (lines.length < PAGE) break;
  }
  return first;
}

/** @param {string} agent @param {string} other */
async function countUnread(agent, other) {
  let before;
  for (;;) {
    /** @type {Conversation[]} */
    const page = await all(path`agents/${agent}/conversations` + query({ limit: PAGE, before }));
    const found = page.find((conversation) => conversation.with === other);
    if (found || page.length < PAGE) return found?.unread ?? 0;
    before = page.at(-1)?.cursor;
  }
}
