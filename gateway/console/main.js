// Starts the page, and draws it again after each change.

import { hasLiveCalls } from "./call/runs.js";
import { hasUnsentFiles } from "./chat/drafts.js";
import { keepsDigits } from "./core/json.js";
import { follow } from "./core/node.js";
import { begin, link } from "./core/session.js";
import { drawWith, redraw } from "./core/state.js";
import { Frame } from "./frame.js";
import { keepingPlaces } from "./ui/anchor.js";
import { part } from "./ui/dom.js";
import { keepingFocus } from "./ui/focus.js";
import { holdMovedButtons } from "./ui/steady.js";
import { render } from "./vendor/preact.js";

const root = /** @type {HTMLElement} */ (document.getElementById("console"));

async function start() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket) {
    history.replaceState(null, "", location.pathname);
    // If the node does not answer, the first request says so.
    await begin(ticket).catch(() => {});
  }
  if (keepsDigits) follow();
}

// A new link that is pasted into this tab changes only the fragment.
addEventListener("hashchange", () => (location.hash.startsWith("#ticket=") ? start() : redraw()));
addEventListener("beforeunload", (event) => {
  const wouldLose = link.value === "away" || hasLiveCalls() || hasUnsentFiles();
  if (wouldLose && link.value !== "locked") event.preventDefault();
});
drawWith(() => {
  keepingPlaces(() => keepingFocus(() => render(part(Frame, {}), root)));
  holdMovedButtons(false);
});
start();
