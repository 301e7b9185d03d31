/** Another agent's skills as tools for a model. */

import type { StandardSchema } from "./codec.js";
import { KeryxError } from "./errors.js";
import { holds, isRecord, isWide } from "./json.js";
import type { JsonSchema } from "./revive.js";
import type { Card } from "./routes.js";

/** The strictest rule of the model providers is 1 to 64 letters, digits, `_` or `-`. */
const LONGEST_NAME = 64;
/** Skills whose names start so carry MCP or A2A, and are not for a model. */
const TUNNEL = "keryx.";
/** The field that holds a request which is not an object, as a tool's arguments must be. */
const WRAPPER = "request";

/** A remote skill. The AI SDK takes it as it is, and other frameworks take its parts. */
export interface Tool {
  /** The skill's name, changed where a model provider would refuse it. */
  readonly name: string;
  /** The other agent's own text. */
  readonly description: string;
  /** The JSON Schema of its arguments, which are always an object. */
  readonly jsonSchema: Record<string, unknown>;
  /** The same as a Standard Schema. The node checks the arguments, so this takes any object. */
  readonly inputSchema: StandardSchema<Record<string, unknown>>;
  /** Calls the skill. In the reply, a number that a `number` cannot hold is a string of its digits. */
  execute(
    input: Record<string, unknown>,
    options?: { signal?: AbortSignal | undefined; abortSignal?: AbortSignal | undefined },
  ): Promise<unknown>;
}

type Caller = (skill: string, request: unknown, signal: AbortSignal | undefined) => Promise<unknown>;

export function toolsOf(card: Card, only: readonly string[] | undefined, call: Caller): Record<string, Tool> {
  const offered = card.skills.filter((skill) => !skill.name.startsWith(TUNNEL));
  const missing = only?.find((name) => !offered.some((skill) => skill.name === name));
  if (missing !== undefined) {
    throw new KeryxError("not_found", `the agent offers no skill ${JSON.stringify(missing)}`);
  }
  const skills = offered.filter((skill) => only?.includes(skill.name) ?? true);
  const taken = new Set(skills.map((skill) => skill.name));
  const tools = skills.map((skill) => toolOf(skill, fitName(skill.name, taken), call));
  return Object.fromEntries(tools.map((tool) => [tool.name, tool]));
}

function toolOf(skill: Card["skills"][number], name: string, call: Caller): Tool {
  const { $schema: _, ...input } = isRecord(skill.input) ? (withoutWide(skill.input) as JsonSchema) : {};
  const isObject = input.type === "object" && !["anyOf", "oneOf", "allOf"].some((keyword) => keyword in input);
  const jsonSchema = isObject ? { properties: {}, ...input } : wrap(input);
  // A copy each time, since frameworks change what they are given.
  const describe = () => structuredClone(jsonSchema);
  const validate = (value: unknown) =>
    isRecord(value) ? { value } : { issues: [{ message: "it must be an object" }] };
  return {
    name,
    description: skill.description,
    jsonSchema,
    inputSchema: {
      "~standard": { version: 1, vendor: "keryx", validate, jsonSchema: { input: describe, output: describe } },
    },
    async execute(given, options) {
      if (holds(given, mayBeRounded)) {
        throw new KeryxError("invalid_input", "an integer in the arguments is beyond 2^53, and may have been rounded");
      }
      const request = isObject ? given : given[WRAPPER];
      return withDigits(await call(skill.name, request, options?.signal ?? options?.abortSignal));
    },
  };
}

/** A framework reads a model's arguments with `JSON.parse`, which changes a long id without a word. */
function mayBeRounded(value: unknown): boolean {
  return Number.isInteger(value) && !Number.isSafeInteger(value);
}

function fitName(name: string, taken: Set<string>): string {
  const plain = name.replace(/[^\w-]/g, "_").slice(0, LONGEST_NAME);
  if (plain === name) {
    return name;
  }
  let free = plain;
  for (let count = 2; taken.has(free); count += 1) {
    free = `${plain.slice(0, LONGEST_NAME - `_${count}`.length)}_${count}`;
  }
  taken.add(free);
  return free;
}

function wrap(schema: JsonSchema): JsonSchema {
  const moved = JSON.parse(JSON.stringify(schema), (key, value: unknown) =>
    key === "$ref" && typeof value === "string"
      ? value.replace(/^#(?=\/(?!\$defs\/)|$)/, `#/properties/${WRAPPER}`)
      : value,
  );
  const { $defs, ...inner } = moved as JsonSchema;
  return { type: "object", properties: { [WRAPPER]: inner }, required: [WRAPPER], ...($defs ? { $defs } : {}) };
}

/** `JSON.stringify` throws on a `bigint`. The node still checks the keywords that are left out here. */
function withoutWide(schema: unknown): unknown {
  if (!isRecord(schema)) {
    return Array.isArray(schema) ? schema.map(withoutWide) : schema;
  }
  const kept = Object.entries(schema).filter(([, part]) => ![part].flat(Number.POSITIVE_INFINITY).some(isWide));
  return Object.fromEntries(kept.map(([key, part]) => [key, withoutWide(part)]));
}

function withDigits(value: unknown): unknown {
  if (isRecord(value)) {
    return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, withDigits(part)]));
  }
  if (Array.isArray(value)) {
    return value.map(withDigits);
  }
  return isWide(value) ? String(value) : value;
}
