// One caller that was turned away: what it wanted, why it was refused, and what would let it in.

import { one, path } from "../core/api.js";
import { useLive } from "../core/live.js";
import { copyable, loaded } from "../ui/content.js";
import { badge, dim, facts, h, item, quoted, row, when, who } from "../ui/dom.js";
import { counted } from "../ui/words.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";

/** @type {Record<string, string>} */
const REASONS = {
  revoked: "Its key has been revoked.",
  rate_limited: "It calls faster than its rule allows.",
  budget_exhausted: "It has used up what it may spend.",
};
/** The node's refusal by the rules. It does not say which rule, since the caller must not learn that. */
const BY_RULES = /^the agent does not allow /;
/** The caller chose the skill's name, so a command is offered only if a shell would find nothing else in it. */
const ADVICE = /^[^`]*`keryx agent allow \S+ (did:key:\w+ --skills \w[\w.,:-]*)`$/;
/** The node says this of any caller that has shown no credential, even of one that it has just refused. */
const UNSEEN = "it has not called lately";

/** Each explanation may need the network, so they take turns and leave the page its other connections.
 * @type {Promise<unknown>} */
let queue = Promise.resolve();

/** @param {string} agent @param {string} caller @param {string | null} skill @returns {Promise<Explanation>} */
export function explanation(agent, caller, skill) {
  return one(path`agents/${agent}/explain`, { body: { caller, skill } });
}

/** @param {{refusal: Refusal}} props */
export function Refused({ refusal }) {
  const { agent, caller, skill, error, at, count } = refusal;
  const isByRules = error.code === "refused" && BY_RULES.test(error.message);
  const live = useExplanation(refusal, isByRules);
  const other = [REASONS[error.code], h("div", {}, dim(quoted(error.message)))];
  return item(
    "",
    row(who(caller), badge(error.code, "bad")),
    facts({
      Wanted:
        skill === null
          ? `to write to ${agent}, or to read its card`
          : ["the skill ", h("b", {}, quoted(skill)), ` of ${agent}`],
      When: [when(at), ` · ${counted(count, "time")}`],
      Reason: isByRules ? loaded(live, (found) => found && verdict(found)) : other,
      "To let it in": live.data?.rule === null && command(refusal),
    }),
  );
}

/** @param {Refusal} refusal @param {boolean} isWanted @returns {Live<Explanation | null>} */
function useExplanation({ agent, caller, skill, at }, isWanted) {
  const isShown = useRef(true);
  useLayoutEffect(
    () => () => {
      isShown.current = false;
    },
    [],
  );
  const load = () => {
    const turn = queue.then(() => (isWanted && isShown.current ? explanation(agent, caller, skill) : null));
    queue = turn.catch(() => {});
    return turn;
  };
  return useLive(at, load, () => true);
}

/** By the rules as they are now. @param {Explanation} explanation */
function verdict({ allowed, rule, reason, notes }) {
  const lead = allowed ? "It would now be let in: " : rule === null ? "It is not let in: " : "A rule keeps it out: ";
  const relevant = notes.filter((note) => !note.startsWith(UNSEEN));
  return [lead, quoted(reason), ".", relevant.map((note) => h("div", {}, dim(quoted(note))))];
}

/** The node's own advice, which keeps the caller's other skills. It hides the agent's name from a stranger.
 * @param {Refusal} refusal */
function command({ agent, skill, error }) {
  // As an argument, these would stand for other skills than the one that was wanted.
  if (skill === "all" || skill?.includes(",")) return null;
  const rest = error.message.match(ADVICE)?.[1];
  return rest && copyable(`keryx agent allow ${agent} ${rest}`, "the command");
}
