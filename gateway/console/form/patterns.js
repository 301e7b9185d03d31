// Checks texts against a schema's patterns. A pattern is a peer's and may run for ever, so a worker runs it.

/** A sound pattern takes microseconds. This leaves a busy machine time to start the worker. */
const DEADLINE_MS = 2000;
const SCRIPT = new URL("patterns-worker.js", import.meta.url).href;
/** The page's security policy takes no plain string as a script's address. This one makes only that of the worker. */
const policy = window.trustedTypes?.createPolicy("patterns", { createScriptURL: () => SCRIPT });

/** @typedef {{pattern: string, text: string}} Check */

/** Those that fail. One that is not decided in time is left to the called node.
 * @param {Check[]} checks @returns {Promise<Check[]>} */
export async function findMismatches(checks) {
  /** @type {Check[]} */
  const failed = [];
  if (checks.length === 0) return failed;
  const worker = new Worker(policy?.createScriptURL("") ?? SCRIPT);
  await new Promise((resolve) => {
    worker.onmessage = ({ data }) => (data ? failed.push(data) : resolve(null));
    worker.onerror = resolve;
    worker.postMessage(checks);
    setTimeout(resolve, DEADLINE_MS);
  });
  worker.terminate();
  return failed;
}
