// The frame of the page: the session, the navigation, and the agent to act as.

import { access } from "./access.js";
import { agents } from "./agents.js";
import { enter, Failure, one, page } from "./api.js";
import { calls } from "./calls.js";
import { failures } from "./controls.js";
import { badge, code, empty, fill, h } from "./dom.js";
import { keepsDigits } from "./json.js";
import { repeat } from "./live.js";
import { mail } from "./mail.js";
import { learn } from "./names.js";
import { negotiations } from "./negotiations.js";
import { peers } from "./peers.js";

/** @type {[string, (place: Place) => Child][]} */
const VIEWS = [
  ["Overview", agents],
  ["Peers", peers],
  ["Mail", mail],
  ["Call", calls],
  ["Negotiations", negotiations],
  ["Access", access],
];
const AGENT = "keryx.agent";

const links = VIEWS.map(([name]) => h("a", { href: `#${name.toLowerCase()}` }, name));
const waiting = h("span");
const choice = h("select", { onchange: () => show(false) });
const notice = h("p", { class: "notice", role: "alert" });
const main = h("main");
const brand = h("span", { class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "Keryx");
const acting = h("label", { class: "push" }, "Act as ", choice);
const header = h("header", {}, h("div", { class: "bar" }, brand, h("nav", {}, links), acting));
let [view, session] = [new AbortController(), new AbortController()];

/** @param {boolean} focus */
function show(focus) {
  const at = Math.max(
    0,
    links.findIndex((link) => link.hash === location.hash),
  );
  const [name, draw] = VIEWS[at] ?? ["", agents];
  for (const link of links) link.toggleAttribute("aria-current", false);
  links[at]?.setAttribute("aria-current", "page");
  sessionStorage.setItem(AGENT, choice.value);
  view.abort();
  view = new AbortController();
  const heading = h("h1", { tabindex: -1 }, name);
  fill(main, heading, draw({ agent: choice.value, signal: view.signal }));
  document.title = `${name} · Keryx`;
  if (focus) heading.focus();
}

function lock() {
  for (const controller of [view, session]) controller.abort();
  const how = empty(
    "Run ",
    code("keryx console"),
    " for a link. A session lasts until this tab closes or the node stops.",
  );
  fill(document.body, failures, h("main", {}, h("h1", {}, "The console is locked"), how));
}

/** Keeps the frame in step with the node. */
async function follow() {
  /** @type {[Status, Page<Waiting>]} */
  const [status, { items, isCut }] = await Promise.all([one("status"), page("approvals")]);
  let nicknames = [];
  try {
    nicknames = (await page("nicknames", { most: Infinity })).items;
  } catch (error) {
    // A mistake in their file costs only the names.
    if (!(error instanceof Failure && error.code === "invalid_input")) throw error;
  }
  learn([...status.agents, ...nicknames]);
  fill(waiting, items.length > 0 && [" ", badge(`${items.length}${isCut ? "+" : ""} waiting`, "warn")]);
  const [names, before] = [status.agents.map((agent) => agent.name), choice.value];
  if (names.join() !== [...choice.options].map((option) => option.value).join()) {
    const chosen = before || sessionStorage.getItem(AGENT);
    fill(
      choice,
      names.map((name) => h("option", { selected: name === chosen }, name)),
    );
  }
  if (choice.value !== before) show(false);
}

/** @param {Failure} error */
function report(error) {
  if (error.code === "locked") lock();
  // A screen reader would say it again each time.
  else if (notice.textContent !== error.message) fill(notice, error.message);
}

async function start() {
  if (!keepsDigits) {
    const why = empty("It would round long numbers, since it lacks ", code("JSON.rawJSON"), ". Use a newer one.");
    return fill(document.body, h("main", {}, h("h1", {}, "This browser is too old for the console"), why));
  }
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket) {
    history.replaceState(null, "", location.pathname);
    // If the node does not answer, the first request below says so.
    await enter(ticket).catch(() => {});
  }
  session.abort();
  session = new AbortController();
  fill(choice);
  fill(document.body, h("div", { class: "notices" }, notice, failures), header, main);
  repeat(session.signal, () => follow().then(() => fill(notice), report));
}

links.at(-1)?.append(waiting);
// A new link that is pasted into this tab changes only the fragment.
addEventListener("hashchange", () =>
  location.hash.startsWith("#ticket=") ? start() : session.signal.aborted || show(true),
);
start();
