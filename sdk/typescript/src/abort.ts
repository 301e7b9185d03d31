/** Waiting that an `AbortSignal` can end. As with `fetch`, it rejects with the signal's reason. */

import { setTimeout } from "node:timers/promises";

/** One listener for each signal, since Node warns of a leak at the eleventh, and many calls may share one. */
const watchers = new WeakMap<AbortSignal, Set<() => void>>();

/** Returns the function that stops watching. */
export function onAbort(signal: AbortSignal, act: () => void): () => void {
  const acts = watchers.get(signal) ?? new Set();
  if (!watchers.has(signal)) {
    watchers.set(signal, acts);
    signal.addEventListener("abort", () => {
      for (const each of acts) {
        each();
      }
    });
  }
  acts.add(act);
  return () => acts.delete(act);
}

/** Stops waiting for `work`, which goes on. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) {
    return work;
  }
  return new Promise((resolve, reject) => {
    const stop = onAbort(signal, () => reject(signal.reason));
    work.then(resolve, reject).finally(stop);
    signal.throwIfAborted();
  });
}

/** The wait between two looks at a node that is away. */
export function pause(signal?: AbortSignal): Promise<void> {
  return abortable(setTimeout(100), signal);
}
