// A vote: its tally, this agent's ballot, and the form that opens one.

import { one, path } from "../core/api.js";
import { Failure } from "../core/failure.js";
import { useLive } from "../core/live.js";
import { didOf } from "../core/node.js";
import { kept } from "../core/state.js";
import { disclosure, loaded, save } from "../ui/content.js";
import { action, bound, button, field, form, select, VERBATIM } from "../ui/controls.js";
import { badge, dim, escaped, h, member, quoted, row, when } from "../ui/dom.js";
import { counted, pretty } from "../ui/words.js";
import { threadLink } from "./pane.js";

/** @type {[string, string][]} */
const DURATIONS = [
  ["3600", "1 hour"],
  ["86400", "1 day"],
  ["604800", "7 days"],
  ["2592000", "30 days"],
];

/** With `isResult`, it is the message that closes the vote. @param {{agent: string, id: string, isResult: boolean}} props */
export function Vote({ agent, id, isResult }) {
  /** @type {Live<Tally>} */
  const live = useLive(
    "",
    () => one(path`agents/${agent}/votes/${id}`),
    (vote) => vote.closed,
  );
  const brief = (/** @type {Tally} */ vote) =>
    h("p", {}, "The vote on ", quoted(vote.question), " closed. ", result(vote));
  return loaded(live, (vote) => (isResult ? brief(vote) : showVote(agent, vote)));
}

/** @param {string} agent @param {Tally} vote */
export function showVote(agent, vote) {
  const own = didOf(agent) ?? "";
  const ballot = vote.ballots.find(({ voter }) => voter === own);
  const mayCast = !vote.closed && Object.hasOwn(vote.voters, own);
  const weights = Object.values(vote.voters);
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  const option = (/** @type {string} */ option) => {
    const weight = Object.hasOwn(vote.tally, option) ? vote.tally[option] : 0;
    const cast = () => one(path`agents/${agent}/votes/${vote.vote}`, { body: { option } });
    const about = { label: "Vote", key: `${vote.vote} ${option}`, what: ["The vote for ", quoted(option)] };
    const own = ballot?.option === option ? badge("your vote", "good") : mayCast && action(about, cast);
    const bar = h("meter", { value: weight, max: total || 1, "aria-hidden": true });
    return h("li", { "aria-label": escaped(option) }, quoted(option), h("b", {}, weight), h("span", {}, own), bar);
  };
  const turnout = `${vote.ballots.length} of ${counted(weights.length, "voter")}`;
  const quorum = vote.quorum > 0 && ` · quorum of ${vote.quorum} ${vote.quorum_met ? "met" : "not met"}`;
  const exporting = () => save(pretty(vote), `vote-${vote.vote}.json`);
  return h(
    "div",
    { class: "vote" },
    h("h3", {}, quoted(vote.question)),
    h("ul", {}, vote.options.map(option)),
    h("p", {}, dim(turnout, quorum, !vote.closed && [" · closes ", when(vote.deadline)])),
    vote.closed && row(result(vote), vote.proof && button("Save the signed result", exporting)),
    disclosure("Ballots", () => [
      vote.ballots.map(showBallot),
      vote.uncounted.length > 0 && [h("p", { class: "warn" }, "Not counted:"), vote.uncounted.map(showBallot)],
    ]),
  );
}

/** @param {Tally} vote */
function result({ winner, quorum_met, ballots }) {
  if (winner !== null) return h("b", { class: "good" }, quoted(winner), " won.");
  const why = !quorum_met ? "the quorum was not met" : ballots.length === 0 ? "nobody voted" : "it is a tie";
  return h("b", { class: "warn" }, `No winner: ${why}.`);
}

/** @param {Ballot} ballot */
function showBallot({ voter, option, weight }) {
  return h("div", {}, member(voter), ": ", quoted(option), weight !== 1 && dim(` · weight ${weight}`));
}

/** @param {string} agent @param {Group} group */
export function openingForm(agent, { group, roster }) {
  const draft = (/** @type {string} */ name, first = "") => kept(`vote ${name} ${agent} ${group}`, first);
  const question = draft("question");
  const options = draft("options");
  const duration = draft("duration", "604800");
  const quorum = draft("quorum");
  const voters = roster.filter(({ role, state }) => role !== "reader" && state === "member").map(({ did }) => did);
  const number = (/** @type {Cell<string>} */ text) =>
    h("input", { ...bound(text), ...VERBATIM, inputMode: "numeric" });
  const fields = [
    field("Question", h("input", { ...bound(question), required: true })),
    field("Options", h("textarea", { ...bound(options), required: true, rows: 3 }), "one on each line"),
    field("Open for", select(duration, DURATIONS), "it closes sooner once all have voted"),
    field("Quorum", number(quorum), "optional, the weight that must be cast"),
    disclosure("Weights", () => voters.map((did) => field(member(did), number(draft(did, "1"))))),
  ];
  return form({ label: "Open the vote", isDeliberate: true }, fields, async () => {
    const body = {
      question: question.value,
      options: options.value.match(/\S(.*\S)?/g) ?? [],
      ttl: Number(duration.value),
      quorum: wholeNumber("The quorum", quorum.value || "0"),
      weights: Object.fromEntries(voters.map((did) => [did, wholeNumber("A weight", draft(did, "1").value)])),
    };
    await one(path`agents/${agent}/groups/${group}/votes`, { body });
    for (const text of [question, options, quorum]) text.set("");
    for (const did of voters) draft(did, "1").set("1");
    location.hash = threadLink(agent, group);
  });
}

/** @param {string} what @param {string} text */
function wholeNumber(what, text) {
  if (!/^\s*\d{1,15}\s*$/.test(text)) throw new Failure("invalid_input", `${what} must be a whole number.`);
  return Number(text);
}
