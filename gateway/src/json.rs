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

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn items_mut<'a>(
    object: &'a mut Value,
    name: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten()
}
