/** HTTP to a node: for the upgrade to a session, and for files, which a session does not carry. */

import { type ClientRequest, type IncomingMessage, request } from "node:http";
import { request as requestOverTls } from "node:https";
import { text } from "node:stream/consumers";
import { Disconnected, fromJson, KeryxError } from "./errors.js";
import { isRecord, parse } from "./json.js";

export interface Endpoint {
  readonly url: URL;
  readonly token: string;
}

/** The token is never sent in the clear to anywhere else. */
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[::1\])$/;

export function endpointOf(url: string, token: string): Endpoint {
  const parsed = URL.canParse(url) ? new URL(url) : undefined;
  if (parsed?.protocol === "keryx-node:") {
    const cause = "only the `keryx` command reaches a node by that address; give its https URL";
    throw new KeryxError("invalid_input", cause);
  }
  if (!parsed || !isSafe(parsed)) {
    // It does not repeat the text, which may hold a secret.
    const cause = "that is not a node's URL, which is https, or http on loopback as in its api.url";
    throw new KeryxError("invalid_input", cause);
  }
  if (!/^[!-~]+$/.test(token.trim())) {
    throw new KeryxError("invalid_input", "the node's token is malformed");
  }
  return { url: parsed, token: token.trim() };
}

function isSafe({ protocol, hostname, username, password, search }: URL): boolean {
  const isProtected = protocol === "https:" || (protocol === "http:" && LOOPBACK.test(hostname));
  return isProtected && !username && !password && !search;
}

/** `line` is a method and a path. */
export function begin({ url, token }: Endpoint, line: string, headers: Record<string, string> = {}): ClientRequest {
  const [method, route] = line.split(" ");
  // A reverse proxy may have the API below a path of its own.
  const path = `${url.pathname.replace(/\/+$/, "")}${route}`;
  const send = url.protocol === "https:" ? requestOverTls : request;
  // Not the global agent, which a program may have pointed at a proxy.
  return send(url, { method, path, agent: false, headers: { ...headers, authorization: `Bearer ${token}` } });
}

/** The one object of an answer. A failure is thrown. */
export async function readAnswer(response: IncomingMessage): Promise<unknown> {
  const body = await text(response).catch((cause: unknown) => Promise.reject(new Disconnected(cause)));
  let answer: unknown;
  try {
    answer = parse(body);
  } catch {
    throw new KeryxError("internal", `the answer, with the status ${response.statusCode}, is not a node's`);
  }
  if (isRecord(answer) && "error" in answer) {
    throw fromJson(answer.error);
  }
  return answer;
}
