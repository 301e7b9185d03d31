// Making, cancelling and accepting invitations.
//
// An invitation is a secret, so it stays in memory and is never put into the tab's storage.

import { one, path } from "../core/api.js";
import { useLive } from "../core/live.js";
import { cell, kept } from "../core/state.js";
import { copyable, disclosure } from "../ui/content.js";
import { action, bound, field, form, select, VERBATIM } from "../ui/controls.js";
import { badge, dim, h, item, listed, part, row, when, who } from "../ui/dom.js";
import { counted } from "../ui/words.js";
import { rights, skillChoice } from "./skills.js";

/** @type {[string, string][]} */
const LIFETIMES = [
  ["3600", "1 hour"],
  ["86400", "1 day"],
  ["604800", "7 days"],
  ["2592000", "30 days"],
];

/** @typedef {{agent: string, uses: number, invitation: string, expires_at: string, rights: Contact}} Made */
const made = cell(/** @type {Made[]} */ ([]));
const accepted = cell(/** @type {{agent: string, did: string, state: string, skills: string[]} | null} */ (null));
const toAccept = cell("");
const toCancel = cell("");
const uses = kept("invitation uses", "1");
const lifetime = kept("invitation lifetime", "604800");
const nickname = kept("inviter's nickname", "");
const ownName = kept("own name", "");

/** @param {string} agent @param {string[]} skills */
export function inviting(agent, skills) {
  const given = kept(`invitation skills ${agent}`, /** @type {SkillSet} */ ([]));
  const fields = [
    field("For how many agents", h("input", { ...bound(uses), type: "number", min: 1, required: true })),
    field("Valid for", select(lifetime, LIFETIMES)),
    skillChoice("Besides writing, it may call", skills, given),
  ];
  const invite = async () => {
    const body = { uses: Number(uses.value), ttl: Number(lifetime.value), skills: given.value };
    const answer = await one(path`agents/${agent}/invitations`, { body });
    made.set([{ ...answer, agent, uses: body.uses }, ...made.value]);
  };
  const cancelPasted = () => cancel(agent, toCancel.value).then(() => toCancel.set(""));
  return [
    form({ label: "Make an invitation" }, fields, invite),
    made.value.filter((one) => one.agent === agent).map((one) => part(Invitation, { key: one.invitation, ...one })),
    disclosure("Cancel an earlier invitation", () =>
      form({ label: "Cancel it" }, field("Its text", pasted(toCancel)), cancelPasted),
    ),
  ];
}

/** @param {string} agent @param {string[]} skills */
export function accepting(agent, skills) {
  const given = kept(`inviter's skills ${agent}`, /** @type {SkillSet} */ ([]));
  const fields = [
    field("Invitation", pasted(toAccept)),
    field("Nickname for the inviter", h("input", { ...bound(nickname), ...VERBATIM }), "optional"),
    field("Your name", h("input", { ...bound(ownName), ...VERBATIM }), "optional, offered to the inviter"),
    skillChoice("Besides writing, the inviter may call", skills, given),
  ];
  const accept = async () => {
    accepted.set(null);
    const body = {
      invitation: toAccept.value,
      name: nickname.value.trim() || undefined,
      my_name: ownName.value.trim() || undefined,
      skills: given.value.length > 0 ? given.value : undefined,
    };
    accepted.set({ ...(await one(path`agents/${agent}/invitations/accept`, { body })), agent });
    toAccept.set("");
    nickname.set("");
    given.set([]);
  };
  const last = accepted.value;
  const isLetIn = ["delivered", "processed"].includes(last?.state ?? "");
  const outcome = last?.agent === agent && [
    who(last.did),
    isLetIn ? " is now a contact." : " is offline. It lets you in once it has the acceptance.",
  ];
  return [form({ label: "Accept" }, fields, accept), h("p", { role: "status", class: "good" }, outcome)];
}

/** @param {Cell<string>} text */
function pasted(text) {
  return h("textarea", { ...bound(text), ...VERBATIM, class: "code", required: true, rows: 2 });
}

/** @param {string} agent @param {string} invitation */
async function cancel(agent, invitation) {
  await one(path`agents/${agent}/invitations/cancel`, { body: { invitation } });
  made.set(made.value.filter((one) => one.invitation !== invitation.trim()));
}

/** @param {Made} made */
function Invitation({ agent, uses, invitation, expires_at, rights: given }) {
  /** @type {Live<InvitationStatus>} */
  const status = useLive(
    "",
    () => one(path`agents/${agent}/invitations/status`, { body: { invitation } }),
    ({ is_open }) => !is_open,
  );
  const { is_open = true, accepted_by = [] } = status.data ?? {};
  const takers = accepted_by.length > 0 && h("span", {}, "Accepted by ", listed(accepted_by.map(who)), ".");
  if (!is_open) return item(invitation, row(badge(takers ? "used" : "expired or cancelled"), takers));
  const left = counted(uses - accepted_by.length, takers ? "more agent" : "agent");
  const terms = [`For ${left}, until `, when(expires_at), ". Whoever accepts it ", rights(given)];
  const what = "Cancelling the invitation";
  return item(
    invitation,
    copyable(invitation, "the invitation"),
    h("p", {}, takers, " ", dim(terms, " Pass it on in private.")),
    row(action({ label: "Cancel", key: invitation, what }, () => cancel(agent, invitation))),
  );
}
