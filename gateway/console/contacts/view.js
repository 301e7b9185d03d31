// One agent's contacts, and the invitations by which it gets more.

import { choose } from "../call/view.js";
import { threadLink } from "../chat/pane.js";
import { all, one, path } from "../core/api.js";
import { useLive, useOrderSeen } from "../core/live.js";
import { acting } from "../core/node.js";
import { go } from "../core/route.js";
import { kept } from "../core/state.js";
import { ownSkills } from "../node/rules.js";
import { disclosure, loaded } from "../ui/content.js";
import { actAs, action, bound, field, form, VERBATIM } from "../ui/controls.js";
import { badge, code, columns, dim, empty, h, item, part, quoted, row, section, who } from "../ui/dom.js";
import { accepting, inviting } from "./invitations.js";
import { rights, skillChoice } from "./skills.js";

export function Contacts() {
  return [actAs(), part(OfAgent, { key: acting.value, agent: acting.value })];
}

/** @param {{agent: string}} props */
function OfAgent({ agent }) {
  /** @type {Live<Contact[]>} */
  const contacts = useLive("", () => all(path`agents/${agent}/contacts`));
  /** @type {Live<AgentInfo>} */
  const info = useLive("", () => one(path`agents/${agent}`));
  const skills = info.data ? ownSkills(info.data).map(({ name }) => name) : [];
  const ordered = useOrderSeen(contacts.data ?? [], ({ did }) => did);
  const none = empty("No contacts yet. Make an invitation and pass it on, or accept one that you were given.");
  const list = loaded(contacts, () => (ordered.length > 0 ? ordered.map((one) => show(agent, skills, one)) : none));
  return columns(
    section(`Contacts of ${agent}`, list),
    h(
      "div",
      {},
      section("Invite someone", inviting(agent, skills)),
      section("Accept an invitation", accepting(agent, skills)),
    ),
  );
}

/** @param {string} agent @param {string[]} skills @param {Contact} contact */
function show(agent, skills, contact) {
  const { did, nickname, offered_name, may_write } = contact;
  const route = path`agents/${agent}/contacts/${did}`;
  const change = (/** @type {object} */ body) => one(route, { method: "PATCH", body });
  const warning = ["Remove ", who(did), "? It can then neither write to this agent nor call it."];
  const offer = row(
    dim("It calls itself “", quoted(offered_name ?? ""), "”."),
    action({ label: "Use that name", key: did }, () => change({ adopt_name: true })),
  );
  const call = () => choose(did).then(() => go("call"));
  return item(
    did,
    row(h("h3", {}, nickname ?? "No nickname"), !may_write && badge("kept out", "bad")),
    h("p", {}, dim(code(did))),
    !nickname && offered_name && offer,
    may_write && h("p", {}, "It ", rights(contact)),
    row(
      h("a", { class: "button small", href: threadLink(agent, did) }, "Message"),
      action({ label: "Call", key: did, what: ["Reading the card of ", who(did)] }, call),
      action({ label: "Remove", key: did, what: ["Removing ", who(did)], warning }, () =>
        one(route, { method: "DELETE" }),
      ),
    ),
    disclosure("Edit", () => editing(`${agent} ${did}`, skills, contact, change)),
  );
}

/** @param {string} key @param {string[]} skills @param {Contact} contact @param {(body: object) => Promise<unknown>} change */
function editing(key, skills, contact, change) {
  const typed = kept(`nickname ${key}`, /** @type {string | null} */ (null));
  const picked = kept(`skills ${key}`, /** @type {SkillSet | null} */ (null));
  const name = { value: typed.value ?? contact.nickname ?? "", set: typed.set };
  const allowed = { value: picked.value ?? (contact.all_skills ? "all" : contact.skills), set: picked.set };
  const fields = [
    field("Nickname", h("input", { ...bound(name), ...VERBATIM })),
    skillChoice("It may call", skills, allowed),
  ];
  return form({ label: "Save" }, fields, async () => {
    // Only what was edited: the skills that are shown may come from other rules too.
    const skills = picked.value ?? undefined;
    await change({ nickname: typed.value?.trim() || undefined, skills });
    typed.set(null);
    picked.set(null);
  });
}
