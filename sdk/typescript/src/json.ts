/** JSON text in which every number keeps its digits, and nothing is dropped or turned into null. */

import { randomUUID } from "node:crypto";
import { Decimal, readNumber } from "./decimal.js";
import { KeryxError } from "./errors.js";

/** A `number` holds any 15 digits, so only a longer number or one with an exponent needs a closer look. */
const DOUBTFUL = /[:,[]\s*-?(?:[\d.]{16}|[\d.]+[eE])/;
/** Any character but those that stand for themselves in JSON, surrogates aside. */
const NEEDS_CARE = /[^ !#-[\]-\ud7ff\ue000-\uffff]/;
/** Above the most that a node takes (limits.json_depth). It also ends a cycle. */
const DEEPEST = 128;

/** Reads an object or an array. */
export function parse(text: string): unknown {
  if (!DOUBTFUL.test(text)) {
    return JSON.parse(text);
  }
  // Node 20 does not show a reviver a number's text, so each such number goes through as a string that no peer can guess.
  const mark = randomUUID();
  const exact: Array<bigint | Decimal> = [];
  let marked = "";
  let copied = 0;
  for (const { 0: token, index } of numbersIn(text)) {
    const number = readNumber(token);
    if (typeof number !== "number") {
      marked += `${text.slice(copied, index)}"${mark}${exact.push(number) - 1}"`;
      copied = index + token.length;
    }
  }
  if (exact.length === 0) {
    return JSON.parse(text);
  }
  return JSON.parse(marked + text.slice(copied), (_, value: unknown) =>
    typeof value === "string" && value.startsWith(mark) ? exact[Number(value.slice(mark.length))] : value,
  );
}

/** It skips strings by searching, since a pattern for a whole string overflows its stack on a long one. */
function* numbersIn(text: string): Generator<RegExpExecArray> {
  const start = /"|-?\d[\d.eE+-]*/g;
  const quoteOrEscape = /"|\\./g;
  for (let token = start.exec(text); token; token = start.exec(text)) {
    if (token[0] !== '"') {
      yield token;
      continue;
    }
    quoteOrEscape.lastIndex = start.lastIndex;
    let found = quoteOrEscape.exec(text);
    while (found && found[0] !== '"') {
      found = quoteOrEscape.exec(text);
    }
    start.lastIndex = found ? quoteOrEscape.lastIndex : text.length;
  }
}

/** Throws `invalid_input`, with the field's name, for a value that JSON cannot hold. */
export function stringify(value: unknown): string {
  return write(value, []);
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Decimal);
}

export function isWide(value: unknown): value is bigint | Decimal {
  return typeof value === "bigint" || value instanceof Decimal;
}

/** Whether any part of a JSON value passes the test. */
export function holds(value: unknown, test: (part: unknown) => boolean): boolean {
  const isContainer = Array.isArray(value) || isRecord(value);
  return isContainer ? Object.values(value).some((part) => holds(part, test)) : test(value);
}

export function toBase64(bytes: Uint8Array): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength).toString("base64");
}

type Path = Array<string | number>;

function write(value: unknown, path: Path): string {
  switch (typeof value) {
    case "string":
      return writeString(value, path);
    case "number":
      return writeNumber(value, path);
    case "bigint":
    case "boolean":
      return String(value);
    case "object":
      return value === null ? "null" : writeObject(value, path);
    default:
      throw unwritable(value === undefined ? "undefined" : `a ${typeof value}`, path);
  }
}

function writeString(text: string, path: Path): string {
  // The search takes half the time of `JSON.stringify`.
  if (!NEEDS_CARE.test(text)) {
    return `"${text}"`;
  }
  if (!text.isWellFormed()) {
    throw unwritable("half of a surrogate pair", path);
  }
  return JSON.stringify(text);
}

function writeNumber(number: number, path: Path): string {
  if (!Number.isFinite(number)) {
    throw unwritable(String(number), path);
  }
  // With an exponent, the reader takes it for the float that it is, and not for an exact integer.
  return Math.abs(number) > Number.MAX_SAFE_INTEGER ? number.toExponential() : String(number);
}

function writeObject(value: object, path: Path): string {
  if (path.length > DEEPEST) {
    throw new KeryxError("invalid_input", "the value contains itself, or nests too deeply (limits.json_depth)");
  }
  if (Array.isArray(value)) {
    return `[${Array.from(value, (item, index) => writePart(item, index, path)).join(",")}]`;
  }
  if (value instanceof Decimal) {
    return value.digits;
  }
  if (value instanceof Uint8Array) {
    return `"${toBase64(value)}"`;
  }
  if (value instanceof Date && Number.isNaN(value.getTime())) {
    throw unwritable("an invalid Date", path);
  }
  const own: unknown = "toJSON" in value && typeof value.toJSON === "function" ? value.toJSON() : value;
  if (own !== value) {
    return write(own, path);
  }
  // `JSON.stringify` would write a Map, a Set or a Promise as {}.
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (kind !== "Object") {
    throw unwritable(`a value of the type ${kind}`, path);
  }
  let fields = "";
  for (const [key, part] of Object.entries(value)) {
    if (part !== undefined) {
      fields += `${fields && ","}${writeString(key, path)}:${writePart(part, key, path)}`;
    }
  }
  return `{${fields}}`;
}

function writePart(part: unknown, step: string | number, path: Path): string {
  path.push(step);
  const text = write(part, path);
  path.pop();
  return text;
}

function unwritable(what: string, path: Path): KeryxError {
  const where = path.length > 0 ? `, which is in the field ${JSON.stringify(path.join("/"))}` : "";
  return new KeryxError("invalid_input", `JSON cannot hold ${what}${where}`);
}
