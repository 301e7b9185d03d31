import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { Agent } from "keryx";
import { fails, folder, Node, until } from "./helpers.js";

const logger = { warn() {}, error() {} };

/** Another program, which has `Agent` and `home`. */
function program(home: string, code: string, env = process.env) {
  const prelude = `import { Agent } from "keryx"; const home = ${JSON.stringify(home)};`;
  const cwd = new URL(".", import.meta.url);
  const child = spawn(process.execPath, ["--input-type=module", "--eval", prelude + code], { cwd, env });
  child.stderr.pipe(process.stderr);
  const said = once(createInterface(child.stdout), "line").then(([line]) => String(line));
  return { child, said, ended: once(child, "exit") };
}

test("agents start one node, start it again if it stops, and stop it when the last has closed", async () => {
  const node = new Node();
  const { home } = node;
  await using bob = new Agent("bob", { home, allow: "anyone", logger }).skill("one", {}, () => 1);
  await using alice = new Agent("alice", { home });
  await Promise.all([bob.open(), alice.open()]);
  await node.command("stop");
  await until(() => alice.call(bob.did, "one").catch(() => false));
  await bob.close();
  assert.ok(existsSync(join(home, "api.url")));
  await alice.close();
  assert.ok(!existsSync(join(home, "api.url")));
});

test("an operator's node is waited for, and then skills, the inbox and sends go on", async () => {
  await using node = await new Node().start();
  let isRunning = false;
  await using bob = node.agent().skill("one", {}, () => 1);
  bob.skill("hang", {}, (_, { signal }) => {
    isRunning = true;
    return once(signal, "abort");
  });
  await using alice = await node.agent().open();
  const next = (await bob.open()).inbox().next();
  const broken = fails(alice.call(bob.did, "hang"), "outcome_unknown");
  await until(() => isRunning);

  await node.kill();
  await broken;
  const sending = alice.send(bob.did, "later");
  const away = await fails(alice.call(bob.did, "one", {}, { timeoutMs: 200 }), "node_not_running");
  assert.ok(away.retry);
  await node.start();
  assert.equal((await next).value?.id, (await sending).id);
  await until(() => alice.call(bob.did, "one").catch(() => false));
  assert.equal(node.log.filter((line) => line.includes("waiting for the node")).length, 1);
});

test("a node ends with its program, however that ends, and another program takes over", async () => {
  const home = folder();
  const forgetful = program(home, `console.log((await new Agent("ann", { home }).open()).did);`);
  assert.deepEqual(await forgetful.ended, [0, null]);
  // The log has this line once for each node that has stopped.
  const stopped = () => readFileSync(join(home, "node.log"), "utf8").match(/stopped$/gm)?.length;
  // Else the next program could join the first node as it stops, and own none.
  await until(() => stopped() === 1);
  const server = program(home, `console.log((await new Agent("ann", { home }).skill("a", {}, () => 1).open()).did);`);
  try {
    assert.equal(await server.said, await forgetful.said);
    await using bob = await new Agent("bob", { home }).open();
    const inbox = bob.inbox().next();
    assert.equal(server.child.exitCode, null);
    server.child.kill("SIGKILL");
    await until(() => stopped() === 2);
    await bob.grant(bob.did);
    const { id } = await bob.send(bob.did, "still here");
    assert.equal((await inbox).value?.id, id);
  } finally {
    server.child.kill("SIGKILL");
  }
  await until(() => !existsSync(join(home, "api.url")));
});

test("whoever has the port of a killed node does not get the token", async () => {
  let connections = 0;
  const other = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  other.on("connection", () => connections++);
  await once(other, "listening");
  const home = folder();
  writeFileSync(join(home, "api.url"), `http://127.0.0.1:${Object(other.address()).port}`);
  writeFileSync(join(home, "api.token"), "secret");
  await using agent = new Agent("ann", { home, start: false });
  await fails(agent.open(), "node_not_running", /keryx run/).finally(() => other.close());
  assert.equal(connections, 0);
});

test("a node that cannot start says why", async () => {
  await using agent = new Agent("ann", { home: folder(), listen: "nowhere" });
  await fails(agent.open(), "invalid_input", /nowhere/);
  const code = `await new Agent("ann", { home }).open().catch((error) => console.log(error.message));`;
  assert.match(await program(folder(), code, { ...process.env, KERYX_BIN: "/absent" }).said, /names no program/);
  assert.match(await program(folder(), code, { PATH: folder() }).said, /`flock`/);
});
