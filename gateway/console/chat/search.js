// The messages of all agents that have some words in them.

import { all, query } from "../core/api.js";
import { isGroup } from "../core/names.js";
import { useCell } from "../core/state.js";
import { once } from "../ui/content.js";
import { button } from "../ui/controls.js";
import { dim, empty, h, member, part, quoted, when, who } from "../ui/dom.js";
import { gist } from "./message.js";
import { asAgent, threadLink } from "./pane.js";

const PAGE = 30;
/** Shown before the first word that was found, and in all. */
const LEAD = 30;
const EXCERPT = 160;

/** By their ids. @typedef {Map<string, string | undefined>} GroupNames */

/** One page of results, newest first. It does not change once it is shown, and the next goes below it.
 * @param {{words: string, groupNames: GroupNames, before?: string}} props @returns {Child} */
export function Results({ words, groupNames, before }) {
  const wantsMore = useCell(false);
  const slim = (/** @type {Message} */ line) => ({ ...line, base64: undefined, text: excerpt(line, words) });
  const load = () => all(`history${query({ search: words, limit: PAGE, before })}`, slim);
  return once("", load, (/** @type {Message[]} */ found) => {
    if (found.length === 0) return !before && empty("No message has all of these words. Only whole words are found.");
    const next = wantsMore.value
      ? part(Results, { words, groupNames, before: found[0]?.cursor })
      : button("Older results", () => wantsMore.set(true));
    return [found.toReversed().map((line) => result(line, words, groupNames)), found.length === PAGE && next];
  });
}

/** @param {string} words */
function pattern(words) {
  const each = words.match(/[\p{L}\p{N}]+/gu) ?? ["$^"];
  return new RegExp(`(${each.join("|")})`, "iu");
}

/** @param {Message} line @param {string} words */
function excerpt(line, words) {
  const text = line.text ?? gist(line);
  const start = Math.max(0, text.search(pattern(words)) - LEAD);
  return (start > 0 ? "…" : "") + text.slice(start, start + EXCERPT);
}

/** @param {Message} line @param {string} words @param {GroupNames} groupNames */
function result(line, words, groupNames) {
  const { agent, id, with: other = "" } = line;
  const pieces = (line.text ?? "").split(pattern(words)).map((piece, at) => (at % 2 ? h("mark", {}, piece) : piece));
  const author = line.direction === "out" ? h("b", {}, "You") : member(line.from);
  const where = isGroup(other)
    ? [" in ", quoted(groupNames.get(other) ?? "a group")]
    : line.direction === "out" && [" to ", who(other)];
  return h(
    "a",
    { key: `${agent} ${id}`, href: threadLink(agent, other, id), class: "entry found" },
    h("span", { class: "name" }, author, where, " ", asAgent(agent)),
    dim(when(line.at)),
    h("span", { class: "gist" }, h("bdi", {}, pieces)),
  );
}
