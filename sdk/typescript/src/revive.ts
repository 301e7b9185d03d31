/** Turning JSON's values into the `bigint`, `Decimal`, bytes or `Date` that a schema asks for. */

import { Decimal, printsAs, wholeNumber } from "./decimal.js";
import { isRecord, isWide } from "./json.js";

export type JsonSchema = Record<string, unknown>;
export type Native = "bigint" | "bytes" | "date" | "decimal";

/** The keyword that names a schema's `Native` type. It never leaves this program. */
export const NATIVE = "x-keryx-native";

const DATE_TIME = /^(\d{4}-\d\d-\d\d)T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/i;

/** A part that cannot be converted stays as it is, for the schema's library to refuse. */
export function revive(value: unknown, root: JsonSchema): unknown {
  const visit = (part: unknown, given: unknown[]): unknown => {
    const schemas = given.flatMap((schema) => alternatives(schema, root, []));
    if (Array.isArray(part)) {
      const arrays = schemas.filter((schema) => mayBe(schema, "array"));
      return part.map((item, index) => visit(item, arrays.map(itemAt(index))));
    }
    if (isRecord(part)) {
      const objects = schemas.filter((schema) => mayBe(schema, "object") && mayHold(schema, part));
      return Object.fromEntries(Object.entries(part).map(([key, field]) => [key, visit(field, objects.map(at(key)))]));
    }
    if (typeof part === "string") {
      return reviveString(part, schemas);
    }
    return typeof part === "number" || isWide(part) ? reviveNumber(part, schemas) : part;
  };
  return visit(value, [root]);
}

/** A copy without the keyword `NATIVE`. */
export function published(schema: unknown): unknown {
  if (!isRecord(schema)) {
    return Array.isArray(schema) ? schema.map(published) : schema;
  }
  const kept = Object.entries(schema).filter(([key]) => key !== NATIVE);
  return Object.fromEntries(kept.map(([key, part]) => [key, published(part)]));
}

/** In a union with a plain string, the text stays text. */
function reviveString(text: string, schemas: JsonSchema[]): unknown {
  const natives = schemas.filter((schema) => mayBe(schema, "string") && mayEqual(schema, text)).map(nativeOf);
  if (natives.includes(undefined)) {
    return text;
  }
  const date = natives.includes("date") ? toDate(text) : undefined;
  return date ?? (natives.includes("bytes") ? toBytes(text) : undefined) ?? text;
}

function reviveNumber(number: number | bigint | Decimal, schemas: JsonSchema[]): unknown {
  const numeric = schemas.filter((schema) => mayBe(schema, "number") || mayBe(schema, "integer"));
  const natives = numeric.map(nativeOf);
  const text = String(number);
  if (typeof number === "number" && natives.includes(undefined)) {
    return number;
  }
  const whole = natives.includes("bigint") ? wholeNumber(text) : undefined;
  if (whole !== undefined) {
    return whole;
  }
  if (natives.includes("decimal")) {
    return new Decimal(text);
  }
  if (numeric.length === 0 || numeric.some((schema) => schema.type === undefined)) {
    return number;
  }
  // Other programs write the float 1e20 with all its zeros. A schema that coerces would round a `bigint`, but no `Decimal`.
  return printsAs(Number(text), text) ? Number(text) : new Decimal(text);
}

function toDate(text: string): Date | undefined {
  const day = DATE_TIME.exec(text)?.[1];
  // `Date` would take 30 February for a day in March.
  return day && new Date(day).toJSON()?.startsWith(day) ? new Date(text) : undefined;
}

/** `Buffer` skips what is not base64, so the bytes must give the same text again. */
function toBytes(text: string): Buffer | undefined {
  const bytes = Buffer.from(text, "base64");
  return bytes.toString("base64") === text ? bytes : undefined;
}

function nativeOf(schema: JsonSchema): unknown {
  return schema[NATIVE];
}

/** The members of a union, with references followed. */
function alternatives(schema: unknown, root: JsonSchema, seen: unknown[]): JsonSchema[] {
  if (!isRecord(schema) || seen.includes(schema)) {
    return [];
  }
  const members = typeof schema.$ref === "string" ? [target(schema.$ref, root)] : membersOf(schema);
  return members ? members.flatMap((member) => alternatives(member, root, [...seen, schema])) : [schema];
}

function membersOf(schema: JsonSchema): unknown[] | undefined {
  const members = schema.type === undefined ? (schema.anyOf ?? schema.oneOf ?? schema.allOf) : undefined;
  return Array.isArray(members) ? members : undefined;
}

function target(reference: string, root: JsonSchema): unknown {
  const steps = reference.split("/").slice(1);
  return steps.reduce<unknown>((part, step) => own(part, step.replaceAll("~1", "/").replaceAll("~0", "~")), root);
}

function mayBe(schema: JsonSchema, type: string): boolean {
  return schema.type === undefined || [schema.type].flat().includes(type);
}

function mayEqual(schema: unknown, value: unknown): boolean {
  const choices = isRecord(schema) && ("const" in schema ? [schema.const] : schema.enum);
  return !Array.isArray(choices) || choices.includes(value);
}

/** Tells the members of a union apart by their required fields and their tags. */
function mayHold(schema: JsonSchema, object: Record<string, unknown>): boolean {
  const required = Array.isArray(schema.required) ? schema.required : [];
  const isTagged = ([key, field]: [string, unknown]) => mayEqual(own(schema.properties, key), field);
  return required.every((key) => Object.hasOwn(object, key)) && Object.entries(object).every(isTagged);
}

function itemAt(index: number): (schema: JsonSchema) => unknown {
  return (schema) => (Array.isArray(schema.prefixItems) ? schema.prefixItems[index] : undefined) ?? schema.items;
}

function at(key: string): (schema: JsonSchema) => unknown {
  return (schema) =>
    own(schema.properties, key) ?? Object.values(schema.patternProperties ?? {})[0] ?? schema.additionalProperties;
}

function own(object: unknown, key: string): unknown {
  return isRecord(object) && Object.hasOwn(object, key) ? object[key] : undefined;
}
