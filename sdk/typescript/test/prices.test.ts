import assert from "node:assert/strict";
import { after, test } from "node:test";
import { fails, Node } from "./helpers.js";

const node = await new Node().start();
after(() => node.kill());

test("a priced skill needs an offer, and both statements have its exact sum", async () => {
  await using alice = await node.agent().open();
  await using bob = node.agent();
  bob.skill("quote", { price: "0.1 EUR" }, () => 7);
  await bob.open();

  assert.equal((await alice.describe(bob.did)).skills[0]?.price, "0.10 EUR");
  await fails(alice.call(bob.did, "quote"), "refused");
  for (const maxPrice of ["0.1 EUR", "1 EUR"]) {
    assert.equal(await alice.call(bob.did, "quote", {}, { maxPrice }), 7);
  }
  await alice.sendCall(bob.did, "quote", {}, { maxPrice: "1 EUR" });
  let [sold] = await bob.receipts.statement();
  while (sold?.calls !== 3) {
    [sold] = await bob.receipts.statement();
  }
  const [bought] = await alice.receipts.statement({ since: new Date(0) });
  assert.deepEqual([bought?.partner, bought?.amount, bought?.digest], [bob.did, "0.30", sold.digest]);
  assert.deepEqual(await alice.receipts.list({ until: new Date(0) }), []);
  assert.equal(await bob.receipts.waive(alice.did), 0);
});
