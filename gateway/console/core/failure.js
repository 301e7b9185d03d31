// An error of the API, or one of the page's own in the same form.

export class Failure extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error @param {string[]} codes */
export function hasCode(error, ...codes) {
  return error instanceof Failure && codes.includes(error.code);
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Failure ? `${error.message} (${error.code})` : `${error}`;
}

/** For `catch`: what is not there gives null. @param {unknown} error */
export function unlessMissing(error) {
  if (hasCode(error, "not_found")) return null;
  throw error;
}
