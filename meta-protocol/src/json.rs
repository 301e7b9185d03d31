//! JSON from outside, with a bound on nesting that holds before anything recurses.

use serde_json::{Number, Value};

/// `serde_json` turns an object with such a key into a number, or parses its string as more JSON,
/// with a fresh allowance of nesting: enough of those would overflow the stack.
const RESERVED: &str = "$serde_json::private";

/// Text that is not acceptable JSON.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    /// It does not parse.
    #[error("it is not valid JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    /// It nests deeper than the limit.
    #[error("it nests deeper than {0} levels")]
    TooDeep(usize),
    /// It has a key that the parser would act on.
    #[error("keys that start with `{RESERVED}` are reserved")]
    Reserved,
    /// It has a number that no schema can be checked against.
    #[error("it has a number beyond the range of a 64-bit float")]
    HugeNumber,
}

/// Parses JSON that nests at most `max_depth` levels.
pub fn parse(text: &[u8], max_depth: usize) -> Result<Value, JsonError> {
    if has_reserved_key(text) {
        return Err(JsonError::Reserved);
    }
    // The parser stops at 128 levels by itself; that error should name our limit too.
    let mut value = serde_json::from_slice(text).map_err(|error| {
        if error.to_string().starts_with("recursion limit") {
            JsonError::TooDeep(max_depth)
        } else {
            error.into()
        }
    })?;
    check_depth(&value, max_depth)?;
    round_decimals(&mut value)?;
    Ok(value)
}

/// The same bytes as `serde_json::to_vec`. That looks at a string byte by byte, which is a twentieth of
/// a small call's cost. The value's depth must have been checked.
pub fn write(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::String(text) => write_text(text, out),
        Value::Array(items) => write_all(*b"[]", items, out, write),
        Value::Object(fields) => write_all(*b"{}", fields, out, |(name, value), out| {
            write_text(name, out);
            out.push(b':');
            write(value, out);
        }),
        // A vector always takes the bytes.
        other => drop(serde_json::to_writer(out, other)),
    }
}

fn write_all<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    one: fn(T, &mut Vec<u8>),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        one(item, out);
    }
    out.push(close);
}

fn write_text(text: &str, out: &mut Vec<u8>) {
    // With no early exit, so that it is vectorised.
    if text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        return drop(serde_json::to_writer(out, text));
    }
    out.reserve(text.len() + 64);
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

/// Checks that a value nests at most `max_depth` levels.
pub fn check_depth(value: &Value, max_depth: usize) -> Result<(), JsonError> {
    fits(value, max_depth).then_some(()).ok_or(JsonError::TooDeep(max_depth))
}

/// The parser keeps every digit, and schemas compare 64-bit floats. A skill must get the number that
/// was checked.
fn round_decimals(value: &mut Value) -> Result<(), JsonError> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(round_decimals),
        Value::Object(fields) => fields.values_mut().try_for_each(round_decimals),
        Value::Number(number) if !number.is_i64() && !number.is_u64() => {
            let nearest = number.as_f64().and_then(Number::from_f64).ok_or(JsonError::HugeNumber)?;
            if number.is_f64() {
                *number = nearest;
            }
            Ok(())
        }
        _ => Ok(()),
    }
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
    fn writing_gives_the_parsers_own_bytes() {
        let texts: Vec<_> = (0..=300).filter_map(char::from_u32).map(|c| format!("a{c}é")).collect();
        let value = serde_json::json!({"": {}, "a\"": [[], null, -1.5, u64::MAX, true], "texts": texts});
        let mut written = Vec::new();
        write(&value, &mut written);
        assert_eq!(String::from_utf8(written).unwrap(), value.to_string());
    }

    #[test]
    fn decimals_are_rounded_to_what_a_schema_sees() {
        let parsed = parse(b"[100.00000000000000000001, 1.5e-400, 0.1, 18446744073709551615]", 100).unwrap();
        assert_eq!(parsed.to_string(), "[100.0,0.0,0.1,18446744073709551615]");
        assert!(parse(b"1e999999999", 100).is_err() && parse("9".repeat(400).as_bytes(), 100).is_err());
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
        assert!(matches!(
            (nested(101), nested(100_000)),
            (Err(JsonError::TooDeep(100)), Err(JsonError::TooDeep(100)))
        ));
    }
}
