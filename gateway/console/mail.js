// One agent's inbox and outbox.

import { Failure, one, page, path } from "./api.js";
import { action, form, longText } from "./controls.js";
import { badge, code, counted, dim, empty, field, h, more, quoted, row, section, table, when } from "./dom.js";
import { live } from "./live.js";
import { nameOf, short, who } from "./names.js";

const LATEST = 50;
/** @type {Record<string, string>} */
const TONES = { queued: "warn", stored: "warn", delivered: "good", processed: "good", refused: "bad", expired: "bad" };

/** @param {Place} place */
export function mail({ agent, signal }) {
  const base = path`agents/${agent}`;
  const inbox = live(
    signal,
    () => page(`${base}/inbox`),
    (waiting) => received(agent, base, waiting),
  );
  const outbox = live(
    signal,
    () => page(`${base}/outbox?latest=${LATEST + 1}`, { most: LATEST }),
    (all) => sent(base, all),
  );
  return [section("Inbox", inbox), section("Outbox", outbox), section("New message", compose(base))];
}

/** @param {string} agent @param {string} base @param {Page<Received>} waiting */
function received(agent, base, { items, isCut }) {
  if (items.length === 0) return empty("Nothing waits for ", code(agent), ". “Act as” shows another agent's mail.");
  const message = (/** @type {Received} */ mail) => {
    const acknowledge = () => one(`${base}/inbox/ack`, { body: { ids: [mail.id] } });
    const sender = nameOf(mail.from) ? mail.from : (mail.from_name ?? mail.from);
    const what = ["Acknowledge for the message from ", who(sender)];
    const button = action({ label: "Acknowledge", key: mail.id, what, look: "small push" }, acknowledge);
    return h("article", {}, row(who(sender), dim(when(mail.sent_at)), badge(mail.path), button), body(mail));
  };
  return [items.map(message), more({ isCut }, code("keryx inbox"), " lists all.")];
}

/** @param {Received} mail */
function body({ id, text, file, file_name = "", size = 0, content_type }) {
  if (file) return h("p", {}, "The file ", quoted(file_name), `, ${counted(size, "byte")}, is in `, code(file));
  const whole = ["; ", code("keryx inbox --json"), " has all of it."];
  if (text === undefined) return h("p", {}, dim("It is not text (", quoted(content_type), ")", whole));
  return longText(text, id);
}

/** @param {string} base @param {Page<Sent>} all */
function sent(base, all) {
  if (all.items.length === 0) return empty("Nothing has been sent. What you send is kept and tried until it arrives.");
  const line = (/** @type {Sent} */ { id, to, state, path, reason, sent_at, progress }) => [
    [who(to), reason && h("p", { class: "dim" }, quoted(reason))],
    row(
      badge(state, TONES[state]),
      progress && state === "queued" && h("progress", { value: progress.done, max: progress.total, title: "Sent" }),
      ["queued", "stored"].includes(state) &&
        action({ label: "Cancel", key: id, what: ["Cancel for the message to ", who(to)] }, () =>
          one(`${base}/outbox/${id}`, { method: "DELETE" }),
        ),
    ),
    path,
    when(sent_at),
    h("code", { title: id }, short(id)),
  ];
  const headings = ["To", "State", "Path", "Sent", "Id"];
  return [table(headings, all.items.map(line)), more(all, code("keryx outbox"), " lists all.")];
}

/** @param {string} base */
function compose(base) {
  const to = h("input", { required: true, spellcheck: "false", autocapitalize: "off" });
  const text = h("textarea", { required: true, rows: 3 });
  return form("Send", [field("To", to, "a DID or a nickname"), field("Message", text)], async (outcome) => {
    const draft = text.value;
    await send(base, to.value.trim(), draft);
    // What was typed meanwhile stays.
    if (text.value === draft) text.value = "";
    outcome.append(h("p", { class: "good" }, "Queued. The outbox shows how far it has come."));
  });
}

/** A message keeps its key until the node has said that it has it, across a reload too. So if an answer is lost,
 * sending it again is harmless.
 * @param {string} base @param {string} to @param {string} text */
async function send(base, to, text) {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(JSON.stringify([base, to, text])));
  const slot = `keryx.unconfirmed.${btoa(String.fromCharCode(...new Uint8Array(digest)))}`;
  const key = sessionStorage.getItem(slot) ?? crypto.randomUUID();
  sessionStorage.setItem(slot, key);
  try {
    await one(`${base}/outbox`, { body: { to, messages: [{ text, key }] } });
  } catch (error) {
    if (error instanceof Failure && error.code === "outcome_unknown") {
      error.message += " Send it again: it will arrive only once.";
    }
    throw error;
  }
  sessionStorage.removeItem(slot);
}
