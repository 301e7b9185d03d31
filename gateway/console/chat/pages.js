// The part of a conversation that is on the page. It is a stretch around one message, so that new ones do not
// shift it, and it stays small however far the person scrolls.

import { all, one, path, query } from "../core/api.js";
import { unlessMissing } from "../core/failure.js";
import { meet } from "../core/labels.js";
import { useLive } from "../core/live.js";
import { useCell } from "../core/state.js";
import { LONGEST_TEXT } from "../ui/content.js";
import { useRef } from "../vendor/hooks.js";
import { findFirstUnread } from "./unread.js";

/** Comes with each turn of the page. */
const PAGE = 50;
/** Stays on the side that the person has scrolled away from. It is more than a screen holds. */
const KEPT = 100;

/** Without a `middle`, it is around the latest message.
 * @typedef {{middle?: {id: string, cursor?: string}, before: number, after: number, turn: number}} Stretch */
/** @typedef {{lines: Message[], hasOlder: boolean, hasNewer: boolean}} Loaded */

/** @param {string} agent @param {string} other @param {string} [at] The message to begin at.
 * Without one, it begins at the first that is unread. */
export function usePages(agent, other, at) {
  const stretch = useCell(
    /** @type {Stretch} */ ({ middle: at ? { id: at } : undefined, before: PAGE, after: KEPT, turn: 0 }),
  );
  const opening = useRef(/** @type {{firstUnread?: string} | null} */ (null));
  const live = useLive(`${stretch.value.turn}`, async () => {
    const wanted = stretch.value;
    if (!opening.current) {
      const first = await findFirstUnread(agent, other);
      opening.current = { firstUnread: first?.id };
      if (wanted.turn === 0) wanted.middle ??= first;
    }
    const loaded = await load(agent, other, wanted);
    meet(loaded.lines.filter((line) => line.group).flatMap((line) => [line.from, ...(line.mentions ?? [])]));
    return loaded;
  });
  const isSettled = live.key === `${stretch.value.turn}`;
  const turn = (/** @type {Omit<Stretch, "turn">} */ next) => stretch.set({ ...next, turn: stretch.value.turn + 1 });
  const { lines = [], hasOlder = false, hasNewer = false } = live.data ?? {};
  const wantsEnd = useRef(false);
  const hasJumped = useRef(false);
  return {
    live,
    /** As it was when the thread was opened. */
    firstUnread: opening.current?.firstUnread,
    lines,
    hasOlder,
    hasNewer,
    older: () => isSettled && hasOlder && turn({ middle: lines[0], before: PAGE, after: KEPT }),
    newer: () => isSettled && hasNewer && turn({ middle: lines.at(-1), before: KEPT, after: PAGE }),
    latest() {
      wantsEnd.current = true;
      hasJumped.current = true;
      turn({ before: PAGE, after: KEPT });
    },
    /** Whether `latest` has been asked for. */
    hasJumped: () => hasJumped.current,
    /** True once, when what `latest` asked for has come. */
    hasReachedEnd() {
      const hasCome = wantsEnd.current && isSettled;
      if (hasCome) wantsEnd.current = false;
      return hasCome;
    },
  };
}

/** It fills in the stretch's middle and that one's cursor, which then stay.
 * @param {string} agent @param {string} other @param {Stretch} stretch @returns {Promise<Loaded>} */
async function load(agent, other, stretch) {
  const base = path`agents/${agent}/history`;
  /** @type {(bounds: Parameters<typeof query>[0]) => Promise<Message[]>} */
  const list = (bounds) => all(base + query({ with: other, ...bounds }), slim);
  stretch.middle ??= (await list({ limit: 1 }))[0];
  if (!stretch.middle) return { lines: [], hasOlder: false, hasNewer: false };
  /** @type {Message | null} */
  const middle = await one(`${base}/${encodeURIComponent(stretch.middle.id)}`).then(slim, unlessMissing);
  stretch.middle.cursor ??= middle?.cursor;
  const { cursor } = stretch.middle;
  if (cursor === undefined) {
    stretch.middle = undefined;
    return load(agent, other, stretch);
  }
  const [before, after] = await Promise.all([
    list({ before: cursor, limit: stretch.before + 1 }),
    list({ after: cursor, limit: stretch.after + 1 }),
  ]);
  return {
    lines: [...before.slice(-stretch.before), ...(middle ? [middle] : []), ...after.slice(0, stretch.after)],
    hasOlder: before.length > stretch.before,
    hasNewer: after.length > stretch.after,
  };
}

/** Without the bulk of a long body, which is fetched if it is asked for. @param {Message} line @returns {Message} */
function slim(line) {
  const { text, base64 } = line;
  if (base64) return { ...line, base64: "" };
  if (text === undefined || text.length <= LONGEST_TEXT) return line;
  return { ...line, text: text.slice(0, LONGEST_TEXT), length: text.length, reply: undefined };
}
