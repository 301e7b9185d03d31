/** Waiting for a vote to close. */

import { setTimeout } from "node:timers/promises";
import { abortable } from "./abort.js";
import { KeryxError } from "./errors.js";
import type { Link } from "./link.js";
import { type Patience, seconds } from "./options.js";
import type { Vote } from "./routes.js";

/** A vote may close at once, or be open for days. So the looks at it start this far apart, and slow down. */
const SHORTEST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 1000;

export async function voteResult(link: Link, id: string, { timeoutMs, signal }: Patience): Promise<Vote> {
  const timeout = seconds("timeoutMs", timeoutMs) ?? Number.POSITIVE_INFINITY;
  const started = performance.now();
  for (;;) {
    const vote = await link.one("GET /v1/agents/{agent}/votes/{id}", { params: { id }, signal });
    if (vote.closed) {
      return vote;
    }
    const waitedMs = performance.now() - started;
    if (waitedMs / 1000 >= timeout) {
      const count = `${vote.ballots.length} of ${Object.keys(vote.voters).length}`;
      throw new KeryxError("timeout", `the vote is still open: ${count} have voted`);
    }
    await abortable(setTimeout(Math.min(Math.max(SHORTEST_PAUSE_MS, waitedMs / 10), LONGEST_PAUSE_MS)), signal);
  }
}
