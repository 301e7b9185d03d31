//! JSON Schemas in the forms that providers take. The node checks what a model writes against the
//! original, so these only guide the model.

use serde_json::{Map, Value, json};

const BRANCHES: [&str; 3] = ["oneOf", "anyOf", "allOf"];
/// OpenAI or Anthropic refuse a whole request for one of these at the top of a tool's schema.
const NOT_AT_THE_TOP: [&str; 6] = ["oneOf", "anyOf", "allOf", "not", "enum", "const"];
/// Keywords whose value is a schema or a list of them.
const NESTING: [&str; 7] = ["items", "prefixItems", "additionalProperties", "oneOf", "anyOf", "allOf", "not"];
/// Keywords whose value has a schema for each name.
const NAMING: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// A skill's input as a tool's.
pub(crate) struct ToolInput {
    /// A plain object's schema.
    pub(crate) schema: Value,
    /// Whether the skill's input is in the field `value`.
    pub(crate) is_wrapped: bool,
    /// The keywords that had to go, for the tool's description.
    pub(crate) left_out: Map<String, Value>,
}

impl ToolInput {
    pub(crate) fn of(input: &Value) -> Self {
        let outer = wrapped(input);
        let is_wrapped = outer.is_some();
        let given = outer.as_ref().unwrap_or(input);
        let mut top = given.as_object().cloned().unwrap_or_default();
        let mut properties = Map::new();
        for branch in [given, resolved(given, given)].into_iter().chain(branches(given)) {
            for (name, field) in branch["properties"].as_object().into_iter().flatten() {
                match properties.get_mut(name) {
                    Some(known) if known == field => {}
                    Some(known) => *known = json!({"anyOf": [known.take(), field]}),
                    None => drop(properties.insert(name.clone(), field.clone())),
                }
            }
        }
        let left_out = NOT_AT_THE_TOP.iter().filter_map(|key| top.shift_remove_entry(*key)).collect();
        if top.shift_remove("$ref").is_some()
            && let Some(required) = resolved(given, given).get("required")
        {
            top.insert("required".into(), required.clone());
        }
        top.insert("type".into(), "object".into());
        top.insert("properties".into(), properties.into());
        let mut schema = Value::Object(top);
        give_arrays_items(&mut schema);
        Self { schema, is_wrapped, left_out }
    }
}

fn branches(schema: &Value) -> impl Iterator<Item = &Value> {
    let all = BRANCHES.iter().filter_map(|key| schema[key].as_array()).flatten();
    all.map(|branch| resolved(branch, schema))
}

/// What `schema` refers to within `root`, or else itself.
fn resolved<'a>(schema: &'a Value, root: &'a Value) -> &'a Value {
    let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
    pointer.and_then(|pointer| root.pointer(pointer)).unwrap_or(schema)
}

/// Lets each field also be any string, so that a server which enforces the schema lets the model write a stand-in.
pub(crate) fn allow_stand_ins(schema: &mut Value) {
    const NARROWING: [&str; 6] = ["pattern", "format", "enum", "const", "minLength", "maxLength"];
    let widen = |field: &mut Value| {
        if field["type"] != "string" || NARROWING.iter().any(|keyword| field.get(keyword).is_some()) {
            *field = json!({"anyOf": [field.take(), {"type": "string", "description": "A stand-in"}]});
        }
    };
    for (key, value) in schema.as_object_mut().into_iter().flatten() {
        let inner: Vec<_> = if key == "items" && value.is_object() {
            vec![value]
        } else {
            match value {
                Value::Object(named) if NAMING.contains(&key.as_str()) => named.values_mut().collect(),
                Value::Array(listed) if BRANCHES.contains(&key.as_str()) => listed.iter_mut().collect(),
                _ => Vec::new(),
            }
        };
        for field in inner {
            allow_stand_ins(field);
            if key == "properties" || key == "items" {
                widen(field);
            }
        }
    }
}

