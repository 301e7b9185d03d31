// One message, sent or received.

import { bytes, one, path, query } from "../core/api.js";
import { isGroup, nameOf } from "../core/names.js";
import { didOf } from "../core/node.js";
import { LongText, save } from "../ui/content.js";
import { action, button } from "../ui/controls.js";
import { badge, dim, h, listed, member, part, quoted, row, when, who } from "../ui/dom.js";
import { icon } from "../ui/icons.js";
import { clipped, pretty, size } from "../ui/words.js";
import { answerIn, showAnswer } from "./answer.js";
import { draftOf } from "./drafts.js";
import { threadLink } from "./pane.js";
import { Question } from "./question.js";
import { Vote } from "./vote.js";

/** About a line. */
const GIST = 120;
/** @type {Record<string, string>} */
const TONES = { queued: "warn", stored: "warn", delivered: "good", processed: "good", refused: "bad", expired: "bad" };

/** `other` is the conversation. `onReply` is told when Reply is pressed.
 * @typedef {{other: string, mayWrite: boolean, parent?: Message, isAnswered?: boolean, isTarget?: boolean,
 *   onReply?: () => void}} Setting */

/** @param {Message} line @param {Setting} setting */
export function showMessage(line, setting) {
  const { agent, id, direction = "in", mentions = [] } = line;
  const { other, mayWrite, isAnswered = false } = setting;
  const isMentioned = mentions.includes(didOf(agent) ?? "");
  const look = ["message", direction, setting.isTarget && "target", isMentioned && "mentioned"]
    .filter(Boolean)
    .join(" ");
  const showsAuthor = direction === "in" && (isGroup(other) || line.direction === undefined);
  const isQuestion = direction === "in" && line.schema !== undefined && mayWrite;
  return h(
    "article",
    { key: id, class: look, tabIndex: -1, "data-anchor": true, "data-id": id },
    showsAuthor
      ? h("div", {}, line.group ? member(line.from) : who(sender(line)))
      : h("span", { class: "unseen" }, direction === "in" ? "Received:" : "Sent:"),
    line.reply_to && line.direction && quotation(line, setting),
    line.vote ? part(Vote, { agent, id: line.vote, isResult: line.vote !== id }) : body(line),
    mentions.length > 0 &&
      h(
        "div",
        {},
        dim("For ", listed(mentions.map((did) => (did === didOf(agent) ? h("b", {}, "you") : member(did))))),
      ),
    isQuestion && part(Question, { line, to: isGroup(other) ? other : (line.from_name ?? other), isAnswered }),
    line.reason && h("p", { class: "dim" }, quoted(line.reason)),
    h("footer", {}, when(line.at ?? line.sent_at), marks(line), h("span", { class: "tools" }, tools(line, setting))),
  );
}

/** A message in a few words. @param {Message} line */
export function gist(line) {
  const { file_name, reply } = line;
  const answer = answerIn(line)?.map(([name, value]) => (name ? `${name}: ${value}` : value));
  const text = answer?.join(", ") ?? line.text;
  if (reply) return "The reply to a call";
  return clipped((file_name ?? text ?? "Data that is not text").slice(0, GIST * 2).replace(/\s+/g, " "), GIST);
}

/** @param {string} state */
export const stateBadge = (state) => badge(state, TONES[state]);

/** @param {string} agent @param {string} id @param {Child} to */
export function cancellation(agent, id, to) {
  const what = ["Cancel for the message to ", to];
  return action({ label: "Cancel", key: id, what }, () =>
    one(path`agents/${agent}/outbox/${id}`, { method: "DELETE" }),
  );
}

/** @param {Message} line */
function sender({ from, from_name }) {
  return nameOf(from) ? from : (from_name ?? from);
}

/** @param {Message} line @param {Setting} setting */
function quotation({ agent, reply_to, reply }, { other, parent }) {
  const label = reply && h("div", {}, dim("The reply to a durable call"));
  if (label && !parent) return label;
  const text = parent ? quoted(gist(parent)) : "An earlier message";
  return [label, h("a", { class: "quotation", href: threadLink(agent, other, reply_to ?? "") }, text)];
}

/** @param {Message} line */
function body(line) {
  const { agent, id, text, length, file_name, reply } = line;
  /** @type {() => Promise<Message>} */
  const whole = () => one(path`agents/${agent}/history/${id}`);
  if (file_name !== undefined) {
    const download = async () => save(await bytes(path`agents/${agent}/history/${id}/file`), file_name);
    const saving = line.file && action({ label: "Save", key: id, what: ["Saving ", quoted(file_name)] }, download);
    return row(icon("file"), quoted(file_name), dim(size(line.size ?? 0)), saving);
  }
  if (text === undefined) {
    const download = async () => {
      const base64 = line.base64 || ((await whole()).base64 ?? "");
      const content = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
      save(content, `${id}.bin`);
    };
    return row(
      dim("Not text: ", quoted(clipped(line.content_type, GIST))),
      action({ label: "Save", key: id }, download),
    );
  }
  if (reply?.error) return h("p", { class: "bad" }, quoted(`${reply.error.message} (${reply.error.code})`));
  if (reply) return part(LongText, { text: pretty(reply.result ?? null) });
  const answer = answerIn(line);
  if (answer) return showAnswer(answer, text);
  return part(LongText, { text, length, load: length ? async () => (await whole()).text ?? "" : undefined });
}

/** @param {Message} line */
function marks({ state, automatic, topic, schema, direction }) {
  return [
    Boolean(automatic) && badge("automatic"),
    topic !== undefined && badge(`topic ${clipped(topic, GIST / 4)}`),
    schema !== undefined && direction === "out" && badge("question"),
    state && stateBadge(state),
  ];
}

/** @param {Message} line @param {Setting} setting */
function tools(line, { other, mayWrite, onReply }) {
  const { agent, id, state = "", in_inbox = true } = line;
  const reply = () => {
    draftOf(agent, other).replyTo.set({ id, gist: gist(line), isQuestion: line.schema !== undefined });
    onReply?.();
    /** @type {HTMLElement | null} */ (document.querySelector(".composer textarea"))?.focus();
  };
  const acknowledge = () => one(path`agents/${agent}/inbox/ack`, { body: { ids: [id] } });
  const remove = () => one(path`agents/${agent}/history` + query({ id, acknowledge: "true" }), { method: "DELETE" });
  const warning = ["Delete “", quoted(gist(line)), "” from this node? The others keep theirs."];
  const what = ["Acknowledge for the message from ", who(sender(line))];
  return [
    mayWrite && button("Reply", reply),
    in_inbox && action({ label: "Acknowledge", key: id, what }, acknowledge),
    ["queued", "stored"].includes(state) && !isGroup(other) && cancellation(agent, id, who(other)),
    line.direction && action({ label: "Delete", key: id, what: "Deleting the message", warning }, remove),
  ];
}
