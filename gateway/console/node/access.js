// The calls that wait for a person, and the callers that were turned away.

import { all, one, path } from "../core/api.js";
import { useLive, useOrderSeen } from "../core/live.js";
import { nameOf } from "../core/names.js";
import { known } from "../core/node.js";
import { LongText, loaded, once } from "../ui/content.js";
import { action } from "../ui/controls.js";
import {
  badge,
  code,
  columns,
  dim,
  empty,
  facts,
  h,
  item,
  listed,
  more,
  part,
  quoted,
  row,
  section,
  when,
  who,
} from "../ui/dom.js";
import { pretty } from "../ui/words.js";
import { explanation, Refused } from "./refusal.js";

export function Access() {
  const waiting = known.value?.approvals ?? { items: [], isCut: false };
  // So that no caller can put its own call under the pointer.
  const calls = useOrderSeen(waiting.items, ({ call }) => call.id);
  /** @type {Live<Refusal[]>} */
  const refused = useLive("", () => all("refusals"));
  const refusals = useOrderSeen(refused.data ?? [], keyOf);
  const none = empty("No call waits. Calls of a skill with ", code("approval = true"), " stop here first.");
  const turnedAway = loaded(refused, () =>
    refusals.length > 0
      ? refusals.map((refusal) => part(Refused, { key: keyOf(refusal), refusal }))
      : empty("Nobody has been turned away."),
  );
  return columns(
    section(
      "Waiting for approval",
      calls.length > 0 ? calls.map(approval) : none,
      more(waiting, code("keryx approval list"), " lists all."),
    ),
    section("Refused since the node started", turnedAway),
  );
}

/** Approve is below the request, and is there only when all of that is. @param {Waiting} waiting */
function approval({ agent, call }) {
  const key = `${call.id} ${call.skill} ${call.expires_at}`;
  const decision = (/** @type {string} */ label, /** @type {boolean} */ approve) => {
    const what = [label, " for ", quoted(call.skill), " of ", agent, ", from ", who(call.caller), ","];
    const look = approve ? "main" : "";
    return action({ label, key, what, look }, () => one(path`approvals/${call.id}`, { body: { approve } }));
  };
  const buttons = (/** @type {boolean} */ isWhole) =>
    row(
      isWhole ? decision("Approve", true) : dim("To approve it, show all of it."),
      decision("Reject", false),
      dim("It fails at ", when(call.expires_at)),
    );
  const caller = [nameOf(call.caller) ?? "no nickname", " ", call.web_did, h("div", {}, dim(code(call.caller)))];
  // The node checks a credential only if a rule needs it, so it is asked to check the others now.
  const checked = async () => call.credential ?? ownership(await explanation(agent, call.caller, call.skill));
  return item(
    key,
    h("h3", {}, quoted(call.skill), " of ", agent),
    facts({ Caller: caller, ...(call.reason ? { Why: visible(call.reason) } : {}) }),
    once(key, checked, showOwner),
    part(LongText, { text: visible(pretty(call.request)), after: buttons }),
  );
}

/** @param {Explanation} explanation @returns {Ownership | null} */
function ownership({ known_as }) {
  const owners = known_as.flatMap((name) => name.match(/^owner:(.+)/)?.[1] ?? []);
  const owner = owners.find((owner) => owner.startsWith("did:key:"));
  if (!owner) return null;
  const roles = known_as.flatMap((name) => name.match(/^role:(.+)@did:key:\w+$/)?.[1] ?? []);
  return { owner, owner_name: owners.find((name) => name !== owner) ?? null, roles };
}

/** Anyone can make an owner's key, so a role says as much as its owner is trusted. @param {Ownership | null} shown */
function showOwner(shown) {
  if (!shown) return facts({ Owner: dim("none shown") });
  const { owner, owner_name, roles } = shown;
  const isKnown = owner_name !== null || nameOf(owner) !== undefined;
  return facts({
    Owner: [
      owner_name && h("div", {}, h("b", {}, owner_name)),
      who(owner),
      !isKnown && [" ", badge("unknown here", "warn")],
    ],
    Role: roles.length > 0 ? listed(roles.map(quoted)) : dim("none"),
  });
}

/** What is approved must be all there to see. @param {string} text */
function visible(text) {
  return text.replace(/\p{Default_Ignorable_Code_Point}/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
}

/** @param {Refusal} refusal */
function keyOf({ agent, caller, skill }) {
  return JSON.stringify([agent, caller, skill]);
}
