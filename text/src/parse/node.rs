//! One view of a value in a TOML or JSON file, with its place in the text.

use std::{fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, MapAccess, Visitor},
};
use serde_json::{Number, value::RawValue};
use toml::{Spanned, de::DeValue};

use super::mistake::{Kind, Mistake};

/// A value in a file whose syntax has been checked.
#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    Toml(&'a Spanned<DeValue<'a>>),
    /// `value` is a slice of `file`.
    Json {
        file: &'a str,
        value: &'a RawValue,
    },
}

/// What a node holds, one level deep.
pub(super) enum Content<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    String(String),
    Date(&'a Spanned<DeValue<'a>>),
    List(Vec<Node<'a>>),
    Table(Vec<Entry<'a>>),
}

pub(super) struct Entry<'a> {
    pub(super) key: Spanned<String>,
    pub(super) value: Node<'a>,
}

impl<'a> Node<'a> {
    pub(super) fn span(self) -> Range<usize> {
        match self {
            Self::Toml(value) => value.span(),
            Self::Json { file, value } => span_in(file, value),
        }
    }

    pub(super) fn content(self) -> Result<Content<'a>, Mistake> {
        let content = match self {
            Self::Toml(value) => toml_content(value).ok_or_else(|| Kind::TooLarge.into()),
            // The check of the syntax does not look into escapes or at the size of numbers.
            Self::Json { file, value } => json_content(file, value)
                .ok_or_else(|| Mistake::custom("it has a number that is too large, or a bad `\\u` escape")),
        };
        content.map_err(|mistake| mistake.at(self.span()))
    }

    /// What its format calls keys with values.
    pub(super) fn table_name(self) -> &'static str {
        match self {
            Self::Toml(_) => "a table",
            Self::Json { .. } => "an object",
        }
    }

    /// What a message calls its content. A string is not quoted, as it may be a secret.
    pub(super) fn describe(self, content: &Content<'_>) -> &'static str {
        match content {
            Content::Null => "null",
            Content::Bool(true) => "true",
            Content::Bool(false) => "false",
            Content::Integer(_) => "a number",
            Content::Float(_) => "a decimal number",
            Content::String(_) => "a string",
            Content::Date(_) => "a date or time",
            Content::List(_) => "a list",
            Content::Table(_) => self.table_name(),
        }
    }
}

/// `None` for a number that is too large.
fn toml_content<'a>(value: &'a Spanned<DeValue<'a>>) -> Option<Content<'a>> {
    Some(match value.get_ref() {
        DeValue::Boolean(value) => Content::Bool(*value),
        DeValue::Integer(number) => {
            Content::Integer(i128::from_str_radix(number.as_str(), number.radix()).ok()?)
        }
        DeValue::Float(number) => {
            let float: f64 = number.as_str().parse().ok()?;
            if float.is_infinite() && !number.as_str().ends_with("inf") {
                return None;
            }
            Content::Float(float)
        }
        DeValue::String(text) => Content::String(text.to_string()),
        DeValue::Datetime(_) => Content::Date(value),
        DeValue::Array(items) => Content::List(items.iter().map(Node::Toml).collect()),
        DeValue::Table(table) => {
            let entries = table.iter().map(|(key, value)| Entry {
                key: Spanned::new(key.span(), key.get_ref().to_string()),
                value: Node::Toml(value),
            });
            Content::Table(entries.collect())
        }
    })
}

fn json_content<'a>(file: &'a str, value: &'a RawValue) -> Option<Content<'a>> {
    let node = |value| Node::Json { file, value };
    Some(match value.get().chars().next()? {
        'n' => Content::Null,
        't' => Content::Bool(true),
        'f' => Content::Bool(false),
        '"' => Content::String(String::deserialize(value).ok()?),
        '[' => Content::List(Vec::<&RawValue>::deserialize(value).ok()?.into_iter().map(node).collect()),
        '{' => {
            let mut entries = Vec::new();
            for (key, value) in value.deserialize_map(RawEntries).ok()? {
                let key = Spanned::new(span_in(file, key), String::deserialize(key).ok()?);
                entries.push(Entry { key, value: node(value) });
            }
            Content::Table(entries)
        }
        _ => {
            let number = Number::deserialize(value).ok()?;
            number.as_i128().map(Content::Integer).or_else(|| number.as_f64().map(Content::Float))?
        }
    })
}

fn span_in(file: &str, value: &RawValue) -> Range<usize> {
    let start = value.get().as_ptr().addr() - file.as_ptr().addr();
    start..start + value.get().len()
}

/// Reads an object's keys and values as slices of the file. A map would hide a key that is given twice.
struct RawEntries;

impl<'de> Visitor<'de> for RawEntries {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
