// Clients on A2A's JavaScript SDK. Each plays one scenario, and prints what it saw as a line of JSON.
// Usage: a2a_js_client.cjs RUNS, a JSON list of {version, binding, url, scenario, headers}
// NODE_PATH must lead to the packages of scripts/a2a-js.sh.

const { on } = require("node:events");
const http = require("node:http");
const { json } = require("node:stream/consumers");
const types = require("@a2a-js/sdk");

const BYTES = Buffer.from([0, 1, 2, 255]).toString("base64");
const plainState = (state) => state.replace("TASK_STATE_", "").toLowerCase().replace("_", "-");

// Each version's client, behind the same methods. Tasks and events come back as their JSON.
const versions = {
  "1.0": {
    package: "@a2a-js/sdk",
    wrap(client) {
      const request = (parts, fields, configuration) =>
        types.SendMessageRequest.fromJSON({
          message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts, ...fields },
          configuration: {
            returnImmediately: configuration.atOnce,
            taskPushNotificationConfig: configuration.webhook,
          },
        });
      const task = async (coming) => types.Task.toJSON(await coming);
      async function* events(stream) {
        for await (const event of stream) yield Object.values(types.StreamResponse.toJSON(event))[0];
      }
      return {
        send: (parts, fields = {}, how = {}) => task(client.sendMessage(request(parts, fields, how))),
        stream: (parts) => events(client.sendMessageStream(request(parts, {}, {}))),
        get: (id) => task(client.getTask({ id })),
        cancel: (id) => task(client.cancelTask({ id })),
        subscribe: (id) => events(client.resubscribeTask({ id })),
        setWebhook: (taskId, config) =>
          client.createTaskPushNotificationConfig(types.TaskPushNotificationConfig.fromJSON({ taskId, ...config })),
        getWebhook: (taskId, id) => client.getTaskPushNotificationConfig({ taskId, id }),
        listWebhooks: async (taskId) => (await client.listTaskPushNotificationConfig({ taskId })).configs,
        deleteWebhook: (taskId, id) => client.deleteTaskPushNotificationConfig({ taskId, id }),
      };
    },
  },
  0.3: {
    package: "a2a-old",
    wrap(client) {
      const part = (given) =>
        given.raw
          ? { kind: "file", file: { bytes: given.raw, mimeType: given.mediaType } }
          : { kind: Object.keys(given)[0], ...given };
      const request = (parts, fields, configuration) => ({
        message: { kind: "message", messageId: crypto.randomUUID(), role: "user", parts: parts.map(part), ...fields },
        configuration: { blocking: !configuration.atOnce, pushNotificationConfig: configuration.webhook },
      });
      const inner = (config) => config.pushNotificationConfig;
      return {
        send: (parts, fields = {}, how = {}) => client.sendMessage(request(parts, fields, how)),
        stream: (parts) => client.sendMessageStream(request(parts, {}, {})),
        get: (id) => client.getTask({ id }),
        cancel: (id) => client.cancelTask({ id }),
        subscribe: (id) => client.resubscribeTask({ id }),
        setWebhook: (taskId, config) => client.setTaskPushNotificationConfig({ taskId, pushNotificationConfig: config }),
        getWebhook: async (id, pushNotificationConfigId) =>
          inner(await client.getTaskPushNotificationConfig({ id, pushNotificationConfigId })),
        listWebhooks: async (id) => (await client.listTaskPushNotificationConfig({ id })).map(inner),
        deleteWebhook: (id, pushNotificationConfigId) =>
          client.deleteTaskPushNotificationConfig({ id, pushNotificationConfigId }),
      };
    },
  },
};

const content = (part) => part.text ?? part.data ?? part.raw ?? part.file.bytes;
const gist = (about) => (about.status ? plainState(about.status.state) : about.artifact.parts.map(content));
const outcome = (task) => [gist(task), ...task.artifacts.flatMap((artifact) => artifact.parts.map(content))];

async function gists(events) {
  const seen = [];
  for await (const event of events) seen.push(gist(event));
  return seen;
}

