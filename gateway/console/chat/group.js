// A group's members, settings and votes.

import { naming } from "../contacts/nickname.js";
import { all, one, path } from "../core/api.js";
import { labelOf, meetMembers } from "../core/labels.js";
import { useLive } from "../core/live.js";
import { address, nameOf } from "../core/names.js";
import { didOf } from "../core/node.js";
import { kept } from "../core/state.js";
import { disclosure, loaded } from "../ui/content.js";
import { action, bound, field, form, select } from "../ui/controls.js";
import { badge, code, dim, facts, h, item, member, quoted, row, section, who } from "../ui/dom.js";
import { asAgent, heading, threadLink } from "./pane.js";
import { addressInput } from "./start.js";
import { openingForm, showVote } from "./vote.js";

/** @type {[string, string][]} */
const ROLES = [
  ["member", "Member: writes and votes"],
  ["reader", "Reader: only reads"],
];

/** @param {{agent: string, id: string}} props */
export function GroupDetails({ agent, id }) {
  const base = path`agents/${agent}/groups/${id}`;
  /** @type {Live<Group>} */
  const group = useLive("", () => one(base).then(meetMembers));
  /** @type {Live<Tally[]>} */
  const votes = useLive("", () => all(`${base}/votes`));
  const draw = (/** @type {Group} */ group) => {
    const reason = standing(agent, group);
    const newest = loaded(votes, (all) => all.toReversed().map((vote) => item(vote.vote, showVote(agent, vote))));
    return [
      section("Members", reason, members(agent, group)),
      section("Votes", !reason && disclosure("New vote", () => openingForm(agent, group)), newest),
      section("Settings", settings(agent, group)),
    ];
  };
  return [
    heading({ title: quoted(group.data?.name ?? "Group"), about: asAgent(agent), back: threadLink(agent, id) }),
    h("div", { class: "scroll" }, h("div", { class: "page" }, loaded(group, draw))),
  ];
}

/** Why the agent cannot write to the group, if it cannot. @param {string} agent @param {Group} group @returns {Child} */
export function standing(agent, group) {
  const step = (/** @type {string} */ label, /** @type {string} */ verb, look = "") =>
    action({ label, key: group.group, look }, () => post(agent, group, verb));
  switch (group.state) {
    case "invited":
      return row(
        h("span", {}, who(group.admin), " invites you to this group."),
        step("Join", "join", "main"),
        step("Decline", "leave"),
      );
    case "joining":
      return h("p", {}, "Joining waits until the admin, ", who(group.admin), ", is online.");
    case "left":
      return h("p", {}, "You have left this group.");
    case "removed":
      return h("p", {}, "You have been removed from this group.");
    default: {
      const own = group.roster.find(({ did }) => did === didOf(agent));
      return own?.role === "reader" && h("p", {}, "You are a reader in this group, and cannot write.");
    }
  }
}

/** @param {string} agent @param {Group} group @param {string} verb */
function post(agent, { group }, verb) {
  return one(path`agents/${agent}/groups/${group}/${verb}`, { method: "POST" });
}

/** @param {string} agent @param {Group} group @param {object} body */
function change(agent, { group }, body) {
  return one(path`agents/${agent}/groups/${group}`, { method: "PATCH", body });
}

/** @param {string} agent @param {Group} group */
function isAdmin(agent, group) {
  return group.state === "member" && group.admin === didOf(agent);
}

/** @param {string} agent @param {Group} group */
function members(agent, group) {
  const typed = kept(`add ${agent} ${group.group}`, "");
  const role = kept(`role ${agent} ${group.group}`, "member");
  const fields = [field("Who", addressInput(typed), "a nickname or a DID"), field("Role", select(role, ROLES))];
  const adding = form({ label: "Add" }, fields, async () => {
    await change(agent, group, { add: [address(typed.value)], role: role.value });
    typed.set("");
  });
  return [
    group.roster.map((one) => showMember(agent, group, one)),
    isAdmin(agent, group) && disclosure("Add a member", () => adding),
    group.waiting.map((text) => h("p", {}, badge("waiting", "warn"), " ", quoted(text))),
  ];
}

/** @param {string} agent @param {Group} group @param {Member} member */
function showMember(agent, group, { did, role, state, equivocated, problem }) {
  const edit = (/** @type {string} */ label, /** @type {object} */ body, /** @type {Child} */ warning = null) =>
    action({ label, key: did, what: [label, " for ", who(did)], warning }, () => change(agent, group, body));
  const isDeputy = group.deputy === did;
  const mayLead = state === "member" && role === "member";
  const tools = row(
    role === "reader"
      ? edit("Make member", { add: [did], role: "member" })
      : edit("Make reader", { add: [did], role: "reader" }),
    isDeputy ? edit("No deputy", { no_deputy: true }) : mayLead && edit("Make deputy", { deputy: did }),
    mayLead &&
      edit("Hand over", { admin: did }, ["Make ", who(did), " the admin? You can then no longer change the group."]),
    edit("Remove", { remove: [did] }, ["Remove ", who(did), " from the group? It reads nothing new from then on."]),
  );
  return item(
    did,
    row(member(did), badge(role), isDeputy && badge("deputy"), state !== "member" && badge(state, "warn")),
    (nameOf(did) ?? labelOf(did)) && h("p", {}, dim(code(did))),
    naming(agent, did),
    equivocated &&
      h("p", { class: "bad" }, "It has signed two different messages as one. It lied, or its home folder was copied."),
    problem && h("p", {}, dim(quoted(problem))),
    isAdmin(agent, group) && did !== group.admin && tools,
  );
}

/** @param {string} agent @param {Group} group */
function settings(agent, group) {
  const { group: key, shares_history } = group;
  const typed = kept(`rename ${agent} ${key}`, /** @type {string | null} */ (null));
  const name = { value: typed.value ?? group.name, set: typed.set };
  const renaming = form(
    { label: "Rename" },
    field("Name", h("input", { ...bound(name), required: true })),
    async () => {
      await change(agent, group, { name: name.value });
      typed.set(null);
    },
  );
  const sharing = shares_history
    ? { label: "Stop sharing history", key, look: "" }
    : { label: "Share history", key, look: "", warning: "Let those who are added from now on read earlier messages?" };
  const takeOver = {
    label: "Take over",
    key,
    look: "",
    warning: "Become the admin? Do this only if the admin is lost.",
  };
  const leave = { label: "Leave", key, look: "danger", warning: "Leave this group? Only its admin can add you again." };
  const mustStay = isAdmin(agent, group) && group.members.length > 1;
  return [
    facts({ Id: code(key), Newcomers: shares_history ? "read what came before them" : "read nothing old" }),
    isAdmin(agent, group) && renaming,
    row(
      isAdmin(agent, group) && action(sharing, () => change(agent, group, { shares_history: !shares_history })),
      group.state === "member" &&
        group.deputy === didOf(agent) &&
        action(takeOver, () => post(agent, group, "take-over")),
      ["member", "joining"].includes(group.state) && !mustStay && action(leave, () => post(agent, group, "leave")),
    ),
    mustStay &&
      h("p", {}, dim("The admin cannot leave. First choose Hand over beside a member, or remove the others.")),
  ];
}
