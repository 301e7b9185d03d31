// What the panes beside the list have in common.

import { agentNames } from "../core/node.js";
import { href } from "../core/route.js";
import { dim, h, part } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";

/** @param {string} agent @param {string} other @param {string[]} at A message to open it at. */
export const threadLink = (agent, other, ...at) => href("conversations", "with", agent, other, ...at);

/** Says whose conversation it is, if that is in doubt. @param {string} agent */
export const asAgent = (agent) => agentNames().length > 1 && dim(`as ${agent}`);

/** @param {{title: Child, about?: Child, back?: string, tools?: Child}} props */
export function heading(props) {
  return part(Heading, props);
}

/** @param {Parameters<typeof heading>[0]} props */
function Heading({ title, about, back = href("conversations"), tools }) {
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => element.current?.focus({ preventScroll: true }), []);
  return h(
    "header",
    {},
    h("a", { class: "back", href: back, "aria-label": "Back" }, icon("back")),
    h("div", { class: "title" }, h("h2", { tabIndex: -1, ref: element }, title), h("div", { class: "dim" }, about)),
    h("div", { class: "row" }, tools),
  );
}
