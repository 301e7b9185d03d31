// Parts of the page that follow the node.

import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { hasCode } from "./failure.js";
import { link } from "./session.js";
import { redraw } from "./state.js";

/** New mail should seem to come at once, and an idle tab should cost the node little. */
const PAUSE_MS = 1500;
/** Enough for the count in a hidden tab's title, and for its session to follow a restart. */
const HIDDEN_PAUSE_MS = 15_000;
/** After a slow answer the pause is this many times as long, so that the page never keeps the node busy. */
const REST_FACTOR = 4;
const changes = new EventTarget();

/** Has every part ask the node again now. */
export function refresh() {
  changes.dispatchEvent(new Event("change"));
}

/** Runs `step` now, after each change made here, and then at intervals. It may return its own pause.
 * @param {AbortSignal} signal @param {() => Promise<number | undefined>} step */
export async function repeat(signal, step) {
  let wake = () => {};
  let isStale = false;
  const changed = () => {
    isStale = true;
    wake();
  };
  changes.addEventListener("change", changed, { signal });
  document.addEventListener("visibilitychange", changed, { signal });
  while (!signal.aborted) {
    isStale = false;
    const began = performance.now();
    const asked = await step();
    if (isStale) continue;
    const usual = Math.max(document.hidden ? HIDDEN_PAUSE_MS : PAUSE_MS, (performance.now() - began) * REST_FACTOR);
    await new Promise((resolve) => {
      wake = () => resolve(null);
      setTimeout(wake, asked ?? usual);
    });
  }
}

/** What `load` last gave. It starts again when `key` changes, and until then the earlier data stays.
 * @template T @param {string} key @param {() => Promise<T>} load
 * @param {(data: T) => boolean} [isFinal] Whether there is no need to ask again. @returns {Live<T>} */
export function useLive(key, load, isFinal = () => false) {
  const live = useRef(/** @type {Live<T>} */ ({})).current;
  const latest = useRef(load);
  latest.current = load;
  useLayoutEffect(() => {
    const stop = new AbortController();
    let shown = "";
    repeat(stop.signal, async () => {
      if (link.value !== "open") return undefined;
      const next = await latest.current().then(
        (data) => ({ data, error: undefined }),
        (error) => ({ data: live.data, error }),
      );
      // The frame says that itself, and the last data stays.
      if (stop.signal.aborted || hasCode(next.error, "locked", "node_not_running")) return;
      const text = JSON.stringify(next.data) + next.error;
      if (text !== shown) redraw();
      shown = text;
      Object.assign(live, next, { key });
      if (next.data !== undefined && !next.error && isFinal(next.data)) stop.abort();
    });
    return () => stop.abort();
  }, [key]);
  return live;
}

/** Puts a list into the order in which its items were first seen, so that nothing takes another's place.
 * @template T @param {T[]} items @param {(item: T) => string} keyOf
 * @param {boolean} [isHeld] Without it, the list has its own order. */
export function useOrderSeen(items, keyOf, isHeld = true) {
  const places = useRef(/** @type {Map<string, number>} */ (new Map()));
  const rank = (/** @type {T} */ item) => places.current.get(keyOf(item)) ?? places.current.size;
  const placed = isHeld ? items.toSorted((a, b) => rank(a) - rank(b)) : items;
  places.current = new Map(placed.map((item, index) => [keyOf(item), index]));
  return placed;
}
