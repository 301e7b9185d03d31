import assert from "node:assert/strict";
import { after, test } from "node:test";
import { generateText, stepCountIs } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { Decimal } from "keryx";
import { z } from "zod";
import { all, fails, first, Node } from "./helpers.js";

const node = await new Node().start();
const alice = await node.agent().open();
const bob = node.agent();
after(() => Promise.all([alice.close(), bob.close(), node.kill()]));

const order = z.object({
  id: z.bigint(),
  price: z.instanceof(Decimal),
  photo: z.instanceof(Uint8Array),
  when: z.date().nullable(),
  parts: z.array(
    z.discriminatedUnion("kind", [
      z.object({ kind: z.literal("text"), data: z.string() }),
      z.object({ kind: z.literal("file"), data: z.instanceof(Uint8Array) }),
    ]),
  ),
});
bob.skill("echo", {}, (request) => request);
bob.skill("order", { input: order, output: order }, (request) => ({ ...request, id: request.id + 1n }));
bob.skill("float", { input: z.object({ x: z.number() }) }, ({ x }) => x);
bob.skill("coerced", { input: z.object({ x: z.coerce.number() }) }, ({ x }) => x);
bob.skill("nan", {}, () => ({ mean: Number.NaN }));
bob.skill("deep", {}, () => JSON.parse("[".repeat(126) + "]".repeat(126)));
bob.skill("long", { input: z.number() }, (length) => "x".repeat(length));
await bob.open();

test("every number keeps its digits, in calls, streams and durable calls", async () => {
  const wide = ["12345678901234567.89", "0.10000000000000000001", "-1e-400", `0.${"9".repeat(300)}`];
  const value = {
    plain: [0.1, 0.30000000000000004, Number.MAX_SAFE_INTEGER, 2 ** 60, 1e300, 5e-324],
    whole: [9007199254740993n, -(10n ** 40n)],
    wide: wide.map((digits) => new Decimal(digits)),
    text: 'a \\" quote, 12345678901234567890 and \\',
  };
  assert.deepEqual(await alice.call(bob.did, "echo", value), value);
  assert.deepEqual(await all(alice.stream(bob.did, "echo", value)), [value]);
  await alice.sendCall(bob.did, "echo", value);
  assert.deepEqual(await (await first(alice.inbox())).result(), value);
  assert.throws(() => Number(value.wide[0]), /toNumber/);
});

