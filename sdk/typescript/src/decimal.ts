/** Numbers that a JavaScript `number` would change. */

const JSON_NUMBER = /^(-?)(0|[1-9]\d*)(?:\.(\d+))?(?:[eE]([+-]?\d+))?$/;
/** Reading and printing a `bigint` takes more than linear time, and a peer chooses its length. */
const LONGEST_BIGINT = 4300;

/** A JSON number with all its digits. It has no arithmetic: give `String(decimal)` to a library that has. */
export class Decimal {
  /** As JSON writes it. */
  readonly digits: string;

  constructor(digits: string) {
    if (typeof digits !== "string" || !JSON_NUMBER.test(digits)) {
      throw new TypeError('a Decimal is made from a string that is a JSON number, such as "19.90"');
    }
    this.digits = digits;
    Object.freeze(this);
  }

  /** The nearest `number`. */
  toNumber(): number {
    return Number(this.digits);
  }

  toString(): string {
    return this.digits;
  }

  /** A string, since `JSON.stringify` cannot write such a number. An agent sends it as a number. */
  toJSON(): string {
    return this.digits;
  }

  /** Arithmetic and comparison would round it unseen, so they throw. */
  [Symbol.toPrimitive](hint: string): string {
    if (hint !== "string") {
      throw new TypeError("a Decimal may not fit a number; use toNumber() to round it, or String() for its digits");
    }
    return this.digits;
  }
}

/** A `number` if that is the same number, and otherwise a `bigint` or a `Decimal`. */
export function readNumber(text: string): number | bigint | Decimal {
  const nearest = Number(text);
  if (/[.eE]/.test(text)) {
    return printsAs(nearest, text) ? nearest : new Decimal(text);
  }
  if (Number.isSafeInteger(nearest)) {
    return nearest;
  }
  return text.length > LONGEST_BIGINT ? new Decimal(text) : BigInt(text);
}

/** Whether `nearest` prints as the number that `text` is, as 0.1 does for `0.10`. */
export function printsAs(nearest: number, text: string): boolean {
  if (!Number.isFinite(nearest)) {
    return false;
  }
  const printed = split(String(nearest));
  const given = split(text);
  return printed.digits === given.digits && printed.exponent === given.exponent;
}

/** The `bigint` that `text` is, if it is whole. */
export function wholeNumber(text: string): bigint | undefined {
  const { digits, exponent } = split(text);
  if (exponent < 0 || digits.length + exponent > LONGEST_BIGINT) {
    return undefined;
  }
  return BigInt(digits) * 10n ** BigInt(exponent);
}

/** One form for each value: signed digits with no zero at either end, and a power of ten. */
function split(text: string): { digits: string; exponent: number } {
  const [, sign = "", whole = "", fraction = "", power = "0"] = JSON_NUMBER.exec(text) ?? [];
  const all = (whole + fraction).replace(/^0+/, "");
  let end = all.length;
  while (all[end - 1] === "0") {
    end -= 1;
  }
  if (end === 0) {
    return { digits: "0", exponent: 0 };
  }
  return { digits: sign + all.slice(0, end), exponent: Number(power) - fraction.length + all.length - end };
}
