// Finding an agent, and trying one of its skills.

import { ownSkills } from "./agents.js";
import { lines, list, one, path } from "./api.js";
import { code, counted, dim, empty, field, fill, h, json, quoted, row, section } from "./dom.js";
import { asJson, fromSchema } from "./form.js";
import { action, disclosure, form } from "./live.js";
import { who } from "./names.js";

/** Of a stream, only the latest are kept on the page. */
const MOST_REPLIES = 100;

/** @param {Place} place */
export function calls({ agent, signal }) {
  const chosen = h("div", { tabindex: -1 });
  const open = async (/** @type {string} */ address) => {
    fill(chosen, describe({ agent, signal }, await one(path`agents/${agent}/cards/${address}`, { signal })));
    chosen.focus();
  };
  const words = h("input", { required: true, type: "search", autocapitalize: "off" });
  const search = form("Search", field("Words, a DID or a nickname", words), async (outcome) => {
    const text = words.value.trim();
    const isNickname = (await list("nicknames").catch(() => [])).some(({ name }) => name === text);
    if (isNickname || /\b(did|wba):/.test(text)) return open(text);
    fill(outcome, matches(await list(path`search?q=${text}`, { signal }), open));
  });
  return [section("Find an agent", search), chosen];
}

/** @param {Match[]} all @param {(did: string) => Promise<void>} open */
function matches(all, open) {
  if (all.length === 0) {
    return empty("No agent matches. Search finds only those that allow anyone; enter any other's DID.");
  }
  return all.slice(0, 20).map(({ did, name, skills, description }) => {
    const button = h(
      "div",
      { class: "push" },
      action("Try it", did, () => open(did)),
    );
    const title = row(h("h3", {}, quoted(name)), dim(quoted(skills.join(", "))), button);
    return h("article", {}, title, h("p", {}, quoted(description)), who(did));
  });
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
  const schema = disclosure("Schema", skill.name, async () => json(skill.input));
  return form("Call", [h("p", {}, quoted(skill.description)), request.element, schema], async (outcome) => {
    const body = { to, skill: skill.name, request: request.read() };
    for await (const answer of lines(path`agents/${agent}/calls`, { body, signal })) {
      outcome.append(reply(answer));
      if (outcome.childElementCount > MOST_REPLIES) outcome.firstChild?.remove();
    }
    if (!outcome.hasChildNodes()) outcome.append(empty("The stream ended with no reply."));
  });
}

/** @param {Answer} answer */
function reply({ result, answered_by, model_calls, path, negotiated }) {
  const how = `Answered by a ${answered_by}, ${counted(model_calls, "model call")}, path ${path}`;
  return h("div", {}, json(result), dim(how, negotiated && ", negotiated just now"));
}
