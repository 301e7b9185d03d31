//! Writing a value in each of OpenAPI's parameter styles.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use crate::openapi::catalog::{Format, Place, Style};

/// All but RFC 3986's unreserved characters.
const STRICT: &AsciiSet = crate::http::RESERVED;
/// For `allowReserved`. What would end the value, or read as another character, is still encoded.
const LENIENT: &AsciiSet = &STRICT
    .remove(b':')
    .remove(b'/')
    .remove(b'?')
    .remove(b'@')
    .remove(b'!')
    .remove(b'$')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b',')
    .remove(b'=')
    .remove(b'[')
    .remove(b']');
/// What RFC 6265 keeps out of a cookie. Few servers decode one, so nothing else is touched.
const COOKIE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\');

/// A name as it is, and a value that is encoded.
pub(super) type Pair = (String, String);

/// A value one level deep, with its texts encoded.
enum Shape {
    One(String),
    List(Vec<String>),
    Fields(Vec<Pair>),
}

/// A string as it is, and anything else as JSON.
pub(super) fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub(super) fn encode(text: &str) -> String {
    utf8_percent_encode(text, STRICT).to_string()
}

/// Writes a query or a form.
pub(super) fn join(pairs: &[Pair]) -> String {
    pairs.iter().map(|(name, value)| format!("{}={value}", encode(name))).collect::<Vec<_>>().join("&")
}

impl Format {
    /// For a path or a header.
    pub(super) fn write(self, name: &str, value: &Value, place: Place) -> String {
        let escape = |text: &str| self.escape(text, place);
        let shape = self.shape(value, place);
        let (start, separator) = match self.style {
            Style::Label => (".", "."),
            Style::Matrix => (";", ";"),
            _ => ("", ","),
        };
        let named = |text: String| match self.style {
            Style::Matrix if text.is_empty() => escape(name),
            Style::Matrix => format!("{}={text}", escape(name)),
            _ => text,
        };
        let parts: Vec<_> = match shape {
            Shape::List(items) if self.explode => items.into_iter().map(named).collect(),
            Shape::Fields(fields) if self.explode => {
                fields.iter().map(|(key, text)| format!("{}={text}", escape(key))).collect()
            }
            whole => vec![named(whole.joined(",", escape))],
        };
        format!("{start}{}", parts.join(separator))
    }

    /// For a query, a form or cookies.
    pub(super) fn pairs(self, name: &str, value: &Value, place: Place) -> Vec<Pair> {
        let escape = |text: &str| self.escape(text, place);
        if self.style == Style::DeepObject {
            let mut pairs = Vec::new();
            nest(name.into(), value, &escape, &mut pairs);
            return pairs;
        }
        let separator = match self.style {
            Style::SpaceDelimited => "%20",
            Style::PipeDelimited => "%7C",
            _ => ",",
        };
        match self.shape(value, place) {
            Shape::List(items) if self.explode => items.into_iter().map(|item| (name.into(), item)).collect(),
            Shape::Fields(fields) if self.explode => fields,
            whole => vec![(name.into(), whole.joined(separator, escape))],
        }
    }

    fn shape(self, value: &Value, place: Place) -> Shape {
        let write = |value: &Value| self.escape(&text(value), place);
        match value {
            _ if self.style == Style::Json => Shape::One(self.escape(&value.to_string(), place)),
            Value::Array(items) => {
                Shape::List(items.iter().filter(|item| !item.is_null()).map(write).collect())
            }
            Value::Object(fields) => {
                let given = fields.iter().filter(|(_, field)| !field.is_null());
                Shape::Fields(given.map(|(key, field)| (key.clone(), write(field))).collect())
            }
            one => Shape::One(write(one)),
        }
    }

    fn escape(self, text: &str, place: Place) -> String {
        match place {
            Place::Header => text.into(),
            Place::Cookie => utf8_percent_encode(text, COOKIE).to_string(),
            Place::Query if self.allow_reserved => utf8_percent_encode(text, LENIENT).to_string(),
            Place::Query | Place::Path => encode(text),
        }
    }
}