/// OpenAI refuses an array without `items`, or with a list of them.
fn give_arrays_items(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let is_array = keywords.get("type").is_some_and(|kind| {
        kind == "array" || kind.as_array().is_some_and(|kinds| kinds.iter().any(|kind| kind == "array"))
    });
    if is_array {
        let items = keywords.entry("items").or_insert(Value::Null);
        match items {
            Value::Object(_) => {}
            Value::Array(each) if !each.is_empty() => *items = json!({"anyOf": each}),
            _ => *items = json!({}),
        }
    }
    for (key, value) in keywords {
        match value {
            Value::Object(named) if NAMING.contains(&key.as_str()) => {
                named.values_mut().for_each(give_arrays_items)
            }
            Value::Array(listed) if NESTING.contains(&key.as_str()) => {
                listed.iter_mut().for_each(give_arrays_items)
            }
            one if NESTING.contains(&key.as_str()) => give_arrays_items(one),
            _ => {}
        }
    }
}

/// Providers take only objects as a tool's input or a constrained reply, so any other value goes
/// in the field `value`. Returns the schema of that object, if one is needed.
pub(crate) fn wrapped(schema: &Value) -> Option<Value> {
    let is_no_object = |schema: &Value| {
        schema["type"] != "object" && ["type", "enum", "const"].iter().any(|key| schema.get(key).is_some())
    };
    let may_be_other = schema["type"] != "object" && branches(schema).any(is_no_object);
    (is_no_object(resolved(schema, schema)) || may_be_other).then(|| {
        let mut inner = schema.clone();
        let definitions = take_definitions(&mut inner);
        let mut outer = closed_object([("value", inner)]);
        definitions.into_iter().for_each(|(key, definitions)| outer[key] = definitions);
        outer
    })
}

/// References into these start at the root, so they move with it.
pub(crate) fn take_definitions(schema: &mut Value) -> Vec<(&'static str, Value)> {
    let mut take = |key| Some((key, schema.as_object_mut()?.shift_remove(key)?));
    [take("$defs"), take("definitions")].into_iter().flatten().collect()
}

/// The schema of an object with exactly these fields.
pub(crate) fn closed_object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let required: Vec<_> = fields.iter().map(|(name, _)| *name).collect();
    let properties: serde_json::Map<_, _> = fields.into_iter().map(|(name, of)| (name.into(), of)).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

/// Whether a schema keeps to what strict decoding takes: closed objects with every field required.
pub(super) fn is_strict(schema: &Value) -> bool {
    let plain = ["type", "description", "enum", "properties", "required", "additionalProperties", "items"];
    let Some(keywords) =
        schema.as_object().filter(|keywords| keywords.keys().all(|key| plain.contains(&&**key)))
    else {
        return false;
    };
    match keywords.get("type").and_then(Value::as_str) {
        Some("object") => {
            let required = |name: &String| {
                schema["required"].as_array().is_some_and(|all| all.iter().any(|one| one == name))
            };
            schema["additionalProperties"] == false
                && schema["properties"]
                    .as_object()
                    .is_some_and(|fields| fields.iter().all(|(name, of)| required(name) && is_strict(of)))
        }
        Some("array") => is_strict(&schema["items"]),
        other => other.is_some(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_of_objects_becomes_one_object_with_all_their_fields() {
        let by_id =
            json!({"type": "object", "properties": {"kind": {"const": "id"}, "id": {"type": "integer"}}});
        let by_tags = json!({"properties": {"kind": {"const": "tags"}, "tags": {"type": "array"}}});
        let choice = json!([by_id, {"$ref": "#/$defs/tags"}]);
        let input = ToolInput::of(&json!({"oneOf": choice, "$defs": {"tags": by_tags}}));
        let properties = json!({
            "kind": {"anyOf": [{"const": "id"}, {"const": "tags"}]},
            "id": {"type": "integer"},
            "tags": {"type": "array", "items": {}},
        });
        assert_eq!(input.schema["properties"], properties);
        assert!(!input.is_wrapped && input.schema.get("oneOf").is_none());
        assert_eq!(input.left_out["oneOf"], choice);
    }

    #[test]
    fn a_choice_of_other_values_is_wrapped() {
        let choice = json!({"anyOf": [{"type": "string"}, {"type": "array", "items": [{"type": "number"}]}]});
        let input = ToolInput::of(&choice);
        assert!(input.is_wrapped && input.left_out.is_empty());
        assert_eq!(
            input.schema["properties"]["value"]["anyOf"][1]["items"],
            json!({"anyOf": [{"type": "number"}]})
        );
    }

    #[test]
    fn a_default_is_data_and_stays_as_it_is() {
        let schema = json!({"type": "object", "properties": {"column": {"default": {"type": "array"}}}});
        assert_eq!(ToolInput::of(&schema).schema, schema);
    }
}
