// One agent's inbox and outbox.

import { list, one, page, path } from "./api.js";
import { badge, block, code, counted, dim, empty, field, h, quoted, row, section, table, when } from "./dom.js";
import { action, form, live } from "./live.js";
import { nameOf, short, who } from "./names.js";

const LATEST = "50";
const LONGEST_TEXT = 10_000;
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
    () => list(`${base}/outbox?latest=${LATEST}`),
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
    const button = h("div", { class: "push" }, action("Acknowledge", mail.id, acknowledge));
    return h("article", {}, row(who(sender), dim(when(mail.sent_at)), badge(mail.path), button), body(mail));
  };
  return [items.map(message), isCut && h("p", {}, dim("More may wait. ", code("keryx inbox"), " lists all."))];
}

/** @param {Received} mail */
function body({ text, file, file_name = "", size = 0, content_type }) {
  if (file) return h("p", {}, "The file ", quoted(file_name), `, ${counted(size, "byte")}, is in `, code(file));
  const whole = ["; ", code("keryx inbox --json"), " has all of it."];
  if (text === undefined) return h("p", {}, dim("It is not text (", quoted(content_type), ")", whole));
  return [
    block(text.slice(0, LONGEST_TEXT)),
    text.length > LONGEST_TEXT && h("p", {}, dim("This is its start", whole)),
  ];
}

/** @param {string} base @param {Sent[]} all */
function sent(base, all) {
  if (all.length === 0) return empty("Nothing has been sent. What you send is kept and tried until it arrives.");
  const line = (/** @type {Sent} */ { id, to, state, path, reason, sent_at, progress }) => [
    [who(to), reason && h("p", { class: "dim" }, quoted(reason))],
    row(
      badge(state, TONES[state]),
      progress && state === "queued" && h("progress", { value: progress.done, max: progress.total, title: "Sent" }),
      ["queued", "stored"].includes(state) &&
        action("Cancel", id, () => one(`${base}/outbox/${id}`, { method: "DELETE" })),
    ),
    path,
    when(sent_at),
    h("code", { title: id }, short(id)),
  ];
  return table(["To", "State", "Path", "Sent", "Id"], all.map(line));
}

/** @param {string} base */
function compose(base) {
  const to = h("input", { required: true, spellcheck: "false", autocapitalize: "off" });
  const text = h("textarea", { required: true, rows: 3 });
  return form("Send", [field("To", to, "a DID or a nickname"), field("Message", text)], async (outcome) => {
    await one(`${base}/outbox`, { body: { to: to.value, messages: [{ text: text.value }] } });
    text.value = "";
    outcome.append(h("p", { class: "good" }, "Queued. The outbox shows how far it has come."));
  });
}
