// Buttons and forms that change the node, and what became of each press.

import { Failure } from "./api.js";
import { block, counted, dim, fill, h, row } from "./dom.js";
import { explain, failure, refresh } from "./live.js";
import { HOLD_MS, steadyButton } from "./steady.js";

/** Older ones make room. */
const MOST_FAILURES = 3;
/** A longer text is shown only when it is asked for, so that it cannot bury the rest of its list. */
const LONGEST_TEXT = 10_000;
const START_CHARACTERS = 1000;
const START_LINES = 12;

/** Actions that failed. They are apart from the lists, where the row of one may be gone the next moment. */
export const failures = h("div");
/** The keys of the actions that are under way, and of the long texts that were asked for. Both outlast a redraw. */
const running = new Set();
const unfolded = new Set();

/** @param {string} name @param {Child} what @param {unknown} error */
function reportFailure(name, what, error) {
  const isUnknown = error instanceof Failure && error.code === "outcome_unknown";
  const text = h("span", { role: "alert" }, what, isUnknown ? " may have failed: " : " failed: ", explain(error));
  const dismiss = steadyButton({ class: "small push" }, "Dismiss", () => entry.remove());
  const entry = h("div", { class: "notice row", "data-action": name }, text, dismiss);
  failures.append(entry);
  if (failures.childElementCount > MOST_FAILURES) failures.firstChild?.remove();
}

/** `what` names the action if it fails.
 * @param {{label: string, key: string, what: Child, look?: string}} about @param {() => Promise<unknown>} work */
export function action({ label, key, what, look = "small" }, work) {
  const name = `${label} ${key}`;
  const showBusy = () => {
    const current = document.querySelector(`[data-key="${CSS.escape(name)}"]`);
    current?.setAttribute("aria-busy", `${running.has(name)}`);
  };
  return steadyButton({ class: look, "data-key": name, "aria-busy": `${running.has(name)}` }, label, async () => {
    if (running.has(name)) return;
    running.add(name);
    failures.querySelector(`[data-action="${CSS.escape(name)}"]`)?.remove();
    showBusy();
    const rest = new Promise((resolve) => setTimeout(resolve, HOLD_MS));
    await work().catch((error) => reportFailure(name, what, error));
    refresh();
    await rest;
    running.delete(name);
    showBusy();
  });
}

/** A form whose `work` may put its result into the element that it is given.
 * Unless a field is edited, it cannot be submitted again straight away.
 * @param {string} label @param {Child} fields @param {(outcome: HTMLElement) => Promise<unknown>} work */
export function form(label, fields, work) {
  const button = steadyButton({ class: "main" }, label);
  const outcome = h("div", { "aria-live": "polite" });
  let isRunning = false;
  /** @type {number | undefined} */
  let resting;
  const showBusy = () => {
    button.ariaBusy = `${isRunning || resting !== undefined}`;
  };
  const endRest = () => {
    clearTimeout(resting);
    resting = undefined;
    showBusy();
  };
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (button.ariaBusy === "true") return;
    isRunning = true;
    resting = setTimeout(endRest, HOLD_MS);
    showBusy();
    fill(outcome);
    await work(outcome).catch((error) => outcome.append(failure(error)));
    isRunning = false;
    showBusy();
    refresh();
  };
  return h("div", {}, h("form", { onsubmit, oninput: endRest }, fields, h("p", {}, button)), outcome);
}

/** Loads its content when it is opened, until that has worked.
 * @param {string} label @param {string} key @param {() => Promise<Child>} load */
export function disclosure(label, key, load) {
  const content = h("div");
  const details = h("details", {}, h("summary", { "data-key": `${label} ${key}` }, label), content);
  let isLoaded = false;
  details.addEventListener("toggle", async () => {
    if (!details.open || isLoaded) return;
    try {
      fill(content, await load());
      isLoaded = true;
    } catch (error) {
      fill(content, failure(error));
    }
  });
  return details;
}

/** A text in full, or its start and a button for the rest. `after` is drawn below it, and told which it is.
 * @param {string} text @param {string} key @param {(isWhole: boolean) => Child} [after] */
export function longText(text, key, after) {
  const holder = h("div", { tabindex: -1 });
  const draw = () => {
    if (text.length <= LONGEST_TEXT || unfolded.has(key)) return fill(holder, block(text), after?.(true));
    const unfold = steadyButton({ class: "small", "data-key": `Show all ${key}` }, "Show all", () => {
      unfolded.add(key);
      draw();
      holder.focus({ preventScroll: true });
    });
    const note = dim(`This is only the start of ${counted(text.length, "character")}.`);
    const start = text.slice(0, START_CHARACTERS).split("\n", START_LINES).join("\n");
    fill(holder, block(`${start}…`), row(note, unfold), after?.(false));
  };
  draw();
  return holder;
}
