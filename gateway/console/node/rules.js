// Whom an agent lets in and keeps out, as its rules stand now.

import { dim, h, listed, quoted, when, who } from "../ui/dom.js";

/** @type {Record<string, string>} */
const SOURCES = { program: "by its program", contact: "as a contact", file: "by its policy file" };

/** Without those that carry another protocol. @param {Card} card */
export function ownSkills(card) {
  return card.skills.filter((skill) => !skill.name.startsWith("keryx."));
}

/** Deny beats allow, so what a denial takes away is not listed as let in. @param {AgentInfo} agent */
export function letsIn({ access, hears_strangers }) {
  const now = Date.now();
  const current = access.filter((rule) => rule.until === null || Date.parse(rule.until) > now);
  const hasBegun = (/** @type {Rule} */ rule) => rule.from === null || Date.parse(rule.from) <= now;
  const denials = current.filter((rule) => !rule.allow);
  /** @type {Rule[]} */
  const strangers = [{ who: "anyone", allow: true, skills: [], source: "operator", from: null, until: null }];
  const isOpen = current.some((rule) => rule.allow && rule.who === "anyone" && hasBegun(rule));
  const grants = [...current.filter((rule) => rule.allow), ...(hears_strangers && !isOpen ? strangers : [])];
  const allowed = grants.map((rule) => grant(rule, denials.filter(hasBegun))).filter(Boolean);
  return {
    "Lets in": allowed.length > 0 ? allowed : dim("nobody"),
    "Keeps out": denials.map((rule) =>
      line(rule, rule.skills === "all" ? "altogether" : ["from ", names(rule.skills)]),
    ),
  };
}

/** @param {Rule} rule @param {Rule[]} denials */
function grant(rule, denials) {
  const own = denials.filter((denial) => denial.who === rule.who || denial.who === "anyone");
  if (own.some((denial) => denial.skills === "all")) return null;
  const barred = own.flatMap((denial) => denial.skills);
  // A DID may have a domain or a role that is not known until it calls.
  const isDid = (/** @type {Rule} */ { who }) => who.startsWith("did:key:");
  const mayOverlap = denials.some((denial) => !own.includes(denial) && !(isDid(denial) && isDid(rule)));
  const proviso = mayOverlap && ", unless kept out below";
  if (rule.skills === "all")
    return line(rule, ["to all skills", barred.length > 0 && [" but ", names(barred)], proviso]);
  const left = rule.skills.filter((skill) => !barred.includes(skill));
  return line(rule, [left.length > 0 ? ["to ", names(left)] : "with messages only", proviso]);
}

/** @param {Rule} rule @param {Child} extent */
function line(rule, extent) {
  const isRemoved = !rule.allow && rule.source === "contact";
  const source = isRemoved ? "as a removed contact" : SOURCES[rule.source];
  const period = [rule.from && [" from ", when(rule.from)], rule.until && [" until ", when(rule.until)]];
  return h("div", {}, who(rule.who), " ", extent, period, source && dim(" · ", source));
}

/** @param {string[]} skills */
function names(skills) {
  return listed([...new Set(skills)].map(quoted));
}
