//! Parsing text as people save it, with errors that name the line.

use std::path::Path;

use keryx_messaging::{Code, Result};
use keryx_meta_protocol::json;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;
use toml::de::DeValue;

use crate::names::nearest;

/// Parses TOML. An error names the file and the line.
pub fn parse_toml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let above = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let line = line_of(text, above.len());
        let place = error.span().map_or_else(String::new, |_| format!(", line {line}"));
        let is_syntax = text.parse::<toml::Table>().is_err();
        let cause = explain_unknown(error.message().trim_end(), above);
        let stray = if is_syntax { stray_in(text, line) } else { String::new() };
        Code::InvalidInput.because(format_args!("{}{place}: {cause}{stray}", path.display()))
    })
}

/// The same, for a file that may name its version. That is read first, as a later one may have other keys.
pub fn parse_versioned<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Head {
        version: Option<u32>,
    }
    match parse_toml::<Head>(text, path)?.version {
        None | Some(1) => parse_toml(text, path),
        Some(_) => Err(Code::InvalidInput
            .because(format_args!("{}: this keryx reads only `version = 1`", path.display()))),
    }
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

/// What is wrong with a text of JSON, with the line.
pub fn explain_json(text: &str, error: &serde_json::Error) -> String {
    format!("{error}{}", if error.is_syntax() { stray_in(text, error.line()) } else { String::new() })
}

/// Names what a web page, a chat or a word processor has put in a line. It looks right, so a parser's own
/// message misleads.
fn stray_in(text: &str, line: usize) -> String {
    let line = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let is_unseen = |c: &char| {
        !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}'))
    };
    if line.trim_start().starts_with("```") {
        " (the line is a Markdown fence; delete it)".into()
    } else if let Some(unseen) = line.chars().find(is_unseen) {
        format!(" (the line has the unseen character U+{:04X}; type it again)", u32::from(unseen))
    } else if line.contains(['“', '”', '„', '‘', '’']) {
        " (the line has curly quotes; only straight ones enclose a string)".into()
    } else {
        String::new()
    }
}

/// Serde says "unknown field `a`, expected one of `b`, `c`", which is hard to scan among thirty.
fn explain_unknown(message: &str, above: &str) -> String {
    let Some((unknown, expected)) =
        message.split_once(", expected ").filter(|_| message.starts_with("unknown "))
    else {
        return message.into();
    };
    let word = unknown.split('`').nth(1).unwrap_or_default();
    let table = above.lines().map(str::trim).rfind(|line| line.starts_with('[') && line.ends_with(']'));
    let below = table
        .filter(|_| unknown.starts_with("unknown field"))
        .map_or_else(String::new, |table| format!(" (every key below {table} belongs to that table)"));
    match nearest(word, expected.split('`').skip(1).step_by(2)) {
        Some(near) => format!("{unknown}; did you mean `{near}`?{below}"),
        None => format!("{unknown}{below}, expected {expected}"),
    }
}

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

/// The line that a byte is in, counting from 1.
pub fn line_of(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_version_is_named_before_its_keys() {
        #[derive(Debug, Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Empty {}
        let error = parse_versioned::<Empty>("new = 1\nversion = 2", Path::new("it")).unwrap_err();
        assert_eq!(error.message(), "it: this keryx reads only `version = 1`");
    }
}
