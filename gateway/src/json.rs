//! Reading and editing JSON that a stranger shaped. None of it can panic.

use serde_json::Value;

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
