// Where the person was in each thread, so that it opens there again.

import { here } from "../core/route.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";

/** A message, and how many pixels below the top of the log it was. @typedef {{id: string, offset: number}} Place */
/** @type {Map<string, Place | undefined>} */
const places = new Map();

/** `earlier` is where the thread was left. @param {string} agent @param {string} other @param {string} [at] */
export function usePlace(agent, other, at) {
  const key = `${agent} ${other} ${at}`;
  const earlier = useRef(places.get(key)).current;
  useLayoutEffect(
    () => () => {
      // A link to a message leads to that message each time that it is followed.
      if (at && here()[0] === "conversations") places.delete(key);
    },
    [],
  );
  return { earlier, note: (/** @type {Place | undefined} */ place) => places.set(key, place) };
}
