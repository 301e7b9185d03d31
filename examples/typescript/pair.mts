import { Agent } from "keryx";
import { z } from "zod";

await using bob = new Agent("bob", { allow: "anyone" });
bob.skill("add", { input: z.object({ a: z.number(), b: z.number() }) }, ({ a, b }) => a + b);
await bob.open();

await using alice = new Agent("alice");
console.log(await alice.call(bob.did, "add", { a: 2, b: 3 }));
