// Where a message is written.

import { explain } from "../core/failure.js";
import { handleOf } from "../core/labels.js";
import { refresh } from "../core/live.js";
import { useCell } from "../core/state.js";
import { bound, button } from "../ui/controls.js";
import { alert, dim, escaped, h, quoted, row } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { size } from "../ui/words.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { draftOf } from "./drafts.js";
import { mentionNote, readMentions, useCompletion } from "./mentions.js";
import { sendFile, sendText } from "./send.js";

/** There Enter makes a new line, and a focused field would bring up the keyboard. */
const isTouch = matchMedia("(pointer: coarse)").matches;
const NO_ANSWER = "Only its form answers this question. Your words go as an ordinary message that quotes it.";

/** `to` is the address of `other`, which differs for an agent outside the network. `members` can be mentioned.
 * @param {{agent: string, other: string, to?: string, members?: string[], onSent?: () => void}} props */
export function Composer({ agent, other, to = other, members = [], onSent }) {
  const { text, replyTo, files } = draftOf(agent, other);
  const isSending = useCell(false);
  const error = useCell(/** @type {unknown} */ (null));
  const input = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  const chooser = useRef(/** @type {HTMLElement | null} */ (null));
  const completion = useCompletion(text, members, input.current);
  useLayoutEffect(() => {
    if (!isTouch || replyTo.value) input.current?.focus();
  }, [replyTo.value?.id]);

  const sendAll = async () => {
    const written = text.value;
    const parent = replyTo.value;
    // The node takes only an answer that fits as the reply to a question, so words quote it instead.
    const answered = parent?.isQuestion ? undefined : parent?.id;
    const quotation = parent?.isQuestion ? `> ${parent.gist}\n` : "";
    for (const file of files.value) {
      await sendFile(agent, to, file, answered);
      files.set(files.value.filter((other) => other !== file));
    }
    if (written.trim() !== "") {
      const { found } = readMentions(written, members);
      const mentions = found.length > 0 ? found : undefined;
      await sendText(agent, to, { text: quotation + written, reply_to: answered, mentions });
    }
    // What was typed meanwhile stays.
    if (text.value.startsWith(written)) text.set(text.value.slice(written.length));
    if (replyTo.value?.id === parent?.id) replyTo.set(null);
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
    if (completion.onKeyDown(event)) return;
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
  const names = members.map((did) => h("option", {}, handleOf(did)));
  const field = { ...bound(text), ref: input, onKeyDown, onPaste, rows: text.value.split("\n").length };
  return h(
    "form",
    { class: "composer", onSubmit },
    error.value !== null && alert(explain(error.value)),
    replyTo.value && chip(["Reply to: ", quoted(replyTo.value.gist)], "Do not reply", () => replyTo.set(null)),
    replyTo.value?.isQuestion && h("p", { class: "note warn", role: "status" }, NO_ANSWER),
    completion.list,
    members.length > 0 && mentionNote(completion.settled, members),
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
      h("textarea", { ...field, ...completion.attributes, "aria-label": "Message", placeholder: "Message" }),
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
