//! JSON from outside, with a bound on nesting that holds before anything recurses. Numbers keep
//! their digits.

use serde_json::{Number, Value};

use crate::decimal::Decimal;

/// `serde_json` turns an object with such a key into a number, or parses its string as more JSON,
/// with a fresh allowance of nesting: enough of those would overflow the stack.
pub(crate) const RESERVED: &str = "$serde_json::private";
/// A schema may do exact arithmetic on a number, at a cost that grows with the square of its digits
/// when written out. This is enough to write out the largest and the smallest 64-bit float.
const MOST_DIGITS: usize = 400;
/// The deepest that `serde_json` parses.
const PARSER_DEPTH: usize = 127;

/// Text that is not acceptable JSON.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    /// It does not parse.
    #[error("it is not valid JSON: {}", describe(.0))]
    Syntax(#[from] serde_json::Error),
    /// It nests deeper than the limit.
    #[error("it nests deeper than {0} levels")]
    TooDeep(usize),
    /// It has a key that the parser would act on.
    #[error("keys that start with `{RESERVED}` are reserved")]
    Reserved,
    /// It has a number that would cost too much to check, or that a float could only hold as infinity.
    #[error(
        "it has a number that is beyond ±1.8e308 (the range of a 64-bit float), is longer than {MOST_DIGITS} \
         characters or has an exponent beyond ±{MOST_DIGITS}; send it as a string"
    )]
    HugeNumber,
}

/// Where a text fails to be JSON, and what to look for there.
pub fn describe(error: &serde_json::Error) -> String {
    let place = format!("line {} column {}", error.line(), error.column());
    if error.is_eof() {
        format!("it ends too early, at {place}; close every quote, bracket and brace")
    } else {
        format!(
            "there is a mistake at {place}; put keys and strings in double quotes, and commas only between items"
        )
    }
}

/// Parses JSON that nests at most `max_depth` levels.
pub fn parse(text: &[u8], max_depth: usize) -> Result<Value, JsonError> {
    if has_reserved_key(text) {
        return Err(JsonError::Reserved);
    }
    // Where the parser gives up on the nesting by itself, the error should still name our limit.
    let value = serde_json::from_slice(text).map_err(|error| {
        if nesting(text) > PARSER_DEPTH { JsonError::TooDeep(max_depth) } else { error.into() }
    })?;
    check_depth(&value, max_depth)?;
    if !every_number(&value, is_bounded) {
        return Err(JsonError::HugeNumber);
    }
    Ok(value)
}

/// Whether two values are equal, however their numbers are spelt: `1.50` is `1.5`.
pub fn equal(left: &Value, right: &Value) -> bool {
    equal_by(left, right, |left, right| left == right || Decimal::of(left) == Decimal::of(right))
}

pub(crate) fn equal_by(left: &Value, right: &Value, numbers: fn(&Number, &Number) -> bool) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => numbers(left, right),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(a, b)| equal_by(a, b, numbers))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, a)| right.get(key).is_some_and(|b| equal_by(a, b, numbers)))
        }
        _ => left == right,
    }
}

/// Whether every number in a value comes back unchanged from a 64-bit float. Only then does its
/// RFC 8785 form say the same as the value.
pub fn fits_floats(value: &Value) -> bool {
    every_number(value, fits_a_float)
}

pub(crate) fn fits_a_float(number: &Number) -> bool {
    number.as_f64().is_some_and(|float| Decimal::printed(float) == Decimal::of(number))
}

/// RFC 8785, which is always one line.
pub(crate) fn canonical(value: &Value) -> String {
    // Only a number that is not finite has no canonical form, and a `Value` cannot hold one.
    serde_json_canonicalizer::to_string(value).unwrap_or_default()
}

/// Checks that a value nests at most `max_depth` levels.
pub fn check_depth(value: &Value, max_depth: usize) -> Result<(), JsonError> {
    fits(value, max_depth).then_some(()).ok_or(JsonError::TooDeep(max_depth))
}

