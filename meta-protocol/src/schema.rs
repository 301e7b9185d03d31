//! JSON Schema checks, with errors that name the field.

use jsonschema::{PatternOptions, ValidationError, Validator, error::ValidationErrorKind};
use serde_json::Value;

/// Callers choose the text that an operator's pattern runs on.
const MOST_BACKTRACKS: usize = 100_000;

/// A compiled JSON Schema. It never fetches a `$ref` from a file or the network.
#[derive(Debug)]
pub struct Schema(Validator);

/// A value that is not a usable JSON Schema.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("it is not a usable JSON Schema: {0}")]
pub struct SchemaError(String);

/// The first way in which a value breaks a schema. It names the field, and never quotes its value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(String);

impl Schema {
    /// Compiles a schema.
    pub fn compile(schema: &Value) -> Result<Self, SchemaError> {
        let patterns = PatternOptions::fancy_regex().backtrack_limit(MOST_BACKTRACKS);
        let built = jsonschema::options().offline().with_pattern_options(patterns).build(schema);
        built.map(Self).map_err(|error| match error.instance_path().as_str() {
            "" => SchemaError(error.to_string()),
            path => SchemaError(format!("at {path}, {error}")),
        })
    }

    /// Checks a value.
    pub fn check(&self, value: &Value) -> Result<(), Violation> {
        self.0.validate(value).map_err(|error| Violation(describe(&error)))
    }
}

fn describe(error: &ValidationError<'_>) -> String {
    let path = error.instance_path().as_str().trim_start_matches('/');
    let inside = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}/{name}") };
    match error.kind() {
        ValidationErrorKind::Required { property: Value::String(name) } => {
            format!("the field {:?} is required", inside(name))
        }
        _ if path.is_empty() => error.masked_with("the value").to_string(),
        _ => format!("in the field {path:?}, {}", error.masked_with("the value")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_violation_names_the_field_and_hides_the_value() {
        let trip = json!({"properties": {"days": {"type": "integer"}}, "required": ["days"], "additionalProperties": false});
        let schema = Schema::compile(&json!({"type": "object", "properties": {"trip": trip}})).unwrap();
        let violation = |value| schema.check(&value).unwrap_err().to_string();
        assert!(schema.check(&json!({"trip": {"days": 2}})).is_ok());
        assert_eq!(violation(json!({"trip": {}})), r#"the field "trip/days" is required"#);
        let wrong = violation(json!({"trip": {"days": "secret"}}));
        assert!(
            wrong.contains(r#""trip/days""#) && wrong.contains("integer") && !wrong.contains("secret"),
            "{wrong}"
        );
        assert!(violation(json!({"trip": {"days": 2, "nights": 1}})).contains("nights"));
    }

    #[test]
    fn bad_schemas_and_outside_references_do_not_compile() {
        let file = format!("file://{}/Cargo.toml", env!("CARGO_MANIFEST_DIR"));
        for schema in [json!({"type": "strnig"}), json!({"$ref": file}), json!(5)] {
            assert!(Schema::compile(&schema).is_err(), "{schema}");
        }
    }

    #[test]
    fn a_schema_that_refers_to_itself_ends() {
        for schema in [json!({"$ref": "#"}), json!({"allOf": [{"$ref": "#"}]})] {
            assert!(Schema::compile(&schema).map_or(true, |schema| schema.check(&json!({})).is_ok()));
        }
    }
}
