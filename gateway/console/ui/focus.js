// The keyboard's place: it outlasts a control that goes, and a long list costs Tab no more than one of its items.

const CONTROLS = "a, button, input, select, textarea, summary";

/** Runs `change`. If that removes the focused control, its item gets the focus, or else a neighbour or what held both.
 * It is never another button, which a second Enter would press.
 * @param {() => void} change */
export function keepingFocus(change) {
  const focused = document.activeElement;
  const item = focused?.closest("article");
  const neighbours = [item?.nextElementSibling, item?.previousElementSibling].filter((one) => one?.matches("article"));
  const heirs = [item, ...neighbours, focused?.closest("section"), focused?.closest(".scroll")];
  change();
  if (focused?.isConnected || document.activeElement !== document.body) return;
  const heir = heirs.find((element) => element?.isConnected);
  if (!(heir instanceof HTMLElement)) return;
  if (!heir.hasAttribute("tabindex")) heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}

/** Tab stops only in the item that has the focus, or else in `usual`.
 * @param {Element[]} items @param {Element | null | undefined} usual */
export function limitTabStops(items, usual) {
  const current = items.find((item) => item.contains(document.activeElement)) ?? usual;
  for (const item of items) {
    const tabIndex = item === current ? "0" : "-1";
    for (const control of item.matches(CONTROLS) ? [item] : item.querySelectorAll(CONTROLS)) {
      if (control.getAttribute("tabindex") !== tabIndex) control.setAttribute("tabindex", tabIndex);
    }
  }
}

/** The arrow keys go from item to item, and from outside them to `usual`.
 * @param {KeyboardEvent} event @param {Element[]} items @param {Element | null | undefined} usual */
export function moveByArrows(event, items, usual) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const target = /** @type {Element} */ (event.target);
  if (!step || event.shiftKey || target.matches("input, select, textarea")) return;
  const at = items.findIndex((item) => item.contains(target));
  /** @type {HTMLElement | null | undefined} */ (at < 0 ? usual : items[at + step])?.focus();
  event.preventDefault();
}
