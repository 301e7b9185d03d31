// The scrolling list of a conversation's messages. It turns the pages, and notes what is on the screen.

import { useCell } from "../core/state.js";
import { isAtEnd, visibleIn } from "../ui/anchor.js";
import { loaded } from "../ui/content.js";
import { button } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { limitTabStops, moveByArrows } from "../ui/focus.js";
import { counted } from "../ui/words.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { showMessage } from "./message.js";
import { useReading } from "./reading.js";

/** The next page is fetched this many pixels before the person reaches it. */
const AHEAD = 300;
/** Tab would scroll to such a button, past unread messages. The arrow keys turn the pages as they go. */
const NO_TAB_STOP = { tabIndex: -1 };

/** @param {{agent: string, other: string, at?: string, mayWrite: boolean,
 *   pages: ReturnType<typeof import("./pages.js").usePages>,
 *   place: ReturnType<typeof import("./place.js").usePlace>}} props */
export function Log({ agent, other, at, mayWrite, pages, place }) {
  const { live, lines, hasOlder, hasNewer, firstUnread } = pages;
  const pane = useRef(/** @type {HTMLElement | null} */ (null));
  const isPlaced = useRef(false);
  const isAway = useCell(false);
  const markRead = useReading(agent, other, pages);
  const elements = () => [...(pane.current?.querySelectorAll(".message") ?? [])];
  const elementOf = (id = "") => pane.current?.querySelector(`[data-id="${CSS.escape(id)}"]`);
  const onScreen = () => (pane.current ? visibleIn(pane.current, elements()) : []);

  const look = () => {
    if (!pane.current || !isPlaced.current) return;
    if (isAway.value === isAtEnd(pane.current)) isAway.set(!isAway.value);
    const visible = onScreen();
    const ids = visible.map((element) => element.getAttribute("data-id") ?? "");
    // One that was left at its end opens at what has come since.
    const isFollowed = !at && !hasNewer && !isAway.value;
    place.note(
      visible[0] && !isFollowed ? { id: ids[0] ?? "", offset: offsetIn(pane.current, visible[0]) } : undefined,
    );
    markRead(lines.filter((line) => ids.includes(line.id)));
    limitTabStops(elements(), visible.at(-1));
  };
  const open = (/** @type {HTMLElement} */ log) => {
    const earlier = elementOf(place.earlier?.id);
    const target = elementOf(at ?? firstUnread);
    if (earlier) log.scrollTop += offsetIn(log, earlier) - (place.earlier?.offset ?? 0);
    else if (target) target.scrollIntoView({ block: at ? "center" : "start" });
    else log.scrollTo(0, log.scrollHeight);
  };
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => moveByArrows(event, elements(), onScreen().at(-1));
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
      if (pages.hasReachedEnd()) pane.current.scrollTo(0, pane.current.scrollHeight);
      else if (!isPlaced.current) open(pane.current);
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
    line.id === firstUnread && divider("new", "New", "new"),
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
      {
        class: "scroll",
        role: "log",
        "aria-label": "Messages",
        tabIndex: 0,
        ref: pane,
        onScroll,
        onKeyDown,
        onFocusIn: look,
      },
      hasOlder && button("Older messages", pages.older, NO_TAB_STOP),
      loaded(live, () => (lines.length > 0 ? content.filter(Boolean) : h("p", { class: "hint" }, "No messages yet."))),
      hasNewer && button("Newer messages", pages.newer, NO_TAB_STOP),
    ),
    (isAway.value || hasNewer) && button(jump, pages.latest, { class: "jump" }),
  );
}

/** @param {Element} pane @param {Element} element */
function offsetIn(pane, element) {
  return element.getBoundingClientRect().top - pane.getBoundingClientRect().top;
}

/** @param {Message | undefined} line */
function dayOf(line) {
  return line ? new Date(line.at).toLocaleDateString([], { dateStyle: "full" }) : "";
}

/** @param {string} key @param {string} text */
function divider(key, text, tone = "") {
  return h("p", { key, class: `divider ${tone}` }, text);
}
