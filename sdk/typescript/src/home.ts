/** Finding the node of a home folder, and starting one where none runs. */

import { type FileHandle, mkdir, readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { Child } from "./child.js";
import { KeryxError } from "./errors.js";
import { type Endpoint, endpointOf } from "./http.js";
import { claim, isLocked, unlessMissing } from "./lock.js";

export function defaultHome(): string {
  if (process.env.KERYX_HOME) {
    return process.env.KERYX_HOME;
  }
  if (process.platform === "darwin") {
    return join(homedir(), "Library/Application Support/keryx");
  }
  return join(process.env.XDG_DATA_HOME || join(homedir(), ".local/share"), "keryx");
}

/** One for each folder, shared by the agents of this process. It keeps to the same locks as the Python SDK. */
export class Home {
  static readonly #all = new Map<string, Home>();

  readonly #path: string;
  readonly #users = new Set<object>();
  #turn: Promise<unknown> = Promise.resolve();
  #own: { child: Child; claim: FileHandle } | undefined;
  /** An operator's node is not replaced while it restarts. One that a program started is. */
  #mayStart = true;

  static at(path: string): Home {
    const absolute = resolve(path.replace(/^~(?=\/|$)/, homedir));
    const home = Home.#all.get(absolute) ?? new Home(absolute);
    Home.#all.set(absolute, home);
    return home;
  }

  private constructor(path: string) {
    this.#path = path;
  }

  /** Undefined while the node is on its way. With `flags`, one may be started. */
  endpoint(user: object, flags: readonly string[] | undefined): Promise<Endpoint | undefined> {
    this.#users.add(user);
    return this.#inTurn(() =>
      this.#find(flags).catch((cause: unknown) => {
        const message = `the home folder ${this.#path} cannot be used: ${cause}`;
        throw cause instanceof KeryxError ? cause : new KeryxError("invalid_input", message, { cause });
      }),
    );
  }

  /** A node that this process started stops when its last user has left. */
  leave(user: object): Promise<void> {
    this.#users.delete(user);
    return this.#inTurn(async () => {
      if (this.#users.size === 0) {
        await this.#stop();
        this.#mayStart = true;
      }
    });
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(work);
    this.#turn = result.catch(() => {});
    return result;
  }

  async #find(flags: readonly string[] | undefined): Promise<Endpoint | undefined> {
    // A killed node leaves its file behind, and whoever has the port now must not get the token.
    if (!(await this.#isLocked("api.url"))) {
      if (!flags) {
        throw new KeryxError("node_not_running", `no node is running in ${this.#path}; start one with \`keryx run\``);
      }
      if (!this.#mayStart || !(await this.#start(flags))) {
        return undefined;
      }
    }
    this.#mayStart = await this.#isLocked("sdk.lock");
    const read = (name: string) => readFile(join(this.#path, name), "utf8").catch(unlessMissing);
    const url = await read("api.url");
    const token = await read("api.token");
    return url && token ? endpointOf(url, token) : undefined;
  }

  /** False if another program is starting one. */
  async #start(flags: readonly string[]): Promise<boolean> {
    await this.#stop();
    await mkdir(this.#path, { recursive: true, mode: 0o700 });
    const held = await claim(join(this.#path, "sdk.lock"));
    if (!held) {
      return false;
    }
    try {
      if (await this.#isLocked("lock")) {
        await held.close();
        return false;
      }
      this.#own = { child: new Child(this.#path, flags), claim: held };
      await this.#own.child.ready;
      return true;
    } catch (error) {
      await this.#stop();
      await held.close();
      if (await this.#isLocked("lock")) {
        return false;
      }
      throw error;
    }
  }

  async #stop(): Promise<void> {
    const own = this.#own;
    this.#own = undefined;
    await own?.child.stop();
    await own?.claim.close();
  }

  #isLocked(name: string): Promise<boolean> {
    return isLocked(join(this.#path, name));
  }
}
