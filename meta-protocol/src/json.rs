//! JSON from outside, with a bound on nesting that holds before anything recurses.

use serde_json::Value;

/// Text that is not acceptable JSON.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    /// It does not parse.
    #[error("it is not valid JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    /// It nests deeper than the limit.
    #[error("it nests deeper than {0} levels")]
    TooDeep(usize),
}

/// Parses JSON that nests at most `max_depth` levels.
pub fn parse(text: &[u8], max_depth: usize) -> Result<Value, JsonError> {
    // The parser stops at 128 levels by itself; that error should name our limit too.
    let value = serde_json::from_slice(text).map_err(|error| {
        if error.to_string().starts_with("recursion limit") {
            JsonError::TooDeep(max_depth)
        } else {
            error.into()
        }
    })?;
    check_depth(&value, max_depth)?;
    Ok(value)
}

/// Checks that a value nests at most `max_depth` levels.
pub fn check_depth(value: &Value, max_depth: usize) -> Result<(), JsonError> {
    fits(value, max_depth).then_some(()).ok_or(JsonError::TooDeep(max_depth))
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
    fn nesting_is_refused_just_past_the_limit_and_far_past_it() {
        let nested = |depth| parse(format!("{}{}", "[".repeat(depth), "]".repeat(depth)).as_bytes(), 100);
        assert!(nested(100).is_ok());
        assert!(matches!(
            (nested(101), nested(100_000)),
            (Err(JsonError::TooDeep(100)), Err(JsonError::TooDeep(100)))
        ));
    }
}
