/// <reference lib="esnext.disposable" preserve="true" />

import { abortable } from "./abort.js";
import type { Answerer } from "./answer.js";
import { Codec, type Input, type Output, type Schema } from "./codec.js";
import { KeryxError } from "./errors.js";
import * as files from "./files.js";
import { Group } from "./group.js";
import { Handling, type MessageHandler } from "./handling.js";
import { History, type HistoryEntry } from "./history.js";
import { Jobs } from "./jobs.js";
import { stringify } from "./json.js";
import { Link, type Requests, type Waiting } from "./link.js";
import * as mail from "./mail.js";
import {
  type Abortable,
  type AcceptOptions,
  AGENT_KEYS,
  type AgentOptions,
  type AskOptions,
  type BatchOptions,
  CALL_KEYS,
  type CallOptions,
  checkKeys,
  DELIVERY_KEYS,
  type Delivery,
  drainMs,
  type FileOptions,
  type GroupMessageOptions,
  MESSAGE_KEYS,
  type MessageOptions,
  many,
  type Patience,
  type SkillNames,
  seconds,
} from "./options.js";
import { answerTo, outgoing } from "./outgoing.js";
import { Receipts } from "./receipts.js";
import { declareNobody, register } from "./registration.js";
import { Replicas } from "./replicas.js";
import type {
  Answer,
  Card,
  Contact,
  Found,
  GroupInfo,
  GroupSent,
  Item,
  Route,
  RouteOptions,
  Sent,
  Vote,
} from "./routes.js";
import { Run } from "./run.js";
import { Serving } from "./serving.js";
import { type Stoppable, unwatch, watch } from "./signals.js";
import { type Handler, Skill, type SkillOptions } from "./skill.js";
import { type Tool, toolsOf } from "./tools.js";
import { Topics } from "./topics.js";
import { activeTrace } from "./trace.js";
import { voteResult } from "./votes.js";

const CALLS = "POST /v1/agents/{agent}/calls";

/** An agent of a node, made there if it is new. It opens at its first use. */
export class Agent implements AsyncDisposable {
  /** The open agents of this program. Several may act as one DID. */
  static readonly #byDid = new Map<string | undefined, Set<Agent>>();

