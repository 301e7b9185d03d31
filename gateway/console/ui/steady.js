// Keeps a click from landing on a button that the person did not aim at.
//
// Lists change by themselves and by each click, so another button can take the place of the one that was meant.
// A button that has just appeared or moved is therefore held: for a moment it ignores the pointer.

import { h } from "./dom.js";

/** Long enough to see that the page has changed. */
export const HOLD_MS = 1000;

/** @type {WeakMap<Element, {x: number, y: number, heldUntil: number}>} */
const spots = new WeakMap();
/** @type {number | undefined} */
let release;

/** The second click of a double click does nothing, and neither does a key that is held down.
 * The keyboard is never held up, as the focus stays with its button.
 * @param {Attributes} attributes @param {Child} label @param {() => void} press */
export function steadyButton(attributes, label, press) {
  const onClick = (/** @type {MouseEvent & {currentTarget: Element}} */ event) => {
    const isByPointer = event.detail > 0;
    if (!isByPointer || (event.detail === 1 && event.currentTarget.ariaDisabled !== "true")) press();
  };
  return h("button", { ...attributes, type: "button", "data-steady": true, onClick }, label);
}

/** @param {boolean} isOwnDoing Whether it was the person who moved things, as by scrolling. */
export function holdMovedButtons(isOwnDoing) {
  const now = performance.now();
  const buttons = [...document.querySelectorAll("[data-steady]")];
  const placed = buttons.map((button) => ({ button, box: button.getBoundingClientRect() }));
  let nextRelease = Infinity;
  for (const { button, box } of placed) {
    const earlier = spots.get(button);
    const hasStayed = earlier && (isOwnDoing || Math.hypot(box.x - earlier.x, box.y - earlier.y) < 2);
    const heldUntil = hasStayed ? earlier.heldUntil : now + HOLD_MS;
    spots.set(button, { x: box.x, y: box.y, heldUntil });
    button.ariaDisabled = `${heldUntil > now}`;
    if (heldUntil > now) nextRelease = Math.min(nextRelease, heldUntil);
  }
  clearTimeout(release);
  if (nextRelease < Infinity) release = setTimeout(() => holdMovedButtons(false), nextRelease - now);
}

for (const kind of ["scroll", "resize", "toggle"]) {
  addEventListener(kind, () => holdMovedButtons(true), { capture: true });
}
addEventListener("keydown", (event) => {
  const presses = event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement);
  if (presses && event.repeat) event.preventDefault();
});
