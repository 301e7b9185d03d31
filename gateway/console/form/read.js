// From what has been entered to a value, or to everything that is wrong with it.

import { parse } from "../core/json.js";
import { fault } from "./limits.js";

/** @typedef {import("./shape.js").Shape} Shape */
/** @typedef {import("./shape.js").Entry} Entry */
/** Where a field is: names, and places in lists from 1. @typedef {(string | number)[]} Trail */
/** @typedef {{trail: Trail, text: string}} Problem */

/** @typedef {import("./patterns.js").Check} Check */
/** @typedef {{problems: Problem[], isMismatch: import("./limits.js").IsMismatch}} Reading */

/** `checks` are the patterns that the value must fit. Those in `mismatches` count as problems.
 * @param {Shape} shape @param {Entry} entry @param {Check[]} [mismatches] */
export function readForm(shape, entry, mismatches = []) {
  /** @type {Problem[]} */
  const problems = [];
  /** @type {Check[]} */
  const checks = [];
  const isMismatch = (/** @type {Check} */ check) => {
    checks.push(check);
    return mismatches.some(({ pattern, text }) => pattern === check.pattern && text === check.text);
  };
  return { value: read(shape, entry, true, [], { problems, isMismatch }), problems, checks };
}

/** Gives undefined for what was left empty.
 * @param {Shape} shape @param {Entry} entry @param {boolean} isRequired @param {Trail} trail
 * @param {Reading} reading @returns {unknown} */
function read(shape, entry, isRequired, trail, reading) {
  const fail = (/** @type {string} */ text) => void reading.problems.push({ trail, text });
  if (entry.isNull && shape.isNullable) return null;
  if (isBlank(shape, entry)) {
    if (!isRequired) return undefined;
    if (shape.kind !== "object" && shape.kind !== "list") return fail("is required");
  }
  const text = entry.text ?? "";
  let value;
  switch (shape.kind) {
    case "text":
      value = text;
      break;
    case "number":
      value = readNumber(text.trim());
      if (value === undefined) return fail("is not a number such as 1250 or -0.75");
      break;
    case "choice":
      return shape.choices.find((choice) => JSON.stringify(choice.value) === text)?.value;
    case "json":
      try {
        return parse(text);
      } catch {
        return fail("is not valid JSON");
      }
    case "list":
      value = (entry.items ?? []).map((item, at) => read(shape.item, item, true, [...trail, at + 1], reading));
      break;
    case "object": {
      const fields = shape.properties.map(({ name, isRequired, shape }) => [
        name,
        read(shape, entry.fields?.[`.${name}`] ?? {}, isRequired, [...trail, name], reading),
      ]);
      return Object.fromEntries(fields.filter(([, value]) => value !== undefined));
    }
  }
  const wrong = fault(shape, value, reading.isMismatch);
  if (wrong) fail(wrong);
  return value;
}

/** @param {Shape} shape @param {Entry} entry @returns {boolean} */
function isBlank(shape, entry) {
  if (entry.isNull && shape.isNullable) return false;
  switch (shape.kind) {
    case "object":
      return shape.properties.every(({ name, shape }) => isBlank(shape, entry.fields?.[`.${name}`] ?? {}));
    case "list":
      return !entry.items?.length;
    case "choice":
      return !shape.choices.some((choice) => JSON.stringify(choice.value) === entry.text);
    case "text":
      return !entry.text;
    default:
      return !entry.text?.trim();
  }
}

/** It also takes 007, +5 and .5, which JSON does not. @param {string} text */
function readNumber(text) {
  const parts = /^(?:\+|(-))?(?=\.?\d)0*(\d*)(?:\.|(\.\d+))?(e[+-]?\d+)?$/i.exec(text);
  if (!parts) return undefined;
  const [, sign = "", whole, fraction = "", exponent = ""] = parts;
  return parse(`${sign}${whole || "0"}${fraction}${exponent}`);
}
