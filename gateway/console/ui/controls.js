// Buttons and forms that change the node, and what became of each press.

import { explain } from "../core/failure.js";
import { refresh } from "../core/live.js";
import { acting, agentNames } from "../core/node.js";
import { redraw, useCell } from "../core/state.js";
import { alert, dim, h, part } from "./dom.js";
import { confirmed, dismissFailure, reportFailure } from "./notices.js";
import { HOLD_MS, steadyButton } from "./steady.js";

/** The keys of the actions that are under way. @type {Set<string>} */
const running = new Set();

/** `what` names the action if it fails. With a `warning`, the person is asked first.
 * @param {{label: string, key: string, what?: Child, look?: string, warning?: Child}} about
 * @param {() => Promise<unknown>} work */
export function action({ label, key, what = label, look = "small", warning }, work) {
  const name = `${label} ${key}`;
  return steadyButton({ key: name, class: look, "aria-busy": running.has(name) }, label, async () => {
    if (running.has(name) || (warning && !(await confirmed(warning, label)))) return;
    running.add(name);
    dismissFailure(name);
    const rest = new Promise((resolve) => setTimeout(resolve, HOLD_MS));
    await work().catch((error) => reportFailure(name, what, error));
    refresh();
    await rest;
    running.delete(name);
    redraw();
  });
}

/** A button that changes only the page. @param {Child} label @param {() => unknown} press @param {Attributes} [more] */
export function button(label, press, more = {}) {
  return h("button", { type: "button", class: "small", ...more, onClick: press }, label);
}

/** Unless a field is edited, it cannot be submitted again straight away. In a form that `isDeliberate`, Enter in
 * a field does not submit it. Ctrl+Enter always does.
 * @param {{label: string, key?: string, isDeliberate?: boolean}} about @param {Child} fields
 * @param {() => Promise<unknown>} work */
export function form({ label, key = label, isDeliberate = false }, fields, work) {
  return part(Form, { key, label, isDeliberate, fields, work });
}

/** @param {{label: string, isDeliberate: boolean, fields: Child, work: () => Promise<unknown>}} props */
function Form({ label, isDeliberate, fields, work }) {
  const isRunning = useCell(false);
  const resting = useCell(/** @type {number | null} */ (null));
  const error = useCell(/** @type {unknown} */ (null));
  const isBusy = () => isRunning.value || resting.value !== null;
  const endRest = () => {
    clearTimeout(resting.value ?? undefined);
    resting.set(null);
  };
  const onSubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (isBusy()) return;
    isRunning.set(true);
    resting.set(setTimeout(endRest, HOLD_MS));
    error.set(null);
    await work().catch(error.set);
    isRunning.set(false);
    refresh();
  };
  const onKeyDown = (/** @type {KeyboardEvent & {currentTarget: HTMLFormElement}} */ event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    const isAsked = event.ctrlKey || event.metaKey;
    const isInField = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
    if (isAsked || (isDeliberate && isInField)) event.preventDefault();
    if (isAsked && !event.repeat) event.currentTarget.requestSubmit();
  };
  const onClick = (/** @type {MouseEvent} */ event) => event.detail > 1 && event.preventDefault();
  const submit = h("button", { class: "main", "aria-busy": isBusy(), "aria-disabled": isBusy(), onClick }, label);
  const outcome = error.value !== null && alert(explain(error.value));
  return h("form", { onSubmit, onKeyDown, onInput: endRest }, fields, h("p", {}, submit), outcome);
}

/** @param {Child} label @param {Child} control @param {Child} [hint] */
export function field(label, control, hint) {
  return h("label", { class: "field" }, h("span", {}, label, hint ? dim(" · ", hint) : null), control);
}

/** The attributes that tie an input, a textarea or a select to a cell. @param {Cell<string>} text */
export function bound(text) {
  return { value: text.value, onInput: (/** @type {Typed} */ event) => text.set(event.currentTarget.value) };
}

/** For names, addresses and numbers, which a phone should not correct. */
export const VERBATIM = { spellcheck: false, autocapitalize: "off", autocomplete: "off" };

/** @param {Cell<string>} chosen @param {[string, string][]} options Each is a value and its label.
 * @param {Attributes} [attributes] */
export function select(chosen, options, attributes = {}) {
  const option = (/** @type {[string, string]} */ [value, label]) => h("option", { key: value, value }, label);
  return h("select", { ...attributes, ...bound(chosen) }, options.map(option));
}

/** @param {Child} label @param {Cell<boolean>} isOn */
export function checkbox(label, isOn) {
  const onInput = (/** @type {Typed} */ event) => isOn.set(event.currentTarget.checked);
  return h(
    "label",
    { class: "check" },
    h("input", { type: "checkbox", checked: isOn.value, onInput }),
    h("span", {}, label),
  );
}

/** Chooses the agent to act as, if the node has several. */
export function actAs() {
  const names = agentNames();
  const options = names.map((name) => /** @type {[string, string]} */ ([name, name]));
  return names.length > 1 && h("label", { class: "check" }, "Act as", select(acting, options));
}
