import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { promisify } from "node:util";
import type { Agent, Message } from "keryx";
import { z } from "zod";
import { all, fails, first, folder, KERYX, Node, until } from "./helpers.js";

const node = await new Node().start("--listen", "127.0.0.1:0");
after(() => node.kill());

const slow = { skip: !process.env.KERYX_SLOW && "it is slow; set KERYX_SLOW to run it" };
const order = z.object({ dish: z.enum(["soup", "fish"]), count: z.number() });
const texts = (messages: readonly { text?: string | null }[]) => messages.map((message) => message.text);

async function next(agent: Agent): Promise<Message> {
  const message = await first(agent.inbox());
  await agent.acknowledge(message);
  return message;
}

async function groupOf(admin: Agent, ...members: Agent[]) {
  const group = await admin.createGroup("a/b & c?", { members: members.map((member) => member.did) });
  for (const member of members) {
    await until(async () => (await member.groups()).length > 0);
    assert.equal((await (await member.group("a/b & c?")).join()).state, "member");
  }
  return group;
}

test("a contact offers a name, and can be limited", async () => {
  await using shop = node.agent({ allow: [] });
  await using ann = await node.agent().open();
  shop.skill("quote", {}, () => 1).skill("refund", {}, () => 2);
  await ann.accept(await shop.invite(), { myName: "annie" });
  await until(async () => (await shop.contacts())[0]?.offered_name === "annie");
  assert.equal((await shop.nameContact(ann.did)).nickname, "annie");
  assert.deepEqual((await shop.limitContact("annie", { skills: ["quote"] })).skills, ["quote"]);
  await fails(ann.call(shop.did, "refund"), "refused");
});

test("history is paged, searched, deleted and turned off", async () => {
  await using ann = await node.agent().open();
  await using bob = await node.agent().open();
  for (const text of ["red roses", "white wine", "red wine"]) {
    await ann.send(bob.did, text, { wait: "delivered" });
  }
  const { thread } = await bob.reply(await next(bob), "noted", { wait: "delivered" });
  const page = await bob.history.list({ with: ann.did, limit: 2 });
  assert.deepEqual(texts(page), ["red wine", "noted"]);
  const before = await bob.history.list({ before: page[0]?.cursor, limit: Number.POSITIVE_INFINITY });
  assert.deepEqual(texts(before), ["red roses", "white wine"]);
  assert.deepEqual(texts(await bob.history.list({ search: "WINE red", since: new Date(0) })), ["red wine"]);
  assert.deepEqual(texts(await bob.history.list({ thread })), ["red roses", "noted"]);
  await bob.history.markRead(ann.did);
  const [summary] = await bob.history.conversations();
  assert.deepEqual([summary?.with, summary?.messages, summary?.unread], [ann.did, 4, 0]);

  const file = await ann.sendFile(bob.did, Buffer.from("menu"), { wait: "delivered" });
  assert.equal(String(await (await bob.history.get(file.id)).bytes()), "menu");
  await fails((await ann.history.get(file.id)).bytes(), "not_found");
  assert.deepEqual(await bob.history.deleteMessage(file.id), { deleted: 1, in_inbox: 1 });
  assert.deepEqual(await bob.history.delete(ann.did, { acknowledge: true }), { deleted: 4, in_inbox: 0 });
  assert.equal((await ann.history.clear()).deleted, 5);
  assert.equal((await bob.history.keep(false)).on, false);
  await ann.send(bob.did, "unkept", { wait: "delivered" });
  assert.equal((await bob.history.status()).messages, 0);
});

