// Where a message is written.

import { explain } from "../core/failure.js";
import { refresh } from "../core/live.js";
import { nameOf } from "../core/names.js";
import { useCell } from "../core/state.js";
import { bound, button } from "../ui/controls.js";
import { alert, dim, escaped, h, quoted, row } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { size } from "../ui/words.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { draftOf } from "./drafts.js";
import { sendFile, sendText } from "./send.js";

/** There Enter makes a new line, and a focused field would bring up the keyboard. */
const isTouch = matchMedia("(pointer: coarse)").matches;

/** `to` is the address of `other`, which differs for an agent outside the network. `members` can be mentioned.
 * @param {{agent: string, other: string, to?: string, members?: string[], onSent?: () => void}} props */
export function Composer({ agent, other, to = other, members = [], onSent }) {
  const { text, replyTo, files } = draftOf(agent, other);
  const isSending = useCell(false);
  const error = useCell(/** @type {unknown} */ (null));
  const input = useRef(/** @type {HTMLElement | null} */ (null));
  const chooser = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    if (!isTouch || replyTo.value) input.current?.focus();
  }, [replyTo.value?.id]);

  const sendAll = async () => {
    const written = text.value;
    const answered = replyTo.value?.id;
    for (const file of files.value) {
      await sendFile(agent, to, file, answered);
      files.set(files.value.filter((other) => other !== file));
    }
    if (written.trim() !== "") {
      await sendText(agent, to, { text: written, reply_to: answered, mentions: mentioned(written, members) });
    }
    // What was typed meanwhile stays.
    if (text.value.startsWith(written)) text.set(text.value.slice(written.length));
    if (replyTo.value?.id === answered) replyTo.set(null);
    onSent?.();
  };
  const onSubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (isSending.value || (text.value.trim() === "" && files.value.length === 0)) return;
    isSending.set(true);
    error.set(null);
    await sendAll().catch(error.set);
    isSending.set(false);
    refresh();
  };
  const onKeyDown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key === "Escape") replyTo.set(null);
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !isTouch) onSubmit(event);
  };
  const onPaste = (/** @type {ClipboardEvent} */ event) => {
    if (!event.clipboardData?.types.includes("text/plain")) attach(files, event.clipboardData?.files);
  };
  const onChosen = (/** @type {Typed} */ { currentTarget }) => {
    attach(files, currentTarget.files);
    currentTarget.value = "";
  };
  const mention = (/** @type {Typed} */ { currentTarget }) => {
    text.set(`${text.value}${/\S$/.test(text.value) ? " " : ""}@${currentTarget.value} `);
    currentTarget.value = "";
    input.current?.focus();
  };
  const names = members.map((did) => h("option", {}, nameOf(did) ?? did));
  const field = { ...bound(text), ref: input, onKeyDown, onPaste, rows: text.value.split("\n").length };
  return h(
    "form",
    { class: "composer", onSubmit },
    error.value !== null && alert(explain(error.value)),
    replyTo.value && chip(["Reply to: ", quoted(replyTo.value.gist)], "Do not reply", () => replyTo.set(null)),
    files.value.map((file) =>
      chip([quoted(file.name), " ", dim(size(file.size))], `Remove ${escaped(file.name)}`, () =>
        files.set(files.value.filter((other) => other !== file)),
      ),
    ),
    row(
      h("input", { type: "file", multiple: true, hidden: true, ref: chooser, onChange: onChosen }),
      button(icon("file"), () => chooser.current?.click(), {
        class: "",
        "aria-label": "Attach files",
        title: "Attach files",
      }),
      names.length > 0 &&
        h(
          "select",
          { "aria-label": "Mention", title: "Mention", onChange: mention },
          h("option", { value: "" }, "@"),
          names,
        ),
      h("textarea", { ...field, "aria-label": "Message", placeholder: "Message" }),
      h("button", { class: "main", "aria-busy": isSending.value }, "Send"),
    ),
  );
}

/** @param {Cell<File[]>} files @param {FileList | null | undefined} chosen */
export function attach(files, chosen) {
  files.set([...files.value, ...(chosen ?? [])]);
}

/** @param {Child} content @param {string} label @param {() => void} remove */
function chip(content, label, remove) {
  return h("div", { class: "chip" }, h("span", {}, content), button("×", remove, { "aria-label": label }));
}

/** The members whose name or DID follows an at sign. @param {string} text @param {string[]} members */
function mentioned(text, members) {
  const words = new Set(Array.from(text.matchAll(/(?<!\S)@(\S*[\p{L}\p{N}])/gu), (match) => match[1]));
  const found = members.filter((did) => words.has(did) || words.has(nameOf(did) ?? did));
  return found.length > 0 ? found : undefined;
}
