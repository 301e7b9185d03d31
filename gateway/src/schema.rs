//! Other servers' JSON Schemas, rewritten so that the node refuses nothing that their server means to take.

use keryx_node::Skill;
use serde_json::{Map, Value, json};

/// Matches a text that is not all ASCII.
const NOT_ASCII: &str = r"|[^\x00-\x7F]";

/// Keywords whose value is a schema, or a list of them.
const WITH_SCHEMAS: [&str; 13] = [
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "else",
    "items",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// Keywords whose value has a schema for each name.
const WITH_NAMED_SCHEMAS: [&str; 5] =
    ["$defs", "definitions", "dependentSchemas", "patternProperties", "properties"];

/// Rewrites what the node's validator would read more strictly than the schema's own server, and says whether
/// there was any.
///
/// - `nullable: true` allows null.
/// - `exclusiveMinimum: true` and `exclusiveMaximum: true` become the bound itself.
/// - A pattern with `\w`, `\d`, `\s` or `\b` is checked on ASCII text only. Beyond that, languages disagree
///   on what those match, so the server decides. A pattern that does not compile is left to it too.
pub(crate) fn normalize(schema: &mut Value) -> bool {
    let is_draft_4 = schema["$schema"].as_str().is_some_and(|dialect| dialect.contains("draft-04"));
    rewrite(schema, is_draft_4)
}

/// The schemas directly inside one. It leaves out `not` and `if`, where accepting more means refusing more.
pub(crate) fn subschemas(schema: &mut Map<String, Value>) -> Vec<&mut Value> {
    let mut found = Vec::new();
    for (keyword, value) in schema {
        if WITH_NAMED_SCHEMAS.contains(&keyword.as_str()) {
            found.extend(value.as_object_mut().into_iter().flat_map(Map::values_mut));
        } else if WITH_SCHEMAS.contains(&keyword.as_str()) {
            match value {
                Value::Array(list) => found.extend(list),
                one => found.push(one),
            }
        }
    }
    found
}

fn rewrite(schema: &mut Value, is_draft_4: bool) -> bool {
    let Some(fields) = schema.as_object_mut() else { return false };
    let choices = fields.get("oneOf").cloned();
    let mut is_changed = false;
    for inner in subschemas(fields) {
        is_changed |= rewrite(inner, is_draft_4);
    }
    // Choices that accept more may now overlap.
    if fields.get("oneOf") != choices.as_ref()
        && let Some(choices) = fields.shift_remove("oneOf")
    {
        fields.entry("anyOf").or_insert(choices);
    }
    if !is_draft_4 {
        is_changed |= move_bound(fields, "minimum", "exclusiveMinimum");
        is_changed |= move_bound(fields, "maximum", "exclusiveMaximum");
    }
    is_changed |= widen_patterns(fields);
    is_changed | allow_null(fields)
}

fn move_bound(schema: &mut Map<String, Value>, inclusive: &str, exclusive: &str) -> bool {
    let Some(&Value::Bool(is_exclusive)) = schema.get(exclusive) else { return false };
    schema.shift_remove(exclusive);
    if is_exclusive && let Some(bound) = schema.shift_remove(inclusive) {
        schema.insert(exclusive.into(), bound);
    }
    true
}

fn widen_patterns(schema: &mut Map<String, Value>) -> bool {
    let mut is_changed = false;
    if let Some(Value::String(pattern)) = schema.get_mut("pattern") {
        if !is_usable(pattern) {
            schema.shift_remove("pattern");
            is_changed = true;
        } else if depends_on_language(pattern) {
            pattern.push_str(NOT_ASCII);
            is_changed = true;
        }
    }
    if let Some(Value::Object(by_pattern)) = schema.get_mut("patternProperties") {
        let count = by_pattern.len();
        by_pattern.retain(|pattern, _| is_usable(pattern));
        if by_pattern.len() < count || by_pattern.keys().any(|pattern| depends_on_language(pattern)) {
            // The server may match a name that the node takes for an additional one.
            is_changed |= by_pattern.len() < count;
            is_changed |= schema.shift_remove("additionalProperties").is_some();
        }
    }
    is_changed
}

/// One that starts with `/^` was pasted with its language's delimiters, and matches nothing.
fn is_usable(pattern: &str) -> bool {
    let trial = Skill::new("trial", "", |request, _| async { Ok(request) });
    !pattern.starts_with("/^") && trial.input(json!({"pattern": pattern})).check().is_ok()
}

fn depends_on_language(pattern: &str) -> bool {
    let mut escapes = pattern.split(r"\\").flat_map(|part| part.split('\\').skip(1));
    !pattern.ends_with(NOT_ASCII)
        && escapes.any(|escape| escape.starts_with(['w', 'W', 'd', 'D', 's', 'S', 'b', 'B']))
}

fn allow_null(schema: &mut Map<String, Value>) -> bool {
    if schema.get("nullable") != Some(&Value::Bool(true)) {
        return false;
    }
    schema.shift_remove("nullable");
    let null = Value::from("null");
    match schema.get_mut("type") {
        Some(Value::Array(types)) if !types.contains(&null) => types.push(null),
        Some(one) if one.is_string() && *one != null => *one = json!([one.take(), "null"]),
        _ => {}
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum")
        && !choices.contains(&Value::Null)
    {
        choices.push(Value::Null);
    }
    // These judge a value of any type. The rest stays in place, as a `$ref` may point into it.
    let mut unless_null = Map::new();
    for keyword in ["$ref", "allOf", "anyOf", "oneOf", "not", "const", "if", "then", "else"] {
        unless_null.extend(schema.shift_remove_entry(keyword));
    }
    if !unless_null.is_empty() {
        schema.insert("anyOf".into(), json!([unless_null, {"type": "null"}]));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normalized(mut schema: Value) -> Value {
        normalize(&mut schema);
        assert!(!normalize(&mut schema.clone()), "it changes again: {schema}");
        schema
    }

    #[test]
    fn nullable_allows_null_whatever_else_the_schema_says() {
        assert_eq!(
            normalized(json!({"items": {"type": "string", "enum": ["a"], "nullable": true}})),
            json!({"items": {"type": ["string", "null"], "enum": ["a", null]}})
        );
        assert_eq!(
            normalized(json!({"$ref": "#/$defs/a", "nullable": true, "$defs": {"a": {"type": "string"}}})),
            json!({"anyOf": [{"$ref": "#/$defs/a"}, {"type": "null"}], "$defs": {"a": {"type": "string"}}})
        );
    }

    #[test]
    fn choices_that_now_overlap_may_both_hold() {
        let nullable = |kind| json!({"type": kind, "nullable": true});
        assert_eq!(
            normalized(json!({"oneOf": [nullable("string"), nullable("integer")]})),
            json!({"anyOf": [{"type": ["string", "null"]}, {"type": ["integer", "null"]}]})
        );
    }

    #[test]
    fn a_flag_for_an_exclusive_bound_becomes_the_bound() {
        assert_eq!(
            normalized(
                json!({"minimum": 0, "exclusiveMinimum": true, "maximum": 9, "exclusiveMaximum": false})
            ),
            json!({"exclusiveMinimum": 0, "maximum": 9})
        );
    }

    #[test]
    fn a_pattern_that_the_server_may_read_otherwise_is_left_to_it() {
        assert_eq!(normalized(json!({"pattern": r"^\w+$"})), json!({"pattern": r"^\w+$|[^\x00-\x7F]"}));
        for pattern in ["(", "/^a$/"] {
            assert_eq!(normalized(json!({"pattern": pattern})), json!({}));
        }
        let names = json!({r"^\w+$": {}});
        assert_eq!(
            normalized(json!({"patternProperties": names, "additionalProperties": false})),
            json!({"patternProperties": names})
        );
    }

    #[test]
    fn anything_else_stays_as_it_is() {
        for original in [
            json!({"properties": {"nullable": true, "pattern": {"pattern": r"^[a-z]\\w\.$"}}}),
            json!({"const": {"nullable": true}, "oneOf": [{"type": "string"}], "not": {"pattern": r"\w"}}),
            json!({"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 0, "exclusiveMinimum": true}),
            json!(true),
        ] {
            let mut schema = original.clone();
            assert!(!normalize(&mut schema));
            assert_eq!(schema, original);
        }
    }
}
