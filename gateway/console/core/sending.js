// Sending so that a lost answer does no harm.

import { Failure, hasCode } from "./failure.js";
import { kept } from "./state.js";

/** A message keeps its key until the node has said that it has it, across a reload too. So if an answer is lost,
 * sending it again is harmless.
 * @template T @param {unknown} what All that tells this message from another.
 * @param {(key: string) => Promise<T>} send */
export async function sendOnce(what, send) {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(JSON.stringify(what)));
  const unconfirmed = kept(`unconfirmed ${btoa(String.fromCharCode(...new Uint8Array(digest)))}`, "");
  unconfirmed.set(unconfirmed.value || crypto.randomUUID());
  try {
    const sent = await send(unconfirmed.value);
    unconfirmed.set("");
    return sent;
  } catch (error) {
    if (!hasCode(error, "outcome_unknown")) throw error;
    throw new Failure("outcome_unknown", "The connection to the node broke. Send it again: it will arrive only once.");
  }
}
