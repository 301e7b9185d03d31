//! Parsing the TOML, JSON and YAML files that people write, with errors that name the line and the key.

mod mistake;
mod node;
mod reader;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{
    json::{self, JsonError},
    yaml,
};
use mistake::Mistake;
use node::Node;
use serde::{
    Deserialize,
    de::{DeserializeOwned, value::StrDeserializer},
};
use serde_json::Value;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

/// What is read may be put inside other JSON, which `serde_json` parses to 127 levels.
const DEEPEST: usize = 100;

/// What is wrong with a file. A caller that knows better can change the `cause` before it becomes an [`Error`].
#[derive(Debug)]
pub struct FileError {
    path: PathBuf,
    line: Option<usize>,
    /// What is wrong, and what to write.
    pub cause: String,
    /// The key that is not known, if that is the mistake.
    pub unknown_key: Option<String>,
    /// The key or value that was refused, as the file has it. It is empty for an error of syntax.
    pub written: String,
}

/// Parses TOML.
pub fn parse_toml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T, FileError> {
    let table = DeTable::parse(text).map_err(|error| {
        let line = error.span().map(|span| line_of(text, span.start));
        let cause = format!("{}{}", error.message().trim_end(), stray_in(text, line.unwrap_or(1)));
        FileError::syntax(path, line, cause)
    })?;
    let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    T::deserialize(Node::Toml(&root)).map_err(|mistake| {
        let header = mistake.span().and_then(|span| last_header(text.get(..span.start)?));
        FileError::new(path, text, &mistake, header)
    })
}

/// The same, for a file that may name its version. That is read first, as a later one may have other keys.
pub fn parse_versioned<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Head {
        version: Option<u32>,
    }
    match parse_toml::<Head>(text, path)?.version {
        None | Some(1) => Ok(parse_toml(text, path)?),
        Some(_) => Err(Code::InvalidInput
            .because(format_args!("{}: this keryx reads only `version = 1`", path.display()))),
    }
}

/// Parses JSON into a struct. A field that may hold any JSON must be a `Box<RawValue>`.
pub fn parse_json<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T, FileError> {
    let value = serde_json::from_str(text)
        .map_err(|error| FileError::syntax(path, None, explain_json(text, &error)))?;
    T::deserialize(Node::Json { file: text, value })
        .map_err(|mistake| FileError::new(path, text, &mistake, None))
}

/// Parses an object of any shape: as JSON if it starts with a brace, and otherwise as YAML.
pub fn parse_json_or_yaml(text: &str) -> Result<Value> {
    if !text.trim_start().starts_with('{') {
        return yaml::parse(text).map_err(|error| Code::InvalidInput.because(error));
    }
    json::parse(text.as_bytes(), DEEPEST).map_err(|error| match error {
        JsonError::Syntax(error) => Code::InvalidInput.because(explain_json(text, &error)),
        other => Code::InvalidInput.because(other),
    })
}

/// Parses the name of one of an enum's variants, as a file would have it.
pub fn parse_word<T: DeserializeOwned>(word: &str) -> Result<T, String> {
    T::deserialize(StrDeserializer::<Mistake>::new(word)).map_err(|mistake| mistake.to_string())
}

/// What is wrong with the syntax of a text of JSON, with the line.
pub fn explain_json(text: &str, error: &serde_json::Error) -> String {
    format!(
        "{}{}",
        json::describe(error),
        if error.is_syntax() { stray_in(text, error.line()) } else { String::new() }
    )
}

/// The line that a byte is in, counting from 1.
pub fn line_of(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

impl FileError {
    fn new(path: &Path, text: &str, mistake: &Mistake, header: Option<&str>) -> Self {
        Self {
            path: path.into(),
            line: mistake.span().map(|span| line_of(text, span.start)),
            cause: mistake.explain(header),
            unknown_key: mistake.unknown_key().map(Into::into),
            written: mistake.span().and_then(|span| text.get(span)).unwrap_or_default().into(),
        }
    }

    fn syntax(path: &Path, line: Option<usize>, cause: String) -> Self {
        Self { path: path.into(), line, cause, unknown_key: None, written: String::new() }
    }
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        let line = error.line.map(|line| format!(", line {line}")).unwrap_or_default();
        Code::InvalidInput.because(format_args!("{}{line}: {}", error.path.display(), error.cause))
    }
}

/// The last line that starts a table, such as `[limits]`.
fn last_header(toml: &str) -> Option<&str> {
    toml.lines().map(str::trim).rfind(|line| line.starts_with('[') && line.ends_with(']'))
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
