// Giving a nickname to any agent, whether or not it is a contact.

import { one, path } from "../core/api.js";
import { Failure } from "../core/failure.js";
import { allNames, nameOf } from "../core/names.js";
import { kept } from "../core/state.js";
import { disclosure } from "../ui/content.js";
import { bound, field, form, VERBATIM } from "../ui/controls.js";
import { h } from "../ui/dom.js";

/** Nothing for one that has a name. @param {string} agent @param {string} did */
export function naming(agent, did) {
  if (nameOf(did)) return null;
  const typed = kept(`new nickname ${did}`, "");
  const save = async () => {
    const nickname = typed.value.trim();
    const taken = allNames().find((name) => name.toLowerCase() === nickname.toLowerCase());
    if (taken) throw new Failure("invalid_input", `“${taken}” is already the name of another agent.`);
    // This makes no contact, and lets nobody in.
    await one(path`agents/${agent}/contacts/${did}`, { method: "PATCH", body: { nickname } });
    typed.set("");
  };
  const input = h("input", { ...bound(typed), ...VERBATIM, required: true });
  return disclosure("Give a nickname", () =>
    form({ label: "Save" }, field("Nickname", input, "only this node sees it"), save),
  );
}
