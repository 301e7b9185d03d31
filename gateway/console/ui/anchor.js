// Keeps what is being read in its place while the page changes around it.
//
// A browser's own scroll anchoring will not do: Safari has none, and the others' is off at the top of a pane.

/** A pane counts as scrolled to its end within this many pixels. */
const NEAR_END = 24;

/** Runs `change`, and then scrolls each pane so that its anchor is where it was.
 * A pane with `data-follow` that was at its end stays there, unless the person is at work in it.
 * @param {() => void} change */
export function keepingPlaces(change) {
  const panes = [...document.querySelectorAll(".scroll")].filter((pane) => getComputedStyle(pane).overflowY === "auto");
  const paneOf = (/** @type {Element} */ anchor) => panes.findLast((pane) => pane.contains(anchor));
  const anchors = [...document.querySelectorAll("[data-anchor]")];
  const restores = panes.map((pane) =>
    notePlace(
      pane,
      anchors.filter((anchor) => paneOf(anchor) === pane),
    ),
  );
  change();
  for (const restore of restores) restore();
}

/** @param {Element} pane */
export function isAtEnd(pane) {
  return pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR_END;
}

/** Those that are at least partly to be seen. @param {Element} pane @param {Element[]} elements */
export function visibleIn(pane, elements) {
  const view = pane.getBoundingClientRect();
  return elements.filter((element) => {
    const box = element.getBoundingClientRect();
    return box.bottom > view.top && box.top < view.bottom;
  });
}

/** @param {Element} pane @param {Element[]} own @returns {() => void} */
function notePlace(pane, own) {
  const visible = visibleIn(pane, own);
  const inUse = visible.find(isInUse);
  if (pane.hasAttribute("data-follow") && isAtEnd(pane) && !inUse && !document.hidden) {
    return () => pane.scrollTo(0, pane.scrollHeight);
  }
  const attended = inUse ?? visible.find((anchor) => anchor.matches(":hover"));
  const others = pane.scrollTop > 0 || pane.role === "log" ? visible : [];
  const anchors = attended ? [attended, ...others] : others;
  const tops = anchors.map((anchor) => ({ anchor, top: anchor.getBoundingClientRect().top }));
  return () => {
    const left = tops.find(({ anchor }) => anchor.isConnected);
    const moved = left ? left.anchor.getBoundingClientRect().top - left.top : 0;
    if (Math.abs(moved) >= 1) pane.scrollTop += moved;
  };
}

/** Whether it has selected text, or a field that is being filled in. @param {Element} anchor */
function isInUse(anchor) {
  const selection = getSelection();
  const hasSelection = selection?.isCollapsed === false && anchor.contains(selection.anchorNode);
  return hasSelection || anchor.querySelector(":is(input, textarea, select):focus") !== null;
}
