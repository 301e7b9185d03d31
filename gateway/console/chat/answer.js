// The answer to a question, as its fields rather than as JSON.

import { parse } from "../core/json.js";
import { disclosure, LONGEST_TEXT } from "../ui/content.js";
import { block, h, quoted } from "../ui/dom.js";

/** Each field's name and value in words, if the message is an answer. A lone value has no name.
 * @param {Message} line @returns {[string, string][] | undefined} */
export function answerIn({ text, length, content_type, reply_to, reply }) {
  const isWhole = text !== undefined && length === undefined && text.length <= LONGEST_TEXT;
  if (!isWhole || !reply_to || reply || !content_type.startsWith("application/json")) return undefined;
  try {
    const value = parse(text);
    const fields = isRecord(value) ? Object.entries(value) : [];
    return fields.length > 0 ? fields.map(([name, inner]) => [name, inWords(inner)]) : [["", inWords(value)]];
  } catch {
    return undefined;
  }
}

/** @param {[string, string][]} fields @param {string} json */
export function showAnswer(fields, json) {
  const pairs = fields.map(([name, value]) => [h("dt", {}, quoted(name || "Answer")), h("dd", {}, quoted(value))]);
  return [h("dl", { class: "facts answer" }, pairs), disclosure("JSON", () => block(json))];
}

/** @param {unknown} value @returns {string} */
function inWords(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (typeof value === "string") return value;
  const isPlainList =
    Array.isArray(value) && value.length > 0 && !value.some((one) => isRecord(one) || Array.isArray(one));
  return isPlainList ? value.map(inWords).join(", ") : JSON.stringify(value);
}

/** A number that keeps its digits is an object too. @param {unknown} value */
function isRecord(value) {
  return value instanceof Object && Object.getPrototypeOf(value) === Object.prototype;
}
