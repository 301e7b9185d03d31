// A schema's limits: in words for the form, and as checks of a value. The node checks the rest.
//
// A `pattern` is not run here, but by patterns.js.

import { clipped, counted } from "../ui/words.js";

/** A hint is read at a glance. */
const LONGEST_HINT = 100;

/** `isBroken` gets the limit as a float, so it lets through what only rounding would fail.
 * @typedef {{says: (limit: any) => string, isBroken: (value: any, limit: number) => boolean}} Limit */
/** @type {Record<string, Record<string, Limit>>} */
const LIMITS = {
  number: {
    minimum: { says: (limit) => `at least ${limit}`, isBroken: (value, limit) => value < limit },
    exclusiveMinimum: {
      says: (limit) => `more than ${limit}`,
      isBroken: (value, limit) => value < limit || value === limit,
    },
    maximum: { says: (limit) => `at most ${limit}`, isBroken: (value, limit) => value > limit },
    exclusiveMaximum: {
      says: (limit) => `less than ${limit}`,
      isBroken: (value, limit) => value > limit || value === limit,
    },
    multipleOf: {
      says: (limit) => `a multiple of ${limit}`,
      isBroken: (value, limit) => Number.isSafeInteger(value) && Number.isSafeInteger(limit) && value % limit !== 0,
    },
  },
  text: {
    minLength: {
      says: (limit) => `at least ${counted(+limit, "character")} long`,
      isBroken: (value, limit) => [...value].length < limit,
    },
    maxLength: {
      says: (limit) => `at most ${counted(+limit, "character")} long`,
      isBroken: (value, limit) => [...value].length > limit,
    },
  },
  list: {
    minItems: {
      says: (limit) => `at least ${counted(+limit, "item")} long`,
      isBroken: (value, limit) => value.length < limit,
    },
    maxItems: {
      says: (limit) => `at most ${counted(+limit, "item")} long`,
      isBroken: (value, limit) => value.length > limit,
    },
  },
};

/** @param {import("./shape.js").Shape} shape */
function limitsOf({ kind, schema }) {
  const given = Object.entries(LIMITS[kind] ?? {}).filter(([name]) => isNumber(schema[name]));
  return given.map(([name, { says, isBroken }]) => ({
    text: clipped(says(schema[name]), LONGEST_HINT),
    isBrokenBy: (/** @type {unknown} */ value) => isBroken(value, Number(schema[name])),
  }));
}

/** A number that keeps its digits is an object. @param {unknown} value */
function isNumber(value) {
  return (
    typeof value === "number" || (value instanceof Object && "toJSON" in value && value.toJSON instanceof Function)
  );
}

/** @param {import("./shape.js").Shape} shape */
export function hints(shape) {
  const { kind, schema } = shape;
  const brief = (/** @type {string} */ text) => clipped(text, LONGEST_HINT);
  return [
    kind === "json" && "JSON",
    kind === "number" && (schema.type === "integer" ? "a whole number" : "a number"),
    typeof schema.format === "string" && kind === "text" && brief(schema.format),
    ...limitsOf(shape).map(({ text }) => text),
    schema.uniqueItems === true && "each item once",
    typeof schema.pattern === "string" && `matching ${brief(schema.pattern)}`,
    "default" in schema && `by default ${brief(JSON.stringify(schema.default))}`,
    schema.deprecated === true && "deprecated",
  ].filter((hint) => typeof hint === "string");
}

/** @typedef {(check: import("./patterns.js").Check) => boolean} IsMismatch */

/** What is wrong with a value, if anything is.
 * @param {import("./shape.js").Shape} shape @param {any} value @param {IsMismatch} isMismatch */
export function fault(shape, value, isMismatch) {
  const { kind, schema } = shape;
  const broken = limitsOf(shape).filter(({ isBrokenBy }) => isBrokenBy(value));
  const needs = broken.map(({ text }) => text);
  if (kind === "number" && schema.type === "integer" && Math.abs(value % 1) > 0) needs.unshift("a whole number");
  if (kind === "list" && schema.uniqueItems === true) {
    const distinct = new Set(value.map((/** @type {unknown} */ item) => JSON.stringify(item)));
    if (distinct.size < value.length) needs.push("without repeats");
  }
  if (kind === "text" && typeof schema.pattern === "string" && isMismatch({ pattern: schema.pattern, text: value })) {
    needs.push(`text that matches ${clipped(schema.pattern, LONGEST_HINT)}`);
  }
  return needs.length > 0 ? `must be ${needs.join(" and ")}` : null;
}
