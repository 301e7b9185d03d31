// The frame of the page: the navigation, and the view that it has chosen.

import { runningCalls } from "./call/runs.js";
import { Calls } from "./call/view.js";
import { Conversations } from "./chat/view.js";
import { Contacts } from "./contacts/view.js";
import { explain } from "./core/failure.js";
import { keepsDigits } from "./core/json.js";
import { known, problem } from "./core/node.js";
import { here } from "./core/route.js";
import { link } from "./core/session.js";
import { Access } from "./node/access.js";
import { Negotiations } from "./node/negotiations.js";
import { Overview } from "./node/overview.js";
import { Peers } from "./node/peers.js";
import { alert, code, empty, h, part } from "./ui/dom.js";
import { icon } from "./ui/icons.js";
import { notices } from "./ui/notices.js";
import { useErrorBoundary, useLayoutEffect, useRef } from "./vendor/hooks.js";

/** @typedef {{id: Parameters<typeof icon>[0], name: string, view: (props: {}) => Child}} View */
/** @type {[View, ...View[]]} */
const VIEWS = [
  { id: "conversations", name: "Conversations", view: Conversations },
  { id: "contacts", name: "Contacts", view: Contacts },
  { id: "call", name: "Call", view: Calls },
  { id: "access", name: "Access", view: Access },
  { id: "negotiations", name: "Negotiations", view: Negotiations },
  { id: "peers", name: "Peers", view: Peers },
  { id: "overview", name: "Overview", view: Overview },
];
/** A count has room for two digits. */
const LARGEST_COUNT = 99;
const AWAY = "The node does not answer. Leave this tab as it is: it goes on when the node is back.";

/** Where the person last was in each view. @type {Map<string, string>} */
const lastPlaces = new Map();

export function Frame() {
  const current = VIEWS.find(({ id }) => id === here()[0]) ?? VIEWS[0];
  const unread = known.value?.histories.reduce((sum, history) => sum + history.unread, 0) ?? 0;
  useLayoutEffect(() => {
    document.title = `${unread > 0 ? `(${unread}) ` : ""}${current.name} · Keryx`;
    if (here()[0] === current.id) lastPlaces.set(current.id, location.hash);
  });
  if (!keepsDigits) {
    const why = ["It would round long numbers, since it lacks ", code("JSON.rawJSON"), ". Use a newer one."];
    return closed("This browser is too old for the console", why);
  }
  if (link.value === "locked") return closed("The console is locked", ["Run ", code("keryx console"), " for a link."]);
  const state = link.value === "away" ? AWAY : problem.value ? explain(problem.value) : null;
  const content = known.value && [navigation(current, unread), part(Shown, { key: current.id, current })];
  return [h("div", { class: "frame" }, content), notices(state)];
}

/** @param {string} title @param {Child} why */
function closed(title, why) {
  return h("main", { class: "closed" }, h("h1", {}, title), empty(why));
}

/** @param {View} current @param {number} unread */
function navigation(current, unread) {
  /** @type {Record<string, Child>} */
  const counts = {
    conversations: count(unread, "unread"),
    call: count(runningCalls(), "running"),
    access: count(known.value?.approvals.items.length ?? 0, "waiting"),
  };
  const links = VIEWS.map(({ id, name }) => {
    const isCurrent = id === current.id;
    const href = (!isCurrent && lastPlaces.get(id)) || `#${id}`;
    return h(
      "a",
      { href, title: name, "aria-current": isCurrent && "page" },
      icon(id),
      h("span", {}, name),
      counts[id],
    );
  });
  const brand = h("span", { class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "Keryx");
  return h("nav", { "aria-label": "Views" }, brand, links);
}

/** @param {number} number @param {string} what */
function count(number, what) {
  const shown = number > LARGEST_COUNT ? `${LARGEST_COUNT}+` : number;
  return number > 0 && h("b", { class: `count ${what}` }, shown, h("span", { class: "unseen" }, ` ${what}`));
}

/** @param {{current: View}} props */
function Shown({ current }) {
  const [error] = useErrorBoundary();
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  // So that the keyboard and a screen reader go on in the new view.
  useLayoutEffect(() => main.current?.querySelector("h1")?.focus({ preventScroll: true }), []);
  useLayoutEffect(() => {
    if (error) reportError(error);
  }, [error]);
  const content = error ? alert(`This view cannot be shown: ${explain(error)}`) : part(current.view, {});
  if (current.id === "conversations") return h("main", { ref: main, class: "chat" }, content);
  const heading = h("h1", { tabIndex: -1 }, current.name);
  return h("main", { ref: main, class: "scroll" }, h("div", { class: "page" }, heading, content));
}
