// Parts of the page that follow the node.

import { Failure } from "./api.js";
import { fill, h } from "./dom.js";

const PAUSE_MS = 1500;
const changes = new EventTarget();

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Failure ? `${error.message} (${error.code})` : `${error}`;
}

/** @param {unknown} error */
export function failure(error) {
  return h("p", { class: "bad", role: "alert" }, explain(error));
}

/** Has every part ask the node again now. */
export function refresh() {
  changes.dispatchEvent(new Event("change"));
}

/** Runs `step` now, after each change made here, and then at intervals while the tab is seen.
 * @param {AbortSignal} signal @param {() => Promise<void>} step */
export async function repeat(signal, step) {
  let [wake, isStale] = [() => {}, false];
  const changed = () => {
    isStale = true;
    wake();
  };
  changes.addEventListener("change", changed, { signal });
  document.addEventListener("visibilitychange", changed, { signal });
  while (!signal.aborted) {
    isStale = false;
    await step();
    if (isStale) continue;
    await new Promise((resolve) => {
      wake = () => resolve(null);
      if (!document.hidden) setTimeout(wake, PAUSE_MS);
    });
  }
}

/** Draws again only when the data differs. What has a `data-key` keeps the focus, or stays open.
 * @template T @param {AbortSignal} signal @param {() => Promise<T>} load @param {(data: T) => Child} draw */
export function live(signal, load, draw) {
  const region = h("div", { tabindex: -1 }, h("p", { class: "dim" }, "Loading…"));
  let drawn = "";
  repeat(signal, async () => {
    try {
      const data = await load();
      const text = JSON.stringify(data);
      if (text !== drawn) redraw(region, draw(data));
      drawn = text;
    } catch (error) {
      // The page says that itself, and the last figures stay.
      if (error instanceof Failure && ["locked", "node_not_running"].includes(error.code)) return;
      if (drawn !== `${error}`) fill(region, failure(error));
      drawn = `${error}`;
    }
  });
  return region;
}

/** @param {HTMLElement} region @param {Child} content */
function redraw(region, content) {
  const keyed = () => /** @type {HTMLElement[]} */ ([...region.querySelectorAll("[data-key]")]);
  const hadFocus = region.contains(document.activeElement);
  const focused = document.activeElement?.getAttribute("data-key");
  const before = new Map(keyed().map((element) => [element.dataset.key, element]));
  fill(region, content);
  for (const element of keyed()) {
    const earlier = before.get(element.dataset.key)?.parentElement;
    if (earlier instanceof HTMLDetailsElement && earlier.open) element.parentElement?.replaceWith(earlier);
  }
  if (hadFocus) (keyed().find((element) => element.dataset.key === focused) ?? region).focus({ preventScroll: true });
}
