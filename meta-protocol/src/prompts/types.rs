//! Schemas as TypeScript types, which models read as well and which take a third of the tokens.

use serde_json::{Map, Value};

/// A schema with any other keyword is shown as it is, so nothing that it says is lost.
const KEYWORDS: [&str; 9] = [
    "type",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "format",
    "title",
    "description",
];

/// The type, as a string, or else the schema itself.
pub(super) fn shown(schema: &Value) -> Value {
    type_of(schema, "").map_or_else(|| schema.clone(), Value::String)
}

/// `name` is that of the field which has this schema.
fn type_of(schema: &Value, name: &str) -> Option<String> {
    let keywords = schema.as_object()?;
    let is_open = keywords.get("additionalProperties").is_some_and(|more| *more != false);
    if is_open || keywords.keys().any(|keyword| !KEYWORDS.contains(&keyword.as_str())) {
        return None;
    }
    let written = match (keywords.get("enum"), keywords.get("type")?.as_str()?) {
        (Some(choices), _) => choices.as_array()?.iter().map(literal).collect::<Vec<_>>().join("|"),
        (None, "object") => object(keywords)?,
        (None, "array") => format!("Array<{}>", type_of(keywords.get("items")?, "")?),
        (None, plain) => plain.into(),
    };
    let letters =
        |text: &str| text.chars().filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase();
    // Generated schemas repeat each field's name as its title.
    let title = schema["title"].as_str().filter(|title| letters(title) != letters(name));
    let notes: Vec<_> =
        [schema["format"].as_str(), title, schema["description"].as_str()].into_iter().flatten().collect();
    match notes.join("; ") {
        notes if notes.is_empty() => Some(written),
        notes if notes.contains("*/") => None,
        notes => Some(format!("{written} /* {notes} */")),
    }
}

fn object(keywords: &Map<String, Value>) -> Option<String> {
    let fields = keywords.get("properties")?.as_object()?;
    let required =
        keywords.get("required").map_or(Some(&[][..]), |names| names.as_array().map(Vec::as_slice))?;
    if !required.iter().all(|name| name.as_str().is_some_and(|name| fields.contains_key(name))) {
        return None;
    }
    let field = |(name, schema): (&String, &Value)| {
        let is_word = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let key = if is_word { name.clone() } else { literal(&name.as_str().into()) };
        let mark = if required.iter().any(|other| other == name) { "" } else { "?" };
        Some(format!("{key}{mark}: {}", type_of(schema, name)?))
    };
    Some(format!("{{{}}}", fields.iter().map(field).collect::<Option<Vec<_>>>()?.join(", ")))
}

/// In single quotes where it can be, as JSON would have to escape double ones.
fn literal(value: &Value) -> String {
    match value.as_str() {
        Some(text) if !text.contains(|c: char| c == '\'' || c == '\\' || c.is_control()) => {
            format!("'{text}'")
        }
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_plain_schema_becomes_a_type_and_any_other_stays_whole() {
        let with = |field: Value| {
            json!({"type": "object", "required": ["due_on"], "properties": {
                "due_on": {"type": "string", "format": "date", "title": "Due On"},
                "a b": {"type": "array", "items": field},
            }})
        };
        assert_eq!(
            shown(&with(json!({"type": "string", "enum": ["kg", "it's"], "description": "Units"}))),
            r#"{due_on: string /* date */, 'a b'?: Array<'kg'|"it's" /* Units */>}"#
        );
        for field in [
            json!({"type": "integer", "minimum": 1}),
            json!({"type": ["string", "null"]}),
            json!({"type": "object", "properties": {}, "required": ["id"]}),
            json!({"type": "object", "properties": {}, "additionalProperties": {"type": "string"}}),
            json!({"type": "string", "description": "*/"}),
            json!({}),
        ] {
            assert_eq!(shown(&with(field.clone())), with(field));
        }
    }
}
