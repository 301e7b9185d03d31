//! An agent's card as a W3C Web of Things Thing Description 1.1.

use keryx_node::{Card, SkillInfo};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::json::items;

/// Each skill is an action, which is invoked by posting its request to `url`.
pub(crate) fn describe(card: &Card, url: &str) -> Value {
    let skills = card.skills.iter().filter(|skill| !skill.is_tunnel());
    let actions: Map<_, _> = skills.map(|skill| (skill.name.clone(), action(skill, url))).collect();
    json!({
        "@context": "https://www.w3.org/2022/wot/td/v1.1",
        "id": card.did,
        "title": card.name,
        "description": card.description,
        "securityDefinitions": {"token": {
            "scheme": "bearer",
            "in": "header",
            "name": "Authorization",
            "description": "A token of the node's local API, from `keryx token add`.",
        }},
        "security": "token",
        "actions": actions,
    })
}

fn action(skill: &SkillInfo, url: &str) -> Value {
    let mut output = data_schema(&skill.output);
    if skill.stream {
        let mut list = json!({"type": "array"});
        // References start at the root, so what they point to must stay there.
        for keyword in ["$defs", "definitions"] {
            if let Some(definitions) = crate::json::take(&mut output, keyword) {
                list[keyword] = definitions;
            }
        }
        list["items"] = output;
        output = list;
    }
    json!({
        "description": skill.description,
        "input": data_schema(&skill.input),
        "output": output,
        "idempotent": skill.idempotent,
        "synchronous": true,
        "forms": [{
            "op": "invokeaction",
            "href": format!("{url}?action={}", utf8_percent_encode(&skill.name, NON_ALPHANUMERIC)),
            "htv:methodName": "POST",
            "contentType": "application/json",
        }],
    })
}

/// A data schema has a part of JSON Schema's keywords, some in a narrower form. The others are extensions to it,
/// and stay. The card is a peer's, so nothing is assumed of its schemas.
fn data_schema(schema: &Value) -> Value {
    let Some(fields) = schema.as_object() else {
        return if schema == false { json!({"not": {}}) } else { json!({}) };
    };
    let all = |list: &Value| items(list).iter().map(data_schema).collect();
    let mut converted = Map::new();
    for (keyword, value) in fields {
        let value = match (keyword.as_str(), value) {
            ("oneOf" | "items", Value::Array(_)) => all(value),
            ("items", _) => data_schema(value),
            ("properties", Value::Object(properties)) => {
                properties.iter().map(|(name, property)| (name.clone(), data_schema(property))).collect()
            }
            ("enum", Value::Array(choices)) if !choices.is_empty() => {
                let distinct: Map<_, _> = choices.iter().map(|one| (one.to_string(), one.clone())).collect();
                distinct.into_values().collect()
            }
            _ if fits(keyword, value) => value.clone(),
            _ => continue,
        };
        converted.insert(keyword.clone(), value);
    }
    // It can have one type only.
    let types = items(&schema["type"]);
    let has_number = types.iter().any(|kind| kind == "number");
    let distinct = types.iter().filter(|kind| is_type(kind) && !(has_number && *kind == "integer"));
    let choices: Vec<_> = distinct.map(|kind| json!({"type": kind})).collect();
    if !choices.is_empty() {
        converted.entry("oneOf").or_insert(choices.into());
    }
    converted.into()
}

fn fits(keyword: &str, value: &Value) -> bool {
    match keyword {
        "type" => is_type(value),
        "title" | "description" | "unit" | "format" | "contentEncoding" | "contentMediaType" => {
            value.is_string()
        }
        "readOnly" | "writeOnly" => value.is_boolean(),
        "minItems" | "maxItems" | "minLength" | "maxLength" => value.is_u64(),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        "multipleOf" => value.as_f64().is_some_and(|step| step > 0.0),
        "required" => value.as_array().is_some_and(|names| names.iter().all(Value::is_string)),
        "enum" | "oneOf" | "properties" | "titles" | "descriptions" => false,
        // JSON-LD would act on these.
        _ => !keyword.starts_with('@'),
    }
}

fn is_type(value: &Value) -> bool {
    ["array", "boolean", "integer", "null", "number", "object", "string"].iter().any(|kind| value == kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_data_schema_cannot_say_is_said_another_way() {
        let schema = json!({
            "type": "object",
            "properties": {"a": {"type": ["integer", "number", "null"], "enum": [1, 1]}, "b": true, "c": false},
            "additionalProperties": false,
            "@context": "https://elsewhere.example",
        });
        let a = json!({"enum": [1], "oneOf": [{"type": "number"}, {"type": "null"}]});
        assert_eq!(
            data_schema(&schema),
            json!({"type": "object", "properties": {"a": a, "b": {}, "c": {"not": {}}}, "additionalProperties": false})
        );
    }
}
