// The calls that wait for a person, and the callers that were turned away.

import { one, page, path } from "./api.js";
import { action, longText } from "./controls.js";
import { badge, code, dim, empty, h, more, pretty, quoted, row, section, table, when } from "./dom.js";
import { live } from "./live.js";
import { nameOf, who } from "./names.js";

/** @param {Place} place */
export function access({ signal }) {
  const arrange = inOrderSeen();
  return [
    section(
      "Waiting for approval",
      live(
        signal,
        () => page("approvals"),
        (all) => [approvals(arrange(all.items)), more(all, code("keryx approval list"), " lists all.")],
      ),
    ),
    section(
      "Refused since the node started",
      live(signal, () => page("refusals", { most: Infinity }), refusals),
    ),
  ];
}

/** Keeps calls in the order in which they were first seen, so that no caller can put its own under the pointer. */
function inOrderSeen() {
  /** @type {Map<string, number>} */
  let places = new Map();
  return (/** @type {Waiting[]} */ all) => {
    const rank = (/** @type {Waiting} */ { call }) => places.get(call.id) ?? places.size;
    const placed = all.toSorted((a, b) => rank(a) - rank(b));
    places = new Map(placed.map(({ call }, index) => [call.id, index]));
    return placed;
  };
}

/** @param {Waiting[]} all */
function approvals(all) {
  if (all.length === 0)
    return empty("No call waits. Calls of a skill with ", code("approval = true"), " stop here first.");
  return all.map(approval);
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
  return h(
    "article",
    {},
    row(
      h("h3", {}, quoted(call.skill), " of ", agent),
      dim("from ", nameOf(call.caller) ?? "a caller with no nickname", " ", call.web_did),
    ),
    h("p", {}, dim(code(call.caller))),
    longText(visible(pretty(call.request)), key, buttons),
  );
}

/** What is approved must be all there to see. @param {string} text */
function visible(text) {
  return text.replace(/\p{Default_Ignorable_Code_Point}/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
}

/** @param {Page<Refusal>} all */
function refusals(all) {
  if (all.items.length === 0) return empty("Nobody has been turned away.");
  const line = (/** @type {Refusal} */ { agent, caller, skill, error, at, count }) => [
    who(caller),
    [agent, skill && [": ", quoted(skill)]],
    h("span", { title: error.message }, badge(error.code, "bad")),
    count,
    when(at),
  ];
  const explain = [
    code("keryx agent explain NAME CALLER"),
    " names the rule, and ",
    code("keryx agent allow NAME CALLER --skills SKILL"),
    " lets a caller in to one skill.",
  ];
  return [
    table(["Caller", "Wanted", "Told", "Times", "Last"], all.items.map(line)),
    more(all),
    h("p", {}, dim(explain)),
  ];
}
