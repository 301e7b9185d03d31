// The controls of a form that is made from a schema.

import { bound, button, checkbox, select, VERBATIM } from "../ui/controls.js";
import { dim, escaped, h, listed, quoted, row } from "../ui/dom.js";
import { clipped } from "../ui/words.js";
import { hints } from "./limits.js";

const LONGEST_TITLE = 100;
const LONGEST_DESCRIPTION = 600;

/** @typedef {import("./shape.js").Shape} Shape */
/** @typedef {import("./shape.js").Entry} Entry */
/** A field of a form. `id` is the form's own, and `remove` takes an item out of its list.
 * @typedef {{id: string, name: string, isRequired: boolean, trail: import("./read.js").Trail,
 *   problems: import("./read.js").Problem[], remove?: () => void}} Spot */

/** @param {Shape} shape @param {Cell<Entry>} entry @param {Spot} spot @returns {Child} */
export function control(shape, entry, spot) {
  const { schema } = shape;
  const trail = JSON.stringify(spot.trail);
  const id = `${spot.id}${encodeURIComponent(trail)}`;
  const problem = spot.problems.find((problem) => JSON.stringify(problem.trail) === trail);
  const isNull = shape.isNullable && entry.value.isNull === true;
  const notes = [...(spot.isRequired ? [] : ["optional"]), ...hints(shape)];
  const about = h(
    "div",
    { id: `${id}-about`, class: "about" },
    typeof schema.description === "string" && h("p", {}, quoted(clipped(schema.description, LONGEST_DESCRIPTION))),
    problem && h("p", { class: "bad" }, `This ${problem.text}.`),
  );
  const title = titleOf(schema, spot);
  const extras = [
    notes.length > 0 && dim(listed(notes.map(quoted))),
    shape.isNullable && checkbox("null", fieldOf(entry, "isNull", false)),
    spot.remove && button("Remove", spot.remove, { "aria-label": `Remove ${escaped(spot.name)}` }),
  ];
  if (shape.kind === "object" || shape.kind === "list") {
    const inner = !isNull && (shape.kind === "object" ? fields(shape, entry, spot) : items(shape, entry, spot));
    if (shape.kind === "object" && spot.trail.length === 0 && !shape.isNullable) return [about, inner];
    const attributes = { key: id, tabIndex: -1, "aria-invalid": Boolean(problem) };
    return h("fieldset", attributes, h("legend", {}, title), row(extras), about, inner);
  }
  const attributes = {
    id,
    disabled: isNull,
    "aria-required": spot.isRequired,
    "aria-invalid": Boolean(problem),
    "aria-describedby": `${id}-about`,
  };
  const heading = row(h("label", { for: id }, title), extras);
  return h("div", { key: id, class: "field" }, heading, input(shape, fieldOf(entry, "text", ""), attributes), about);
}

/** The name is shown beside a title that differs, as the name is what is sent.
 * @param {Record<string, any>} schema @param {Spot} spot */
function titleOf({ title }, { name, trail, remove }) {
  const letters = (/** @type {string} */ text) => text.toLowerCase().replace(/[\s_-]/g, "");
  const shown = quoted(clipped(name, LONGEST_TITLE));
  if (typeof title !== "string" || title === "" || remove) return shown;
  const isSame = trail.length === 0 || letters(title) === letters(name);
  return [quoted(clipped(title, LONGEST_TITLE)), !isSame && dim(" (", shown, ")")];
}

/** @param {Shape} shape @param {Cell<string>} text @param {Attributes} attributes */
function input(shape, text, attributes) {
  const { schema } = shape;
  if (shape.kind === "choice") {
    /** @type {[string, string][]} */
    const options = shape.choices.map(({ value, label }) => [JSON.stringify(value), clipped(label, LONGEST_TITLE)]);
    return select(text, [["", ""], ...new Map(options)], attributes);
  }
  const [example] = Array.isArray(schema.examples) ? schema.examples : [];
  const sample = shape.kind === "text" && typeof example === "string" ? example : JSON.stringify(example);
  const placeholder = sample && `such as ${escaped(clipped(sample, LONGEST_TITLE))}`;
  const common = { ...attributes, ...bound(text), placeholder };
  if (shape.kind === "json") return h("textarea", { ...common, ...VERBATIM, class: "code", rows: 3 });
  // A number input would round what it holds at a turn of the wheel, and drop a typed comma.
  if (shape.kind === "number") return h("input", { ...common, ...VERBATIM });
  if (schema.format === "date") return h("input", { ...common, type: "date" });
  return h("textarea", { ...common, rows: text.value.split("\n").length });
}

/** @param {Shape & {kind: "object"}} shape @param {Cell<Entry>} entry @param {Spot} spot */
function fields({ properties }, entry, spot) {
  if (properties.length === 0) return h("p", {}, dim("It takes no fields."));
  const all = fieldOf(entry, "fields", {});
  return properties.map(({ name, isRequired, shape }) => {
    const inner = { id: spot.id, problems: spot.problems, name, isRequired, trail: [...spot.trail, name] };
    return control(shape, fieldOf(all, `.${name}`, {}), inner);
  });
}

/** @param {Shape & {kind: "list"}} shape @param {Cell<Entry>} entry @param {Spot} spot */
function items(shape, entry, spot) {
  const all = fieldOf(entry, "items", []);
  const controls = all.value.map((value, at) => {
    const item = { value, set: (/** @type {Entry} */ next) => all.set(all.value.with(at, next)) };
    const remove = () => {
      document.activeElement?.parentElement?.parentElement?.parentElement?.closest("fieldset")?.focus();
      all.set(all.value.toSpliced(at, 1));
    };
    const name = `${spot.name} ${at + 1}`;
    return control(shape.item, item, { ...spot, name, isRequired: true, trail: [...spot.trail, at + 1], remove });
  });
  const add = () => {
    const adder = document.activeElement;
    all.set([...all.value, {}]);
    // After the page has been drawn with it.
    queueMicrotask(() => {
      const added = adder?.parentElement?.previousElementSibling;
      /** @type {HTMLElement | null | undefined} */ (added?.querySelector("textarea, select, input[id]"))?.focus();
    });
  };
  return [controls, h("p", {}, button("Add an item", add, { "aria-label": `Add to ${escaped(spot.name)}` }))];
}

/** One field of a cell's value, as a cell.
 * @template {object} T @template {keyof T} K @param {Cell<T>} whole @param {K} name
 * @param {NonNullable<T[K]>} fallback @returns {Cell<NonNullable<T[K]>>} */
function fieldOf(whole, name, fallback) {
  return { value: whole.value[name] ?? fallback, set: (value) => whole.set({ ...whole.value, [name]: value }) };
}
