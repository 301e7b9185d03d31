//! Finding known values again inside other texts.

use std::{borrow::Cow, ops::Range};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde_json::Value;

/// A shorter value is in many a text by chance.
pub(crate) const SHORTEST: usize = 4;
/// A longer one is a document, and each of its bytes would be a state of the search.
const LONGEST: usize = 1024;

/// Texts to look for, whatever the case of their ASCII letters. Each stands for a `T`.
pub(crate) struct Words<T> {
    search: AhoCorasick,
    meanings: Vec<T>,
}

impl<T> Words<T> {
    /// `None` if none of them has `shortest` bytes.
    pub(crate) fn new<'a>(
        words: impl IntoIterator<Item = (Cow<'a, str>, T)>,
        shortest: usize,
    ) -> Option<Self> {
        let usable = words.into_iter().filter(|(word, _)| (shortest..=LONGEST).contains(&word.len()));
        let (words, meanings): (Vec<_>, Vec<_>) = usable.unzip();
        if words.is_empty() {
            return None;
        }
        // It is used once, so it is built in the way that takes least time.
        let search = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .prefilter(false)
            .dense_depth(0)
            .match_kind(MatchKind::LeftmostLongest)
            .ascii_case_insensitive(true)
            .build(words.iter().map(|word| word.as_bytes()));
        Some(Self { search: search.ok()?, meanings })
    }

    /// Where they are in a text, in order.
    pub(crate) fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (Range<usize>, &'a T)> {
        let found = self.search.find_iter(text).filter(|found| stands_alone(text, &found.range()));
        found.map(|found| (found.range(), &self.meanings[found.pattern().as_usize()]))
    }
}

/// Whether a part of a text is not in the middle of a word or a number. Many scripts have no spaces, so only ASCII counts.
pub(crate) fn stands_alone(text: &str, part: &Range<usize>) -> bool {
    let joins = |at: usize| {
        let pair = at.checked_sub(1).and_then(|before| text.as_bytes().get(before..=at));
        pair.is_some_and(|pair| {
            pair.iter().all(u8::is_ascii_digit) || pair.iter().all(u8::is_ascii_alphabetic)
        })
    };
    !joins(part.start) && !joins(part.end)
}

/// A string or a number as it would stand in a sentence.
pub(crate) fn text_of(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(number) => Some(number.as_str().into()),
        _ => None,
    }
}

/// The object or the array that a string holds as JSON, as the text results of MCP's tools often do.
pub(crate) fn json_in(text: &str) -> Option<Value> {
    if text.trim_start().starts_with(['{', '[']) { serde_json::from_str(text).ok() } else { None }
}
