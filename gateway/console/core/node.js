// What every view needs to know of the node, and whether the node is there at all.

import { all, one, page } from "./api.js";
import { hasCode } from "./failure.js";
import { refresh, repeat } from "./live.js";
import { learn } from "./names.js";
import { holdKey, link } from "./session.js";
import { cell, kept } from "./state.js";

/** A reload between a restart and the next try would lock the tab, so that time is short. */
const RETRY_MS = 250;

/** @typedef {{status: Status, approvals: Page<Waiting>, histories: HistoryStatus[]}} Known */
export const known = cell(/** @type {Known | null} */ (null));
export const problem = cell(/** @type {unknown} */ (null));
const chosenAgent = kept("agent", "");
let following = new AbortController();

export function agentNames() {
  return known.value?.status.agents.map((agent) => agent.name) ?? [];
}

/** @param {string} name */
export function didOf(name) {
  return known.value?.status.agents.find((agent) => agent.name === name)?.did;
}

/** The agent that calls, invites and starts conversations. @type {Cell<string>} */
export const acting = {
  get value() {
    const names = agentNames();
    return [chosenAgent.value, "default"].find((name) => names.includes(name)) ?? names[0] ?? "";
  },
  set: chosenAgent.set,
};

/** @param {string} agent */
export function keepsHistory(agent) {
  return known.value?.histories.find((history) => history.agent === agent)?.on ?? true;
}

/** Asks `load` of each agent in turn. One that has just been removed is passed over.
 * @template T @param {(agent: string) => Promise<T[]>} load */
export async function ofEachAgent(load) {
  const found = [];
  for (const agent of agentNames()) {
    try {
      found.push(...(await load(agent)));
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
    }
  }
  return found;
}

export function follow() {
  following.abort();
  following = new AbortController();
  const { signal } = following;
  repeat(signal, async () => {
    try {
      await update();
    } catch (error) {
      if (signal.aborted) return;
      if (hasCode(error, "locked")) {
        link.set("locked");
        following.abort();
        return undefined;
      }
      if (hasCode(error, "node_not_running") || error instanceof TypeError) {
        if (link.value !== "away") link.set("away");
        return RETRY_MS;
      }
      problem.set(error);
    }
  });
}

async function update() {
  const status = await one("status");
  const [approvals, histories, nicknames] = await Promise.all([
    page("approvals"),
    all("history/status"),
    all("nicknames").catch(unlessMistaken),
    holdKey(),
  ]);
  const hasNewNames = learn([...status.agents, ...nicknames]);
  const now = { status, approvals, histories };
  if (hasNewNames || JSON.stringify(now) !== JSON.stringify(known.value)) known.set(now);
  if (problem.value) problem.set(null);
  if (link.value !== "open") {
    link.set("open");
    refresh();
  }
}

/** A mistake in the file of nicknames costs only the names. @param {unknown} error */
function unlessMistaken(error) {
  if (hasCode(error, "invalid_input")) return [];
  throw error;
}