fn every_number(value: &Value, holds: fn(&Number) -> bool) -> bool {
    match value {
        Value::Array(items) => items.iter().all(|item| every_number(item, holds)),
        Value::Object(fields) => fields.values().all(|field| every_number(field, holds)),
        Value::Number(number) => holds(number),
        _ => true,
    }
}

fn is_bounded(number: &Number) -> bool {
    let text = number.as_str();
    let exponent = text.split_once(['e', 'E']).map_or(Ok(0), |(_, exponent)| exponent.parse::<isize>());
    text.len() <= MOST_DIGITS
        && exponent.is_ok_and(|exponent| exponent.unsigned_abs() <= MOST_DIGITS)
        // A Protocol Document's schemas are in RFC 8785 form, which has none for a larger number.
        && number.as_f64().is_some()
}

fn has_reserved_key(text: &[u8]) -> bool {
    // Such a key has a dollar sign, or an escape for one.
    if memchr::memchr2(b'$', b'\\', text).is_none() {
        return false;
    }
    let mut rest = text;
    while let Some(open) = memchr::memchr(b'"', rest) {
        let mut close = open + 1;
        while let Some(next) = rest.get(close..).and_then(|tail| memchr::memchr2(b'"', b'\\', tail)) {
            close += next;
            if rest[close] == b'"' {
                break;
            }
            close += 2;
        }
        let Some(string) = rest.get(open..=close) else { return false };
        rest = &rest[close + 1..];
        let suspect =
            matches!(string.get(1), Some(b'$' | b'\\')) && rest.trim_ascii_start().starts_with(b":");
        if suspect && serde_json::from_slice::<String>(string).is_ok_and(|key| key.starts_with(RESERVED)) {
            return true;
        }
    }
    false
}

/// The most brackets that are open at once outside strings. The text need not be valid.
fn nesting(text: &[u8]) -> usize {
    let mut open: usize = 0;
    let mut deepest = 0;
    let mut in_string = false;
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' if !in_string => open += 1,
            b']' | b'}' if !in_string => open = open.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}

fn fits(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
        Value::Object(fields) => levels > 0 && fields.values().all(|field| fits(field, levels - 1)),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits_within_bounds() {
        let text = "[100.00000000000000000001,1.5e-400,0.10,-0,12345678901234567.89,18446744073709551617]";
        assert_eq!(parse(text.as_bytes(), 100).unwrap().to_string(), text);
        let long = format!("0.{}", "1".repeat(400));
        for text in
            ["1e309", "-1e350", "1e-401", "0e999999999", "1e-99999999999999999999", &"9".repeat(400), &long]
        {
            assert!(matches!(parse(text.as_bytes(), 100), Err(JsonError::HugeNumber)), "{text}");
        }
    }

    #[test]
    fn the_parsers_own_keys_are_refused_however_they_are_written() {
        for text in [
            r#"{"a\"": {"$serde_json::private::Number" : "12"}}"#,
            r#"["\\", {"\u0024serde_json::private::RawValue": "1"}]"#,
        ] {
            assert!(matches!(parse(text.as_bytes(), 100), Err(JsonError::Reserved)), "{text}");
        }
        assert!(parse(br#"{"$ref": "$serde_json::private::Number"}"#, 100).is_ok());
        assert!(matches!(parse(br#"{"open\"#, 100), Err(JsonError::Syntax(_))));
    }

    #[test]
    fn nesting_is_refused_just_past_the_limit_and_far_past_it() {
        let nested = |depth| parse(format!("{}{}", "[".repeat(depth), "]".repeat(depth)).as_bytes(), 100);
        assert!(nested(100).is_ok());
        for depth in [101, PARSER_DEPTH, PARSER_DEPTH + 1, 100_000] {
            assert!(matches!(nested(depth), Err(JsonError::TooDeep(100))), "{depth}");
        }
        let in_a_string = format!(r#"["\"{}"#, "[".repeat(200));
        assert!(matches!(parse(in_a_string.as_bytes(), 100), Err(JsonError::Syntax(_))));
    }
}
