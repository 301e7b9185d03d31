//! Reading and editing JSON that a stranger shaped. None of it can panic.

use keryx_identity::jcs;
use keryx_node::Hash;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Unlike `serde_json::from_value`, it keeps every number as it is written. That one passes numbers
/// through machine types, and in an untagged enum fails on an integer of more than 64 bits.
pub(crate) fn read<T: DeserializeOwned>(value: &Value) -> serde_json::Result<T> {
    serde_json::from_str(&value.to_string())
}

/// The same for values that differ only in the order of their fields, and never for different numbers.
pub(crate) fn digest(mut value: Value) -> Hash {
    match jcs::to_vec(&value) {
        Ok(canonical) => Hash::of(&canonical),
        Err(_) => {
            value.sort_all_objects();
            Hash::of(value.to_string().as_bytes())
        }
    }
}

/// Unlike indexing, it does nothing to what is not an object.
pub(crate) fn set(object: &mut Value, name: &str, value: impl Into<Value>) {
    object.as_object_mut().map(|fields| fields.insert(name.into(), value.into()));
}

pub(crate) fn take(object: &mut Value, name: &str) -> Option<Value> {
    object.as_object_mut()?.shift_remove(name).filter(|value| !value.is_null())
}

/// How many lists and objects are nested in it.
pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn items_mut<'a>(
    object: &'a mut Value,
    name: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;
    use crate::testing::{EXACT_NUMBERS, parse};

    #[test]
    fn reading_keeps_every_digit_even_in_an_untagged_enum() {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Untagged {
            Numbers { numbers: Value },
        }
        let Untagged::Numbers { numbers } = read(&json!({"numbers": parse(EXACT_NUMBERS)})).unwrap();
        assert_eq!(numbers.to_string(), EXACT_NUMBERS);
    }

    #[test]
    fn a_digest_is_the_hash_of_the_rfc_8785_form() {
        assert_eq!(digest(parse(r#"{"b": 1.50, "a": [1e2]}"#)), Hash::of(br#"{"a":[100],"b":1.5}"#));
    }

    #[test]
    fn numbers_that_round_to_one_float_have_different_digests() {
        assert_ne!(digest(parse("9007199254740992")), digest(parse("9007199254740993")));
        assert_ne!(digest(parse("12345678901234567.89")), digest(parse("12345678901234567.88")));
    }

    #[test]
    fn the_order_of_fields_does_not_count_beside_such_a_number() {
        assert_eq!(
            digest(parse(r#"{"a": 9007199254740993, "b": {"c": 1, "d": 2}}"#)),
            digest(parse(r#"{"b": {"d": 2, "c": 1}, "a": 9007199254740993}"#)),
        );
    }

    #[test]
    fn editing_leaves_a_value_of_another_type_alone() {
        for original in [json!(null), json!(1), json!("a"), json!([])] {
            let mut value = original.clone();
            set(&mut value, "a", 1);
            assert_eq!(take(&mut value, "a"), None);
            assert_eq!(items_mut(&mut value, "a").count(), 0);
            assert!(items(&value).is_empty());
            assert_eq!(value, original);
        }
    }
}