async function reaches(agent, id, state) {
  while (gist(await agent.get(id)) !== state) await new Promise((resolve) => setTimeout(resolve, 20));
}

const failure = (coming) =>
  coming.then(
    () => "no error",
    (error) => (error.cause ?? error).constructor.name.replace(/JSONRPC|JsonRpc|Rest/, ""),
  );

const scenarios = {
  async hello(agent) {
    return outcome(await agent.send([{ text: "hi" }]));
  },

  async tasks(agent) {
    const echoed = await agent.send([{ text: "héllo" }, { data: { n: [1.5] } }, { raw: BYTES, mediaType: "image/png" }]);
    const asked = await agent.send([{ text: "book" }]);
    const booked = await agent.send([{ text: "Oslo" }], { taskId: asked.id, contextId: asked.contextId });
    const { id } = await agent.send([{ text: "hang" }], {}, { atOnce: true });
    await reaches(agent, id, "working");
    const updates = agent.subscribe(id);
    const first = (await updates.next()).value;
    return {
      echoed: outcome(echoed),
      streamed: await gists(agent.stream([{ text: "hi" }])),
      asked: [gist(asked), content(asked.status.message.parts[0])],
      booked: [booked.id === asked.id, ...outcome(booked)],
      canceled: gist(await agent.cancel(id)),
      subscribed: [gist(first), ...(await gists(updates))],
      errors: [
        await failure(agent.get("none")),
        await failure(gists(agent.subscribe("none"))),
        await failure(agent.cancel(echoed.id)),
      ],
    };
  },

  async webhooks(agent) {
    const server = http.createServer();
    await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
    const url = `http://127.0.0.1:${server.address().port}`;
    const posts = [];
    const requests = on(server, "request");
    async function hears(path, state) {
      while (!posts.some((post) => post.path === path && post.state === state)) {
        const [request, response] = (await requests.next()).value;
        const body = await json(request);
        const about = body.kind ? body : Object.values(body)[0];
        const token = request.headers["x-a2a-notification-token"];
        posts.push({ path: request.url, token, task: about.taskId ?? about.id, state: gist(about) });
        response.end();
      }
      return posts.findLast((post) => post.path === path);
    }

    const sent = await agent.send([{ text: "hi" }], {}, { atOnce: true, webhook: { url: `${url}/sent`, token: "one" } });
    const withMessage = await hears("/sent", "completed");
    const { id, contextId } = await agent.send([{ text: "book" }]);
    for (const name of ["kept", "gone"]) await agent.setWebhook(id, { id: name, url: `${url}/${name}`, token: name });
    const listed = (await agent.listWebhooks(id)).map((config) => config.id);
    await agent.deleteWebhook(id, "gone");
    const got = await agent.getWebhook(id, "kept");
    await agent.send([{ text: "Oslo" }], { taskId: id, contextId }, { atOnce: true });
    const later = await hears("/kept", "completed");
    server.closeAllConnections();
    server.close();
    return {
      withMessage: [withMessage.token, withMessage.task === sent.id],
      later: [later.token, later.task === id],
      listed,
      got: got.url === `${url}/kept`,
      paths: [...new Set(posts.map((post) => post.path))],
    };
  },
};

async function play({ version, binding, url, scenario, headers }) {
  const sdk = require(`${versions[version].package}/client`);
  const fetchImpl = (to, init = {}) => fetch(to, { ...init, headers: { ...init.headers, ...headers } });
  const Transport = binding === "JSONRPC" ? sdk.JsonRpcTransportFactory : sdk.RestTransportFactory;
  const factory = new sdk.ClientFactory({
    transports: [new Transport({ fetchImpl })],
    cardResolver: new sdk.DefaultAgentCardResolver({ fetchImpl }),
  });
  return scenarios[scenario](versions[version].wrap(await factory.createFromUrl(url)));
}

(async () => {
  for (const run of JSON.parse(process.argv[2])) {
    console.log(JSON.stringify(await play(run).catch((error) => error.stack)));
  }
  process.exit();
})();
