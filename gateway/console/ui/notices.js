// Actions that failed, at the foot of the page, and questions before one that cannot be undone.

import { explain, hasCode } from "../core/failure.js";
import { cell } from "../core/state.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { h, part, row } from "./dom.js";
import { steadyButton } from "./steady.js";

/** Older ones make room. */
const MOST_FAILURES = 3;

/** They are apart from the lists, where the row of one may be gone the next moment. */
const failures = cell(/** @type {{key: string, text: Child}[]} */ ([]));
/** @typedef {{question: Child, label: string, answer: (isSure: boolean) => void}} Asked */
const asked = cell(/** @type {Asked | null} */ (null));

/** @param {string} key @param {Child} what @param {unknown} error */
export function reportFailure(key, what, error) {
  const text = [what, hasCode(error, "outcome_unknown") ? " may have failed: " : " failed: ", explain(error)];
  dismissFailure(key);
  failures.set([...failures.value, { key, text }].slice(-MOST_FAILURES));
}

/** @param {string} key */
export function dismissFailure(key) {
  failures.set(failures.value.filter((failure) => failure.key !== key));
}

/** @param {Child} question @param {string} label @returns {Promise<boolean>} */
export function confirmed(question, label) {
  return new Promise((answer) => asked.set({ question, label, answer }));
}

/** @param {Child} state What is wrong with the node, if anything is. */
export function notices(state) {
  const entries = failures.value.map(({ key, text }) => {
    const dismiss = steadyButton({ class: "small push" }, "Dismiss", () => dismissFailure(key));
    return h("div", { key, class: "notice row" }, h("span", { role: "alert" }, text), dismiss);
  });
  return [
    h("div", { class: "notices" }, state && h("p", { class: "notice", role: "alert" }, state), entries),
    asked.value && part(Confirmation, asked.value),
  ];
}

/** @param {Asked} props */
function Confirmation({ question, label, answer }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const onClose = () => {
    answer(dialog.current?.returnValue === "yes");
    asked.set(null);
  };
  const cancel = h("button", { class: "push", onClick: () => dialog.current?.close() }, "Cancel");
  const proceed = steadyButton({ class: "danger" }, label, () => dialog.current?.close("yes"));
  return h("dialog", { ref: dialog, onClose, "aria-label": label }, h("p", {}, question), row(cancel, proceed));
}
