import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { Agent } from "keryx";
import { fails, folder, Node } from "./helpers.js";

const run = promisify(execFile);

test("a node elsewhere is used over TLS, and only with a certificate that is trusted", async () => {
  const certificate = join(folder(), "chain.pem");
  const key = join(folder(), "key.pem");
  const certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=node";
  const names = ["-addext", "subjectAltName=IP:127.0.0.1"];
  await run("openssl", [...certify.split(" "), ...names, "-keyout", key, "-out", certificate]);
  await using node = await new Node().start("--remote-api=127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key);
  const { api: url = "" } = await node.command("remote");
  const { token = "" } = await node.command("token", "add");
  await node.command("agent", "allow", "default", "anyone");

  await fails(new Agent("default", { url, token }).open(), "node_not_running", /certificate/);

  // Node.js reads its extra certificates only when it starts.
  const program = `
    import { Agent } from ${JSON.stringify(import.meta.resolve("keryx"))};
    const agent = await new Agent("default").open();
    await agent.sendFile(agent.did, Buffer.from("two roses"), { name: "order.txt", wait: "delivered" });
    await agent.close();`;
  const env = { ...process.env, KERYX_URL: url, KERYX_TOKEN: token, NODE_EXTRA_CA_CERTS: certificate };
  await run(process.execPath, ["--input-type=module", "--eval", program], { env });
  assert.equal((await node.command("inbox")).file_name, "order.txt");
});

test("a token goes in the clear only to loopback", () => {
  assert.throws(() => new Agent("a", { url: "http://node.example", token: "t" }), /https/);
  assert.throws(() => new Agent("a", { url: "keryx-node:ogBl", token: "t" }), /only the `keryx` command/);
});
