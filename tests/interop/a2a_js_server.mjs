// An A2A server on the JavaScript SDK, which prints its URL. Usage: a2a_js_server.mjs 1.0|0.3 JSONRPC|HTTP+JSON
// It takes the words of a2a_server.py. NODE_PATH must lead to the packages of scripts/a2a-js.sh.

import { createRequire } from "node:module";

const require = createRequire(import.meta.url);
const express = require("express");
// Only `require` reads NODE_PATH, but 0.3's CommonJS build turns every error of its own into -32603.
const load = (name) => import(require.resolve(name).replace(/\.cjs$/, ".js"));

const [version, binding] = process.argv.slice(2);
const isOld = version === "0.3";
const name = isOld ? "a2a-old" : "@a2a-js/sdk";
const types = await load(name);
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = await load(`${name}/server`);
const { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } = await load(`${name}/server/express`);

const forms = {
  "1.0": {
    text: (text) => ({ content: { $case: "text", value: text } }),
    textOf: (part) => part.content.value,
    role: types.Role?.ROLE_AGENT,
    state: (state) => types.taskStateFromJSON(`TASK_STATE_${state.toUpperCase().replace("-", "_")}`),
    event: (kind, fields) => AgentEvent[kind.replace("-u", "U")](fields),
    address: (url) => ({ supportedInterfaces: [{ url, protocolBinding: binding, protocolVersion: version }] }),
  },
  0.3: {
    text: (text) => ({ kind: "text", text }),
    textOf: (part) => part.text,
    role: "agent",
    state: (state) => state,
    event: (kind, fields) => ({ kind, ...fields }),
    address: (url) => ({ url, preferredTransport: binding, protocolVersion: "0.3.0" }),
  },
};
const form = forms[version];
const hanging = new Map();

function report(bus, ids, state, text) {
  const status = { state: form.state(state), timestamp: new Date().toISOString() };
  if (text) {
    status.message = { kind: "message", messageId: crypto.randomUUID(), role: form.role, parts: [form.text(text)], ...ids };
  }
  bus.publish(form.event("status-update", { ...ids, status, final: state !== "working" }));
}

const executor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const ids = { taskId, contextId };
    const word = form.textOf(userMessage.parts[0]).split(" ")[0];
    const fresh = { id: taskId, contextId, history: [userMessage], artifacts: [] };
    bus.publish(form.event("task", { ...(task ?? fresh), status: { state: form.state("submitted") } }));
    if (word === "book") {
      report(bus, ids, "input-required", "Where to?");
    } else if (word === "hang") {
      report(bus, ids, "working");
      await new Promise((resolve) => hanging.set(taskId, resolve));
      report(bus, ids, "canceled");
    } else {
      const add = (parts, how) =>
        bus.publish(form.event("artifact-update", { ...ids, artifact: { artifactId: "echo", parts }, ...how }));
      report(bus, ids, "working");
      add([...userMessage.parts], {});
      add([form.text("!")], { append: true, lastChunk: true });
      report(bus, ids, "completed");
    }
    bus.finished();
  },
  async cancelTask(taskId) {
    hanging.get(taskId)();
  },
};

const app = express();
const listener = app.listen(0, "127.0.0.1", () => {
  const url = `http://127.0.0.1:${listener.address().port}`;
  const card = {
    name: "Echo",
    description: "Repeats what it hears",
    version: "2.1",
    capabilities: { streaming: true, pushNotifications: true, extensions: [] },
    defaultInputModes: ["text/plain"],
    defaultOutputModes: ["text/plain"],
    skills: [{ id: "echo", name: "Echo", description: "Returns a message", tags: ["parrot"] }],
    ...form.address(`${url}/a2a`),
  };
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
  const handler = binding === "JSONRPC" ? jsonRpcHandler : restHandler;
  app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/a2a", handler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
  console.log(url);
  // The SDK logs each notification, and nobody reads the pipe.
  console.info = () => {};
});
