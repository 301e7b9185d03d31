//! Made-up values in the shape of a schema, for trying a routine without running a skill.

use serde_json::{Value, json};

/// Bounds the work on a schema that refers to itself.
const MOST_VALUES: usize = 2000;
const DEEPEST: usize = 12;

/// Two values with all of the schema's fields: one of first choices, `false` and small numbers, and one of the
/// opposite. They need not satisfy it.
pub fn samples(schema: &Value) -> [Value; 2] {
    [false, true].map(|is_high| Sampler { root: schema, is_high, left: MOST_VALUES }.sample(schema, 0))
}

struct Sampler<'a> {
    root: &'a Value,
    is_high: bool,
    left: usize,
}

impl Sampler<'_> {
    fn sample(&mut self, schema: &Value, depth: usize) -> Value {
        if depth > DEEPEST || self.left == 0 {
            return Value::Null;
        }
        self.left -= 1;
        let choices = schema["enum"].as_array();
        let choice = choices.and_then(|choices| if self.is_high { choices.last() } else { choices.first() });
        if let Some(given) = schema.get("const").or(choice) {
            return given.clone();
        }
        let target =
            schema["$ref"].as_str().and_then(|reference| self.root.pointer(reference.strip_prefix('#')?));
        let mut branches =
            ["allOf", "anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
        if let Some(other) = target.or_else(|| branches.find(|branch| branch["type"] != "null"))
            && schema.get("properties").is_none()
        {
            return self.sample(other, depth + 1);
        }
        if let Some(fields) = schema["properties"].as_object() {
            return fields.iter().map(|(name, field)| (name, self.sample(field, depth + 1))).collect();
        }
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("array") => json!([self.sample(&schema["items"], depth + 1)]),
            Some("object") => json!({}),
            Some("boolean") => self.is_high.into(),
            Some("integer" | "number") => json!(if self.is_high { 1_000_000 } else { 1 }),
            _ => "text".into(),
        }
    }
}
