// The calls that this tab has made. They go on whichever view is shown.

import { all, lines, one, path, query } from "../core/api.js";
import { explain, Failure, hasCode } from "../core/failure.js";
import { repeat } from "../core/live.js";
import { keepsHistory } from "../core/node.js";
import { sendOnce } from "../core/sending.js";
import { link } from "../core/session.js";
import { kept, redraw } from "../core/state.js";
import { reportFailure } from "../ui/notices.js";

/** A browser has six connections to the node. Each live call takes one, and the page needs the rest. */
const MOST_LIVE = 3;
/** Of those that have ended. */
const MOST_ENDED = 10;
/** Of a stream, only the latest replies are kept on the page. */
const MOST_REPLIES = 100;
const MOST_CHARACTERS = 8_000_000;
const FAILED = ["refused", "expired", "cancelled"];

/** @typedef {{agent: string, to: string, skill: Skill, request: unknown, seconds: number, isDurable: boolean}} Asked */
/** @typedef {{number: number, length: number, result: unknown, answer?: Answer}} Reply */
/** `sent` is a durable call's message, and `searched` how far the inbox has been searched for its reply.
 * @typedef {{id: string, agent: string, to: string, skill: string, isStream: boolean, needsApproval: boolean,
 *   request: unknown, began: string, until: string, isOver: boolean, replies: Reply[], count: number,
 *   error?: string, sent?: Sent, searched?: string}} Run */

const stored = kept("calls", /** @type {Run[]} */ ([]));
/** @type {Map<string, AbortController>} */
const live = new Map();

/** Newest first. */
export const runs = () => stored.value;
export const runningCalls = () => runs().filter((run) => !run.isOver).length;
export const hasLiveCalls = () => live.size > 0;

/** @param {Asked} asked */
export async function start({ agent, to, skill, request, seconds, isDurable }) {
  if (!isDurable && live.size >= MOST_LIVE) {
    throw new Failure("overloaded", `${MOST_LIVE} calls are running. Stop one, or make this one durable.`);
  }
  /** @type {Run} */
  const run = {
    id: crypto.randomUUID(),
    agent,
    to,
    skill: skill.name,
    isStream: skill.stream && !isDurable,
    needsApproval: skill.approval ?? false,
    request,
    began: new Date().toISOString(),
    until: new Date(Date.now() + seconds * 1000).toISOString(),
    isOver: false,
    replies: [],
    count: 0,
  };
  if (isDurable) {
    const message = { text: JSON.stringify(request), skill: skill.name, ttl: seconds };
    run.sent = await sendOnce([agent, to, message], (key) =>
      one(path`agents/${agent}/outbox`, { body: { to, messages: [{ ...message, key }] } }),
    );
  }
  const ended = runs().filter((run) => run.isOver);
  const dropped = new Set(ended.slice(MOST_ENDED));
  stored.set([run, ...runs().filter((run) => !dropped.has(run))]);
  if (isDurable) followDurable(run);
  else readReplies(run, seconds);
}

/** @param {Run} run */
export async function stop(run) {
  live.get(run.id)?.abort();
  if (run.sent) await one(path`agents/${run.agent}/outbox/${run.sent.id}`, { method: "DELETE" });
}

/** @param {Run} run */
export function forget(run) {
  stored.set(runs().filter((other) => other !== run));
}

/** @param {Run} run @param {string} [error] */
function finish(run, error) {
  Object.assign(run, { isOver: true, error });
  stored.set([...runs()]);
}

/** @param {Run} run @param {number} seconds */
async function readReplies(run, seconds) {
  const controller = new AbortController();
  live.set(run.id, controller);
  const route = path`agents/${run.agent}/calls` + query({ timeout: seconds });
  const body = { to: run.to, skill: run.skill, request: run.request };
  try {
    for await (const { item, length } of lines(route, { body, signal: controller.signal })) {
      const { result, ...answer } = item;
      addReply(run, { number: run.count, length, result, answer });
    }
    finish(run);
  } catch (error) {
    finish(run, explain(error));
  } finally {
    live.delete(run.id);
  }
}

/** @param {Run} run @param {Reply} reply */
function addReply(run, reply) {
  const { replies } = run;
  const characters = () => replies.reduce((sum, { length }) => sum + length, 0);
  run.count += 1;
  replies.push(reply);
  while (replies.length > MOST_REPLIES || (replies.length > 1 && characters() > MOST_CHARACTERS)) replies.shift();
  redraw();
}

/** @param {Run} run */
function followDurable(run) {
  const over = new AbortController();
  repeat(over.signal, async () => {
    if (link.value !== "open") return undefined;
    try {
      await checkDurable(run);
    } catch (error) {
      if (hasCode(error, "not_found")) finish(run, explain(error));
      else if (!hasCode(error, "node_not_running", "locked")) reportFailure(run.id, "Following a durable call", error);
    }
    if (run.isOver || !runs().includes(run)) over.abort();
  });
}

/** @param {Run} run */
async function checkDurable(run) {
  /** @type {Sent} */
  const sent = await one(path`agents/${run.agent}/outbox/${run.sent?.id ?? ""}`);
  if (JSON.stringify(sent) !== JSON.stringify(run.sent)) redraw();
  run.sent = sent;
  if (FAILED.includes(sent.state)) return finish(run, `The call is ${sent.state}. ${sent.reason ?? ""}`);
  const reply = await findReply(run, sent);
  if (!reply) return;
  if (reply.error) return finish(run, `${reply.error.message} (${reply.error.code})`);
  addReply(run, { number: 0, length: 0, result: reply.result });
  finish(run);
}

/** @param {Run} run @param {Sent} sent */
async function findReply(run, sent) {
  const isIt = (/** @type {Message} */ line) => line.reply_to === sent.id && line.from === sent.to && line.reply;
  const base = path`agents/${run.agent}`;
  if (keepsHistory(run.agent)) {
    /** @type {Message[]} */
    const thread = await all(`${base}/history${query({ thread: sent.thread, limit: MOST_REPLIES })}`);
    return thread.find(isIt)?.reply;
  }
  for (;;) {
    /** @type {Message[]} */
    const waiting = await all(`${base}/inbox/page${query({ after: run.searched })}`);
    const found = waiting.find(isIt);
    if (found || waiting.length === 0) return found?.reply;
    run.searched = waiting.at(-1)?.cursor;
  }
}

for (const run of runs().filter((run) => !run.isOver)) {
  if (run.sent) followDurable(run);
  else finish(run, "The page was reloaded, which stopped the call. What had begun may have had its effect.");
}