test("a handler gets messages in order, with retries and the conversation, and also after a restart", async () => {
  await using own = await new Node().start();
  await using ann = await own.agent().open();
  await using bob = await own.agent().open();
  for (const text of ["one", "two"]) {
    await ann.send(bob.did, text, { wait: "delivered" });
  }
  const seen: unknown[] = [];
  bob.onMessage(({ text }, { attempt, conversation }) => {
    if (seen.push([text, attempt, texts(conversation)]) === 1) {
      throw new Error("the password is hunter2");
    }
    return text?.toUpperCase();
  });
  assert.deepEqual(texts([await next(ann), await next(ann)]), ["ONE", "TWO"]);
  assert.deepEqual(seen, [
    ["one", 1, []],
    ["one", 2, []],
    ["two", 1, ["one"]],
  ]);
  assert.match(own.log.join(), /hunter2/);
  await own.kill();
  await own.start();
  await ann.send(bob.did, "three");
  assert.equal((await next(ann)).text, "THREE");
});

test("a handler that is late is aborted, and tried again", slow, async () => {
  await using ann = await node.agent().open();
  await using bob = node.agent();
  let hasAborted = false;
  bob.onMessage(
    async function* (_, { attempt, signal }) {
      if (attempt === 1) {
        await once(signal, "abort");
        hasAborted = true;
      }
      yield* ["attempt ", String(attempt)];
    },
    { timeoutMs: 500 },
  );
  await ann.send((await bob.open()).did, "hello");
  assert.deepEqual([(await next(ann)).text, hasAborted], ["attempt 2", true]);
});

test("two handlers that answer each other stop, even if one sends by itself", slow, async () => {
  await using ann = await node.agent().open();
  await using bob = await node.agent().open();
  const counts: number[] = [];
  ann.onMessage(({ automatic }) => `and you? ${counts.push(automatic ?? 0)}`);
  bob.onMessage(async ({ from, automatic }) => {
    await bob.send(from, `and you? ${counts.push(automatic ?? 0)}`);
  });
  await ann.send(bob.did, "how are you?");
  const hasStopped = async (agent: Agent) =>
    (await agent.request("GET /v1/agents/{agent}", {}))[0]?.wake_problems?.length;
  await until(async () => (await hasStopped(ann)) || (await hasStopped(bob)));
  assert.ok(counts.length > 2 && counts.length < 100);
  assert.deepEqual(counts, [...counts.keys()]);
});

test("a handler without `allow` closes its agent, and one beside --on-message is refused", async () => {
  await using ann = await node.agent().open();
  await using before = await node.agent().open();
  await using closed = node.agent({ allow: undefined }, before.name).onMessage(() => "awake");
  await fails(ann.send((await closed.open()).did, "wake up", { wait: "delivered" }), "refused");
  await node.command("agent", "update", ann.name, "--on-message", "true");
  await fails(ann.onMessage(() => {}).serve(), "invalid_input", /on-message/);
});

test("the answer to a question must fit its schema", async () => {
  await using ann = await node.agent().open();
  await using bob = await node.agent().open();
  await ann.send(bob.did, "What will it be?", { schema: order });
  const question = await next(bob);
  await fails(question.data(), "invalid_input");
  await fails(bob.reply(question, { dish: "cake", count: 1 }), "schema_violation", /dish/);
  await bob.reply(question, { dish: "soup", count: 2 });
  const answer = await next(ann);
  assert.equal((await answer.data(order)).count, 2);
  await fails(answer.data(z.string()), "schema_violation");
  bob.onMessage(() => "yes");
  await ann.send(bob.did, "Wine?", { schema: z.enum(["yes", "no"]) });
  assert.equal(await (await next(ann)).data(), "yes");
});

test("events reach those who subscribe, with every digit", async () => {
  await using shop = await node.agent().open();
  await using ann = await node.agent({ allow: [] }).open();
  assert.equal((await ann.topics.subscribe(shop.did, "orders")).state, "active");
  assert.equal((await shop.topics.publish("orders", 9007199254740993n, { wait: "delivered" })).subscribers, 1);
  const event = await next(ann);
  assert.deepEqual([event.topic, await event.data()], ["orders", 9007199254740993n]);
  assert.equal((await ann.topics.subscriptions())[0]?.publisher, shop.did);
  await ann.topics.unsubscribe(shop.did, "orders");
  await until(async () => (await shop.topics.subscribers()).length === 0);
  await ann.topics.subscribe(shop.did, "orders");
  await shop.topics.dropSubscriber(ann.did, "orders");
  assert.deepEqual(await shop.topics.subscribers(), []);
});

