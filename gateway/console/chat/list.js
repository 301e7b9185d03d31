// Every agent's conversations and groups, newest first, and the search through them.

import { all, path, query } from "../core/api.js";
import { labelOf, meetMembers } from "../core/labels.js";
import { useLive, useOrderSeen } from "../core/live.js";
import { nameOf } from "../core/names.js";
import { agentNames, didOf, keepsHistory, ofEachAgent } from "../core/node.js";
import { here, href } from "../core/route.js";
import { cell, kept, useCell } from "../core/state.js";
import { loaded } from "../ui/content.js";
import { bound, button } from "../ui/controls.js";
import { badge, code, dim, empty, h, member, part, quoted, row, when, who } from "../ui/dom.js";
import { limitTabStops, moveByArrows } from "../ui/focus.js";
import { icon } from "../ui/icons.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { draftOf } from "./drafts.js";
import { waitingIn } from "./inbox.js";
import { gist } from "./message.js";
import { asAgent, threadLink } from "./pane.js";
import { Results } from "./search.js";

/** A few screens. Older ones come on request. */
const PAGE = 50;

/** @typedef {{agent: string, other: string, conversation?: Conversation, group?: Group}} Row */

const words = kept("search", "");
const pages = cell(1);

export function List() {
  const conversations = useLive(`${pages.value}`, () => latestConversations(pages.value));
  const groups = useLive("", () => ofEachAgent(groupsOf));
  const waiting = useLive(`${agentNames().map(keepsHistory)}`, () =>
    ofEachAgent(async (agent) => (keepsHistory(agent) ? [] : [await waitingIn(agent)])),
  );
  const isPointedAt = useCell(false);
  const merged = merge(conversations.data?.items ?? [], groups.data ?? []);
  // Like a button, a row must not move from under the pointer.
  const rows = useOrderSeen(merged, ({ agent, other }) => `${agent} ${other}`, isPointedAt.value);
  const search = h("input", {
    ...bound(words),
    type: "search",
    placeholder: "Search",
    "aria-label": "Search messages",
  });
  const text = words.value.trim();
  const older = conversations.data?.isCut && button("Older conversations", () => pages.set(pages.value + 1));
  const pane = useRef(/** @type {HTMLElement | null} */ (null));
  const entries = () => [...(pane.current?.querySelectorAll("a.entry") ?? [])];
  const usual = () => pane.current?.querySelector("[aria-current=true]") ?? entries()[0];
  const limitStops = () => limitTabStops(entries(), usual());
  useLayoutEffect(limitStops);
  const groupNames = new Map(rows.map((row) => [row.other, row.group?.name ?? row.conversation?.group_name]));
  const handlers = {
    onPointerEnter: () => isPointedAt.set(true),
    onPointerLeave: () => isPointedAt.set(false),
    onKeyDown: (/** @type {KeyboardEvent} */ event) => moveByArrows(event, entries(), usual()),
    onFocusIn: limitStops,
  };
  const found = rows.filter((row) => titleText(row).toLowerCase().includes(text.toLowerCase()));
  const none = empty("No conversation yet. Invite someone under ", h("a", { href: "#contacts" }, "Contacts"), ".");
  const inboxes = (waiting.data ?? []).map(inboxRow);
  const content = text
    ? [found.map(showRow), part(Results, { key: text, words: text, groupNames })]
    : [inboxes, loaded(conversations, () => (rows.length + inboxes.length > 0 ? rows.map(showRow) : none)), older];
  const start = h("a", { class: "button push", href: href("conversations", "new") }, icon("add"), "New");
  return [
    h("header", {}, row(h("h1", { tabIndex: -1 }, "Conversations"), start), search),
    h("div", { class: "scroll", ref: pane, ...handlers }, content),
  ];
}

