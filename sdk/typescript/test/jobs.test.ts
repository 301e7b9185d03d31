import assert from "node:assert/strict";
import { once } from "node:events";
import { after, test } from "node:test";
import { fails, first, Node } from "./helpers.js";

const node = await new Node().start();
const alice = await node.agent().open();
after(() => Promise.all([alice.close(), node.kill()]));

test("a job has its skill's progress, and cancelling it aborts the skill", async () => {
  await using bob = node.agent();
  let aborted: Promise<unknown> | undefined;
  bob.skill("wait", {}, async (_, { progress, signal }) => {
    progress({ step: 1 });
    aborted = once(signal, "abort");
    await aborted;
    return null;
  });
  bob.skill("quick", {}, (_, { progress }) => {
    progress("all of it");
    return null;
  });
  await bob.open();

  const waiting = await alice.sendCall(bob.did, "wait", {});
  const quick = await alice.sendCall(bob.did, "quick", {});
  assert.equal((await first(alice.inbox())).reply_to, quick.id);
  let job = await alice.jobs.get(waiting.id);
  while (job.progress === null) {
    job = await alice.jobs.get(waiting.id);
  }
  assert.equal(job.state, "running");
  await alice.jobs.cancel(waiting.id);
  await aborted;
  assert.deepEqual(
    (await bob.jobs.list()).map(({ state, progress }) => [state, progress]),
    [
      ["cancelled", { step: 1 }],
      ["done", "all of it"],
    ],
  );
  await fails(alice.jobs.cancel(quick.id), "invalid_input");
});
