// One agent's inbox and outbox, as its program sees them. They are all that an agent with no history has.

import { all, one, page, path, query } from "../core/api.js";
import { useLive, useOrderSeen } from "../core/live.js";
import { keepsHistory } from "../core/node.js";
import { kept, useCell } from "../core/state.js";
import { loaded } from "../ui/content.js";
import { action, button } from "../ui/controls.js";
import { code, dim, empty, h, more, part, quoted, row, section, table, when, who } from "../ui/dom.js";
import { Composer } from "./composer.js";
import { cancellation, showMessage, stateBadge } from "./message.js";
import { heading } from "./pane.js";

const PAGE = 50;

/** @param {{agent: string}} props */
export function Inbox({ agent }) {
  const base = path`agents/${agent}`;
  // Where each page up to the present one begins.
  const starts = useCell(/** @type {string[]} */ ([]));
  const writing = kept(`writing ${agent}`, /** @type {{other: string, to?: string} | null} */ (null));
  const after = starts.value.at(-1);
  const waiting = useLive(`${after}`, () => pageAfter(base, after));
  /** @type {Live<Page<Sent>>} */
  const sent = useLive("", () => page(`${base}/outbox?latest=${PAGE + 1}`, { most: PAGE }));
  const outgoing = useOrderSeen(sent.data?.items ?? [], ({ id }) => id);

  const message = (/** @type {Message} */ line) => {
    const other = line.group ?? line.from;
    return showMessage(line, { other, mayWrite: true, onReply: () => writing.set({ other, to: line.from_name }) });
  };
  const received = loaded(waiting, ({ items, isCut }) => [
    row(
      after !== undefined && button("Previous page", () => starts.set(starts.value.slice(0, -1))),
      isCut && button("Next page", () => starts.set([...starts.value, items.at(-1)?.cursor ?? ""])),
    ),
    items.length > 0
      ? items.map(message)
      : empty("Nothing waits for ", code(agent), after && " after the last page", "."),
  ]);
  const outbox = loaded(sent, (all) => [showOutbox(agent, outgoing), more(all, code("keryx outbox"), " lists all.")]);
  const close = button("Close", () => writing.set(null), { class: "small push" });
  return [
    heading({ title: `Inbox of ${agent}`, about: "Oldest first. A message stays until it is acknowledged." }),
    !keepsHistory(agent) && historyOff(agent),
    h("div", { class: "scroll" }, h("div", { class: "page" }, section("Inbox", received), section("Outbox", outbox))),
    writing.value && [
      h("div", { class: "banner row" }, "To ", who(writing.value.other), close),
      part(Composer, { key: writing.value.other, agent, ...writing.value, onSent: () => writing.set(null) }),
    ],
  ];
}

/** @param {string} agent */
export function historyOff(agent) {
  const turnOn = () => one(path`agents/${agent}/history/status`, { method: "PATCH", body: { on: true } });
  return h(
    "div",
    { class: "banner row" },
    `History is off for ${agent}, so what is sent or acknowledged is not kept.`,
    action({ label: "Keep history", key: agent, look: "small push" }, turnOn),
  );
}

/** How many messages wait in an inbox, as far as its first page tells. @param {string} agent */
export async function waitingIn(agent) {
  const { items, isCut } = await pageAfter(path`agents/${agent}`, undefined);
  return { agent, count: items.length, isCut };
}

/** @param {string} base @param {string | undefined} after @returns {Promise<Page<Message>>} */
async function pageAfter(base, after) {
  const read = (/** @type {string | undefined} */ after, /** @type {number} */ limit) =>
    all(`${base}/inbox/page${query({ after, limit })}`);
  const items = await read(after, PAGE);
  // A page of large messages is shorter, so its length does not tell.
  return { items, isCut: items.length > 0 && (await read(items.at(-1).cursor, 1)).length > 0 };
}

/** @param {string} agent @param {Sent[]} all */
function showOutbox(agent, all) {
  if (all.length === 0) return empty("Nothing has been sent.");
  const line = (/** @type {Sent} */ { id, to, state, path, reason, sent_at, progress }) => ({
    key: id,
    cells: [
      [who(to), reason && h("p", {}, dim(quoted(reason)))],
      row(
        stateBadge(state),
        progress && state === "queued" && h("progress", { value: progress.done, max: progress.total, title: "Sent" }),
        ["queued", "stored"].includes(state) && cancellation(agent, id, who(to)),
      ),
      path,
      when(sent_at),
    ],
  });
  return table(["To", "State", "Path", "Sent"], all.map(line));
}