/** @param {number} count @returns {Promise<Page<Conversation>>} */
async function latestConversations(count) {
  /** @type {Conversation[]} */
  const items = [];
  for (let page = 0; page < count; page++) {
    const next = await all(`conversations${query({ limit: PAGE, before: items.at(-1)?.cursor })}`);
    items.push(...next);
    if (next.length < PAGE) return { items, isCut: false };
  }
  return { items, isCut: true };
}

/** @param {string} agent @returns {Promise<Row[]>} */
async function groupsOf(agent) {
  /** @type {Group[]} */
  const groups = await all(path`agents/${agent}/groups`);
  return groups.map(meetMembers).map((group) => ({ agent, other: group.group, group }));
}

/** Invitations come first, and groups in which nothing has been said lately come last.
 * @param {Conversation[]} conversations @param {Row[]} groups @returns {Row[]} */
function merge(conversations, groups) {
  const silent = new Map(groups.map((row) => [`${row.agent} ${row.other}`, row]));
  const spoken = conversations.map((conversation) => {
    const key = `${conversation.agent} ${conversation.with}`;
    const group = silent.get(key)?.group;
    silent.delete(key);
    return { agent: conversation.agent, other: conversation.with, conversation, group };
  });
  const isInvited = (/** @type {Row} */ row) => Number(row.group?.state === "invited");
  return [...spoken, ...silent.values()].sort((a, b) => isInvited(b) - isInvited(a));
}

/** @param {Row} row */
function titleText({ other, conversation, group }) {
  return group?.name ?? conversation?.group_name ?? nameOf(other) ?? conversation?.name ?? other;
}

/** @param {Row} entry */
function showRow(entry) {
  const { agent, other, conversation, group } = entry;
  const [, , openAgent, openOther] = here();
  const isOpen = openAgent === agent && openOther === other;
  const isGroup = group !== undefined || conversation?.group !== undefined;
  const title = isGroup ? h("b", {}, quoted(titleText(entry))) : member(nameOf(other) ? other : titleText(entry));
  const unread = conversation?.unread ?? 0;
  return h(
    "a",
    {
      key: `${agent} ${other}`,
      href: threadLink(agent, other),
      class: "entry",
      "data-anchor": true,
      "aria-current": isOpen,
    },
    h("span", { class: "avatar" }, icon(isGroup ? "group" : "contacts")),
    h("span", { class: "name" }, title, isGroup && h("span", { class: "unseen" }, ", a group"), " ", asAgent(agent)),
    dim(conversation && when(conversation.last.at)),
    h("span", { class: "gist" }, preview(entry, isOpen)),
    unread > 0 && h("b", { class: "count" }, unread, h("span", { class: "unseen" }, " unread")),
  );
}

/** @param {Row} row @param {boolean} isOpen */
function preview({ agent, other, conversation, group }, isOpen) {
  const draft = draftOf(agent, other).text.value;
  if (group?.state === "invited") return [badge("invitation", "warn"), " from ", who(group.admin)];
  if (draft && !isOpen) return [h("i", {}, "Draft: "), quoted(draft)];
  if (!conversation) return group?.state === "joining" ? "Joining…" : "No recent messages";
  const { last } = conversation;
  const label = labelOf(last.from);
  const author = last.direction === "out" ? "You" : conversation.group && (nameOf(last.from) ?? (label && `…${label}`));
  const isMentioned = last.unread && last.mentions?.includes(didOf(agent) ?? "");
  return [isMentioned && [badge("@", "warn"), " "], author && `${author}: `, quoted(gist(last))];
}

/** @param {Awaited<ReturnType<typeof waitingIn>>} inbox */
function inboxRow({ agent, count, isCut }) {
  return h(
    "a",
    { key: agent, href: href("conversations", "inbox", agent), class: "entry", "data-anchor": true },
    h("span", { class: "avatar" }, icon("inbox")),
    h("span", { class: "name" }, "Inbox of ", code(agent)),
    dim(),
    h("span", { class: "gist" }, "History is off"),
    count > 0 && h("b", { class: "count" }, count, isCut && "+", h("span", { class: "unseen" }, " waiting")),
  );
}
