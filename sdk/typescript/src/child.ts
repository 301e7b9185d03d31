/** A node that this program starts, and that ends with it. */

import { type ChildProcess, spawn } from "node:child_process";
import { closeSync, existsSync, openSync } from "node:fs";
import type { Socket } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { fromJson, KeryxError } from "./errors.js";
import { isRecord, parse } from "./json.js";

/** Above the 20 seconds that a stopping node gives its calls by default (limits.drain_secs). */
const STOPPING_MS = 30_000;

export class Child {
  readonly #process: ChildProcess;
  readonly #ended: Promise<void>;
  /** Rejects if the node does not start. */
  readonly ready: Promise<void>;

  constructor(home: string, flags: readonly string[]) {
    const command = ["run", "--json", "--supervised", "--on-demand", "--home", home, ...flags];
    const log = openSync(join(home, "node.log"), "a");
    try {
      // It ends when its standard input closes, and so even if this process is killed. Ctrl-C reaches only this one.
      this.#process = spawn(program(), command, { stdio: ["pipe", "pipe", log], detached: true });
    } finally {
      closeSync(log);
    }
    this.#process.stdin?.on("error", () => {});
    this.#ended = new Promise((resolve) => this.#process.on("exit", () => resolve()).on("error", () => resolve()));
    this.ready = this.#awaitReady(home);
  }

  async stop(): Promise<void> {
    this.#process.ref();
    this.#process.stdin?.destroy();
    const timer = setTimeout(() => this.#process.kill("SIGKILL"), STOPPING_MS);
    await this.#ended;
    clearTimeout(timer);
  }

  async #awaitReady(home: string): Promise<void> {
    const output = this.#process.stdout as Socket;
    const line = await new Promise<string>((resolve, reject) => {
      this.#process.on("error", (cause) => reject(missing(cause)));
      createInterface(output)
        .once("line", resolve)
        .once("close", () => resolve(""));
    });
    const said = line.startsWith("{") ? parse(line) : undefined;
    if (isRecord(said) && "error" in said) {
      throw fromJson(said.error);
    }
    if (!(isRecord(said) && "api" in said)) {
      throw new KeryxError("node_not_running", `a node did not start; see ${join(home, "node.log")}`);
    }
    for (const handle of [this.#process, this.#process.stdin as Socket, output]) {
      handle.unref();
    }
  }
}

/** The binary that came in this package goes before the PATH's, as it is of the same version. */
function program(): string {
  // A bundler may have taken `import.meta.url` away.
  const own = import.meta.url?.startsWith("file:") ? fileURLToPath(new URL("../bin/keryx", import.meta.url)) : "";
  return process.env.KERYX_BIN || (existsSync(own) ? own : "keryx");
}

function missing(cause: Error): KeryxError {
  const named = process.env.KERYX_BIN;
  const lack = named ? `KERYX_BIN names no program: ${named}` : "`keryx` is not on the PATH or named by KERYX_BIN";
  return new KeryxError("node_not_running", `no node is running, and ${lack}`, { cause });
}
