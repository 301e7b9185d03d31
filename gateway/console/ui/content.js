// Content that comes late, is long, or is there to be taken away.

import { explain } from "../core/failure.js";
import { useLive } from "../core/live.js";
import { useCell } from "../core/state.js";
import { useRef } from "../vendor/hooks.js";
import { button } from "./controls.js";
import { alert, block, code, dim, h, part, row } from "./dom.js";
import { reportFailure } from "./notices.js";
import { steadyButton } from "./steady.js";
import { counted } from "./words.js";

/** A longer text is shown only when it is asked for, so that it cannot bury the rest of its list. */
export const LONGEST_TEXT = 10_000;
const START_CHARACTERS = 1000;
const START_LINES = 12;
/** By then the browser has begun to save the file. */
const SAVE_MS = 60_000;

/** @template T @param {Live<T>} live @param {(data: T) => Child} draw @returns {Child} */
export function loaded({ data, error }, draw) {
  const waiting = !error && h("p", { class: "dim" }, "Loading…");
  return [error ? alert(explain(error)) : null, data === undefined ? waiting : draw(data)];
}

/** Draws its content only while it is open. @param {string} label @param {() => Child} draw */
export function disclosure(label, draw) {
  return part(Disclosure, { key: label, label, draw });
}

/** @param {{label: string, draw: () => Child}} props */
function Disclosure({ label, draw }) {
  const isOpen = useCell(false);
  const onToggle = (/** @type {{currentTarget: HTMLDetailsElement}} */ event) => isOpen.set(event.currentTarget.open);
  return h("details", { onToggle }, h("summary", {}, label), isOpen.value && draw());
}

/** Loads something that does not change, and tries until that has worked.
 * @template T @param {string} key @param {() => Promise<T>} load @param {(data: T) => Child} draw */
export function once(key, load, draw) {
  return part(Once, { key, load, draw });
}

/** @param {{load: () => Promise<any>, draw: (data: any) => Child}} props */
function Once({ load, draw }) {
  const live = useLive("", load, () => true);
  return loaded(live, draw);
}

/** A text in full, or its start and a button for the rest. `after` is drawn below it, and told which it is.
 * If `text` is itself only the start, `length` is that of all of it, and `load` gets that.
 * @typedef {{text: string, length?: number, load?: () => Promise<string>, after?: (isWhole: boolean) => Child}} Long
 * @param {Long} props */
export function LongText({ text, length = text.length, load = async () => text, after }) {
  const whole = useCell(/** @type {string | null} */ (null));
  const holder = useRef(/** @type {HTMLElement | null} */ (null));
  const show = (/** @type {Child[]} */ ...content) => h("div", { tabIndex: -1, ref: holder }, content);
  if (length <= LONGEST_TEXT || whole.value !== null) return show(block(whole.value ?? text), null, after?.(true));
  const unfold = steadyButton({ class: "small" }, "Show all", () => {
    load().then(whole.set, (error) => reportFailure("Show all", "Show all", error));
    holder.current?.focus({ preventScroll: true });
  });
  const note = dim(`This is only the start of ${counted(length, "character")}.`);
  const start = text.slice(0, START_CHARACTERS).split("\n", START_LINES).join("\n");
  return show(block(`${start}…`), row(note, unfold), after?.(false));
}

/** @param {string} text @param {string} what */
export function copyable(text, what) {
  return h("div", { key: text }, code(text), " ", part(Copy, { text, what }));
}

/** @param {{text: string, what: string}} props */
function Copy({ text, what }) {
  const label = useCell("Copy");
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => label.set("Copied"),
      () => label.set("Not copied"),
    );
  return button(label.value, copy, { "aria-label": `Copy ${what}`, onBlur: () => label.set("Copy") });
}

/** Has the browser save bytes. Their type is never the sender's, so no page or script can come of them.
 * @param {BlobPart} content @param {string} name Any text. */
export function save(content, name) {
  const anchor = document.createElement("a");
  anchor.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  anchor.download = name.replace(/[\p{C}/\\]/gu, "_").replace(/^\.+/, "") || "file";
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), SAVE_MS);
}
