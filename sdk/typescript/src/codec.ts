/** A schema from any library: its JSON Schema for the node, and its checks for this program. */

import { KeryxError } from "./errors.js";
import { holds, isRecord, isWide, stringify } from "./json.js";
import { type JsonSchema, NATIVE, published, revive } from "./revive.js";
import { ZOD_OPTIONS } from "./zod.js";

export interface Issue {
  readonly message: string;
  readonly path?: ReadonlyArray<PropertyKey | { readonly key: PropertyKey }> | undefined;
}

type Result<T> = { readonly value: T; readonly issues?: undefined } | { readonly issues: readonly Issue[] };
type Converter = (options: {
  readonly target: string;
  readonly libraryOptions?: Record<string, unknown> | undefined;
}) => JsonSchema;

/** A schema that implements both Standard Schema and Standard JSON Schema, as those of zod 4.2 and later do. */
export interface StandardSchema<In = unknown, Out = In> {
  readonly "~standard": {
    readonly version: 1;
    readonly vendor: string;
    readonly types?: { readonly input: In; readonly output: Out } | undefined;
    readonly validate: (value: unknown) => Result<Out> | Promise<Result<Out>>;
    readonly jsonSchema: { readonly input: Converter; readonly output: Converter };
  };
}

/** A Standard Schema, or a plain JSON Schema, which only the node checks. */
export type Schema = StandardSchema | { readonly [keyword: string]: unknown; readonly "~standard"?: never };
/** What a schema takes. */
export type Input<S> = S extends StandardSchema<infer In, unknown> ? In : unknown;
/** What a schema gives. */
export type Output<S> = S extends StandardSchema<unknown, infer Out> ? Out : unknown;

/** A value that its schema's library has refused. */
export class Refusal extends Error {
  override readonly name = "Refusal";
  /** Names the fields, and quotes no library's message, since a refinement's may hold anything. */
  readonly where: string;

  constructor(issues: readonly Issue[], value: unknown) {
    const shown = issues.slice(0, 8);
    super(shown.map((issue) => `${fieldOf(issue)}: ${issue.message}`).join("; "));
    this.where = [...new Set(shown.map((issue) => locate(issue, value)))].join(", ");
  }
}

export class Codec {
  static readonly #made = new WeakMap<object, Codec>();

  readonly #schema: Schema;
  readonly #standard: StandardSchema["~standard"] | undefined;
  #reading: { schema: JsonSchema; hasNatives: boolean } | undefined;

  static of(schema: Schema): Codec {
    const codec = Codec.#made.get(schema) ?? new Codec(schema);
    Codec.#made.set(schema, codec);
    return codec;
  }

  private constructor(schema: Schema) {
    this.#schema = schema;
    this.#standard = schema["~standard"];
    if (this.#standard && !this.#standard.jsonSchema) {
      const ways = "use zod 4.2 or later and not zod/mini, or the library's adapter to Standard JSON Schema";
      throw new TypeError(`this ${this.#standard.vendor} schema gives no JSON Schema; ${ways}`);
    }
    // Otherwise `{ a: z.number() }` would pass for a JSON Schema that takes anything.
    const isSchema = (part: unknown) => "~standard" in Object(part);
    if (!this.#standard && (!isRecord(schema) || Object.values(schema).some(isSchema))) {
      throw new TypeError("a schema is a Standard Schema, such as z.object({ … }), or a JSON Schema");
    }
  }

  /** The JSON Schema of what it takes, or of what it gives. */
  describe(side: "input" | "output"): unknown {
    const schema = this.#convert(side);
    if (labelsIn(schema) < this.#labelsOn(side === "input" ? "output" : "input")) {
      const place = side === "input" ? "before any" : "after every";
      throw new TypeError(`a label would be lost; put it ${place} transform and pipe`);
    }
    return published(schema);
  }

  #labelsOn(side: "input" | "output"): number {
    try {
      return labelsIn(this.#convert(side));
    } catch {
      // The side that JSON never carries need not have a schema.
      return 0;
    }
  }

  /** Throws now if the schema cannot be used to read. */
  prepare(): this {
    if (this.#standard && !this.#reading) {
      const schema = this.#convert("input");
      this.#reading = { schema, hasNatives: stringify(schema).includes(NATIVE) };
    }
    return this;
  }

  /** Checks a value that came as JSON. */
  read(json: unknown): Promise<unknown> {
    const reading = this.prepare().#reading;
    const needsCare = reading && (reading.hasNatives || holds(json, isWide));
    return this.check(needsCare ? revive(json, reading.schema) : json);
  }

  /** Checks a reply from another agent. */
  async readReply(json: unknown): Promise<unknown> {
    try {
      return await this.read(json);
    } catch (cause) {
      throw cause instanceof Refusal
        ? new KeryxError("skill_failed", `the reply does not match \`output\` in ${cause.where}`, { cause })
        : cause;
    }
  }

  /** Checks a value of this program's, and gives what the schema makes of it. */
  async check(value: unknown): Promise<unknown> {
    if (!this.#standard) {
      return value;
    }
    const result = await this.#standard.validate(value);
    if (result.issues) {
      throw new Refusal(result.issues, value);
    }
    return result.value;
  }

  #convert(side: "input" | "output"): JsonSchema {
    if (!this.#standard) {
      return this.#schema as JsonSchema;
    }
    const libraryOptions = this.#standard.vendor === "zod" ? ZOD_OPTIONS : undefined;
    return this.#standard.jsonSchema[side]({ target: "draft-2020-12", libraryOptions });
  }
}

function labelsIn(schema: JsonSchema): number {
  return stringify(schema).split('"x-keryx-label":').length - 1;
}

function stepsOf({ path = [] }: Issue): PropertyKey[] {
  return path.map((step) => (typeof step === "object" ? step.key : step));
}

function fieldOf(issue: Issue): string {
  const steps = stepsOf(issue);
  return steps.length > 0 ? `the field ${JSON.stringify(steps.map(String).join("/").slice(0, 80))}` : "the value";
}

function locate(issue: Issue, value: unknown): string {
  const part = stepsOf(issue).reduce((whole, step) => Object(whole)[step], value);
  return isWide(part) ? `${fieldOf(issue)} (which a JavaScript number may not hold exactly)` : fieldOf(issue);
}
