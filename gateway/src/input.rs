//! Reading a user's JSON into a type, with errors that name the field and say what it must be.
//!
//! Serde alone decides what is accepted. Only after it has refused is the type's schema used, to say why.

use keryx_node::{Code, Result};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::json::items;

/// An error quotes this many characters of a field's name, which the user chose.
const LONGEST_NAME: usize = 80;

/// `what` names the text in an error, as in "the request's JSON".
pub(crate) fn parse<T: DeserializeOwned + JsonSchema>(what: &str, text: &[u8]) -> Result<T> {
    serde_json::from_slice(text)
        .map_err(|_| Code::InvalidInput.because(format_args!("{what} was refused: {}", explain::<T>(text))))
}

/// A type's schema, with no references in it.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().into()
}

fn explain<T: DeserializeOwned + JsonSchema>(text: &[u8]) -> String {
    let value: Value = match serde_json::from_slice(text) {
        Ok(value) => value,
        Err(_) if text.trim_ascii().is_empty() => return "it is empty; send a JSON object".into(),
        Err(_) if is_too_deep(text) => return "it nests too deeply (limits.json_depth); flatten it".into(),
        Err(error) => {
            let place = format!("line {}, column {}", error.line(), error.column());
            return if error.is_eof() {
                format!("it ends early, at {place}; close every quote and bracket")
            } else {
                format!("it cannot be read at {place}; check the quotes and commas there")
            };
        }
    };
    if let Some(problem) = mismatch(&schema_of::<T>(), &value, "") {
        return problem;
    }
    // A `Value` keeps only the last of two fields with one name.
    let Err(error) = serde_path_to_error::deserialize::<_, T>(&value) else {
        return "it has a field twice; give each field once".into();
    };
    let field = error.path().iter().fold(&value, |value, segment| match segment {
        Segment::Map { key } => &value[key],
        Segment::Seq { index } => &value[index],
        _ => value,
    });
    let path = error.path().to_string();
    let name = quoted(path.trim_start_matches('.'));
    match field {
        // The schema allows a string here, so this error is from our own parser, such as that of a DID.
        Value::String(_) => format!("{name}: {}", error.inner()),
        Value::Number(_) => format!("{name} is out of range; give a smaller number"),
        _ => format!("{name} has a value that it cannot take; see /v1/openapi.json"),
    }
}

fn is_too_deep(text: &[u8]) -> bool {
    let mut limits = keryx_node::Limits::default();
    limits.body_bytes = usize::MAX;
    limits.parse_json("it", text).is_err_and(|error| error.code() == Code::TooLarge)
}

/// The first way in which `value` breaks `schema`. It knows only the keywords that our own types produce.
fn mismatch(schema: &Value, value: &Value, path: &str) -> Option<String> {
    if !alternatives(schema).is_empty() {
        return mismatch_of_alternatives(schema, value, path);
    }
    if !is_of_kind(schema, value) {
        return Some(format!("{} must be {}", quoted(path), expected(schema)));
    }
    match value {
        Value::Number(number) => {
            let number = number.as_f64()?;
            if let Some(least) = schema["minimum"].as_f64().filter(|least| number < *least) {
                return Some(format!("{} must be at least {least}", quoted(path)));
            }
            let most = schema["maximum"].as_f64().filter(|most| number > *most)?;
            Some(format!("{} must be at most {most}", quoted(path)))
        }
        Value::Array(list) => list
            .iter()
            .enumerate()
            .find_map(|(index, item)| mismatch(&schema["items"], item, &format!("{path}[{index}]"))),
        Value::Object(fields) => {
            let is_closed =
                schema["additionalProperties"] == false || schema["unevaluatedProperties"] == false;
            for (name, field) in fields {
                let path = child(path, name);
                let problem = match schema["properties"].get(name) {
                    Some(schema) => mismatch(schema, field, &path),
                    None if is_closed => {
                        let known: Vec<_> = properties(schema).map(|(name, _)| name.as_str()).collect();
                        Some(format!("there is no field {}; use one of: {}", quoted(&path), known.join(", ")))
                    }
                    None => mismatch(&schema["additionalProperties"], field, &path),
                };
                if problem.is_some() {
                    return problem;
                }
            }
            let mut required = items(&schema["required"]).iter().filter_map(Value::as_str);
            let missing = required.find(|name| !fields.contains_key(*name))?;
            Some(format!("{} is required", quoted(&child(path, missing))))
        }
        _ => None,
    }
}

/// Explains by the alternative that the value was meant to be, or else lists them all.
fn mismatch_of_alternatives(schema: &Value, value: &Value, path: &str) -> Option<String> {
    let all = alternatives(schema);
    if all.iter().any(|one| mismatch(one, value, path).is_none()) {
        return None;
    }
    // The variants of a tagged enum differ in one constant field.
    let tag = properties(&all[0]).find(|(_, field)| field.get("const").is_some()).map(|(name, _)| name);
    let has_tag = |one: &Value| tag.is_none_or(|tag| one["properties"][tag]["const"] == value[tag]);
    if let Some(meant) = all.iter().find(|one| is_of_kind(one, value) && has_tag(one)) {
        return mismatch(meant, value, path);
    }
    Some(match tag {
        Some(tag) if value.is_object() => {
            let tags = all.iter().map(|one| expected(&one["properties"][tag]));
            format!("{} must be {}", quoted(&child(path, tag)), either(tags))
        }
        _ => format!("{} must be {}", quoted(path), expected(schema)),
    })
}

/// Whether `value` has the schema's type, and is one of its constants if it has any.
fn is_of_kind(schema: &Value, value: &Value) -> bool {
    let has_type = |name: &str| match name {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        _ => value.is_object(),
    };
    (schema["type"].is_null() || types(schema).any(has_type))
        && schema.get("const").is_none_or(|constant| constant == value)
        && schema.get("enum").is_none_or(|constants| items(constants).contains(value))
}

