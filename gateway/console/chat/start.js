// Starting a conversation, or making a group.

import { all, one, path } from "../core/api.js";
import { address, allNames } from "../core/names.js";
import { acting } from "../core/node.js";
import { kept } from "../core/state.js";
import { once } from "../ui/content.js";
import { actAs, bound, checkbox, field, form, VERBATIM } from "../ui/controls.js";
import { h, section, who } from "../ui/dom.js";
import { heading, threadLink } from "./pane.js";

const recipient = kept("new to", "");
const groupName = kept("new group name", "");
const others = kept("new group others", "");
const sharesHistory = kept("new group history", false);

export function starting() {
  const open = async () => {
    location.hash = threadLink(acting.value, address(recipient.value));
    recipient.set("");
  };
  const direct = form({ label: "Write" }, field("To", addressInput(recipient), "a nickname or a DID"), open);
  const page = h(
    "div",
    { class: "page" },
    actAs(),
    section("Message", direct),
    section("Group", groupForm(acting.value)),
  );
  return [heading({ title: "New conversation" }), h("div", { class: "scroll" }, page)];
}

/** It suggests the nicknames. @param {Cell<string>} typed */
export function addressInput(typed) {
  const names = allNames().map((value) => h("option", { value }));
  return [
    h("input", { ...bound(typed), ...VERBATIM, required: true, list: "names" }),
    h("datalist", { id: "names" }, names),
  ];
}

/** @param {string} agent */
function groupForm(agent) {
  const chosen = kept(`new group members ${agent}`, /** @type {string[]} */ ([]));
  const choice = (/** @type {Contact} */ { did }) => {
    const without = chosen.value.filter((other) => other !== did);
    return checkbox(who(did), {
      value: chosen.value.includes(did),
      set: (isOn) => chosen.set(isOn ? [...without, did] : without),
    });
  };
  const contacts = once(
    agent,
    () => all(path`agents/${agent}/contacts`),
    (all) => all.length > 0 && h("fieldset", {}, h("legend", {}, "Contacts to invite"), all.map(choice)),
  );
  const fields = [
    field("Name", h("input", { ...bound(groupName), required: true })),
    contacts,
    field("Others to invite", h("textarea", { ...bound(others), ...VERBATIM, rows: 2 }), "optional, one on each line"),
    checkbox("Newcomers may read what came before them", sharesHistory),
  ];
  return form({ label: "Make the group", isDeliberate: true }, fields, async () => {
    const members = [...new Set([...chosen.value, ...(others.value.match(/\S.*/g) ?? []).map(address)])];
    const body = { name: groupName.value, shares_history: sharesHistory.value, members };
    /** @type {Group} */
    const { group } = await one(path`agents/${agent}/groups`, { body });
    groupName.set("");
    others.set("");
    chosen.set([]);
    sharesHistory.set(false);
    location.hash = threadLink(agent, group);
  });
}
