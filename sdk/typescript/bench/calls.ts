/** The TypeScript side of scripts/bench/with_keryx.py: `server HOME`, or `caller HOME DID`. */

import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { Agent } from "keryx";
import { z } from "zod";

let numbers = 0;

async function serve(home: string): Promise<void> {
  await using agent = new Agent("echo-typescript", { home, allow: "anyone", start: false });
  agent.skill("echo", { input: z.object({ text: z.string() }), output: z.string() }, (request) => request.text);
  console.log((await agent.open()).did);
  await text(process.stdin);
}

/** Each line asks for a round, with the number in flight and the seconds. It prints that round's rate. */
async function call(home: string, to: string): Promise<void> {
  await using agent = await new Agent("default", { home, start: false }).open();
  for await (const line of createInterface(process.stdin)) {
    const [inFlight = 0, seconds = 0] = line.split(" ").map(Number);
    const started = performance.now();
    let count = 0;
    const work = async () => {
      while (performance.now() < started + 1000 * seconds) {
        const text = String(numbers++).padStart(1024, "k");
        if ((await agent.call(to, "echo", { text })) !== text) {
          throw new Error("a reply differs from its request");
        }
        count += 1;
      }
    };
    await Promise.all(Array.from({ length: inFlight }, work));
    console.log((1000 * count) / (performance.now() - started));
  }
}

const [role, home = "", to = ""] = process.argv.slice(2);
await (role === "server" ? serve(home) : call(home, to));
