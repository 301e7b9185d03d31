// Finding an agent, and calling one of its skills.

import { one, page, path } from "../core/api.js";
import { findAddress, nameOf } from "../core/names.js";
import { acting } from "../core/node.js";
import { cell, kept } from "../core/state.js";
import { SchemaForm } from "../form/view.js";
import { ownSkills } from "../node/rules.js";
import { actAs, action, bound, checkbox, field, form, select, VERBATIM } from "../ui/controls.js";
import { badge, code, columns, dim, empty, h, item, more, part, quoted, row, section, who } from "../ui/dom.js";
import { ShownRun } from "./run.js";
import { runs, start } from "./runs.js";

const MOST_MATCHES = 20;
/** @type {[string, string][]} */
const WAITS = [
  ["30", "30 seconds"],
  ["300", "5 minutes"],
  ["3600", "1 hour"],
  ["86400", "1 day"],
  ["604800", "7 days"],
];

const words = kept("call words", "");
const matches = cell(/** @type {Page<Match> | null} */ (null));
/** A card has only what the agent that read it may call. */
const chosen = kept("call card", /** @type {{agent: string, address: string, card: Card} | null} */ (null));
let choosing = new AbortController();

export function Calls() {
  const input = h("input", { ...bound(words), ...VERBATIM, required: true, type: "search" });
  const finder = form({ label: "Search" }, field("Words, a DID or a nickname", input), search);
  const shown = runs().map((run) => part(ShownRun, { key: run.id, run, isLast: run === runs().at(-1) }));
  const calls = shown.length > 0 ? shown : empty("Calls appear here, and go on while you look elsewhere.");
  return columns(
    h("div", {}, section("Find an agent", actAs(), finder, matches.value && showMatches(matches.value)), describe()),
    section("Calls", calls),
  );
}

/** Reads an agent's card. The earlier form goes at once, and its late card is dropped, so that no call goes to
 * the wrong agent. @param {string} address */
export async function choose(address) {
  choosing.abort();
  choosing = new AbortController();
  const { signal } = choosing;
  const agent = acting.value;
  chosen.set(null);
  try {
    const card = await one(path`agents/${agent}/cards/${address}`, { signal });
    if (signal.aborted) return;
    chosen.set({ agent, address, card });
    matches.set(null);
  } catch (error) {
    if (!signal.aborted) throw error;
  }
}

async function search() {
  const address = findAddress(words.value);
  matches.set(null);
  if (address) return choose(address);
  matches.set(await page(path`search?q=${words.value.trim()}`, { most: MOST_MATCHES }));
}

/** @param {Page<Match>} all */
function showMatches(all) {
  if (all.items.length === 0) {
    return empty("No agent matches. Search finds only those that allow anyone; enter any other's DID.");
  }
  const found = all.items.map(({ did, name, skills, description, online }) => {
    const what = ["Reading the card of ", who(did)];
    const open = action({ label: "Try it", key: did, what, look: "small push" }, () => choose(did));
    const title = row(
      h("h3", {}, quoted(name)),
      dim(quoted(skills.join(", "))),
      online === false && dim("offline"),
      open,
    );
    return item(did, title, h("p", {}, quoted(description)), who(did));
  });
  return [found, more(all, "A more exact sentence puts the right one first.")];
}

function describe() {
  if (!chosen.value) return null;
  const { agent, address, card } = chosen.value;
  const about = [
    row(h("h3", {}, quoted(card.name)), dim(nameOf(card.did) !== card.name && nameOf(card.did), " ", code(card.did))),
    h("p", {}, quoted(card.description)),
  ];
  if (agent !== acting.value) {
    const again = action({ label: `Read its card as ${acting.value}`, key: address }, () => choose(address));
    return section("Request", about, again);
  }
  const skills = ownSkills(card);
  const name = kept(`call skill ${card.did}`, "");
  const skill = skills.find((skill) => skill.name === name.value) ?? skills[0];
  if (!skill) {
    return section(
      "Request",
      about,
      empty("It has no typed skills. Try ", code("keryx ask"), ", or send it a message."),
    );
  }
  const names = skills.map(({ name }) => /** @type {[string, string]} */ ([name, name]));
  const choice = field("Skill", select({ value: skill.name, set: name.set }, names));
  return section("Request", about, choice, requestForm(agent, card.did, skill));
}

/** @param {string} agent @param {string} to @param {Skill} skill */
function requestForm(agent, to, skill) {
  const draft = `${to} ${skill.name}`;
  // A person seldom answers within 30 seconds.
  const wait = kept(`call wait ${draft}`, skill.approval ? "3600" : "30");
  const isDurable = kept(`call durable ${draft}`, false);
  const extra = [
    field("Wait for up to", select(wait, WAITS)),
    checkbox(["Durable", dim(" · it reaches an agent that is offline, and outlasts a restart")], isDurable),
  ];
  const submit = async (/** @type {unknown} */ request) => {
    await start({ agent, to, skill, request, seconds: Number(wait.value), isDurable: isDurable.value });
    document.querySelector(".columns > :last-child article")?.scrollIntoView({ block: "nearest" });
  };
  return [
    h("p", {}, skill.approval && [badge("needs approval", "warn"), " "], quoted(skill.description)),
    part(SchemaForm, { key: draft, schema: skill.input, draft, name: "Request", label: "Call", extra, submit }),
  ];
}
