//! The `fieldPath` of an `agents.json`, such as `requestBody.items.0.price`.

use serde_json::{Map, Value};

use super::Cause;

/// With `LARGEST_INDEX`, this bounds what one link can build.
const MOST_PARTS: usize = 16;
const LARGEST_INDEX: usize = 255;

/// `items[0]` is `items.0`.
pub(super) fn parse(path: &Value) -> Result<Vec<String>, Cause> {
    let text = path.as_str().ok_or("a `fieldPath` is missing")?;
    let parts = text.trim_start_matches('$').split(['.', '[', ']']).filter(|part| !part.is_empty());
    let parts: Vec<_> = parts.map(String::from).collect();
    if parts.is_empty() || parts.len() > MOST_PARTS {
        return Err(format!("the `fieldPath` {text:?} must have from 1 to {MOST_PARTS} parts"));
    }
    Ok(parts)
}

pub(super) fn get<'a>(root: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(root, |value, part| match value {
        Value::Array(items) => items.get(part.parse::<usize>().ok()?),
        other => other.get(part),
    })
}

/// The place of one part in a value, which is made if need be. A small number makes a list.
pub(super) fn enter<'a>(value: &'a mut Value, part: &str) -> &'a mut Value {
    match part.parse::<usize>() {
        Ok(index) if index <= LARGEST_INDEX && !value.is_object() => {
            let mut items = if let Value::Array(items) = value.take() { items } else { Vec::new() };
            items.resize(items.len().max(index + 1), Value::Null);
            *value = items.into();
            &mut value[index]
        }
        _ => {
            if !value.is_object() {
                *value = Map::new().into();
            }
            &mut value[part]
        }
    }
}

/// An object is merged with the one that is there, so that several links can fill it.
pub(super) fn put(root: &mut Value, path: &[String], new: Value) {
    match (path.iter().fold(root, |value, part| enter(value, part)), new) {
        (place, Value::Object(fields)) if place.is_object() => {
            for (name, field) in fields {
                put(place, &[name], field);
            }
        }
        (place, new) => *place = new,
    }
}
