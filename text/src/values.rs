//! Values that a file may write in more than one way.

use keryx_meta_protocol::json;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use toml::de::DeValue;

/// Reads a string as a list of one.
pub fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Values {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Values::deserialize(deserializer)? {
        Values::One(value) => vec![value],
        Values::Many(values) => values,
    })
}

/// TOML's decimals are read as 64-bit floats. This gives those of `value` the digits that were written.
pub fn restore_digits(value: &mut Value, written: &DeValue<'_>) {
    match (value, written) {
        (Value::Array(items), DeValue::Array(written)) => {
            for (item, written) in items.iter_mut().zip(written.iter()) {
                restore_digits(item, written.get_ref());
            }
        }
        (Value::Object(fields), DeValue::Table(_)) => {
            for (name, field) in fields {
                if let Some(written) = written.get(name.as_str()) {
                    restore_digits(field, written.get_ref());
                }
            }
        }
        (number, DeValue::Float(written)) => {
            if let Ok(exact) = json::parse(written.as_str().trim_start_matches('+').as_bytes(), 0)
                && !json::fits_floats(&exact)
            {
                *number = exact;
            }
        }
        _ => {}
    }
}
