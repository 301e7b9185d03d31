// The list of conversations, and beside it the one that is open.

import { here } from "../core/route.js";
import { code, h, part } from "../ui/dom.js";
import { GroupDetails } from "./group.js";
import { Inbox } from "./inbox.js";
import { List } from "./list.js";
import { starting } from "./start.js";
import { Thread } from "./thread.js";

/** After the view's name, the address has `new`, `inbox/AGENT`, `with/AGENT/OTHER[/MESSAGE]` or `group/AGENT/ID`. */
export function Conversations() {
  const [, kind = "", agent = "", other = "", at] = here();
  const key = here().join("/");
  /** @type {Record<string, () => Child>} */
  const panes = {
    new: starting,
    inbox: () => part(Inbox, { key, agent }),
    with: () => part(Thread, { key, agent, other, at }),
    group: () => part(GroupDetails, { key, agent, id: other }),
  };
  const pane = Object.hasOwn(panes, kind) && panes[kind]?.();
  const hint = ["Choose a conversation, or start one. ", code("keryx history"), " shows the same."];
  return [
    h("div", { class: pane ? "list behind" : "list" }, part(List, {})),
    pane ? h("div", { class: "pane" }, pane) : h("div", { class: "pane behind" }, h("p", { class: "hint" }, hint)),
  ];
}
