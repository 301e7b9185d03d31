// JSON in which every number keeps its digits.

/** Without this, a browser would round numbers in silence. */
export const keepsDigits = typeof JSON.rawJSON === "function";

/** A number that a float would write differently. */
class Digits {
  #text;

  /** @param {string} text */
  constructor(text) {
    this.#text = text;
  }

  toJSON() {
    return JSON.rawJSON(this.#text);
  }

  toString() {
    return this.#text;
  }

  valueOf() {
    return Number(this.#text);
  }
}

/** `JSON.stringify` writes each number of the result as `text` has it.
 * @param {string} text @returns {any} */
export function parse(text) {
  /** @param {string} _ @param {unknown} value @param {{source?: string}} [context] */
  const exact = (_, value, context) =>
    typeof value === "number" && context?.source && context.source !== `${value}` ? new Digits(context.source) : value;
  return JSON.parse(text, exact);
}