impl Shape {
    fn joined(self, separator: &str, escape: impl Fn(&str) -> String) -> String {
        match self {
            Self::One(text) => text,
            Self::List(items) => items.join(separator),
            Self::Fields(fields) => {
                let flat: Vec<_> = fields.into_iter().flat_map(|(key, text)| [escape(&key), text]).collect();
                flat.join(separator)
            }
        }
    }
}

/// OpenAPI defines one level. Deeper ones are written as Rails, PHP and `qs` read them: `a[b][0]`.
fn nest(name: String, value: &Value, escape: &dyn Fn(&str) -> String, pairs: &mut Vec<Pair>) {
    match value {
        Value::Null => {}
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                nest(format!("{name}[{index}]"), item, escape, pairs);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                nest(format!("{name}[{key}]"), field, escape, pairs);
            }
        }
        one => pairs.push((name, escape(&text(one)))),
    }
}

/// A long key over many small values is repeated for each in a `deepObject`. This is at least the bytes of its names.
pub(super) fn nested_bytes(name_bytes: usize, value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(|item| nested_bytes(name_bytes + 2, item)).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| nested_bytes(name_bytes + key.len(), field)).sum()
        }
        _ => name_bytes,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn written(style: Style, explode: bool, place: Place) -> [String; 3] {
        let format = Format { style, explode, allow_reserved: false };
        [json!("a b"), json!(["x", 2]), json!({"k": 1, "l": true})].map(|value| match place {
            Place::Query => join(&format.pairs("p", &value, place)),
            _ => format.write("p", &value, place),
        })
    }

    #[test]
    fn every_style_is_written_as_openapi_defines_it() {
        use Place::{Header, Path, Query};
        use Style::*;
        for (style, explode, place, expected) in [
            (Simple, false, Path, ["a%20b", "x,2", "k,1,l,true"]),
            (Simple, true, Path, ["a%20b", "x,2", "k=1,l=true"]),
            (Simple, true, Header, ["a b", "x,2", "k=1,l=true"]),
            (Label, false, Path, [".a%20b", ".x,2", ".k,1,l,true"]),
            (Label, true, Path, [".a%20b", ".x.2", ".k=1.l=true"]),
            (Matrix, false, Path, [";p=a%20b", ";p=x,2", ";p=k,1,l,true"]),
            (Matrix, true, Path, [";p=a%20b", ";p=x;p=2", ";k=1;l=true"]),
            (Form, false, Query, ["p=a%20b", "p=x,2", "p=k,1,l,true"]),
            (Form, true, Query, ["p=a%20b", "p=x&p=2", "k=1&l=true"]),
            (SpaceDelimited, false, Query, ["p=a%20b", "p=x%202", "p=k%201%20l%20true"]),
            (PipeDelimited, false, Query, ["p=a%20b", "p=x%7C2", "p=k%7C1%7Cl%7Ctrue"]),
            (DeepObject, true, Query, ["p=a%20b", "p%5B0%5D=x&p%5B1%5D=2", "p%5Bk%5D=1&p%5Bl%5D=true"]),
            (Json, true, Header, [r#""a b""#, r#"["x",2]"#, r#"{"k":1,"l":true}"#]),
        ] {
            assert_eq!(written(style, explode, place), expected);
        }
    }

    #[test]
    fn no_value_ends_its_own_pair() {
        let format = Format { style: Style::Form, explode: true, allow_reserved: true };
        let value = json!("a/b&c=d#e;f+%");
        assert_eq!(format.pairs("p", &value, Place::Query)[0].1, "a/b%26c=d%23e%3Bf%2B%25");
        assert_eq!(format.pairs("p", &value, Place::Cookie)[0].1, "a/b&c=d#e%3Bf+%");
    }
}