test("a schema gets the bigint, Decimal, bytes or Date that it asks for, and never a rounded number", async () => {
  const parts = [
    { kind: "text", data: "AAEC" },
    { kind: "file", data: Buffer.from([0, 1, 2]) },
  ];
  const sent = { id: 5n, price: new Decimal("19.9"), photo: Buffer.from([255, 0]), when: new Date(0), parts };
  assert.deepEqual(await alice.call(bob.did, "order", sent, { output: order }), { ...sent, id: 6n });
  await fails(alice.call(bob.did, "order", { ...sent, photo: "not base64!" }), "skill_failed", /"photo"/);
  await fails(alice.call(bob.did, "order", { ...sent, when: "2026-02-30T00:00:00Z" }), "skill_failed", /"when"/);
  assert.doesNotMatch(JSON.stringify(await alice.describe(bob.did)), /native/);

  assert.equal(await alice.call(bob.did, "float", { x: 10n ** 20n }), 1e20);
  for (const x of [9007199254740993n, new Decimal("12345678901234567.89")]) {
    await fails(alice.call(bob.did, "float", { x }), "skill_failed", /"x" \(which a JavaScript number may not hold/);
    await fails(alice.call(bob.did, "coerced", { x }), "skill_failed", /"x"/);
  }
});

test("those types are found however the schema wraps them", async () => {
  const tree = z.object({
    size: z.bigint(),
    get children() {
      return z.array(tree);
    },
  });
  const input = z.object({
    tree,
    optional: z.date().optional(),
    described: z.bigint().min(1n).describe("An id").nullable(),
    absent: z.bigint().default(7n),
    piped: z.date().transform((date) => date.getTime()),
    record: z.record(z.string(), z.bigint()),
    tuple: z.tuple([z.string(), z.bigint()]),
    both: z.object({ a: z.bigint() }).and(z.object({ b: z.date() })),
    either: z.array(z.union([z.number(), z.bigint()])),
  });
  const date = new Date(5);
  const sent = {
    tree: { size: 1n, children: [{ size: 2n, children: [] }] },
    optional: date,
    described: 3n,
    piped: date,
    record: { a: 4n },
    tuple: ["5", 5n],
    both: { a: 6n, b: date },
    either: [1, 2n ** 64n + 1n],
  };
  let got: unknown;
  await using carol = node.agent().skill("take", { input }, (request) => {
    got = request;
  });
  await alice.call((await carol.open()).did, "take", sent);
  assert.deepEqual(got, { ...sent, absent: 7n, piped: 5 });
});

test("what JSON cannot hold is an error that names the field, and the session goes on", async () => {
  const cycle: unknown[] = [];
  cycle.push(cycle);
  const unfit = [Number.NaN, -Infinity, [undefined], new Map(), new Set(), () => 1, new Date(Number.NaN), "\ud83d"];
  for (const x of [...unfit, Promise.resolve(), new Float32Array(1)]) {
    await fails(alice.call(bob.did, "echo", { x }), "invalid_input", /JSON cannot hold .*"request\/x/);
  }
  await fails(alice.call(bob.did, "echo", cycle), "invalid_input", /contains itself/);
  await fails(alice.call(bob.did, "echo", "x".repeat(30 << 20)), "too_large");
  await fails(alice.call(bob.did, "nan"), "skill_failed");
  assert.ok(node.log.some((line) => line.includes('NaN, which is in the field "result/mean"')));
  await fails(alice.call(bob.did, "deep"), "too_large");
  await fails(alice.call(bob.did, "long", 30 << 20), "skill_failed");
  assert.deepEqual(await alice.call(bob.did, "echo", { a: undefined, b: null }), { b: null });
  assert.equal(await alice.call(bob.did, "echo", null), null);
  const odd = JSON.parse('{"__proto__": {"admin": true}, "error": 1, "é😀": 1e-7}');
  assert.deepEqual(await alice.call(bob.did, "echo", odd), odd);
});

test("remote skills are tools that the AI SDK takes as they are", async () => {
  await using shop = node.agent();
  shop.skill("stock.count", { description: "Counts an item", input: z.string() }, (item) => [item, 2n ** 64n]);
  shop.skill("stock_count", { input: { type: "object", properties: { id: { maximum: 2n ** 64n } } } }, () => 0);
  const tools = await alice.tools((await shop.open()).did);
  assert.deepEqual(Object.keys(tools).sort(), ["stock_count", "stock_count_2"]);
  assert.deepEqual(tools.stock_count?.jsonSchema, { type: "object", properties: { id: {} } });

  const model = new MockLanguageModelV3({
    doGenerate: {
      content: [{ type: "tool-call", toolCallId: "1", toolName: "stock_count_2", input: '{"request": "roses"}' }],
      finishReason: { unified: "tool-calls", raw: undefined },
      usage: {
        inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
        outputTokens: { total: 1, text: 1, reasoning: 0 },
      },
      warnings: [],
    },
  });
  const { toolResults } = await generateText({ model, tools, prompt: "How many roses?", stopWhen: stepCountIs(1) });
  assert.deepEqual(toolResults[0]?.output, ["roses", "18446744073709551616"]);
  assert.match(JSON.stringify(model.doGenerateCalls[0]?.tools), /Counts an item.*"required":\["request"\]/);

  const rounded = JSON.parse('{"id": 9007199254740993}');
  await fails(tools.stock_count?.execute(rounded) ?? assert.fail(), "invalid_input", /rounded/);
  assert.deepEqual(Object.keys(await alice.tools(shop.did, { skills: ["stock.count"] })), ["stock_count"]);
  await fails(alice.tools(shop.did, { skills: ["steal"] }), "not_found");
});

test("random values come back as they were sent", async () => {
  let seed = 1;
  const below = (end: number) => {
    seed = (seed * 48271) % 0x7fffffff;
    return seed % end;
  };
  const digits = (count: number) => Array.from({ length: count }, () => 1 + below(9)).join("");
  const list = <T>(make: () => T) => Array.from({ length: below(5) }, make);
  const text = () => list(() => ['"', "\\", ":", "[", "\n", "😀", "1e999", digits(20)][below(8)]).join("");
  const makers: Array<() => unknown> = [
    text,
    () => Number(`${digits(1 + below(20))}e${below(560) - 280}`),
    () => -BigInt(digits(17 + below(20))),
    () => new Decimal(`${digits(1 + below(20))}.${digits(18)}`),
    () => list(any),
    () => Object.fromEntries(list(() => [text(), any()])),
  ];
  const any = (): unknown => makers[below(makers.length)]?.();
  const escapes = ['"'.repeat(1 << 14), 2n ** 64n];
  for (const value of [...Array.from({ length: 50 }, any), Array.from({ length: 1000 }, any), escapes]) {
    assert.deepEqual(await alice.call(bob.did, "echo", value), value);
  }
});
