// Which of an agent's skills a contact may call.

import { checkbox } from "../ui/controls.js";
import { h, listed, quoted } from "../ui/dom.js";

/** The rest of a sentence about a contact. @param {{skills: string[], all_skills?: boolean}} given */
export function rights({ skills, all_skills }) {
  if (all_skills) return "may write, and call every skill.";
  return skills.length > 0
    ? ["may write, and call ", listed(skills.map(quoted)), "."]
    : "may write, and call no skill.";
}

/** @param {string} legend @param {string[]} skills @param {Cell<SkillSet>} chosen */
export function skillChoice(legend, skills, chosen) {
  const { value } = chosen;
  const every = checkbox("Every skill, later ones too", {
    value: value === "all",
    set: (isOn) => chosen.set(isOn ? "all" : []),
  });
  const some = (/** @type {string[]} */ named) =>
    skills.map((skill) => {
      const without = named.filter((other) => other !== skill);
      const set = (/** @type {boolean} */ isOn) => chosen.set(isOn ? [...without, skill] : without);
      return checkbox(quoted(skill), { value: named.includes(skill), set });
    });
  return h("fieldset", {}, h("legend", {}, legend), every, value !== "all" && some(value));
}
