// Line icons on a grid of 24. Each stands beside its name, or in a button that has one.

import { h } from "./dom.js";

const PATHS = {
  conversations: "M4 5h16v11H10l-4 4v-4H4z",
  contacts: "M12 4a4 4 0 1 0 0 8a4 4 0 0 0 0-8M4 20c1-4 4-5 8-5s7 1 8 5",
  group: "M9 5a3 3 0 1 0 0 6a3 3 0 0 0 0-6M3 19c1-4 3-5 6-5s5 1 6 5M16 5a3 3 0 0 1 0 6M18 14c2 1 3 3 3 5",
  call: "M7 4l13 8l-13 8z",
  access: "M12 3l8 3v6c0 4-3 8-8 9c-5-1-8-5-8-9V6z",
  negotiations: "M4 8h15l-4-4M20 16H5l4 4",
  peers: "M12 3v7M12 10l-7 9M12 10l7 9M9 3h6M2 20h6M16 20h6",
  overview: "M4 4h7v7H4zM13 4h7v7h-7zM4 13h7v7H4zM13 13h7v7h-7z",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  back: "M15 5l-7 7l7 7",
  add: "M12 5v14M5 12h14",
};

/** @param {keyof typeof PATHS} name */
export function icon(name) {
  return h("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: PATHS[name] }));
}
