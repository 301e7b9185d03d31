// Keeps a click from landing on a button that the person did not aim at.
//
// Lists change by themselves and by each click, so another button can take the place of the one that was meant.
// A button that has just appeared or moved is therefore held: for a moment it ignores the pointer.

import { h } from "./dom.js";

/** Long enough to see that the page has changed. */
export const HOLD_MS = 1000;

/** @typedef {{x: number, y: number, heldUntil: number}} Spot */
/** By key where a button has one, since a list makes its buttons anew when it is drawn.
 * @type {Map<string | Element, Spot>} */
let spots = new Map();
/** @type {number | undefined} */
let release;

/** The second click of a double click does nothing, and neither does a key that is held down.
 * The keyboard is never held up, as the focus stays with its button.
 * @param {Attributes} attributes @param {string} label @param {() => void} [press] */
export function steadyButton(attributes, label, press) {
  const button = h("button", { ...attributes, "data-steady": true }, label);
  button.addEventListener("click", (event) => {
    const isByPointer = event.detail > 0;
    if (isByPointer && (event.detail > 1 || button.ariaDisabled === "true")) event.preventDefault();
    else press?.();
  });
  return button;
}

/** @param {boolean} isOwnDoing Whether it was the person who moved things, as by scrolling. */
function measure(isOwnDoing) {
  const now = performance.now();
  const before = spots;
  const buttons = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("[data-steady]")]);
  const placed = buttons.map((button) => ({ button, box: button.getBoundingClientRect() }));
  let nextRelease = Infinity;
  spots = new Map();
  for (const { button, box } of placed) {
    const key = button.dataset.key ?? button;
    const earlier = before.get(key);
    const hasStayed = earlier && (isOwnDoing || Math.hypot(box.x - earlier.x, box.y - earlier.y) < 2);
    const heldUntil = hasStayed ? earlier.heldUntil : now + HOLD_MS;
    spots.set(key, { x: box.x, y: box.y, heldUntil });
    button.ariaDisabled = `${heldUntil > now}`;
    if (heldUntil > now) nextRelease = Math.min(nextRelease, heldUntil);
  }
  clearTimeout(release);
  if (nextRelease < Infinity) release = setTimeout(() => measure(false), nextRelease - now);
}

new MutationObserver(() => measure(false)).observe(document.body, { childList: true, subtree: true });
for (const kind of ["scroll", "resize", "toggle"]) addEventListener(kind, () => measure(true), { capture: true });
addEventListener("keydown", (event) => {
  const presses = event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement);
  if (presses && event.repeat) event.preventDefault();
});
