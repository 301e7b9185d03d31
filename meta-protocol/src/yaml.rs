//! YAML 1.2 from outside, as the JSON that it stands for.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::{NonFiniteFloatPolicy, UserMessageFormatter};

use crate::json::{JsonError, RESERVED};

/// Keys, values and collections, with aliases written out. A description of a large API has a tenth of this.
const MOST_NODES: usize = 4_000_000;

/// Text that is not acceptable YAML. It names the line.
#[derive(Debug, thiserror::Error)]
#[error("it is not valid YAML: {0}")]
pub struct YamlError(String);

/// Parses one document. `no` and `007` are strings, and a key is its text, whatever it looks like.
pub fn parse(text: &str) -> Result<Value, YamlError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MOST_NODES,
            max_events: 2 * MOST_NODES,
            // Generated files use one anchor hundreds of times. The number of nodes bounds what that costs.
            enforce_alias_anchor_ratio: false,
        },
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(Json(value)) => Ok(value),
        Err(error) => Err(YamlError(error.render_with_formatter(&UserMessageFormatter))),
    }
}

/// `Value`'s own reader would act on a reserved key.
struct Json(Value);

struct JsonVisitor;

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor).map(Self)
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, scalar: $kind) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_str: &str, visit_f64: f64);
    scalars!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Json(item)) = list.next_element()? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some((key, Json(value))) = map.next_entry::<Option<String>, _>()? {
            let key = key.unwrap_or_else(|| "null".into());
            if key.starts_with(RESERVED) {
                return Err(A::Error::custom(JsonError::Reserved));
            }
            fields.insert(key, value);
        }
        Ok(fields.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_are_read_as_yaml_1_2_and_keys_as_text() {
        let text =
            "200: [no, on, 007, 1_0, 1.5, true, ~, 2024-01-01, 18446744073709551617]\nnull: &a {b: 1}\nc: *a";
        assert_eq!(
            parse(text).unwrap().to_string(),
            r#"{"200":["no","on","007","1_0",1.5,true,null,"2024-01-01",18446744073709551617],"null":{"b":1},"c":{"b":1}}"#
        );
    }

    #[test]
    fn a_mistake_names_its_line_and_nothing_grows_without_bound() {
        assert!(parse("a: 1\na: 2").unwrap_err().to_string().contains("line 2"));
        let doubling: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        for text in
            [format!("a0: &a0 x\n{doubling}"), "[".repeat(100_000), format!("{RESERVED}::Number: '1'")]
        {
            assert!(parse(&text).is_err());
        }
    }
}
