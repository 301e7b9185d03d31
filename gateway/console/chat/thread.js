// One conversation: what was sent and received, and the place to write.

import { naming } from "../contacts/nickname.js";
import { one, path, query } from "../core/api.js";
import { labelOf, meetMembers } from "../core/labels.js";
import { useLive } from "../core/live.js";
import { isGroup, nameOf } from "../core/names.js";
import { didOf, keepsHistory } from "../core/node.js";
import { go, href } from "../core/route.js";
import { loaded } from "../ui/content.js";
import { action } from "../ui/controls.js";
import { code, h, member, part, quoted } from "../ui/dom.js";
import { counted } from "../ui/words.js";
import { attach, Composer } from "./composer.js";
import { draftOf } from "./drafts.js";
import { standing } from "./group.js";
import { historyOff } from "./inbox.js";
import { Log } from "./log.js";
import { usePages } from "./pages.js";
import { asAgent, heading } from "./pane.js";
import { usePlace } from "./place.js";

/** @param {{agent: string, other: string, at?: string}} props */
export function Thread({ agent, other, at }) {
  const place = usePlace(agent, other, at);
  const pages = usePages(agent, other, place.earlier?.id ?? at);
  /** @type {Live<Group | null>} */
  const membership = useLive(
    "",
    async () => (isGroup(other) ? one(path`agents/${agent}/groups/${other}`).then(meetMembers) : null),
    (group) => group === null,
  );
  const group = membership.data;
  const own = didOf(agent);
  const latest = pages.lines.at(-1);
  const domainName = isGroup(other) ? undefined : (latest?.to_name ?? latest?.from_name);
  const members = group?.members.filter((did) => did !== own);
  const composer = part(Composer, { agent, other, to: domainName, members, onSent: pages.latest });
  const reason = group && standing(agent, group);
  const mayWrite = group !== undefined && !reason;
  const dropping = {
    onDragOver: (/** @type {DragEvent} */ event) =>
      event.dataTransfer?.types.includes("Files") && event.preventDefault(),
    onDrop(/** @type {DragEvent} */ event) {
      if (!event.dataTransfer?.files.length) return;
      event.preventDefault();
      if (mayWrite) attach(draftOf(agent, other).files, event.dataTransfer.files);
    },
  };
  const details = h(
    "a",
    { class: "button small", href: href("conversations", "group", agent, other) },
    "Members and votes",
  );
  const title = isGroup(other) ? quoted(group?.name ?? "Group") : member(nameOf(other) ? other : (domainName ?? other));
  const about = group
    ? `A group of ${counted(group.members.length, "member")}`
    : (nameOf(other) ?? labelOf(other)) && code(other);
  const nameless = other.startsWith("did:key:") && !domainName && naming(agent, other);
  return h(
    "div",
    { class: "thread", ...dropping },
    heading({
      title,
      about: [about, about && asAgent(agent) && " · ", asAgent(agent)],
      tools: [group && details, latest && deletion(agent, other)],
    }),
    nameless && h("div", { class: "banner" }, nameless),
    !keepsHistory(agent) && historyOff(agent),
    part(Log, { agent, other, at, pages, place, mayWrite }),
    loaded(membership, () => (reason ? h("div", { class: "composer" }, reason) : composer)),
  );
}

/** @param {string} agent @param {string} other */
function deletion(agent, other) {
  const warning = [
    "Delete this conversation and its received files from this node? The others keep theirs. ",
    "A message that is not acknowledged stays in the inbox.",
  ];
  return action({ label: "Delete", key: other, what: "Deleting the conversation", warning }, async () => {
    await one(path`agents/${agent}/history` + query({ with: other }), { method: "DELETE" });
    go("conversations");
  });
}
