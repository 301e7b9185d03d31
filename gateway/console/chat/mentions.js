// Whom a message mentions, and the completion of a name after an at sign.

import { handleOf } from "../core/labels.js";
import { useCell } from "../core/state.js";
import { dim, h, listed, member, quoted } from "../ui/dom.js";
import { useId } from "../vendor/hooks.js";

/** More would cover the thread. Another letter finds the rest. */
const MOST_OFFERED = 6;

/** The members whose names follow an at sign, and the words there that name none. Case matters only where two
 * names differ in nothing else. @param {string} text @param {string[]} members */
export function readMentions(text, members) {
  const words = new Set(
    Array.from(text.matchAll(/(?<![^\s(])@…?([\p{L}\p{N}_.:-]*[\p{L}\p{N}])/gu), (match) => match[1] ?? ""),
  );
  const named = (/** @type {string} */ word) => {
    const exact = members.find((did) => did === word || handleOf(did) === word);
    const alike = members.filter((did) => handleOf(did).toLowerCase() === word.toLowerCase());
    return exact ?? (alike.length === 1 ? alike[0] : undefined);
  };
  return {
    found: [...new Set([...words].flatMap((word) => named(word) ?? []))],
    unknown: [...words].filter((word) => !named(word)),
  };
}

/** Says before it is sent whom a message will mention. @param {string} text @param {string[]} members */
export function mentionNote(text, members) {
  const { found, unknown } = readMentions(text, members);
  const strays = listed(unknown.map((word) => quoted(`@${word}`)));
  return h(
    "div",
    { class: "note", role: "status" },
    found.length > 0 && dim("Mentions ", listed(found.map(member)), ". "),
    unknown.length > 0 && h("span", { class: "warn" }, "No other member is called ", strays, "."),
  );
}

/** Offers the members whose names begin as the word at the caret does. `onKeyDown` says whether it used the key.
 * @param {Cell<string>} text @param {string[]} members @param {HTMLTextAreaElement | null} input */
export function useCompletion(text, members, input) {
  const id = useId();
  const steps = useCell(0);
  const dismissedAt = useCell("");
  const caret = input?.selectionStart ?? 0;
  const begun = text.value.slice(0, caret).match(/(?<![^\s(])@(\S*)$/)?.[1];
  const offered = begun === undefined || dismissedAt.value === text.value ? [] : completions(begun, members);
  const chosen = offered.at(steps.value % offered.length);
  const complete = (/** @type {string} */ did) => {
    input?.setRangeText(`${handleOf(did)} `, caret - (begun?.length ?? 0), caret, "end");
    text.set(input?.value ?? text.value);
    steps.set(0);
  };
  const option = (/** @type {string} */ did) => {
    const onMouseDown = (/** @type {Event} */ event) => {
      event.preventDefault();
      complete(did);
    };
    return h("li", { id: id + did, role: "option", "aria-selected": did === chosen, onMouseDown }, member(did));
  };
  return {
    list:
      chosen && h("ul", { id, class: "completions", role: "listbox", "aria-label": "Members" }, offered.map(option)),
    /** Without the name that is being completed. */
    settled: chosen ? text.value.slice(0, caret - (begun?.length ?? 0)) + text.value.slice(caret) : text.value,
    attributes: chosen ? { "aria-controls": id, "aria-activedescendant": id + chosen } : {},
    /** @param {KeyboardEvent} event */
    onKeyDown(event) {
      if (!chosen || event.isComposing || event.shiftKey || input?.selectionStart !== caret) return false;
      if (event.key === "ArrowDown") steps.set(steps.value + 1);
      else if (event.key === "ArrowUp") steps.set(steps.value - 1);
      else if (event.key === "Enter" || event.key === "Tab") complete(chosen);
      else if (event.key === "Escape") dismissedAt.set(text.value);
      else return false;
      event.preventDefault();
      return true;
    },
  };
}

/** A name that is already whole needs none, so Enter sends the message. @param {string} begun @param {string[]} members */
function completions(begun, members) {
  const start = begun.toLowerCase();
  const fitting = members.filter((did) => handleOf(did).toLowerCase().startsWith(start));
  const isWhole = fitting.length === 1 && handleOf(fitting[0] ?? "").length === start.length;
  const byLength = (/** @type {string} */ a, /** @type {string} */ b) => handleOf(a).length - handleOf(b).length;
  return isWhole ? [] : fitting.sort(byLength).slice(0, MOST_OFFERED);
}
