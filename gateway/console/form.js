// A form made from a JSON Schema. The schema is a peer's, so it may be anything. The called node
// does the checking, and what has no simple control is typed as JSON.

import { Failure } from "./api.js";
import { clipped, dim, field, h, quoted } from "./dom.js";
import { parse } from "./json.js";

const DEEPEST = 4;
const MOST_FIELDS = 100;

/** `read` gives undefined for what was left empty.
 * @typedef {{element: Child, read: () => unknown}} Control */
/** @typedef {{name: string, required: boolean, depth: number, root: any, budget: {left: number}}} Spot */

/** @param {unknown} schema @returns {Control} */
export function fromSchema(schema) {
  return control(schema, { name: "Request", required: true, depth: 0, root: schema, budget: { left: MOST_FIELDS } });
}

/** @param {string} name @param {boolean} required @param {Child} [hint] @returns {Control} */
export function asJson(name, required, hint) {
  const input = h("textarea", { required, rows: 3, spellcheck: "false" });
  return {
    element: field(quoted(name), input, ["JSON", hint && [", ", hint]]),
    read: () => readJson(name, input.value),
  };
}

/** @param {string} name @param {string} text */
function readJson(name, text) {
  try {
    return text.trim() === "" ? undefined : parse(text);
  } catch {
    throw new Failure("invalid_input", `${name} is not valid JSON`);
  }
}

/** It also takes 007, +5 and .5, which JSON does not. @param {string} name @param {string} text */
function readNumber(name, text) {
  if (text === "") return undefined;
  const parts = /^(?:\+|(-))?(?=\.?\d)0*(\d*)(?:\.|(\.\d+))?(e[+-]?\d+)?$/i.exec(text);
  if (!parts) throw new Failure("invalid_input", `${name} is not a number such as 1250 or -0.75`);
  const [, sign = "", whole, fraction = "", exponent = ""] = parts;
  return parse(`${sign}${whole || "0"}${fraction}${exponent}`);
}

/** Follows a reference, and takes "this or null" for this. @param {any} schema @param {any} root @returns {any} */
function plain(schema, root) {
  const kinds = Array.isArray(schema?.anyOf)
    ? schema.anyOf.filter((/** @type {any} */ kind) => kind?.type !== "null")
    : [];
  const only = kinds.length === 1 ? { ...schema, ...kinds[0] } : { ...schema };
  const steps = typeof only.$ref === "string" && only.$ref.startsWith("#/") ? only.$ref.split("/").slice(1) : null;
  const whole = { ...steps?.reduce((/** @type {any} */ at, /** @type {string} */ step) => at?.[step], root), ...only };
  const types = [whole.type].flat().filter((type) => type !== "null");
  return { ...whole, type: types.length === 1 ? types[0] : undefined };
}

/** @param {unknown} given @param {Spot} spot @returns {Control} */
function control(given, spot) {
  const [schema, { name, required }] = [plain(given, spot.root), spot];
  const about = typeof schema.description === "string" && quoted(clipped(schema.description, 300));
  const fallback = "default" in schema && [", by default ", quoted(clipped(JSON.stringify(schema.default), 100))];
  const hint = required ? about : ["optional", fallback, about && [", ", about]];
  const labelled = (/** @type {HTMLElement} */ input, /** @type {() => unknown} */ read) => ({
    element: field(quoted(name), input, hint),
    read,
  });
  const choices = schema.type === "boolean" ? [true, false] : schema.enum;
  if (Array.isArray(choices) && choices.length <= MOST_FIELDS) {
    const options = choices.map((choice, at) =>
      h("option", { value: at }, typeof choice === "string" ? choice : JSON.stringify(choice)),
    );
    const select = h("select", { required }, h("option", { value: "" }), options);
    return labelled(select, () => (select.value === "" ? undefined : choices[Number(select.value)]));
  }
  if (schema.type === "string") {
    const input = h("input", { required: required && schema.minLength > 0 });
    return labelled(input, () => input.value || (required ? "" : undefined));
  }
  if (schema.type === "number" || schema.type === "integer") {
    // A number input would round what it holds at a turn of the wheel, and drop a typed comma.
    const input = h("input", { required, spellcheck: "false", autocapitalize: "off" });
    return labelled(input, () => readNumber(name, input.value.trim()));
  }
  const properties = schema.properties instanceof Object ? Object.entries(schema.properties) : null;
  const needed = Array.isArray(schema.required) ? schema.required : [];
  const isOpen = schema.additionalProperties || needed.some((/** @type {string} */ name) => !schema.properties?.[name]);
  if (!properties || isOpen || spot.depth >= DEEPEST || properties.length > spot.budget.left)
    return asJson(name, required, hint);
  spot.budget.left -= properties.length;
  return group(properties, needed, spot);
}

/** @param {[string, unknown][]} properties @param {unknown[]} needed @param {Spot} spot @returns {Control} */
function group(properties, needed, spot) {
  const rank = (/** @type {[string, unknown]} */ [name]) => (needed.includes(name) ? 0 : 1);
  const parts = properties
    .toSorted((a, b) => rank(a) - rank(b))
    .map(([name, schema]) => {
      const required = spot.required && needed.includes(name);
      return { name, ...control(schema, { ...spot, name, required, depth: spot.depth + 1 }) };
    });
  const elements = parts.length > 0 ? parts.map((part) => part.element) : h("p", {}, dim("It takes no fields."));
  return {
    element:
      spot.depth === 0
        ? elements
        : h(
            "fieldset",
            {},
            h(
              "legend",
              {},
              quoted(spot.name),
              !spot.required && needed.length > 0 && dim(" · if given, it needs ", quoted(needed.join(", "))),
            ),
            elements,
          ),
    read() {
      const given = parts.map(({ name, read }) => [name, read()]).filter(([, value]) => value !== undefined);
      return given.length > 0 || spot.required ? Object.fromEntries(given) : undefined;
    },
  };
}
