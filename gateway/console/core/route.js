// Where in the console the person is. It is the fragment of the address, so Back and a reload work.

/** @param {string[]} parts */
export function href(...parts) {
  return `#${parts.map(encodeURIComponent).join("/")}`;
}

/** @param {string[]} parts */
export function go(...parts) {
  location.hash = href(...parts);
}

/** The view's name, and then what it shows. */
export function here() {
  try {
    return location.hash.slice(1).split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}
