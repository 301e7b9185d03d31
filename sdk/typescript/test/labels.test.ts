import assert from "node:assert/strict";
import { after, test } from "node:test";
import { label } from "keryx";
import { z } from "zod";
import { Node } from "./helpers.js";

const node = await new Node().start();
after(() => node.kill());

const ssn = z.string().meta(label("personal"));

test("a label that a pipe would lose is refused", () => {
  const output = z.object({ ssn: ssn.transform((text) => text.trim()).pipe(z.string()) });
  assert.throws(() => node.agent().skill("record", { output }, () => ({ ssn: "" })), /label would be lost/);
  const input = z.object({ ssn: z.string().pipe(ssn) });
  assert.throws(() => node.agent().skill("record", { input }, () => 1), /label would be lost/);
});

test("the error of a skill that has labelled data is logged without its text", async () => {
  await using desk = node.agent().skill("file", { input: z.object({ ssn }) }, (request) => {
    throw new RangeError(request.ssn);
  });
  await using alice = node.agent();
  await desk.open();
  await assert.rejects(alice.call(desk.did, "file", { ssn: "900-12-3456" }));
  assert.match(node.log.join(), /RangeError: withheld.*\n.*labels\.test/);
  assert.doesNotMatch(node.log.join(), /900-12/);
});
