import assert from "node:assert/strict";
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { Agent, type AgentOptions, type ErrorCode, KeryxError } from "keryx";

export const KERYX = process.env.KERYX_BIN ?? "keryx";
const PATIENCE_MS = 60_000;
const scratch = mkdtempSync(join(tmpdir(), "keryx-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true, maxRetries: 5 }));

export function folder(): string {
  return mkdtempSync(join(scratch, "t"));
}

/** A node as its operator runs it. It ends with this process at the latest. */
export class Node implements AsyncDisposable {
  readonly home = folder();
  readonly log: string[] = [];
  address = "";
  #process: ChildProcess | undefined;
  #agents = 0;

  async start(...flags: string[]): Promise<this> {
    const command = ["run", "--json", "--supervised", "--on-demand", "--home", this.home, ...flags];
    const child = spawn(KERYX, command, { stdio: ["pipe", "pipe", "ignore"] });
    this.#process = child;
    const [line] = await once(createInterface(child.stdout), "line");
    assert.ok(JSON.parse(line).api, line);
    this.address = JSON.parse(line).addresses[0];
    return this;
  }

  /** A new agent that is open to anyone, unless the options say otherwise. */
  agent(options: AgentOptions = {}, name = `agent-${++this.#agents}`): Agent {
    const keep = (line: string) => void this.log.push(line);
    return new Agent(name, { home: this.home, allow: "anyone", logger: { warn: keep, error: keep }, ...options });
  }

  get url(): string {
    return readFileSync(join(this.home, "api.url"), "utf8");
  }

  /** The one object that a command prints. */
  async command(...words: string[]): Promise<Record<string, string>> {
    return JSON.parse((await promisify(execFile)(KERYX, ["--json", "--home", this.home, ...words])).stdout);
  }

  async kill(): Promise<void> {
    const child = this.#process;
    this.#process = undefined;
    if (child?.kill("SIGKILL")) {
      await once(child, "exit");
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.kill();
  }
}

export async function until(holds: () => unknown): Promise<void> {
  const deadline = performance.now() + PATIENCE_MS;
  while (!(await holds())) {
    assert.ok(performance.now() < deadline, `it never held: ${holds}`);
    await setTimeout(20);
  }
}

export async function fails(work: Promise<unknown>, code: ErrorCode, text = /./): Promise<KeryxError> {
  const error = await work.then(
    (value) => assert.fail(`it gave ${String(value)} in place of ${code}`),
    (error: unknown) => error,
  );
  assert.ok(error instanceof KeryxError, error as Error);
  assert.equal(error.code, code, error.message);
  assert.match(error.message, text);
  return error;
}

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list: T[] = [];
  for await (const item of items) {
    list.push(item);
  }
  return list;
}

export async function first<T>(items: AsyncIterable<T>): Promise<T> {
  for await (const item of items) {
    return item;
  }
  assert.fail("there is no item");
}
