//! RFC 8785's canonical JSON, for values that it does not change.
//!
//! It writes each number as the nearest 64-bit float. So 9007199254740993 has the form of
//! 9007199254740992, and a signature or a hash of one would be good for the other.

use serde_json::{Number, Value};

use crate::Invalid;

/// The canonical form. It fails if that would give a number another value.
pub fn to_vec(value: &Value) -> Result<Vec<u8>, Invalid> {
    if let Some(number) = first_rounded(value) {
        let cause =
            "has more digits than a signature over canonical JSON (RFC 8785) covers; write it as a string";
        return Err(Invalid::text(number.as_str(), cause));
    }
    serde_json_canonicalizer::to_vec(value).map_err(Invalid::because)
}

fn first_rounded(value: &Value) -> Option<&Number> {
    match value {
        Value::Array(items) => items.iter().find_map(first_rounded),
        Value::Object(fields) => fields.values().find_map(first_rounded),
        Value::Number(number) if !keeps_its_value(number) => Some(number),
        _ => None,
    }
}

fn keeps_its_value(number: &Number) -> bool {
    // Two numbers that come to one float differ in their significant digits, as they are too close
    // to differ by a power of ten alone.
    serde_json_canonicalizer::to_string(number)
        .is_ok_and(|written| significant_digits(&written) == significant_digits(number.as_str()))
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> Option<String> {
        to_vec(&serde_json::from_str(text).unwrap()).ok().map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn a_number_may_change_its_spelling_and_never_its_value() {
        assert_eq!(
            canonical(r#"{"b": [4.50, 1E30, -0.0, 2e-3, 100], "a": 9007199254740992}"#).unwrap(),
            r#"{"a":9007199254740992,"b":[4.5,1e+30,0,0.002,100]}"#
        );
        // The float 2^60 is written as 1152921504606847000.
        for number in [
            "9007199254740993",
            "12345678901234567.89",
            "1152921504606846976",
            "18446744073709551617",
            "0.10000000000000000001",
            "1e-400",
            "1e400",
        ] {
            assert_eq!(canonical(&format!(r#"{{"a": [{number}]}}"#)), None, "{number}");
        }
    }
}
