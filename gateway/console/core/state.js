// What the page remembers. Every change ends in `redraw`, which draws the whole page from it again.

import { useRef } from "../vendor/hooks.js";
import { parse } from "./json.js";

const PREFIX = "keryx.";
/** @type {Map<string, unknown>} */
const values = new Map();
let draw = () => {};
let isDue = false;

/** @param {() => void} drawPage */
export function drawWith(drawPage) {
  draw = drawPage;
  redraw();
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}

/** A value that outlasts its view, a reload and a restart of the node, but not the tab.
 * @template T @param {string} key @param {T} fallback @returns {Cell<T>} */
export function kept(key, fallback) {
  return {
    get value() {
      if (!values.has(key)) values.set(key, read(key));
      return /** @type {T} */ (values.get(key) ?? fallback);
    },
    set(value) {
      values.set(key, value);
      write(key, value === fallback ? null : value);
      redraw();
    },
  };
}

/** A value that lasts as long as its component. @template T @param {T} first @returns {Cell<T>} */
export function useCell(first) {
  return useRef(cell(first)).current;
}

/** A value that is only in memory. @template T @param {T} first @returns {Cell<T>} */
export function cell(first) {
  const held = {
    value: first,
    set(/** @type {T} */ value) {
      held.value = value;
      redraw();
    },
  };
  return held;
}

/** @param {string} key */
function read(key) {
  try {
    return parse(sessionStorage.getItem(PREFIX + key) ?? "null");
  } catch {
    return null;
  }
}

/** @param {string} key @param {unknown} value */
function write(key, value) {
  // First, so that an older value cannot come back in place of one that is too large.
  sessionStorage.removeItem(PREFIX + key);
  try {
    if (value !== null) sessionStorage.setItem(PREFIX + key, JSON.stringify(value));
  } catch {
    // The browser's few megabytes are used up. The value stays in memory.
  }
}
