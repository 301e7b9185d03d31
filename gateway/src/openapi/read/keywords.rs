//! The keywords of a schema that hold no other schema, as people write them.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{is_true, prose};
use crate::json::{depth, items};

/// Of a value in `enum`, `const` or `default`.
const DEEPEST: usize = 8;
const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];

/// A keyword that would restrict a value, if it could be read.
pub(super) struct Malformed;

/// The value to give a keyword of `schema`, or `None` if it is not kept.
pub(super) fn read(keyword: &str, value: &Value, schema: &Value) -> Result<Option<Value>, Malformed> {
    let restriction = match keyword {
        "type" => types(value),
        "enum" => choices(value, schema),
        "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => Some(value.clone()),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => number(value),
        "multipleOf" => number(value).filter(|step| step.as_f64().is_some_and(|step| step > 0.0)),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
            let count = number(value).and_then(|count| count.as_f64());
            count.filter(|count| *count >= 0.0 && count.fract() == 0.0).map(|count| json!(count as u64))
        }
        _ => return Ok(other(keyword, value)),
    };
    restriction.map(Some).ok_or(Malformed)
}

fn other(keyword: &str, value: &Value) -> Option<Value> {
    match keyword {
        "description" if value.is_string() => Some(prose(&[value]).into()),
        "const" | "default" if depth(value) <= DEEPEST => Some(value.clone()),
        "title" | "format" | "contentEncoding" | "contentMediaType" | "x-keryx-label"
            if value.is_string() =>
        {
            Some(value.clone())
        }
        "deprecated" | "nullable" | "uniqueItems" | "x-keryx-prose" if is_true(value) => Some(true.into()),
        _ => None,
    }
}

fn types(value: &Value) -> Option<Value> {
    let known = |name: &str| TYPES.into_iter().find(|known| known.eq_ignore_ascii_case(name.trim()));
    let Value::Array(several) = value else { return Some(known(value.as_str()?)?.into()) };
    // In YAML, an unquoted `null` is not the name of the type.
    let all = several.iter().map(|one| if one.is_null() { Some("null") } else { known(one.as_str()?) });
    let all: IndexSet<_> = all.collect::<Option<_>>()?;
    (!all.is_empty()).then(|| json!(all))
}

fn choices(value: &Value, schema: &Value) -> Option<Value> {
    if items(value).is_empty() || depth(value) > DEEPEST {
        return None;
    }
    // In YAML, `[1, true]` is easily written for strings.
    let choice = |one: &Value| match one {
        Value::Number(_) | Value::Bool(_) if schema["type"] == "string" => one.to_string().into(),
        _ => one.clone(),
    };
    Some(items(value).iter().map(choice).collect())
}

/// Also one in quotes, if it is a plain decimal.
fn number(value: &Value) -> Option<Value> {
    match value {
        Value::Number(_) => Some(value.clone()),
        Value::String(text) if text.len() <= 40 && !text.contains(['e', 'E']) => {
            text.trim().parse().ok().map(Value::Number)
        }
        _ => None,
    }
}
