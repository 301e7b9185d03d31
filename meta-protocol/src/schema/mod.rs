//! JSON Schema checks, with errors that name the field.

mod cost;
mod exact;

use jsonschema::{PatternOptions, Retrieve, Uri, ValidationError, Validator, error::ValidationErrorKind};
use serde_json::Value;

use crate::Document;

/// Callers choose the text that an operator's pattern runs on.
const MOST_BACKTRACKS: usize = 100_000;
/// Of one compiled pattern of a stranger's, and of its cache.
const PATTERN_BYTES: usize = 64 * 1024;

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
        Self::of_document(schema, &[], true)
    }

    /// Compiles a schema that may refer to those of `imports`. One that is not `trusted` must also be
    /// cheap to check.
    pub fn of_document(schema: &Value, imports: &[Document], trusted: bool) -> Result<Self, SchemaError> {
        let mut patterns = PatternOptions::fancy_regex().backtrack_limit(MOST_BACKTRACKS);
        if !trusted {
            cost::check(schema, &|uri| imported(imports, uri)).map_err(SchemaError)?;
            patterns = patterns.size_limit(PATTERN_BYTES).dfa_size_limit(PATTERN_BYTES);
        }
        let options = jsonschema::options()
            .with_retriever(Imports(imports.to_vec()))
            .with_keyword("multipleOf", exact::multiple_of)
            .with_keyword("uniqueItems", exact::unique_items);
        options.with_pattern_options(patterns).build(schema).map(Self).map_err(|error| {
            match error.instance_path().as_str() {
                "" => SchemaError(error.to_string()),
                path => SchemaError(format!("at {path}, {error}")),
            }
        })
    }

    /// Whether a value fits.
    pub fn accepts(&self, value: &Value) -> bool {
        self.0.is_valid(value)
    }

    /// Checks a value.
    pub fn check(&self, value: &Value) -> Result<(), Violation> {
        self.0.validate(value).map_err(|error| Violation(describe(&error)))
    }
}

struct Imports(Vec<Document>);

impl Retrieve for Imports {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        imported(&self.0, uri.as_str())
            .cloned()
            .ok_or_else(|| "it is not in an imported document, and nothing is fetched".into())
    }
}

fn imported<'a>(imports: &'a [Document], uri: &str) -> Option<&'a Value> {
    let (hash, part) = uri.strip_prefix("keryx:")?.split_once('/')?;
    let schemas = imports.iter().find(|import| hash.parse() == Ok(import.hash()))?.schemas()?;
    [("request", &schemas.request), ("reply", &schemas.reply)]
        .into_iter()
        .find(|(name, _)| *name == part)
        .map(|(_, schema)| schema)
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
    fn every_digit_of_a_number_is_checked() {
        let read = |text: &str| crate::json::parse(text.as_bytes(), 8).unwrap();
        for (schema, fitting, unfit) in [
            (r#"{"maximum": 100}"#, "100.000", "100.00000000000000000001"),
            (r#"{"maximum": 0.1}"#, "0.10", "0.10000000000000000001"),
            (r#"{"minimum": 12345678901234567.89}"#, "12345678901234567.89", "12345678901234567.88"),
            (r#"{"exclusiveMinimum": 0}"#, "1e-400", "-0.0"),
            (r#"{"type": "integer"}"#, "1.0e2", "12345678901234567.89"),
            (r#"{"type": "integer"}"#, "123456789012345678901234567890", "1.00000000000000000001"),
            (r#"{"const": 9007199254740993}"#, "9007199254740993.0", "9007199254740992"),
            (r#"{"enum": [0.5, "a"]}"#, "0.50", "0.50000000000000000001"),
            (r#"{"multipleOf": 0.01}"#, "12345678901234567.89", "123456789012345.671"),
            (r#"{"multipleOf": 8}"#, "1e300", "100"),
            (
                r#"{"uniqueItems": true}"#,
                "[0.1, 0.10000000000000000001]",
                r#"[{"a":1,"b":2}, {"b":2,"a":1.0}]"#,
            ),
        ] {
            let compiled = Schema::compile(&read(schema)).unwrap();
            assert!(compiled.check(&read(fitting)).is_ok(), "{schema} {fitting}");
            assert!(compiled.check(&read(unfit)).is_err(), "{schema} {unfit}");
        }
    }

    #[test]
    fn bad_schemas_and_outside_references_do_not_compile() {
        let file = format!("file://{}/Cargo.toml", env!("CARGO_MANIFEST_DIR"));
        for schema in [json!({"type": "strnig"}), json!({"$ref": file}), json!(5)] {
            assert!(Schema::compile(&schema).is_err(), "{schema}");
        }
    }

    #[test]
    fn a_strangers_schema_must_be_cheap_to_check() {
        let twice = |next: usize| json!({"allOf": [{"$ref": format!("#/$defs/{next}")}, {"$ref": format!("#/$defs/{next}")}]});
        let doubling = |levels: usize| {
            let definitions: Value = (0..=levels)
                .map(|at| (at.to_string(), if at < levels { twice(at + 1) } else { json!({}) }))
                .collect();
            json!({"$ref": "#/$defs/0", "$defs": definitions})
        };
        assert!(Schema::of_document(&doubling(3), &[], false).is_ok());
        let patterns = json!({"allOf": vec![json!({"pattern": "a"}); 33]});
        let costly = [
            doubling(15),
            json!({"items": {"$ref": "#"}}),
            json!({"unevaluatedItems": false}),
            patterns,
            json!({"pattern": "(\\pL{100}){100}"}),
        ];
        for schema in costly {
            assert!(Schema::of_document(&schema, &[], false).is_err(), "{schema}");
        }
    }

    #[test]
    fn a_schema_that_refers_to_itself_ends() {
        for schema in [json!({"$ref": "#"}), json!({"allOf": [{"$ref": "#"}]})] {
            assert!(Schema::compile(&schema).map_or(true, |schema| schema.check(&json!({})).is_ok()));
        }
    }
}