/// What a schema allows, in words. Null is left out, since it only means "not set".
fn expected(schema: &Value) -> String {
    if !alternatives(schema).is_empty() {
        return either(alternatives(schema).iter().map(expected));
    }
    if let Some(constant) = schema.get("const") {
        return constant.to_string();
    }
    if let Some(constants) = schema.get("enum") {
        return either(items(constants).iter().filter(|one| !one.is_null()).map(Value::to_string));
    }
    let words = types(schema).filter_map(|name| match name {
        "null" => None,
        "boolean" => Some("true or false"),
        "integer" => Some("a whole number"),
        "number" => Some("a number"),
        "string" => Some("a string"),
        "array" => Some("a list"),
        _ => Some("an object"),
    });
    either(words.map(String::from))
}

fn either(choices: impl Iterator<Item = String>) -> String {
    let mut choices: Vec<_> = choices.filter(|choice| !choice.is_empty()).collect();
    choices.dedup();
    choices.join(" or ")
}

fn alternatives(schema: &Value) -> &[Value] {
    items(schema.get("anyOf").unwrap_or(&schema["oneOf"]))
}

/// An object's fields, each with its schema.
pub(crate) fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// The names of the JSON types that a schema allows.
pub(crate) fn types(schema: &Value) -> impl Iterator<Item = &str> {
    items(&schema["type"]).iter().chain([&schema["type"]]).filter_map(Value::as_str)
}

fn child(path: &str, name: &str) -> String {
    let name: String = name.chars().take(LONGEST_NAME).collect();
    if path.is_empty() { name } else { format!("{path}.{name}") }
}

fn quoted(path: &str) -> String {
    if path.is_empty() { "it".into() } else { format!("`{path}`") }
}

#[cfg(test)]
mod tests {
    use keryx_node::{MessageId, routines::Control};

    use super::*;
    use crate::api::{Acknowledge, AgentSettings, CallRequest, Connect, Invite, SendRequest, Served};

    fn refusal<T: DeserializeOwned + JsonSchema>(text: &str) -> String {
        let Err(error) = parse::<T>("this", text.as_bytes()) else { panic!("{text} was accepted") };
        assert_eq!(error.code(), Code::InvalidInput);
        error.message().strip_prefix("this was refused: ").unwrap().into()
    }

    #[test]
    fn broken_json_is_explained_with_its_place() {
        assert_eq!(refusal::<Invite>(" "), "it is empty; send a JSON object");
        assert!(refusal::<Invite>("{").starts_with("it ends early, at line 1, column 1;"));
        assert!(refusal::<Invite>("{\n'uses': 1}").starts_with("it cannot be read at line 2, column 1;"));
        assert_eq!(
            refusal::<Invite>(r#"{"uses": 1, "uses": 2}"#),
            "it has a field twice; give each field once"
        );
    }

    #[test]
    fn a_missing_or_unknown_field_is_named() {
        assert_eq!(refusal::<CallRequest>(r#"{"skill": "a"}"#), "`request` is required");
        assert_eq!(
            refusal::<Invite>(r#"{"use": 1}"#),
            "there is no field `use`; use one of: uses, ttl, skills"
        );
        let nested = refusal::<SendRequest>(r#"{"to": "ann", "messages": [{"text": "a"}, {"txt": "a"}]}"#);
        assert!(nested.starts_with("there is no field `messages[1].txt`; use one of: "), "{nested}");
    }

    #[test]
    fn a_value_of_the_wrong_type_is_told_the_right_one() {
        assert_eq!(refusal::<Invite>("5"), "it must be an object");
        assert_eq!(refusal::<Invite>(r#"{"uses": 1.5}"#), "`uses` must be a whole number");
        assert_eq!(refusal::<AgentSettings>(r#"{"env": {"A": 1}}"#), "`env.A` must be a string");
        assert_eq!(
            refusal::<SendRequest>(r#"{"to": "ann", "messages": [{"text": 5}]}"#),
            "`messages[0].text` must be a string"
        );
    }

    #[test]
    fn a_number_is_told_its_range() {
        assert_eq!(refusal::<Invite>(r#"{"uses": -1}"#), "`uses` must be at least 0");
        assert_eq!(
            refusal::<Invite>(r#"{"uses": 4294967296}"#),
            "`uses` is out of range; give a smaller number"
        );
        assert_eq!(
            refusal::<Served>(r#"{"skills": [{"name": "a", "concurrency": 0}]}"#),
            "`skills[0].concurrency` must be at least 1"
        );
    }

    #[test]
    fn an_enum_lists_its_choices() {
        assert_eq!(refusal::<Connect>(r#"{"to": "ann", "kind": "ftp"}"#), r#"`kind` must be "mcp" or "a2a""#);
        assert_eq!(refusal::<Invite>(r#"{"skills": "some"}"#), r#"`skills` must be "all" or a list"#);
        assert_eq!(refusal::<Invite>(r#"{"skills": [1]}"#), "`skills[0]` must be a string");
        assert!(refusal::<Control>(r#"{"action": "x"}"#).starts_with(r#"`action` must be "approve" or "#));
        assert_eq!(refusal::<Control>(r#"{"action": "replace"}"#), "`source` is required");
    }

    #[test]
    fn our_own_parsers_errors_are_passed_on() {
        let cause = "x".parse::<MessageId>().unwrap_err();
        assert_eq!(refusal::<Acknowledge>(r#"{"ids": ["x"]}"#), format!("`ids[0]`: {cause}"));
    }
}
