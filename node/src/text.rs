//! Reading files as people save them.

use std::{fs::File, io::Read, path::Path};

use keryx_identity::pasted;
use keryx_messaging::{Code, Result};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};

/// More than any file that a person writes, so that a wrong path cannot fill the memory.
const LARGEST: u64 = 8 * 1024 * 1024;

/// Reads a text file in UTF-8 or UTF-16, with or without a byte order mark.
pub fn read(path: &Path) -> Result<String> {
    let invalid = |cause: &dyn std::fmt::Display| {
        Code::InvalidInput.because(format_args!("{}: {cause}", path.display()))
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .map_err(|error| invalid(&error))?;
    if bytes.len() as u64 > LARGEST {
        return Err(Code::TooLarge.because(format_args!("{} is over 8 MiB", path.display())));
    }
    decode(bytes).ok_or_else(|| invalid(&"it is not UTF-8 or UTF-16 text; save it as UTF-8"))
}

/// The credential in a file, as `keryx owner issue` printed it with or without `--json`. It is not checked.
pub fn read_credential(path: &Path) -> Result<String> {
    let text = read(path)?;
    let line = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
    Ok(pasted::unbroken(line["credential"].as_str().unwrap_or(&text)).into())
}

/// Parses TOML. An error names the file and the line.
pub fn parse_toml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let place =
            error.span().map_or_else(String::new, |span| format!(", line {}", line_of(text, span.start)));
        let above = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let cause = explain_unknown(error.message().trim_end(), above);
        Code::InvalidInput.because(format_args!("{}{place}: {cause}", path.display()))
    })
}

/// The one that `word` is most likely a slip for.
pub(crate) fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |word: &str| word.to_lowercase().replace('_', "-").chars().take(80).collect::<String>();
    let scored = known.map(|other| (strsim::jaro_winkler(&plain(word), &plain(other)), other));
    scored.filter(|(score, _)| *score > 0.8).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, other)| other)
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

fn decode(bytes: Vec<u8>) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => {
            char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
        }
        _ => None,
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, ..] | [_, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, _, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).ok()?,
    };
    // One line ending, so that a description has one Protocol Document wherever it was saved.
    Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_a_text_reads_the_same() {
        let saved = "\u{feff}name = \"marée\"\r\n";
        let forms = [
            saved.as_bytes().to_vec(),
            saved.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            saved.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            saved.encode_utf16().skip(1).flat_map(u16::to_le_bytes).collect(),
        ];
        for bytes in forms {
            assert_eq!(decode(bytes).unwrap(), "name = \"marée\"\n");
        }
        assert_eq!(decode(b"mar\xe9e".to_vec()), None);
    }
}
