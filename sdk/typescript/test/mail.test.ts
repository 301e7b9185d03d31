import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { after, test } from "node:test";
import { Agent, DeclaredError } from "keryx";
import { z } from "zod";
import { all, fails, first, folder, Node } from "./helpers.js";

const node = await new Node().start();
const alice = await node.agent().open();
after(() => Promise.all([alice.close(), node.kill()]));

test("a message comes until the loop has gone past it", async () => {
  await using bob = await node.agent().open();
  const sent = await alice.send(bob.did, "one", { key: "k", wait: "delivered" });
  assert.equal((await alice.send(bob.did, "one", { key: "k" })).id, sent.id);
  await alice.send(bob.did, new Uint8Array([9, 255, 0]).subarray(1), { wait: "delivered", replyTo: sent.id });

  assert.equal((await first(bob.inbox())).text, "one");
  const [one, two, ...more] = await all(bob.inbox({ follow: false }));
  assert.deepEqual([one?.from, one?.text, two?.reply_to, more], [alice.did, "one", sent.id, []]);
  assert.deepEqual(await two?.bytes(), Buffer.from([255, 0]));
  await fails(one?.result() ?? assert.fail(), "invalid_input");
  assert.deepEqual(await all(bob.inbox({ follow: false })), []);
  await fails(alice.send(bob.did, "unread", { wait: "processed", timeoutMs: 50 }), "timeout");
});

test("a loop over the inbox ends with its signal, or with its agent", async () => {
  const bob = await node.agent().open();
  await assert.rejects(all(bob.inbox({ signal: AbortSignal.timeout(10) })), { name: "TimeoutError" });
  const reading = all(bob.inbox());
  await alice.send(bob.did, "one", { wait: "processed" });
  await bob.close();
  assert.equal((await reading).length, 1);
});

test("a durable call waits for its program, and its reply comes to the inbox", async () => {
  const serve = () =>
    node.agent({}, "airline").skill("book", { input: z.number(), errors: ["sold_out"] }, (seats) => {
      return seats > 2 ? Promise.reject(new DeclaredError("sold_out")) : { seats };
    });
  const away = await serve().open();
  await away.close();
  const booked = await alice.sendCall(away.did, "book", 2);
  const refused = await alice.sendCall(away.did, "book", 3);
  await using _ = await serve().open();

  const inbox = alice.inbox();
  const replies = [(await inbox.next()).value, (await inbox.next()).value];
  await inbox.return();
  const replyTo = (id: string) => replies.find((reply) => reply?.reply_to === id) ?? assert.fail();
  assert.equal((await replyTo(booked.id).result(z.object({ seats: z.number() }))).seats, 2);
  assert.equal((await fails(replyTo(refused.id).result(), "skill_failed")).declared, "sold_out");
});

test("a file is sent from a path, bytes, a Blob or a stream, and read with or without the node's folder", async () => {
  await using bob = await node.agent().open();
  const { token } = await node.command("token", "add", "test", "--as", bob.name);
  await using remote = new Agent(bob.name, { url: node.url, token });
  const bytes = randomBytes(300_000);
  const place = folder();
  const path = join(place, "a & b.bin");
  writeFileSync(path, bytes);

  const sources = [path, bytes, new File([bytes], "blob.png", { type: "image/png" }), Readable.from([bytes])];
  for (const source of [...sources, new Uint8Array()]) {
    assert.equal((await alice.sendFile(bob.did, source, { wait: "delivered" })).state, "delivered");
  }
  const seen: unknown[] = [];
  for await (const message of remote.inbox({ follow: false })) {
    const expected = seen.length < sources.length ? bytes : Buffer.alloc(0);
    seen.push([message.file_name, message.content_type]);
    assert.deepEqual(await message.bytes(), expected);
    for (const agent of [bob, remote]) {
      await agent.saveFile(message, join(place, agent === bob ? "near" : "far"));
    }
    assert.deepEqual([readFileSync(join(place, "near")), readFileSync(join(place, "far"))], [expected, expected]);
    await remote.acknowledge(message, { deleteFile: true });
    assert.ok(!existsSync(message.file ?? assert.fail()));
    await fails(remote.saveFile(message, join(place, "late")), "not_found");
    await fails(bob.saveFile(message, join(place, "late")), "not_found");
  }
  assert.equal(seen.length, 5);
  assert.deepEqual(seen[0], ["a & b.bin", "application/octet-stream"]);
  assert.deepEqual(seen[2], ["blob.png", "image/png"]);
  assert.deepEqual(readdirSync(place).sort(), ["a & b.bin", "far", "near"]);
});

test("a file that cannot be read to its end is not sent", async () => {
  await using carol = await node.agent().open();
  const stopping = new AbortController();
  async function* pieces(then: () => void) {
    yield randomBytes(100_000);
    then();
    yield randomBytes(1);
  }
  await fails(carol.sendFile(alice.did, join(folder(), "absent")), "invalid_input", /ENOENT/);
  const broken = pieces(() => assert.fail("the disk broke"));
  await fails(carol.sendFile(alice.did, broken), "invalid_input", /the disk broke/);
  const stopped = pieces(() => stopping.abort());
  await assert.rejects(carol.sendFile(alice.did, stopped, { signal: stopping.signal }), { name: "AbortError" });
  await fails(carol.sendFile("did:key:nobody", randomBytes(4 << 20)), "invalid_input");
  assert.deepEqual(await carol.request("GET /v1/agents/{agent}/outbox", {}), []);
});
