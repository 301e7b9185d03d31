// One agent's negotiations, and the routines that came of them.

import { one, page, path } from "./api.js";
import { disclosure } from "./controls.js";
import { badge, block, code, dim, empty, figures, h, more, quoted, row, section, when } from "./dom.js";
import { live } from "./live.js";
import { short, who } from "./names.js";

/** @type {Record<string, string>} */
const VERBS = {
  propose: "proposed",
  revise: "revised it to",
  clarify: "said",
  ratify: "ratified",
  reject: "rejected it",
};
/** @type {Record<string, string>} */
const TONES = { active: "good", pending: "warn" };

/** @param {Place} place */
export function negotiations({ agent, signal }) {
  const load = async () => {
    const timelines = await page("negotiations", { only: (timeline) => timeline.agent === agent, most: Infinity });
    const learned = await page(path`agents/${agent}/routines`);
    return { timelines: timelines.items, learned: learned.items, isCut: timelines.isCut || learned.isCut };
  };
  return live(signal, load, draw);
}

/** @param {{timelines: Timeline[], learned: Learning[], isCut: boolean}} data */
function draw({ timelines, learned, isCut }) {
  // A caller's own routine is filed under the task that it proposed.
  const belongs = (/** @type {Timeline} */ { peer, agreed, steps }, /** @type {Learning} */ learning) =>
    learning.peer === null
      ? learning.protocol === agreed
      : learning.peer === peer && learning.protocol === steps[0]?.protocol;
  const others = learned.filter((learning) => !timelines.some((timeline) => belongs(timeline, learning)));
  const sum = (/** @type {(learning: Learning) => number} */ figure) =>
    learned.reduce((sum, one) => sum + figure(one), 0);
  const none = "None since the node started. The first call of a skill negotiates, and so does a task that repeats.";
  return [
    learned.length > 1 && section(isCut ? "In those shown" : "In all", savings(sum)),
    section(
      "Since the node started",
      timelines.length === 0 && empty(none),
      timelines.map((timeline) =>
        negotiation(
          timeline,
          learned.find((learning) => belongs(timeline, learning)),
        ),
      ),
    ),
    others.length > 0 && section("Other protocols that the model has answered under", others.map(earlier)),
    more({ isCut }, code("keryx routine list"), " lists all routines."),
  ];
}

/** @param {(figure: (learning: Learning) => number) => number} total */
function savings(total) {
  return figures({
    "Tokens saved": total((learning) => learning.tokens_saved),
    "Model calls saved": total((learning) => learning.model_calls_saved),
    "Routine answers": total((learning) => learning.routine_answers),
    "Model answers": total((learning) => learning.model_answers),
  });
}

/** @param {Timeline} timeline @param {Learning | undefined} learning */
function negotiation({ peer, name, steps, agreed, failure }, learning) {
  const key = `${peer} ${steps[0]?.at}`;
  const moves = steps.map(({ at, by_peer, kind, protocol, text }) => {
    const what = text === null ? [" ", code(short(protocol ?? ""))] : [": ", quoted(text)];
    const said = [by_peer ? "The peer " : "This agent ", VERBS[kind] ?? kind, what];
    return h("li", { class: by_peer && "theirs" }, said, " ", dim(when(at)));
  });
  const outcome = agreed
    ? badge("agreed", "good")
    : failure === null
      ? badge("unfinished", "warn")
      : badge("failed", "bad");
  const unlearned = "This agent needs no learned routine for it: a typed skill answers, or the peer keeps the routine.";
  return h(
    "article",
    {},
    row(h("h3", {}, quoted(name || "Unnamed")), outcome, dim("with ", who(peer))),
    h("ol", { class: "timeline" }, moves, learning?.routines.toReversed().map(origin)),
    failure !== null && h("p", { class: "bad" }, quoted(failure)),
    learning ? details(learning, key) : agreed && h("p", {}, dim(unlearned)),
    agreed && documentOf(agreed, key),
  );
}

/** @param {Learning} learning */
function earlier(learning) {
  const key = `${learning.protocol} ${learning.peer}`;
  return h(
    "article",
    {},
    row(
      h("h3", {}, quoted(learning.name)),
      code(short(learning.protocol)),
      learning.peer && dim("with ", who(learning.peer)),
    ),
    h("ol", { class: "timeline" }, learning.routines.toReversed().map(origin)),
    details(learning, key),
    learning.peer === null && documentOf(learning.protocol, key),
  );
}

/** @param {Learning["routines"][number]} routine */
function origin({ id, origin, state, reason, created }) {
  const how = origin === "operator" ? "given by you" : origin;
  const why = reason && [" ", dim(quoted(reason))];
  return h(
    "li",
    {},
    "The routine ",
    code(short(id)),
    ` was ${how} `,
    dim(when(created)),
    " ",
    badge(state, TONES[state]),
    why,
  );
}

/** @param {Learning} learning @param {string} key */
function details(learning, key) {
  return [
    learning.obstacle !== null && h("p", {}, dim("No routine answers yet: ", quoted(learning.obstacle))),
    savings((figure) => figure(learning)),
    learning.routines.map(({ id, source }) => disclosure(`Routine ${short(id)}`, key, async () => block(source))),
  ];
}

/** @param {string} hash @param {string} key */
function documentOf(hash, key) {
  return disclosure("Protocol Document", key, async () => block((await one(path`protocols/${hash}?timeout=5`)).text));
}
