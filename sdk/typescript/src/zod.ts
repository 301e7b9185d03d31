/** What zod needs to be told, to describe the values that an agent sends and that JSON has no type for. */

import { Decimal } from "./decimal.js";
import { type JsonSchema, NATIVE, type Native } from "./revive.js";

interface Check {
  _zod: { def: { pattern?: RegExp } };
}

interface ZodType {
  _zod: {
    def: { type: string; pattern?: RegExp; checks?: Check[]; values?: unknown[] };
    bag: { Class?: { name: string } };
  };
}

const NATIVES: Record<Native, JsonSchema> = {
  bigint: { type: "integer" },
  bytes: { type: "string", format: "binary", contentEncoding: "base64" },
  date: { type: "string", format: "date-time" },
  decimal: { type: "number", format: "decimal" },
};
const IMPOSSIBLE = ["map", "set", "symbol", "function", "nan", "file", "promise"];

/** Standard JSON Schema's `libraryOptions` for zod 4. */
export const ZOD_OPTIONS = { unrepresentable: "any", override };

function override({ zodSchema, jsonSchema }: { zodSchema: ZodType; jsonSchema: JsonSchema }): void {
  const { def, bag } = zodSchema._zod;
  const native = nativeOf(zodSchema);
  if (native) {
    Object.assign(jsonSchema, NATIVES[native], { [NATIVE]: native });
  } else if (IMPOSSIBLE.includes(def.type) || bag.Class) {
    throw new TypeError(`JSON cannot hold a value of the type ${bag.Class?.name ?? def.type}`);
  } else if (def.values?.some((value) => typeof value === "bigint")) {
    throw new TypeError("zod rounds a bigint literal; use z.bigint() with a refinement");
  } else if (def.type === "void" || def.type === "undefined") {
    jsonSchema.type = "null";
  }
  // A pattern in JSON Schema has no flags, so the node would refuse what zod takes. zod still checks it.
  const patterns = [def, ...(def.checks ?? []).map((check) => check._zod.def)].map(({ pattern }) => pattern);
  if (patterns.some((pattern) => pattern && /[imsv]/.test(pattern.flags))) {
    delete jsonSchema.pattern;
    delete jsonSchema.allOf;
  }
}

function nativeOf({ _zod: { def, bag } }: ZodType): Native | undefined {
  if (def.type === "bigint" || def.type === "date") {
    return def.type;
  }
  if (bag.Class === Uint8Array || bag.Class === Buffer) {
    return "bytes";
  }
  return bag.Class === Decimal ? "decimal" : undefined;
}