test("a group's messages, replies and files reach every member in order, and a bad one fails alone", async () => {
  await using ann = await node.agent().open();
  await using bob = await node.agent().open();
  const group = await groupOf(ann, bob);
  const sent = await group.send("Who cooks?", { mentions: bob.did });
  const question = await next(bob);
  assert.deepEqual([question.group, question.mentions], [group.id, [bob.did]]);
  await bob.reply(question, "I do");
  const answer = await next(ann);
  assert.deepEqual([answer.group, answer.reply_to], [group.id, sent.id]);
  await group.sendFile(new File(["soup"], "menu"), { wait: "delivered" });
  assert.equal(String(await (await next(bob)).bytes()), "soup");
  assert.equal((await group.sent(sent.id)).state, "delivered");

  const numbers = Array.from({ length: 300 }, (_, number) => String(number));
  const sends = numbers.map((text) => group.send(text, { wait: "delivered" }));
  const bad = assert.rejects(group.send("bad", { mentions: "no-such-nickname" }), { name: "KeryxError" });
  await Promise.all([...sends, bad, group.send("last", { wait: "delivered" })]);
  assert.equal((await first(bob.inboxBatches()))[0]?.text, "0");
  const batches = await all(bob.inboxBatches({ follow: false, most: 50 }));
  assert.deepEqual(texts(batches.flat()), [...numbers, "last"]);
  assert.ok(batches.length < 300 && batches.every((batch) => batch.length <= 50));
  assert.deepEqual(await all(bob.inbox({ follow: false })), []);
});

test("a wait for a member who is away ends with its timeout, its signal or its agent", slow, async () => {
  await using away = await new Node().start();
  const { did = "" } = await away.command("agent", "add", "away");
  await away.kill();
  const ann = node.agent();
  const group = await ann.createGroup("alone", { members: did, sharesHistory: true });
  await fails(group.send("one", { wait: "delivered", timeoutMs: 50 }), "timeout");
  const signal = AbortSignal.timeout(50);
  await assert.rejects(group.send("two", { wait: "delivered", signal }), { name: "TimeoutError" });
  const waiting = fails(group.send("three", { wait: "delivered" }), "cancelled");
  assert.deepEqual((await group.send("four")).waiting_for, [did]);
  await Promise.all([ann.close(), waiting]);
});

test("a group votes, changes its admin, and loses members", async () => {
  await using ann = await node.agent().open();
  await using bob = await node.agent().open();
  await using cat = await node.agent().open();
  const group = await groupOf(ann, bob, cat);
  await group.add(cat.did, { role: "reader" });
  const { vote } = await group.openVote("When?", ["Friday", "Saturday"], { weights: { [bob.did]: 2 }, ttlMs: 600_000 });
  await fails(ann.voteResult(vote, { timeoutMs: 0 }), "timeout", /0 of 2/);
  await ann.cast(vote, "Friday");
  await bob.cast((await next(bob)).vote ?? assert.fail(), "Saturday");
  const result = await bob.voteResult(vote);
  assert.deepEqual([result.winner, result.tally], ["Saturday", { Friday: 1, Saturday: 2 }]);
  assert.equal((await group.votes()).length, 1);
  const file = join(folder(), "vote.json");
  writeFileSync(file, JSON.stringify(result));
  await promisify(execFile)(KERYX, ["--home", folder(), "verify", file]);

  assert.equal((await group.remove(cat.did)).members.length, 2);
  assert.equal((await group.update({ deputy: null, name: "two" })).name, "two");
  await group.update({ deputy: bob.did });
  const bobs = await bob.group(group.id);
  await until(async () => (await bobs.info()).deputy === bob.did);
  assert.equal((await bobs.takeOver()).admin, bob.did);
  assert.equal((await bobs.handOver(ann.did)).admin, ann.did);
  await bobs.leave();
  assert.deepEqual([await bob.groups(), (await bob.groups({ former: true }))[0]?.state], [[], "left"]);
});