  /** Its name on its node. */
  readonly name: string;
  /** What it has sent and received. */
  readonly history: History;
  /** Its events to many subscribers, and its subscriptions. */
  readonly topics: Topics;
  /** The durable calls that it has made or serves. */
  readonly jobs: Jobs;
  /** The other nodes that answer its live calls. */
  readonly replicas: Replicas;
  /** What its priced calls have cost and earned. */
  readonly receipts: Receipts;
  readonly #options: AgentOptions;
  readonly #link: Link;
  readonly #serving: Serving;
  readonly #node: Requests = {
    items: (route, options) => this.#ready(options).then(() => this.#link.items(route, options)),
    one: (route, options) => this.#ready(options).then(() => this.#link.one(route, options)),
  };
  readonly #stoppable: Stoppable = {
    drain: () => this.#drain(),
    close: () => this.#close(),
    isAwaited: () => this.#awaiting > 0,
  };
  /** How many calls of `serve` are waiting. */
  #awaiting = 0;
  #isServer = false;
  #draining: Promise<unknown> | undefined;
  #handling: Handling | undefined;
  #opening: Promise<void> | undefined;
  #did: string | undefined;

  constructor(name = "default", options: AgentOptions = {}) {
    if (typeof name !== "string") {
      throw new TypeError("an agent's name comes first, and then its options");
    }
    checkKeys(options, AGENT_KEYS);
    this.name = name;
    this.#options = { ...options };
    this.#link = new Link(name, options);
    this.#serving = new Serving(this.#link, options.logger ?? console, drainMs(options), () => this.#prepare());
    this.history = new History(this.#node, this.#link);
    this.topics = new Topics(this.#node);
    this.jobs = new Jobs(this.#node);
    this.replicas = new Replicas(this.#node);
    this.receipts = new Receipts(this.#node);
  }

  /** Its address, once it is open. */
  get did(): string {
    if (this.#did === undefined) {
      throw new KeryxError("invalid_input", "the agent is not open yet; use `await agent.open()`");
    }
    return this.#did;
  }

  /** Serves a function. A generator function streams. */
  skill<In extends Schema, Out extends Schema>(
    name: string,
    options: SkillOptions<In, Out>,
    handler: Handler<In, Out>,
  ): this {
    this.#serving.add(new Skill(name, options, handler as Handler));
    this.#watchSignals();
    return this;
  }

  /** Has a function answer what others `ask`, in place of the node's model. */
  answer(answerer: Answerer): this {
    if (typeof answerer !== "function") {
      throw new TypeError("`answer` takes a function");
    }
    this.#serving.answerWith(answerer);
    this.#watchSignals();
    return this;
  }

  /** Has a function handle each message, in order. What it returns is the reply, and if it throws it is retried. */
  onMessage(handler: MessageHandler, options: { timeoutMs?: number } = {}): this {
    checkKeys(options, ["timeoutMs"]);
    if (this.#handling) {
      throw new TypeError("the agent has a handler already");
    }
    this.#handling = new Handling(this.#link, this.#options.logger ?? console, handler, options.timeoutMs);
    if (this.#did !== undefined) {
      this.#handling.start(this.#prepare());
    }
    this.#watchSignals();
    return this;
  }

  /** Resolves once the node has the agent and its skills. */
  async open(options: Abortable = {}): Promise<this> {
    await this.#ready(options);
    return this;
  }

  /** Serves until the agent is closed, `signal` aborts, or the process gets SIGTERM or SIGINT. It then drains. */
  async serve({ signal }: Abortable = {}): Promise<void> {
    const ending = signal ? AbortSignal.any([signal, this.#link.closed]) : this.#link.closed;
    this.#awaiting += 1;
    try {
      await this.#ready({ signal: ending });
      await abortable(Promise.all([this.#serving.failed, this.#handling?.ended]), ending);
    } catch (error) {
      if (!ending.aborted) {
        throw error;
      }
      await this.close();
    } finally {
      this.#awaiting -= 1;
    }
  }

  /** Finishes the work that it has, and stops for good. The agent and its mail stay; a node started for it stops. */
  async close(): Promise<void> {
    const closing = this.#close();
    // The work that is asking cannot wait for its own end.
    if (!(Run.within(this.#link) || this.#handling?.isCurrent)) {
      await closing;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Calls a skill. The replies of a stream come as one array. `output` checks the reply and gives its type. */
  async call<Out extends Schema>(
    to: string,
    skill: string,
    request: unknown = {},
    options: CallOptions & { output?: Out } = {},
  ): Promise<Output<Out>> {
    checkKeys(options, CALL_KEYS, "output");
    const output = readerOf(options.output);
    const { result } = await this.#link.one(CALLS, await this.#calling(to, { skill, request, collect: true }, options));
    return (output ? await output.readReply(result) : result) as Output<Out>;
  }

  /** Calls any agent that serves the Protocol Document with this hash. The answer's `served_by` says which. */
  async callAny(protocol: string, request: unknown = {}, options: CallOptions & Among = {}): Promise<Answer> {
    checkKeys(options, CALL_KEYS, "among");
    const call = { protocol, request, among: many(options.among), collect: true };
    return this.#link.one(CALLS, await this.#calling(undefined, call, options));
  }

  /** Each reply as it comes, and only as fast as they are read. Leaving the loop cancels the call. */
  async *stream<Out extends Schema>(
    to: string,
    skill: string,
    request: unknown = {},
    options: CallOptions & { output?: Out } = {},
  ): AsyncGenerator<Output<Out>, void> {
    checkKeys(options, CALL_KEYS, "output");
    const output = readerOf(options.output);
    for await (const { result } of this.#link.stream(CALLS, await this.#calling(to, { skill, request }, options))) {
      yield (output ? await output.readReply(result) : result) as Output<Out>;
    }
  }

  /** Asks in natural language, or answers the `question` of a conversation. */
  async ask(to: string, text: string, options: AskOptions = {}): Promise<Answer> {
    checkKeys(options, CALL_KEYS, "conversation");
    const body = { text, conversation: options.conversation };
    return this.#link.one("POST /v1/agents/{agent}/asks", await this.#calling(to, body, options));
  }

  /** Has a task done in this side's own shape. The `result` is null if the answer is a `question`. */
  async task<In extends Schema, Out extends Schema>(
    to: string,
    task: { description: string; input: In; output: Out },
    request: Input<In>,
    options: CallOptions = {},
  ): Promise<Answer<Output<Out> | null>> {
    checkKeys(options, CALL_KEYS);
    const output = Codec.of(task.output);
    const spec = { ...task, input: Codec.of(task.input).describe("input"), output: output.describe("input") };
    const answer = await this.#link.one(CALLS, await this.#calling(to, { task: spec, request }, options));
    return { ...answer, result: answer.question ? null : ((await output.readReply(answer.result)) as Output<Out>) };
  }

  /** Another agent's skills as tools for a model, by name: all, or those in `skills`. */
  async tools(to: string, options: Abortable & { skills?: readonly string[] } = {}): Promise<Record<string, Tool>> {
    checkKeys(options, ["signal", "skills"]);
    const card = await this.describe(to, { signal: options.signal });
    return toolsOf(card, options.skills, (skill, request, signal) => this.call(to, skill, request, { signal }));
  }

  /** Sends a message, which arrives once and in order even if the recipient is away. */
  async send(to: string, body: string | Uint8Array, options: MessageOptions = {}): Promise<Sent> {
    checkKeys(options, MESSAGE_KEYS, "schema");
    const message = outgoing(body, options);
    await this.#ready(options, to);
    return mail.send(this.#link, to, message, options);
  }

  /** Answers a message in its thread, and a group's in the group. What is not text or bytes goes as JSON. */
  async reply(
    message: mail.Message,
    answer: unknown,
    options: Omit<GroupMessageOptions, "replyTo" | "mentions"> = {},
  ): Promise<Sent | GroupSent> {
    const { body, contentType } = answerTo(message, answer);
    const replying = { contentType, ...options, replyTo: message.id };
    await this.#ready(options);
    return message.group
      ? new Group(this.#link, message.group).send(body, replying)
      : this.send(message.from, body, replying);
  }

  /** A call that an absent agent runs on its return. The reply comes to the inbox, and has `result()`. */
  async sendCall(
    to: string,
    skill: string,
    request: unknown = {},
    options: Delivery & Pick<CallOptions, "trace" | "maxPrice"> = {},
  ): Promise<Sent> {
    checkKeys(options, DELIVERY_KEYS, "trace", "maxPrice");
    const message = { text: stringify(request), skill, within: Run.within(this.#link), max_price: options.maxPrice };
    await this.#ready(options, to);
    return mail.send(this.#link, to, message, options, options.trace ?? activeTrace());
  }

  /** Sends a file of any size. The node keeps a copy, so the original may go once this resolves. */
  async sendFile(to: string, source: files.FileSource, options: FileOptions = {}): Promise<Sent> {
    checkKeys(options, MESSAGE_KEYS, "name");
    await this.#ready(options, to);
    return mail.waitFor(this.#link, await files.sendFile(this.#link, to, source, options), options);
  }

  /**
   * Each message, for ever, or with `follow: false` those that are there.
   *
   * A message is acknowledged when the loop goes on to the next. One at which the loop throws or is left comes again.
   */
  async *inbox(options: Abortable & { follow?: boolean } = {}): AsyncGenerator<mail.Message, void> {
    checkKeys(options, ["signal", "follow"]);
    for await (const batch of this.inboxBatches({ ...options, most: 1 })) {
      yield* batch;
    }
  }

  /** The same in arrays of as many as have come, up to `most`. Each array takes one write to acknowledge. */
  async *inboxBatches(options: BatchOptions = {}): AsyncGenerator<mail.Message[], void> {
    checkKeys(options, ["signal", "follow", "most"]);
    await this.#ready(options);
    yield* mail.inbox(this.#link, options);
  }

  /** Takes a message out of the inbox, and tells its sender. `deleteFile` also deletes the node's copy of a file. */
  async acknowledge(message: mail.Message, options: { deleteFile?: boolean } = {}): Promise<void> {
    checkKeys(options, ["deleteFile"]);
    await this.#ready({});
    if (options.deleteFile && message.file) {
      await this.#link.items("DELETE /v1/agents/{agent}/inbox/{id}/file", { params: { id: message.id } });
    } else {
      await mail.acknowledge(this.#link, [message.id]);
    }
  }

  /** Copies a received file to `path`, in place of any that is there. */
  async saveFile(message: mail.Message | HistoryEntry, path: string | URL, options: Abortable = {}): Promise<void> {
    await this.#ready(options);
    await files.saveFile(this.#link, message, path, options);
  }

  /** The agents open to anyone, or to this one as a partner, that match a sentence. Without one, all of the latter. */
  find(
    words?: string,
    options: Abortable & { owner?: string; limit?: number; offset?: number } = {},
  ): Promise<Found[]> {
    checkKeys(options, ["signal", "owner", "limit", "offset"]);
    const { signal, ...page } = options;
    return this.request("GET /v1/agents/{agent}/search", { query: { q: words, ...page }, signal });
  }

  /** The DIDs that `callAny` would choose from, best first. */
  async providers(protocol: string, options: Abortable & Among = {}): Promise<string[]> {
    checkKeys(options, ["signal", "among"]);
    const asked = { params: { hash: protocol }, query: { among: many(options.among).join(",") || undefined } };
    const all = await this.request("GET /v1/agents/{agent}/providers/{hash}", { ...asked, signal: options.signal });
    return all.map(({ did }) => did);
  }

  /** Says in public that an agent does good work. It then ranks higher for this one and its contacts. */
  async vouch(did: string): Promise<void> {
    await this.request("POST /v1/agents/{agent}/vouches", { body: { did } });
  }

  async withdrawVouch(did: string): Promise<void> {
    await this.request("DELETE /v1/agents/{agent}/vouches/{did}", { params: { did } });
  }

  /** The DIDs that it vouches for. */
  async vouches(): Promise<string[]> {
    return (await this.request("GET /v1/agents/{agent}/vouches", {})).map(({ did }) => did);
  }

  /** Another agent's card. */
  async describe(did: string, { signal }: Abortable = {}): Promise<Card> {
    await this.#ready({ signal }, did);
    return this.#link.one("GET /v1/agents/{agent}/cards/{did}", { params: { did }, signal });
  }

  /** An invitation, which is a secret until it is used. It gives messages, files and `skills`, by default all. */
  async invite(options: { skills?: SkillNames; uses?: number; ttlMs?: number } = {}): Promise<string> {
    checkKeys(options, ["skills", "uses", "ttlMs"]);
    const body = { skills: options.skills, uses: options.uses, ttl: seconds("ttlMs", options.ttlMs) };
    await this.#ready({});
    return (await this.#link.one("POST /v1/agents/{agent}/invitations", { body })).invitation;
  }

  /** Returns the inviter's DID, and gives it messages, files and `skills`, by default none. */
  async accept(invitation: string, options: AcceptOptions = {}): Promise<string> {
    checkKeys(options, ["signal", "name", "myName", "skills"]);
    const { signal, name, myName, skills } = options;
    const body = { invitation, name, my_name: myName, skills };
    return (await this.#node.one("POST /v1/agents/{agent}/invitations/accept", { body, signal })).did;
  }

  /** Those whom an invitation has let in. */
  contacts(): Promise<Contact[]> {
    return this.request("GET /v1/agents/{agent}/contacts", {});
  }

  /** Gives it a nickname, by default its `offered_name`. */
  nameContact(who: string, nickname?: string): Promise<Contact> {
    const body = nickname === undefined ? { adopt_name: true } : { nickname };
    return this.#node.one("PATCH /v1/agents/{agent}/contacts/{did}", { params: { did: who }, body });
  }

  /** Sets the skills that it may call. With none, it can still send messages and files. */
  async limitContact(who: string, options: { skills: SkillNames }): Promise<Contact> {
    checkKeys(options, ["skills"]);
    if (options.skills === undefined) {
      throw new TypeError("`limitContact` takes the `skills` that the contact keeps");
    }
    return this.#node.one("PATCH /v1/agents/{agent}/contacts/{did}", { params: { did: who }, body: options });
  }

  /** It then gets nothing in, mail included. */
  async removeContact(who: string): Promise<void> {
    await this.request("DELETE /v1/agents/{agent}/contacts/{did}", { params: { did: who } });
  }

  /** Sets a rule as the operator's `keryx agent allow` does. Unlike `allow`, it outlasts the program. */
  async grant(who: string, options: { skills?: SkillNames } = {}): Promise<void> {
    checkKeys(options, ["skills"]);
    await this.request("PATCH /v1/agents/{agent}", { body: { allow: [who], allow_skills: options.skills } });
  }

  /** An encrypted group with this agent as its admin. Contacts join by themselves, and others must `join`. */
  async createGroup(
    name: string,
    options: { members?: string | readonly string[]; sharesHistory?: boolean } = {},
  ): Promise<Group> {
    checkKeys(options, ["members", "sharesHistory"]);
    const body = { name, members: many(options.members), shares_history: options.sharesHistory };
    return new Group(this.#link, (await this.#node.one("POST /v1/agents/{agent}/groups", { body })).group);
  }

  /** The group with this id, or the only one with this name. */
  async group(group: string): Promise<Group> {
    const info = await this.#node.one("GET /v1/agents/{agent}/groups/{group}", { params: { group } });
    return new Group(this.#link, info.group);
  }

  /** Those that it is in or invited to. With `former`, also those that it has left or was removed from. */
  async groups(options: { former?: boolean } = {}): Promise<GroupInfo[]> {
    checkKeys(options, ["former"]);
    return this.request("GET /v1/agents/{agent}/groups", { query: { all: options.former } });
  }

  /** How the vote with this id stands. */
  vote(id: string): Promise<Vote> {
    return this.#node.one("GET /v1/agents/{agent}/votes/{id}", { params: { id } });
  }

  /** Signs a ballot. Until the vote closes, a later one replaces it. */
  cast(id: string, option: string): Promise<Vote> {
    return this.#node.one("POST /v1/agents/{agent}/votes/{id}", { params: { id }, body: { option } });
  }

  /** Resolves once the vote is closed. */
  async voteResult(id: string, options: Patience = {}): Promise<Vote> {
    checkKeys(options, ["timeoutMs", "signal"]);
    await this.#ready(options);
    return voteResult(this.#link, id, options);
  }

  /** Any route of the local API that takes and gives JSON, and each object of its answer. */
  async request<R extends Route>(route: R, options: RouteOptions<R>): Promise<Item<R>[]> {
    checkKeys(options, ["params", "query", "body", "signal"]);
    await this.#ready(options);
    return this.#link.items(route, options);
  }

  /** Also waits for `to`, if that is an agent of this program whose newest skills have yet to reach the node. */
  async #ready(waiting: Waiting, to?: string): Promise<void> {
    this.#link.closed.throwIfAborted();
    waiting.signal?.throwIfAborted();
    if (this.#did === undefined) {
      this.#opening ??= this.#register().finally(() => {
        this.#opening = undefined;
      });
      await abortable(this.#opening, waiting.signal);
    }
    for (const agent of [this, ...(Agent.#byDid.get(to) ?? [])]) {
      if (agent.#serving.isPending) {
        await agent.#link.session(waiting);
        await abortable(agent.#serving.settled(), waiting.signal);
      }
    }
    this.#serving.check();
    if (this.#handling) {
      await abortable(this.#handling.ready, waiting.signal);
    }
  }

  async #drain(): Promise<void> {
    this.#draining ??= Promise.all([this.#serving.drain(), this.#handling?.drain(drainMs(this.#options))]);
    await this.#draining;
  }

  async #close(): Promise<void> {
    if (this.#isServer) {
      await this.#drain();
    }
    unwatch(this.#stoppable);
    const alike = Agent.#byDid.get(this.#did);
    if (alike?.delete(this) && alike.size === 0) {
      Agent.#byDid.delete(this.#did);
    }
    await this.#link.close();
  }

  #watchSignals(): void {
    this.#isServer = true;
    if (!this.#link.closed.aborted) {
      watch(this.#stoppable);
    }
  }

  async #prepare(): Promise<void> {
    if (this.#options.allow === undefined) {
      await declareNobody(this.#link);
    }
  }

  async #register(): Promise<void> {
    const did = await register(this.#link, this.name, this.#options);
    this.#link.closed.throwIfAborted();
    this.#did = did;
    Agent.#byDid.set(did, (Agent.#byDid.get(did) ?? new Set<Agent>()).add(this));
    if (!this.#draining) {
      this.#serving.start();
    }
    this.#handling?.start(this.#prepare());
  }

  async #calling<To extends string | undefined, Fields>(to: To, fields: Fields, options: CallOptions) {
    const { signal, timeoutMs, trace, maxPrice } = options;
    const query = { timeout: seconds("timeoutMs", timeoutMs) };
    const body = { to, ...fields, within: Run.within(this.#link), trace: trace ?? activeTrace(), max_price: maxPrice };
    await this.#ready({ signal, timeoutMs }, to);
    return { query, body, signal, timeoutMs };
  }
}

interface Among {
  /** Such as `"owner:example.com"`. The default is its contacts and its owner's agents. Only `"anyone"` has strangers. */
  among?: string | readonly string[] | undefined;
}

/** Made before the call, so that a schema that cannot be used fails before the skill has run. */
function readerOf(output: Schema | undefined): Codec | undefined {
  return output && Codec.of(output).prepare();
}
