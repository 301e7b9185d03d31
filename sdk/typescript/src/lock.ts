/** The `flock` locks by which nodes and programs share a home folder. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { type FileHandle, open } from "node:fs/promises";
import { KeryxError } from "./errors.js";

/** Whether another holds the file. One that does not exist is not held. */
export async function isLocked(path: string): Promise<boolean> {
  const file = await open(path, "r").catch(unlessMissing);
  try {
    return file !== undefined && !(await lock(file, "-s"));
  } finally {
    await file?.close();
  }
}

/** Holds the file until it is closed or this process ends, unless another holds it. */
export async function claim(path: string): Promise<FileHandle | undefined> {
  const file = await open(path, "a");
  let isOurs = false;
  try {
    isOurs = await lock(file, "-x");
    return isOurs ? file : undefined;
  } finally {
    if (!isOurs) {
      await file.close();
    }
  }
}

export function unlessMissing(error: NodeJS.ErrnoException): undefined {
  if (error.code !== "ENOENT") {
    throw error;
  }
  return undefined;
}

/** Node has no `flock`. A lock belongs to the open file, so one that a child takes on ours outlasts that child. */
async function lock(file: FileHandle, mode: "-s" | "-x"): Promise<boolean> {
  const child = spawn("flock", ["-n", mode, "3"], { stdio: ["ignore", "ignore", "ignore", file.fd] });
  const [status] = await once(child, "exit").catch((cause: unknown) => {
    const message = "a home folder needs the program `flock` on the PATH; install it, or give `url` and `token`";
    throw new KeryxError("invalid_input", message, { cause });
  });
  if (status !== 0 && status !== 1) {
    throw new KeryxError("internal", `\`flock\` could not lock a file in the home folder (status ${status})`);
  }
  return status === 0;
}
