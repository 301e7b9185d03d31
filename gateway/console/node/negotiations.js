// The negotiations of all agents, and the routines that came of them.

import { all, one, path } from "../core/api.js";
import { useLive, useOrderSeen } from "../core/live.js";
import { short } from "../core/names.js";
import { ofEachAgent } from "../core/node.js";
import { disclosure, loaded, once } from "../ui/content.js";
import { badge, block, code, dim, empty, figures, h, item, quoted, row, section, when, who } from "../ui/dom.js";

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

/** What an agent has learned under one protocol, with the negotiations that led there. Many callers can agree on
 * one protocol, and its savings belong to none of them alone. A negotiation that led to no routine stands by itself.
 * @typedef {{key: string, agent: string, learning?: Learning, timelines: Timeline[]}} Subject */

export function Negotiations() {
  const live = useLive("", async () => subjects(await all("negotiations"), await ofEachAgent(learnedBy)));
  const ordered = useOrderSeen(live.data ?? [], ({ key }) => key);
  const learned = ordered.flatMap(({ learning }) => learning ?? []);
  const none = "None since the node started. The first call of a skill negotiates, and so does a task that repeats.";
  return loaded(live, () => [
    learned.length > 1 && section("In all", savings(learned)),
    section("Protocols", ordered.length > 0 ? ordered.map(show) : empty(none)),
  ]);
}

/** @param {string} agent @returns {Promise<Subject[]>} */
async function learnedBy(agent) {
  /** @type {Learning[]} */
  const learned = await all(path`agents/${agent}/routines`);
  return learned.map((learning) => ({
    key: `${agent} ${learning.protocol} ${learning.peer}`,
    agent,
    learning,
    timelines: [],
  }));
}

/** @param {Timeline[]} timelines @param {Subject[]} learned */
function subjects(timelines, learned) {
  /** @type {Set<Subject>} */
  const found = new Set();
  for (const timeline of timelines) {
    const { agent, peer, steps } = timeline;
    const alone = { key: `${agent} ${peer} ${steps[0]?.at}`, agent, timelines: [] };
    /** @type {Subject} */
    const subject = learned.find((subject) => belongs(timeline, subject)) ?? alone;
    subject.timelines.push(timeline);
    found.add(subject);
  }
  return [...new Set([...found, ...learned])];
}

/** A caller's own routine is filed under the task that it proposed. @param {Timeline} timeline @param {Subject} subject */
function belongs({ agent, peer, agreed, steps }, { agent: learner, learning }) {
  if (!learning || agent !== learner) return false;
  return learning.peer === null
    ? learning.protocol === agreed
    : learning.peer === peer && learning.protocol === steps[0]?.protocol;
}

/** @param {Learning[]} learned */
function savings(learned) {
  const total = (/** @type {(learning: Learning) => number} */ figure) =>
    learned.reduce((sum, one) => sum + figure(one), 0);
  return figures({
    "Tokens saved": total((learning) => learning.tokens_saved),
    "Model calls saved": total((learning) => learning.model_calls_saved),
    "Routine answers": total((learning) => learning.routine_answers),
    "Model answers": total((learning) => learning.model_answers),
  });
}

/** @param {Subject} subject */
function show({ key, agent, learning, timelines }) {
  const [latest] = timelines;
  const hash = latest?.agreed ?? (learning?.peer === null ? learning.protocol : null);
  const unlearned = "This agent needs no learned routine for it: a typed skill answers, or the peer keeps the routine.";
  const text = async () => (await one(path`protocols/${hash ?? ""}?timeout=5`)).text;
  return item(
    key,
    row(
      h("h3", {}, quoted(latest?.name || learning?.name || "Unnamed")),
      dim("of ", agent),
      !latest && learning?.peer && dim("with ", who(learning.peer)),
    ),
    timelines.toReversed().map(negotiation),
    learning ? routines(learning) : hash && h("p", {}, dim(unlearned)),
    hash && disclosure("Protocol Document", () => once(hash, text, block)),
  );
}

/** @param {Timeline} timeline */
function negotiation({ peer, steps, agreed, failure }) {
  const moves = steps.map(({ at, by_peer, kind, protocol, text }) => {
    const what = text === null ? [" ", code(short(protocol ?? ""))] : [": ", quoted(text)];
    const said = [by_peer ? "The peer " : "This agent ", VERBS[kind] ?? kind, what];
    return h("li", { class: by_peer ? "theirs" : undefined }, said, " ", dim(when(at)));
  });
  const outcome = agreed
    ? badge("agreed", "good")
    : failure === null
      ? badge("unfinished", "warn")
      : badge("failed", "bad");
  return [
    row(outcome, dim("with ", who(peer))),
    h("ol", { class: "timeline" }, moves),
    failure !== null && h("p", { class: "bad" }, quoted(failure)),
  ];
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

/** @param {Learning} learning */
function routines(learning) {
  return [
    h("ol", { class: "timeline" }, learning.routines.toReversed().map(origin)),
    learning.obstacle !== null && h("p", {}, dim("No routine answers yet: ", quoted(learning.obstacle))),
    savings([learning]),
    learning.routines.map(({ id, source }) => disclosure(`Routine ${short(id)}`, () => block(source))),
  ];
}
