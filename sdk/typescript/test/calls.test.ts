import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { once } from "node:events";
import { after, test } from "node:test";
import { context as telemetry, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { toStandardJsonSchema } from "@valibot/to-json-schema";
import { Agent, DeclaredError, SkillError } from "keryx";
import * as v from "valibot";
import { z } from "zod";
import * as mini from "zod/mini";
import { all, fails, Node, until } from "./helpers.js";

const there = await new Node().start("--listen=127.0.0.1:0");
const here = await new Node().start("--listen=127.0.0.1:0", `--join=${there.address}`);
const alice = await here.agent().open();
after(() => Promise.all([here.kill(), there.kill(), alice.close()]));

const pair = z.object({ a: z.number(), b: z.number().default(1) });

test("a skill is found, described and called from another node", async () => {
  await using bob = there.agent({ description: "Does sums" });
  const options = { description: "Adds two numbers", input: pair, output: z.number(), idempotent: true };
  bob.skill("add", options, ({ a, b }) => a + b);
  bob.skill("who", {}, (_, { caller }) => caller);
  await bob.open();

  const sum: number = await alice.call(bob.did, "add", { a: 2 }, { output: z.number() });
  assert.equal(sum, 3);
  assert.equal(await alice.call(bob.did, "who"), alice.did);
  const numbers = Array.from({ length: 100 }, (_, a) => a);
  assert.deepEqual(await Promise.all(numbers.map((a) => alice.call(bob.did, "add", { a, b: 0 }))), numbers);
  await fails(alice.call(bob.did, "add", { a: "2" }), "schema_violation", /"a"/);
  await fails(alice.call(bob.did, "add", { a: 2 }, { output: z.string() }), "skill_failed", /output/);
  await fails(alice.call(bob.did, "subtract"), "not_found");

  const card = await alice.describe(bob.did);
  const add = card.skills.find((skill) => skill.name === "add");
  assert.deepEqual([card.description, add?.description, add?.idempotent], ["Does sums", "Adds two numbers", true]);
  await until(async () => (await alice.find("adds numbers")).some((found) => found.did === bob.did));
});

test("schemas come from any library, or as JSON Schema, and the rest is refused at once", async () => {
  await using bob = there.agent();
  bob.skill("shout", { input: toStandardJsonSchema(v.object({ text: v.string() })) }, ({ text }) => text.toUpperCase());
  bob.skill("plain", { input: { type: "integer" } }, (request) => request);
  bob.skill("user", { output: z.object({ name: z.string() }) }, () => ({ name: "ann", password: "hunter2" }));
  bob.skill("nothing", { output: z.void() }, () => {});
  const formats = z.object({
    code: z.string().regex(/^abc$/i),
    mail: z.email(),
    at: z.iso.datetime(),
    face: z.emoji(),
  });
  bob.skill("formats", { input: formats }, ({ code }) => code);
  await bob.open();
  assert.equal(await alice.call(bob.did, "shout", { text: "hi" }), "HI");
  await fails(alice.call(bob.did, "plain", 1.5), "schema_violation");
  assert.deepEqual(await alice.call(bob.did, "user"), { name: "ann" });
  assert.equal(await alice.call(bob.did, "nothing"), null);
  const fitting = { code: "ABC", mail: "ann@shop.example", at: "2026-01-02T03:04:05Z", face: "😀" };
  assert.equal(await alice.call(bob.did, "formats", fitting), "ABC");

  const reply = () => 1;
  // @ts-expect-error It has no JSON Schema.
  assert.throws(() => bob.skill("a", { input: mini.string() }, reply), /gives no JSON Schema/);
  assert.throws(() => bob.skill("a", { input: { a: z.number() } }, reply), /z\.object/);
  assert.throws(() => bob.skill("a", { input: z.set(z.string()) }, reply), /type set/);
  // @ts-expect-error The option is misspelt.
  assert.throws(() => bob.skill("a", { aproval: true }, reply), /no option "aproval"/);
  // @ts-expect-error The reply does not fit `output`.
  bob.skill("wrong", { output: z.string() }, reply);
  await bob.open();
  await fails(alice.call(bob.did, "wrong"), "skill_failed");
});

test("a caller reads a SkillError, and of any other error only a reference to the log", async () => {
  await using bob = here.agent();
  const thrown: Record<string, unknown> = {
    told: new SkillError("no roses \ud83c"),
    declared: new DeclaredError("sold_out", "no seats"),
    secret: new Error("password hunter2 \x1b[2J"),
  };
  bob.skill("fail", { input: z.string(), errors: ["sold_out"] }, (kind) => Promise.reject(thrown[kind]));
  bob.skill("even", { input: z.object({ n: z.number().refine((n) => n % 2 === 0, "hunter2") }) }, () => 0);
  await bob.open();

  await fails(alice.call(bob.did, "fail", "told"), "skill_failed", /no roses/);
  const declared = await fails(alice.call(bob.did, "fail", "declared"), "skill_failed", /no seats/);
  assert.deepEqual([declared.declared, declared.retry], ["sold_out", false]);
  const secret = await fails(alice.call(bob.did, "fail", "secret"), "skill_failed");
  const logged = here.log.find((line) => line.includes(secret.message.slice(-12)));
  assert.ok(logged?.includes("hunter2") && !logged.includes("\x1b"), logged);
  const refined = await fails(alice.call(bob.did, "even", { n: 1 }), "skill_failed", /the field "n"/);
  assert.doesNotMatch(secret.message + refined.message, /hunter2/);
});

test("a stream goes at its reader's pace, and ends when the loop is left", async () => {
  await using bob = here.agent();
  let made = 0;
  let isOver = false;
  bob.skill("count", { input: z.number(), output: z.number() }, async function* (end) {
    try {
      for (made = 0; made < end; made += 1) {
        yield made;
      }
    } finally {
      isOver = true;
    }
  });
  bob.skill("broken", {}, function* () {
    yield 1;
    throw new SkillError("it broke");
  });
  await bob.open();
  assert.deepEqual(await alice.call(bob.did, "count", 3), [0, 1, 2]);
  assert.deepEqual(await all(alice.stream(bob.did, "count", 50)), [...Array(50).keys()]);
  const broken = alice.stream(bob.did, "broken");
  assert.equal((await broken.next()).value, 1);
  await fails(broken.next(), "skill_failed", /it broke/);

  isOver = false;
  for await (const _ of alice.stream(bob.did, "count", 1e9)) {
    // The session serves other requests while this stream is not read.
    for (let round = 0; round < 300; round += 1) {
      await alice.request("GET /v1/limits", {});
    }
    break;
  }
  await until(() => isOver);
  assert.ok(made < 200, `${made} replies were made for a reader of one`);
});

test("a signal or a timeout ends the call, and aborts the skill's signal", async () => {
  await using bob = there.agent();
  const signals: AbortSignal[] = [];
  bob.skill("wait", {}, async (_, { signal }) => {
    signals.push(signal);
    await once(signal, "abort");
    signal.throwIfAborted();
  });
  await bob.open();
  const stopping = new AbortController();
  const { signal } = stopping;
  const calls = Array.from({ length: 12 }, () => alice.call(bob.did, "wait", {}, { signal }));
  calls.push(all(alice.stream(bob.did, "wait", {}, { signal })));
  await until(() => signals.length === calls.length);
  const reason = new Error("enough");
  stopping.abort(reason);
  calls.push(alice.call(bob.did, "wait", {}, { signal }));
  await Promise.all(calls.map((call) => assert.rejects(call, (error) => error === reason)));
  await fails(alice.call(bob.did, "wait", {}, { timeoutMs: 100 }), "timeout");
  await until(() => signals.every((one) => one.aborted));
  assert.ok(!there.log.some((line) => line.includes("the skill wait")));
});

test("a skill's own calls share its deadline and its trace, and nothing of whoever opened the agent", async () => {
  telemetry.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  const inSpan = <T>(digit: string, work: () => T) => {
    const span = trace.wrapSpanContext({ traceId: digit.repeat(32), spanId: digit.repeat(16), traceFlags: 1 });
    return telemetry.with(trace.setSpan(telemetry.active(), span), work);
  };
  const user = new AsyncLocalStorage<string>();
  await using bob = here.agent();
  bob.skill("inner", {}, (_, { timeoutMs, trace }) => ({ timeoutMs, trace, user: user.getStore() }));
  bob.skill("outer", {}, () => bob.call(bob.did, "inner"));
  await user.run("ann", () => inSpan("1", () => bob.open()));

  const options = { timeoutMs: 20_000, output: z.strictObject({ timeoutMs: z.number(), trace: z.string() }) };
  const seen = await inSpan("2", () => alice.call(bob.did, "outer", {}, options));
  assert.ok(seen.timeoutMs <= 20_000);
  assert.match(seen.trace, /^00-2{32}-/);
  const given = await alice.call(
    bob.did,
    "outer",
    {},
    { ...options, trace: `00-${"3".repeat(32)}-${"3".repeat(16)}-01` },
  );
  assert.match(given.trace, /^00-3{32}-/);
  telemetry.disable();
});

test("a function answers ask and tasks, with its conversation", async () => {
  await using bob = there.agent();
  bob.answer(async function* (text, { conversation }) {
    conversation.state = Number(conversation.state) + 1;
    yield `${conversation.state}: `;
    yield conversation.messages.map((turn) => turn.content).join(" | ");
    assert.equal(conversation.messages.at(-1)?.content, text);
  });
  await bob.open();
  const { result, conversation } = await alice.ask(bob.did, "one");
  assert.equal(result, "1: one");
  assert.equal((await alice.ask(bob.did, "two", { conversation })).result, "2: one | 1: one | two");
  assert.equal((await alice.ask(bob.did, "three")).result, "1: three");

  await using clerk = await here
    .agent()
    .answer(() => '{"on": "2026-01-02T00:00:00Z"}')
    .open();
  const task = {
    description: "Books a room",
    input: z.object({ nights: z.int() }),
    output: z.object({ on: z.date() }),
  };
  assert.deepEqual((await alice.task(clerk.did, task, { nights: 2 })).result, { on: new Date("2026-01-02") });
});

test("a skill that the node refuses costs no other, and a second program shares the calls", async () => {
  await using bob = await here.agent().open();
  bob.skill("one", {}, () => 1);
  assert.equal(await alice.call(bob.did, "one"), 1);
  bob.skill("odd", { input: { type: "strnig" } }, () => 2);
  await fails(bob.open(), "invalid_input");
  assert.equal(await alice.call(bob.did, "one"), 1);

  await using second = here.agent({}, bob.name).skill("one", {}, () => "second");
  const stopping = new AbortController();
  const served = second.serve({ signal: stopping.signal });
  await second.open();
  assert.deepEqual([await alice.call(bob.did, "one"), await alice.call(bob.did, "one")], ["second", 1]);
  stopping.abort();
  await served;
  await fails(second.call(bob.did, "one"), "cancelled", /closed/);
});

test("allow is the program's whole list, and invitations and grants stand beside it", async () => {
  const serve = (allow?: string) =>
    here
      .agent({ allow }, "shop")
      .skill("a", {}, () => "a")
      .skill("b", {}, () => "b")
      .open();
  await (await serve("anyone")).close();
  await using shop = await serve(undefined);
  await fails(alice.call(shop.did, "a"), "refused");

  assert.equal(await alice.accept(await shop.invite({ skills: ["a"] }), { name: "the-shop" }), shop.did);
  await until(async () => (await shop.contacts()).some((contact) => contact.did === alice.did));
  assert.equal(await alice.call(shop.did, "a"), "a");
  await assert.rejects(alice.call(shop.did, "b"));
  await shop.removeContact(alice.did);
  await fails(alice.call(shop.did, "a"), "refused");

  await using carol = await here.agent().open();
  await shop.grant(carol.did, { skills: ["b"] });
  assert.equal(await carol.call(shop.did, "b"), "b");
  await assert.rejects(carol.call(shop.did, "a"));
});

test("an agent's own token calls and serves, and changes no rule", async () => {
  await using made = await here.agent({ allow: alice.did }).open();
  const { token } = await here.command("token", "add", "test", "--as", made.name);
  const { url } = here;
  await using bob = await new Agent(made.name, { url, token, allow: alice.did }).skill("one", {}, () => 1).open();
  assert.equal(await alice.call(bob.did, "one"), 1);
  await using wider = new Agent(made.name, { url, token, allow: "anyone" });
  await fails(wider.open(), "refused");
  await fails(new Agent(made.name, { url, token: "wrong" }).open(), "refused");
  assert.throws(() => new Agent("a", { url: url.replace("http", "ftp"), token }), /not a node's URL/);
  assert.throws(() => new Agent("a", { url }), /go together/);
  await fails(alice.describe("../../status"), "invalid_input");
});
