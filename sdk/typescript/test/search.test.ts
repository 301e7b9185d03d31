import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Node } from "./helpers.js";

const host = await new Node().start("--listen", "127.0.0.1:0");
const node = await new Node().start("--join", host.address);
after(() => Promise.all([node.kill(), host.kill()]));

test("an agent finds others by a sentence, vouches for one, and calls any that serves a document", async () => {
  const serve = (name: string) => node.agent({}, name).skill("tides", { description: "Tide times" }, () => name);
  await using one = await serve("one").open();
  await using two = await serve("two").open();
  await using alice = await node.agent().open();
  await alice.vouch(two.did);
  const [best, ...others] = await alice.find("When is the next high tide?", { limit: 1 });
  assert.deepEqual([best?.did, best?.vouched_by, best?.more, others], [two.did, [alice.did], true, []]);

  const protocol = (await alice.describe(one.did)).skills[0]?.protocol;
  assert.ok(protocol);
  await assert.rejects(alice.callAny(protocol), { code: "not_found" });
  assert.deepEqual(await alice.providers(protocol, { among: one.did }), [one.did]);
  const answer = await alice.callAny(protocol, {}, { among: "anyone" });
  assert.deepEqual([answer.result, answer.served_by], ["two", two.did]);
  await alice.withdrawVouch(two.did);
  assert.deepEqual(await alice.vouches(), []);
});
