// Marks as read what has been on the screen, or has been scrolled past.

import { one, path } from "../core/api.js";
import { refresh } from "../core/live.js";
import { useRef } from "../vendor/hooks.js";

/** Gives a function that is told which messages are on the screen.
 *
 * The node marks a conversation up to one message. So one that was opened further on, as from a search, stays
 * unread until the person has come to its first unread message, or has asked for the latest.
 * @param {string} agent @param {string} other @param {ReturnType<typeof import("./pages.js").usePages>} pages */
export function useReading(agent, other, pages) {
  const hasBegun = useRef(false);
  const readThrough = useRef("");
  return (/** @type {Message[]} */ visible) => {
    const { lines, firstUnread } = pages;
    const top = lines.findIndex((line) => visible.includes(line));
    const isAhead = top >= 0 && lines.slice(top).some(({ id }) => id === firstUnread);
    hasBegun.current ||= !firstUnread || isAhead || pages.hasJumped();
    const last = visible.at(-1);
    if (!last || !hasBegun.current || document.hidden) return;
    const seen = lines.slice(0, lines.indexOf(last) + 1).findLast((line) => line.unread);
    if (!seen || readThrough.current === seen.cursor) return;
    readThrough.current = seen.cursor;
    one(path`agents/${agent}/conversations/read`, { body: { with: other, through: seen.cursor } }).then(refresh, () => {
      readThrough.current = "";
    });
  };
}
