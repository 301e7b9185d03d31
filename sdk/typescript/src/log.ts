/** Where an agent reports what no caller is told. */

import { inspect } from "node:util";

/** `console` is one, as are the loggers of most libraries. */
export interface Logger {
  warn(message: string): void;
  error(message: string): void;
}

/** An error may quote a peer, whose text must not steer a terminal or pass for a line of the log. */
export function entry(what: string, cause: unknown): string {
  const text = typeof cause === "string" ? cause : inspect(cause, { depth: 4 });
  const escaped = text.replace(/[^\P{Cc}\n]|\p{Bidi_Control}/gu, (control) => {
    return `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;
  });
  return `keryx: ${what}: ${escaped.replaceAll("\n", "\n  ")}`;
}

/** An error's kind and where it was thrown, for one whose message may have labelled data. */
export function withoutText(error: unknown): string {
  const withheld = "withheld, as it may have labelled data (`clearance.log` in the agent's policy)";
  if (!(error instanceof Error)) {
    return withheld;
  }
  const heading = String(error);
  const frames = error.stack?.startsWith(heading) ? error.stack.slice(heading.length) : "";
  return `${error.constructor.name}: ${withheld}${frames}`;
}
