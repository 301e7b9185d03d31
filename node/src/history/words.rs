//! Cutting messages and searches into words. A change here must come with a new index.

use std::collections::BTreeSet;

use keryx_discovery::{is_in_word, unaccented};
use keryx_messaging::{Code, Content, Result};
use serde_json::Value;

/// Only the start of a message is searched: about a hundred pages. Indexing holds up other writes.
const INDEXED_BYTES: usize = 256 * 1024;
/// For the same reason. A novel's first hundred pages have about as many different words.
const INDEXED_WORDS: usize = 8192;
/// Long enough for a SHA-256 in hex. Longer words count by their start.
const WORD_CHARS: usize = 64;
/// Each word of a search is one more list to walk.
const SEARCH_WORDS: usize = 64;

/// What a person searches for.
#[derive(Debug, Clone, Default)]
pub(crate) struct Search {
    pub(crate) words: Vec<String>,
    /// Runs of a script without spaces that are longer than the pairs in the index.
    phrases: Vec<String>,
}

impl Search {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut words = BTreeSet::new();
        let mut phrases = Vec::new();
        for run in runs(&fold(text)) {
            match run {
                Run::Word(word) => words.extend([word.to_owned()]),
                Run::Unspaced(run) if run.chars().count() <= 2 => words.extend([run.to_owned()]),
                Run::Unspaced(run) => {
                    words.extend(pairs(run).map(String::from));
                    phrases.push(run.to_owned());
                }
            }
        }
        match words.len() {
            0 => Err(Code::InvalidInput.because("a search needs a word, a number or an emoji")),
            1..=SEARCH_WORDS => Ok(Self { words: words.into_iter().collect(), phrases }),
            _ => Err(Code::InvalidInput.because(format_args!("a search has at most {SEARCH_WORDS} words"))),
        }
    }

    /// Whether a message that has all of the words must still be [checked](Self::accepts).
    pub(crate) fn needs_text(&self) -> bool {
        !self.phrases.is_empty()
    }

    pub(crate) fn accepts(&self, content: &Content) -> bool {
        let text = fold(&text_of(content));
        self.phrases.iter().all(|phrase| text.contains(phrase))
    }
}

/// The different words of a message. A script without spaces gives each character and each pair.
pub(super) fn of_message(content: &Content) -> Vec<String> {
    let text = fold(&text_of(content));
    let mut words = BTreeSet::new();
    for run in runs(&text) {
        match run {
            Run::Word(word) => words.extend([word]),
            Run::Unspaced(run) => {
                for word in run.split_inclusive(|_| true).zip(pairs(run).chain([""])).flat_map(<[_; 2]>::from)
                {
                    if !word.is_empty() && words.len() < INDEXED_WORDS {
                        words.insert(word);
                    }
                }
            }
        }
        if words.len() >= INDEXED_WORDS {
            break;
        }
    }
    words.into_iter().map(String::from).collect()
}

/// A file's name, the topic, and the body if it is text.
fn text_of(content: &Content) -> String {
    let mut text = String::new();
    for label in content.file.iter().map(|file| &file.name).chain(&content.topic) {
        text.extend([label, "\n"]);
    }
    let kind = content.content_type.split(';').next().unwrap_or_default().trim();
    let start = &content.body[..content.body.len().min(INDEXED_BYTES)];
    if kind.ends_with("json")
        && let Ok(value) = serde_json::from_slice(start)
    {
        // Its escapes would hide words.
        spell_out(&value, &mut text);
    } else if kind.starts_with("text/") || kind.ends_with("json") {
        text += &String::from_utf8_lossy(start);
    }
    text.truncate(text.floor_char_boundary(INDEXED_BYTES));
    text
}

fn spell_out(value: &Value, text: &mut String) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| spell_out(item, text)),
        Value::Object(fields) => {
            for (name, field) in fields {
                text.extend([name, "\n"]);
                spell_out(field, text);
            }
        }
        Value::String(string) => text.extend([string, "\n"]),
        other => text.extend([&other.to_string(), "\n"]),
    }
}

/// Without case and accents, and without the vowel points that Arabic and Hebrew may leave out.
fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(text.len());
    for c in unaccented(text).flat_map(char::to_lowercase) {
        match c {
            // Unicode does not take these apart.
            'ß' => folded += "ss",
            'æ' => folded += "ae",
            'œ' => folded += "oe",
            'ø' => folded.push('o'),
            'ł' => folded.push('l'),
            'đ' => folded.push('d'),
            'ı' => folded.push('i'),
            'ς' => folded.push('σ'),
            '\u{5b0}'..='\u{5bd}' | '\u{5c1}' | '\u{5c2}' | '\u{640}' | '\u{64b}'..='\u{652}' => {}
            // A soft hyphen, and what selects an emoji's style.
            '\u{ad}' | '\u{fe0e}' | '\u{fe0f}' => {}
            c => folded.push(c),
        }
    }
    folded
}

enum Run<'a> {
    Word(&'a str),
    Unspaced(&'a str),
}

#[derive(PartialEq)]
enum Kind {
    Gap,
    Letter,
    Unspaced,
}

fn kind(c: char) -> Kind {
    match u32::from(c) {
        _ if c.is_ascii_alphanumeric() => Kind::Letter,
        // Emoji.
        0x2600..=0x27bf | 0x2b50 | 0x1f300..=0x1faff => Kind::Unspaced,
        _ if !is_in_word(c) => Kind::Gap,
        // Thai, Lao, Burmese and Khmer; Chinese and Japanese; and Korean, whose particles join their words.
        0xe00..=0xeff | 0x1000..=0x109f | 0x1780..=0x17ff => Kind::Unspaced,
        0x3005..=0x30ff | 0x3400..=0x9fff | 0x20000..=0x3ffff | 0xac00..=0xd7a3 => Kind::Unspaced,
        _ => Kind::Letter,
    }
}

fn runs(mut text: &str) -> impl Iterator<Item = Run<'_>> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches(|c| kind(c) == Kind::Gap);
        let first = kind(text.chars().next()?);
        let run;
        (run, text) = text.split_at(text.find(|c| kind(c) != first).unwrap_or(text.len()));
        if first == Kind::Unspaced {
            return Some(Run::Unspaced(run));
        }
        Some(Run::Word(run.char_indices().nth(WORD_CHARS).map_or(run, |(end, _)| &run[..end])))
    })
}

fn pairs(run: &str) -> impl Iterator<Item = &str> {
    let ends = run.char_indices().skip(1).map(|(at, c)| at + c.len_utf8());
    run.char_indices().zip(ends).map(|((start, _), end)| &run[start..end])
}
