// Building the page. A string only ever becomes a text node.

import { labelOf } from "../core/labels.js";
import { nameOf } from "../core/names.js";
import { h as createElement } from "../vendor/preact.js";

/** Control characters and changes of direction, by which a peer's text could pass for something else. */
const UNSAFE = /[^\P{Cc}\n\t]|[\u2028-\u202e\u2066-\u2069]/gu;

/** @param {string} text */
export function escaped(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSAFE, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);
}

/** @param {Child} child @returns {Child} */
function safe(child) {
  if (Array.isArray(child)) return child.map(safe);
  return typeof child === "string" ? escaped(child) : child;
}

/** An element. @param {keyof HTMLElementTagNameMap | keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes @param {Child[]} children */
export function h(tag, attributes = {}, ...children) {
  return createElement(tag, attributes, ...children.map(safe));
}

/** A component, which can have state of its own. It starts afresh when its `key` changes.
 * @template {object} P @param {(props: P) => Child} component @param {NoInfer<P> & {key?: string}} props */
export function part(component, props) {
  return createElement(component, props);
}

/** Someone else's words within a line. @param {string} text */
export const quoted = (text) => h("bdi", {}, text);
/** @param {string} text */
export const code = (text) => h("code", {}, text);
/** @param {Child[]} children */
export const dim = (...children) => h("span", { class: "dim" }, children);
/** @param {Child[]} children */
export const row = (...children) => h("div", { class: "row" }, children);
/** @param {Child[]} children */
export const empty = (...children) => h("p", { class: "empty" }, children);
/** @param {Child[]} children */
export const alert = (...children) => h("p", { class: "bad", role: "alert" }, children);
/** @param {string} title @param {Child[]} children */
export const section = (title, ...children) => h("section", { key: title }, h("h2", {}, title), children);
/** Side by side if there is room. Each then scrolls by itself, so that one cannot move the other.
 * @param {Child[]} all */
export const columns = (...all) =>
  h(
    "div",
    { class: "columns" },
    all.map((column) => h("div", { class: "scroll" }, column)),
  );
/** An item of a list, which stays where it is on the screen when others come and go.
 * @param {string} key @param {Child[]} children */
export const item = (key, ...children) => h("article", { key, "data-anchor": true }, children);
/** @param {string} text @param {string} tone */
export const badge = (text, tone = "dim") => h("span", { class: `badge ${tone}` }, text);
/** @param {string} text */
export const block = (text) => h("pre", {}, text);
/** @param {Child[]} all */
export const listed = (all) => all.map((one, at) => [at > 0 && ", ", one]);

/** The DID is whole, since anyone can make a key whose ends match another's. @param {string} did */
export function who(did) {
  const name = nameOf(did);
  return name ? h("b", { title: did }, name) : code(did);
}

/** As `who`, but a member of a group may have a short label. @param {string} did */
export function member(did) {
  const label = !nameOf(did) && labelOf(did);
  return label ? h("code", { title: did }, `…${label}`) : who(did);
}

/** Says so if a list goes on beyond what is shown. @param {{isCut: boolean}} list @param {Child[]} where */
export function more({ isCut }, ...where) {
  return isCut && h("p", {}, dim("There are more than these. ", where));
}

/** @param {string} stamp */
export function when(stamp) {
  const time = new Date(stamp);
  const isToday = time.toDateString() === new Date().toDateString();
  const text = time.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "short" });
  return h("time", { dateTime: stamp, title: stamp }, text);
}

/** A fact that has no value is left out. @param {Record<string, Child>} all */
export function facts(all) {
  const given = Object.entries(all).filter(([, value]) => [value].flat().some(Boolean));
  const pairs = given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl", { class: "facts" }, pairs);
}

/** @param {Record<string, string | number>} all */
export function figures(all) {
  const figure = (/** @type {[string, string | number]} */ [name, value]) =>
    h("div", {}, h("b", {}, value.toLocaleString("en")), dim(name));
  return h("div", { class: "figures" }, Object.entries(all).map(figure));
}

/** @param {string[]} headings @param {{key: string, cells: Child[]}[]} rows */
export function table(headings, rows) {
  const head = headings.map((heading) => h("th", { scope: "col" }, heading));
  const cell = (/** @type {Child} */ content, /** @type {number} */ at) =>
    h("td", { "data-label": headings[at] }, content);
  const body = rows.map(({ key, cells }) => h("tr", { key, "data-anchor": true }, cells.map(cell)));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}
