// Building the page. A string only ever becomes a text node.

/** Control characters and changes of direction, by which a peer's text could pass for something else. */
const UNSAFE = /[^\P{Cc}\n\t]|[\u2028-\u202e\u2066-\u2069]/gu;

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : `${value}`);
  }
  fill(element, children);
  return element;
}

/** @param {Child} child @returns {(Node | string)[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  if (child === null || child === undefined || child === false) return [];
  return [`${child}`.replaceAll("\r\n", "\n").replace(UNSAFE, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`)];
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes} attributes @param {Child[]} children */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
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
/** @param {string} title @param {Child[]} children */
export const section = (title, ...children) => h("section", {}, h("h2", {}, title), children);
/** @param {string} text @param {string} tone */
export const badge = (text, tone = "dim") => h("span", { class: `badge ${tone}` }, text);
/** @param {string} text */
export const block = (text) => h("pre", {}, text);
/** @param {unknown} value */
export const pretty = (value) => JSON.stringify(value, null, 2);
/** @param {string} text @param {number} most */
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** Says so if a list goes on beyond what is shown. @param {{isCut: boolean}} list @param {Child[]} where */
export function more({ isCut }, ...where) {
  return isCut && h("p", {}, dim("There are more than these. ", where));
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} stamp */
export function when(stamp) {
  const time = new Date(stamp);
  const isToday = time.toDateString() === new Date().toDateString();
  return h("time", { datetime: stamp, title: stamp }, isToday ? time.toLocaleTimeString() : time.toLocaleString());
}

/** A fact that has no value is left out. @param {Record<string, Child>} all */
export function facts(all) {
  const given = Object.entries(all).filter(([, value]) => nodes(value).some(Boolean));
  return h(
    "dl",
    { class: "facts" },
    given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @param {Record<string, string | number>} all */
export function figures(all) {
  const figure = (/** @type {[string, string | number]} */ [name, value]) =>
    h("div", {}, h("b", {}, value.toLocaleString("en")), dim(name));
  return h("div", { class: "figures" }, Object.entries(all).map(figure));
}

/** @param {string[]} headings @param {Child[][]} rows */
export function table(headings, rows) {
  const cells = (/** @type {Child[]} */ all) => all.map((cell, at) => h("td", { "data-label": headings[at] }, cell));
  const head = headings.map((heading) => h("th", { scope: "col" }, heading));
  const body = rows.map((all) => h("tr", {}, cells(all)));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/** @param {Child} label @param {HTMLElement} control @param {Child} [hint] */
export function field(label, control, hint) {
  return h("label", { class: "field" }, h("span", {}, label, hint ? dim(" · ", hint) : null), control);
}

/** @param {string} text @param {string} what @param {Child} [shown] */
export function copyable(text, what, shown = code(text)) {
  const button = h("button", { class: "small", "aria-label": `Copy ${what}`, "data-key": `copy ${text}` }, "Copy");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      fill(button, "Copied");
    } catch {
      fill(button, "Not copied");
    }
  });
  button.addEventListener("blur", () => fill(button, "Copy"));
  return h("div", {}, shown, " ", button);
}
