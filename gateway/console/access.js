// The calls that wait for a person, and the callers that were turned away.

import { list, one, page, path } from "./api.js";
import { badge, block, code, dim, empty, h, quoted, row, section, table, when } from "./dom.js";
import { action, live } from "./live.js";
import { nameOf, who } from "./names.js";

/** A call that has just appeared or moved cannot be approved for this long. */
const SETTLE_MS = 1000;

/** @param {Place} place */
export function access({ signal }) {
  const arrange = steady();
  return [
    section(
      "Waiting for approval",
      live(
        signal,
        () => page("approvals"),
        ({ items, isCut }) => [
          approvals(arrange(items)),
          isCut && h("p", {}, dim("More may wait. ", code("keryx approval list"), " lists all.")),
        ],
      ),
    ),
    section(
      "Refused since the node started",
      live(signal, () => list("refusals"), refusals),
    ),
  ];
}

/** Keeps calls in the order in which they were first seen, so that no caller can put its own under the pointer. */
function steady() {
  /** @type {Map<string, {index: number, since: number}>} */
  let places = new Map();
  return (/** @type {Waiting[]} */ all) => {
    const rank = (/** @type {Waiting} */ { call }) => places.get(call.id)?.index ?? places.size;
    const placed = [...all]
      .sort((a, b) => rank(a) - rank(b))
      .map((waiting, index) => {
        const before = places.get(waiting.call.id);
        return { ...waiting, index, since: before?.index === index ? before.since : performance.now() };
      });
    places = new Map(placed.map((place) => [place.call.id, place]));
    return placed;
  };
}

/** @param {(Waiting & {since: number})[]} all */
function approvals(all) {
  if (all.length === 0)
    return empty("No call waits. Calls of a skill with ", code("approval = true"), " stop here first.");
  return all.map(({ agent, call, since }) => {
    const decide = (/** @type {boolean} */ approve) => () => one(path`approvals/${call.id}`, { body: { approve } });
    const approve = action("Approve", call.id, decide(true), "main");
    const [button, pause] = [approve.querySelector("button"), since + SETTLE_MS - performance.now()];
    button?.toggleAttribute("disabled", pause > 0);
    setTimeout(() => button?.removeAttribute("disabled"), pause);
    return h(
      "article",
      {},
      row(
        h("h3", {}, quoted(call.skill), " of ", agent),
        dim("from ", nameOf(call.caller) ?? "a caller with no nickname", " ", call.web_did),
      ),
      h("p", {}, dim(code(call.caller))),
      block(visible(JSON.stringify(call.request, null, 2))),
      row(approve, action("Reject", call.id, decide(false), ""), dim("It fails at ", when(call.expires_at))),
    );
  });
}

/** What is approved must be all there to see. @param {string} text */
function visible(text) {
  return text.replace(/\p{Default_Ignorable_Code_Point}/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
}

/** @param {Refusal[]} all */
function refusals(all) {
  if (all.length === 0) return empty("Nobody has been turned away.");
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
    code("keryx agent allow"),
    " changes it.",
  ];
  return [table(["Caller", "Wanted", "Told", "Times", "Last"], all.map(line)), h("p", {}, dim(explain))];
}
