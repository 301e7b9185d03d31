// Finding an agent, and trying one of its skills.

import { ownSkills } from "./agents.js";
import { lines, one, page, path } from "./api.js";
import { action, disclosure, form, longText } from "./controls.js";
import { block, code, counted, dim, empty, field, fill, h, more, pretty, quoted, row, section } from "./dom.js";
import { asJson, fromSchema } from "./form.js";
import { who } from "./names.js";
import { steadyButton } from "./steady.js";

const MOST_MATCHES = 20;
/** Of a stream, only the latest replies are kept on the page. */
const MOST_REPLIES = 100;
const MOST_CHARACTERS = 8_000_000;

/** @param {Place} place */
export function calls({ agent, signal }) {
  const chosen = h("div", { tabindex: -1 });
  let choice = new AbortController();
  // The earlier agent's form goes at once, and its late card is dropped, so that no call goes to the wrong one.
  const open = async (/** @type {string} */ address) => {
    choice.abort();
    choice = new AbortController();
    const current = AbortSignal.any([signal, choice.signal]);
    fill(chosen);
    try {
      const card = await one(path`agents/${agent}/cards/${address}`, { signal: current });
      if (current.aborted) return;
      fill(chosen, describe({ agent, signal: current }, card));
      chosen.focus();
    } catch (error) {
      if (!current.aborted) throw error;
    }
  };
  const words = h("input", { required: true, type: "search", autocapitalize: "off" });
  const search = form("Search", field("Words, a DID or a nickname", words), async (outcome) => {
    const text = words.value.trim();
    const nicknames = await page("nicknames", { only: ({ name }) => name === text }).catch(() => null);
    if (nicknames?.items.length || /\b(did|wba):/.test(text)) return open(text);
    fill(outcome, matches(await page(path`search?q=${text}`, { signal, most: MOST_MATCHES }), open));
  });
  return [section("Find an agent", search), chosen];
}

/** @param {Page<Match>} all @param {(did: string) => Promise<void>} open */
function matches(all, open) {
  if (all.items.length === 0) {
    return empty("No agent matches. Search finds only those that allow anyone; enter any other's DID.");
  }
  const found = all.items.map(({ did, name, skills, description }) => {
    const what = ["Reading the card of ", who(did)];
    const button = action({ label: "Try it", key: did, what, look: "small push" }, () => open(did));
    const title = row(h("h3", {}, quoted(name)), dim(quoted(skills.join(", "))), button);
    return h("article", {}, title, h("p", {}, quoted(description)), who(did));
  });
  return [found, more(all, "More words find fewer.")];
}

/** @param {Place} place @param {Card} card */
function describe(place, card) {
  const skills = ownSkills(card);
  const about = [row(h("h3", {}, quoted(card.name)), who(card.did)), h("p", {}, quoted(card.description))];
  if (skills.length === 0) {
    return section("Call", about, empty("It has no typed skills. Try ", code("keryx ask"), ", or send it a message."));
  }
  const choice = h(
    "select",
    {},
    skills.map((skill) => h("option", {}, skill.name)),
  );
  const [raw, holder] = [h("input", { type: "checkbox" }), h("div")];
  let running = new AbortController();
  const show = () => {
    running.abort();
    running = new AbortController();
    const signal = AbortSignal.any([place.signal, running.signal]);
    const skill = skills[choice.selectedIndex];
    fill(holder, skill && trial({ ...place, signal }, card.did, skill, raw.checked));
  };
  for (const control of [choice, raw]) control.addEventListener("change", show);
  show();
  return section("Call", about, field("Skill", choice), h("label", { class: "row" }, raw, "Write it as JSON"), holder);
}

/** @param {Place} place @param {string} to @param {Skill} skill @param {boolean} raw */
function trial({ agent, signal }, to, skill, raw) {
  const request = raw ? asJson("Request", true) : fromSchema(skill.input);
  const schema = disclosure("Schema", skill.name, async () => block(pretty(skill.input)));
  return form("Call", [h("p", {}, quoted(skill.description)), request.element, schema], async (outcome) => {
    const body = { to, skill: skill.name, request: request.read() };
    const stop = new AbortController();
    const answers = lines(path`agents/${agent}/calls`, { body, signal: AbortSignal.any([signal, stop.signal]) });
    await showReplies(outcome, skill.stream, answers, () => stop.abort());
  });
}

/** Below a stream's replies stands whether it goes on, is complete, or was cut off.
 * @param {HTMLElement} outcome @param {boolean} isStream @param {ReturnType<typeof lines>} answers
 * @param {() => void} stop */
async function showReplies(outcome, isStream, answers, stop) {
  const dropped = h("p", { class: "warn" });
  const replies = h("div");
  const state = h("p", { role: "status" }, "Waiting for a reply…");
  const running = h("p", {}, steadyButton({ class: "small" }, "Stop", stop));
  fill(outcome, running, dropped, replies, state);
  /** @type {number[]} */
  const lengths = [];
  let count = 0;
  const total = () => (count === 1 ? "1 reply" : `${count.toLocaleString("en")} replies`);
  try {
    for await (const { item, length } of answers) {
      count += 1;
      replies.append(reply(item));
      lengths.push(length);
      while (
        lengths.length > MOST_REPLIES ||
        (lengths.length > 1 && lengths.reduce((a, b) => a + b) > MOST_CHARACTERS)
      ) {
        lengths.shift();
        replies.firstChild?.remove();
        fill(dropped, `Only the last ${lengths.length} are shown. `, code("keryx call"), " prints all.");
      }
      fill(state, `${total()} so far…`);
    }
    fill(state, isStream && h("span", { class: "good" }, `The stream is complete, with ${total()}.`));
  } catch (error) {
    fill(state, count > 0 && h("span", { class: "bad" }, `The stream was cut off after ${total()}.`));
    throw error;
  } finally {
    running.remove();
  }
}

/** @param {Answer} answer */
function reply({ result, answered_by, model_calls, path, negotiated }) {
  const how = `Answered by a ${answered_by}, ${counted(model_calls, "model call")}, path ${path}`;
  return h("div", {}, longText(pretty(result), crypto.randomUUID()), dim(how, negotiated && ", negotiated just now"));
}
