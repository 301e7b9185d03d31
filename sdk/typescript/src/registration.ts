/** Making the node's agent match what the program says of it. */

import { pause } from "./abort.js";
import { hasCode } from "./errors.js";
import type { Link } from "./link.js";
import { type AgentOptions, many } from "./options.js";
import type { Item } from "./routes.js";

/** For a node that has just started to meet its first peer. */
const JOINING_MS = 3000;

type Info = Item<"GET /v1/agents/{agent}">;

/** Returns the agent's DID. */
export async function register(link: Link, name: string, options: AgentOptions): Promise<string> {
  const { description } = options;
  const allow = options.allow === undefined ? undefined : many(options.allow);
  if (many(options.join).length > 0) {
    await awaitPeers(link);
  }
  const info = (await look(link)) ?? (await create(link, { name, declared: allow, description }));
  if (allow) {
    await declare(link, info, allow);
  }
  if (description !== undefined && description !== info.description) {
    await link.one("PATCH /v1/agents/{agent}", { body: { description }, repeatable: true });
  }
  return info.did;
}

/** So that deleting `allow` from a program closes its agent. */
export async function declareNobody(link: Link): Promise<void> {
  await declare(link, await link.one("GET /v1/agents/{agent}", {}), []);
}

async function look(link: Link): Promise<Info | undefined> {
  try {
    return await link.one("GET /v1/agents/{agent}", {});
  } catch (error) {
    if (hasCode(error, "not_found")) {
      return undefined;
    }
    throw error;
  }
}

async function create(
  link: Link,
  body: { name: string; declared: readonly string[] | undefined; description: string | undefined },
): Promise<Info> {
  try {
    return await link.one("POST /v1/agents", { body, repeatable: true });
  } catch (error) {
    // Another process may have made it just now.
    const made = hasCode(error, "invalid_input") ? await look(link) : undefined;
    if (!made) {
      throw error;
    }
    return made;
  }
}

async function declare(link: Link, info: Info, allow: readonly string[]): Promise<void> {
  if (info.declared && isAmong(info.declared, allow) && isAmong(allow, info.declared)) {
    return;
  }
  try {
    await link.one("PATCH /v1/agents/{agent}", { body: { declared: allow }, repeatable: true });
  } catch (error) {
    // An agent's own token changes no rule. That is no matter if the rules are as the program asks.
    if (!(hasCode(error, "refused") && isAmong(info.declared ?? [], allow) && isAmong(allow, info.allow))) {
      throw error;
    }
  }
}

function isAmong(some: readonly string[], all: readonly string[]): boolean {
  return some.every((one) => all.includes(one));
}

async function awaitPeers(link: Link): Promise<void> {
  await link.session();
  const deadline = performance.now() + JOINING_MS;
  while (performance.now() < deadline && (await link.one("GET /v1/status", {})).routing_peers === 0) {
    await pause();
  }
}
