import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { fails, Node, until } from "./helpers.js";

const node = await new Node().start("--listen=none");
const caller = await node.agent().open();
after(async () => {
  await caller.close();
  await node.kill();
});

async function programs(agent: string): Promise<unknown> {
  return (await caller.request("GET /v1/agents", {})).find((one) => one.name === agent)?.programs;
}

const endings = [
  { name: "serve", code: "await agent.serve();", exit: [0, null] },
  { name: "idle", code: "", exit: [null, "SIGTERM"] },
  {
    name: "own",
    code: `process.once("SIGTERM", () => agent.close().then(() => process.exit(7)));`,
    exit: [7, null],
  },
];
for (const { name, code, exit } of endings) {
  test(`a worker finishes its call and its message on SIGTERM (${name})`, async () => {
    const source = `
      import { Agent } from ${JSON.stringify(import.meta.resolve("keryx"))};
      const go = new Promise((resolve) => process.stdin.on("end", resolve).resume());
      const hold = () => (console.log("started"), go.then(() => "old"));
      const agent = new Agent("${name}", { home: ${JSON.stringify(node.home)}, allow: "anyone" });
      console.log((await agent.skill("work", {}, hold).onMessage(hold).open()).did);
      ${code}`;
    const old = spawn(process.execPath, ["--input-type=module", "-e", source], { stdio: ["pipe", "pipe", "inherit"] });
    try {
      const ended = once(old, "exit");
      const lines = createInterface(old.stdout)[Symbol.asyncIterator]();
      const did = (await lines.next()).value;
      const call = caller.call(did, "work");
      await caller.send(did, "one");
      await caller.send(did, "two");
      await lines.next();
      await lines.next();
      await using heir = node.agent({}, name).skill("work", {}, () => "new");
      await heir.onMessage(() => "new").open();
      assert.equal(await programs(name), 2);
      old.kill("SIGTERM");
      await until(async () => (await programs(name)) === 1);
      assert.equal(await caller.call(did, "work"), "new");
      old.stdin.end();
      assert.equal(await call, "old");
      assert.deepEqual(await ended, exit);
      const replies = [];
      for await (const message of caller.inbox()) {
        await caller.acknowledge(message);
        if (replies.push(message.text) === 2) {
          break;
        }
      }
      assert.deepEqual(replies, ["old", "new"]);
    } finally {
      old.kill("SIGKILL");
    }
  });
}

test("a drain is bounded, and a skill may close its own agent", async () => {
  let hasStarted = false;
  const worker = node.agent({ drainTimeoutMs: 100 });
  worker.skill("hang", {}, () => {
    hasStarted = true;
    return new Promise(() => {});
  });
  worker.skill("stop", {}, () => worker.close().then(() => "stopping"));
  const serving = (await worker.open()).serve();
  const hanging = fails(caller.call(worker.did, "hang"), "outcome_unknown");
  await until(() => hasStarted);
  assert.equal(await caller.call(worker.did, "stop"), "stopping");
  await Promise.all([serving, hanging]);
});

test("a worker whose event loop is blocked gets no calls, and one that is only idle does", async () => {
  await using idle = node.agent({}, "blocked").skill("work", { idempotent: true }, () => "idle");
  const source = `
    import { Agent } from ${JSON.stringify(import.meta.resolve("keryx"))};
    const block = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
    const agent = new Agent("blocked", { home: ${JSON.stringify(node.home)}, allow: "anyone" });
    console.log((await agent.skill("work", { idempotent: true }, block).open()).did);`;
  await idle.open();
  const blocked = spawn(process.execPath, ["--input-type=module", "-e", source], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  try {
    await once(createInterface(blocked.stdout), "line");
    // They take turns, so each gets one.
    assert.equal(await caller.call(idle.did, "work"), "idle");
    assert.equal(await caller.call(idle.did, "work"), "idle");
    assert.equal(await programs("blocked"), 1);
  } finally {
    blocked.kill("SIGKILL");
  }
});
