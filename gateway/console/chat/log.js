// The scrolling list of a conversation's messages. It turns the pages, and marks as read what has been seen.

import { one, path } from "../core/api.js";
import { refresh } from "../core/live.js";
import { useCell } from "../core/state.js";
import { isAtEnd } from "../ui/anchor.js";
import { loaded } from "../ui/content.js";
import { button } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { counted } from "../ui/words.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { showMessage } from "./message.js";

/** The next page is fetched this many pixels before the person reaches it. */
const AHEAD = 300;

/** @param {{agent: string, other: string, at?: string, mayWrite: boolean,
 *   pages: ReturnType<typeof import("./pages.js").usePages>}} props */
export function Log({ agent, other, at, mayWrite, pages }) {
  const { live, lines, hasOlder, hasNewer } = pages;
  const pane = useRef(/** @type {HTMLElement | null} */ (null));
  const opened = useRef(/** @type {{firstUnread?: string} | null} */ (null));
  const isPlaced = useRef(false);
  const readThrough = useRef("");
  const isAway = useCell(false);
  if (live.data) opened.current ??= { firstUnread: lines.find((line) => line.unread)?.id };
  const elementOf = (/** @type {string} */ id) => pane.current?.querySelector(`[data-id="${CSS.escape(id)}"]`);

  const look = () => {
    if (!pane.current) return;
    if (isAway.value === isAtEnd(pane.current)) isAway.set(!isAway.value);
    const bottom = pane.current.getBoundingClientRect().bottom;
    const seen = lines.findLast(
      (line) => line.unread && (elementOf(line.id)?.getBoundingClientRect().top ?? bottom) < bottom,
    );
    if (!seen || document.hidden || readThrough.current === seen.cursor) return;
    readThrough.current = seen.cursor;
    one(path`agents/${agent}/conversations/read`, { body: { with: other, through: seen.cursor } }).then(refresh, () => {
      readThrough.current = "";
    });
  };
  const onScroll = (
    /** @type {{currentTarget: Element}} */ { currentTarget: { scrollTop, scrollHeight, clientHeight } },
  ) => {
    if (scrollTop < AHEAD) pages.older();
    if (scrollHeight - scrollTop - clientHeight < AHEAD) pages.newer();
    look();
  };
  useLayoutEffect(() => {
    // After the pane has been put back in its place.
    queueMicrotask(() => {
      if (!live.data || !pane.current) return;
      const target = isPlaced.current ? null : elementOf(at ?? opened.current?.firstUnread ?? "");
      if (target) target.scrollIntoView({ block: at ? "center" : "start" });
      else if (!isPlaced.current || pages.hasReachedEnd()) pane.current.scrollTo(0, pane.current.scrollHeight);
      isPlaced.current = true;
      // The stretch has filled up while the person was following it.
      if (hasNewer && pane.current.hasAttribute("data-follow") && isAtEnd(pane.current)) pages.latest();
      pane.current.toggleAttribute("data-follow", !hasNewer);
      look();
    });
    document.addEventListener("visibilitychange", look);
    return () => document.removeEventListener("visibilitychange", look);
  });

  const byId = new Map(lines.map((line) => [line.id, line]));
  const answered = new Set(lines.filter((line) => line.direction === "out").map((line) => line.reply_to));
  const content = lines.flatMap((line, index) => [
    dayOf(line) !== dayOf(lines[index - 1]) && divider(`day ${line.id}`, dayOf(line)),
    line.id === opened.current?.firstUnread && divider("new", "New", "new"),
    showMessage(line, {
      other,
      mayWrite,
      parent: byId.get(line.reply_to ?? ""),
      isAnswered: answered.has(line.id),
      isTarget: line.id === at,
    }),
  ]);
  const unread = lines.filter((line) => line.unread).length;
  const jump = unread > 0 ? `${counted(unread, "new message")}${hasNewer ? " and more" : ""} ↓` : "Latest ↓";
  return h(
    "div",
    { class: "log" },
    h(
      "div",
      { class: "scroll", role: "log", "aria-label": "Messages", tabIndex: 0, ref: pane, onScroll },
      hasOlder && button("Older messages", pages.older),
      loaded(live, () => (lines.length > 0 ? content.filter(Boolean) : h("p", { class: "hint" }, "No messages yet."))),
      hasNewer && button("Newer messages", pages.newer),
    ),
    (isAway.value || hasNewer) && button(jump, pages.latest, { class: "jump" }),
  );
}

/** @param {Message | undefined} line */
function dayOf(line) {
  return line ? new Date(line.at).toLocaleDateString([], { dateStyle: "full" }) : "";
}

/** @param {string} key @param {string} text */
function divider(key, text, tone = "") {
  return h("p", { key, class: `divider ${tone}` }, text);
}
