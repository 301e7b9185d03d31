// Which controls a JSON Schema needs. The schema is a peer's, so it may be anything, and the work on it is
// bounded. What has no simple control is typed as JSON.

/** Deeper forms are harder to read than their JSON. */
const DEEPEST = 5;
const MOST_FIELDS = 100;
const MOST_CHOICES = 300;
/** References that lead to references, or round in a circle. */
const MOST_STEPS = 8;

/** @typedef {{value: unknown, label: string}} Choice */
/** @typedef {{name: string, isRequired: boolean, shape: Shape}} Property */
/** @typedef {{schema: Record<string, any>, isNullable: boolean} & (
 *   | {kind: "text" | "number" | "json"}
 *   | {kind: "choice", choices: Choice[]}
 *   | {kind: "list", item: Shape}
 *   | {kind: "object", properties: Property[]}
 * )} Shape */
/** What has been entered for a shape. A field is under its name after a dot, so that no name is special.
 * @typedef {{text?: string, isNull?: boolean, items?: Entry[], fields?: Record<string, Entry>}} Entry */

/** @type {Shape} */
export const ANY_JSON = { kind: "json", schema: {}, isNullable: false };

/** @param {unknown} root */
export function shapeOf(root) {
  let fieldsLeft = MOST_FIELDS;
  /** @param {unknown} given @param {number} depth @returns {Shape} */
  const build = (given, depth) => {
    const { schema, isNullable } = resolve(given, root);
    const common = { schema, isNullable };
    const choices = choicesOf(schema);
    if (choices) return { schema, kind: "choice", choices: withNull(choices, isNullable), isNullable: false };
    if (schema.type === "string") return { ...common, kind: "text" };
    if (schema.type === "number" || schema.type === "integer") return { ...common, kind: "number" };
    const asJson = /** @type {Shape} */ ({ schema, kind: "json", isNullable: false });
    if (depth >= DEEPEST || schema.anyOf || schema.oneOf || schema.allOf) return asJson;
    if (schema.type === "array" && !schema.prefixItems && !Array.isArray(schema.items)) {
      return { ...common, kind: "list", item: build(schema.items, depth + 1) };
    }
    const fields = fieldsOf(schema);
    if (!fields || fields.length > fieldsLeft) return asJson;
    fieldsLeft -= fields.length;
    const properties = fields.map(({ name, isRequired }) => ({
      name,
      isRequired,
      shape: build(schema.properties[name], depth + 1),
    }));
    return { ...common, kind: "object", properties };
  };
  return build(root, 0);
}

/** Follows references, and takes "this or null" for this. @param {unknown} given @param {unknown} root */
function resolve(given, root) {
  let schema = fieldsIn(given);
  let isNullable = false;
  for (let step = 0; step < MOST_STEPS; step++) {
    const { $ref, ...withoutReference } = schema;
    const keyword = ["anyOf", "oneOf", "allOf"].find((name) => Array.isArray(schema[name])) ?? "";
    const { [keyword]: branches = [], ...withoutBranches } = schema;
    const others = keyword ? branches.filter((/** @type {any} */ branch) => branch?.type !== "null") : [];
    if (typeof $ref === "string") {
      schema = { ...fieldsIn(pointedTo($ref, root)), ...withoutReference };
    } else if (others.length === 1) {
      isNullable ||= branches.length > 1;
      schema = { ...fieldsIn(others[0]), ...withoutBranches };
    } else {
      break;
    }
  }
  const types = [schema.type].flat();
  const others = types.filter((type) => type !== "null");
  const type = others.length === 0 ? "null" : others.length === 1 ? others[0] : undefined;
  return {
    schema: /** @type {Record<string, any>} */ ({ ...schema, type }),
    isNullable: isNullable || types.includes("null"),
  };
}

/** @param {unknown} value @returns {Record<string, any>} */
function fieldsIn(value) {
  return value instanceof Object && !Array.isArray(value) ? value : {};
}

/** @param {string} reference @param {any} root */
function pointedTo(reference, root) {
  const [start, ...steps] = reference.split("/");
  if (start !== "#") return undefined;
  return steps.reduce((at, step) => at?.[step.replaceAll("~1", "/").replaceAll("~0", "~")], root);
}

/** @param {Record<string, any>} schema @returns {Choice[] | null} */
function choicesOf(schema) {
  const choice = (/** @type {unknown} */ value, /** @type {unknown} */ title = value) => ({
    value,
    label: typeof title === "string" && title !== "" ? title : JSON.stringify(value),
  });
  const fits = (/** @type {unknown} */ list) => Array.isArray(list) && list.length <= MOST_CHOICES;
  if ("const" in schema) return [choice(schema.const)];
  if (fits(schema.enum)) return schema.enum.map((/** @type {unknown} */ value) => choice(value));
  if (schema.type === "boolean") return [choice(true, "Yes"), choice(false, "No")];
  if (schema.type === "null") return [choice(null)];
  const branches = schema.oneOf ?? schema.anyOf;
  if (!fits(branches) || !branches.every((/** @type {unknown} */ branch) => "const" in fieldsIn(branch))) return null;
  return branches.map((/** @type {any} */ branch) => choice(branch.const, branch.title));
}

/** @param {Choice[]} choices @param {boolean} isNullable */
function withNull(choices, isNullable) {
  const lacksNull = isNullable && !choices.some(({ value }) => value === null);
  return lacksNull ? [...choices, { value: null, label: "null" }] : choices;
}

/** The required ones first. There are none if the object may need others than it names.
 * @param {Record<string, any>} schema */
function fieldsOf(schema) {
  if (!(schema.properties instanceof Object) || schema.additionalProperties || schema.patternProperties) return null;
  const names = Object.keys(schema.properties);
  const needed = new Set(Array.isArray(schema.required) ? schema.required : []);
  if (![...needed].every((name) => Object.hasOwn(schema.properties, name))) return null;
  const optional = names.filter((name) => !needed.has(name));
  return [...needed, ...optional].map((name) => ({ name: `${name}`, isRequired: needed.has(name) }));
}
