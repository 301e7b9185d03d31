//! Labelled values in free text, which are known by their form.

use std::{collections::BTreeMap, ops::Range, sync::LazyLock};

use keryx_messaging::{Code, Result};
use keryx_text::one_or_many;
use regex::Regex;
use serde::{Deserialize, Deserializer, de};

use crate::{set::Labels, words::stands_alone};

/// A field's pattern may be as loose as `\d+`. What matches it in a sentence counts only with so many digits.
const FEWEST_DIGITS: usize = 6;

/// Most dates in a sentence are nobody's birthday.
static DATE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"^\d{4}-\d\d-\d\d").ok());

/// Regular expressions, each with the labels of what it matches.
#[derive(Debug, Clone, Default)]
pub struct Patterns(Vec<Pattern>);

#[derive(Debug, Clone)]
struct Pattern {
    regex: Regex,
    labels: Labels,
    /// Whether it was written to check one field, and not to search a text.
    is_format: bool,
}

impl Patterns {
    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds others.
    pub fn add(&mut self, more: &Self) {
        for pattern in &more.0 {
            if !self.sources().any(|known| known == (pattern.regex.as_str(), &pattern.labels)) {
                self.0.push(pattern.clone());
            }
        }
    }

    /// Each as it was written, with its labels.
    pub fn sources(&self) -> impl Iterator<Item = (&str, &Labels)> {
        self.0.iter().map(|pattern| (pattern.regex.as_str(), &pattern.labels))
    }

    /// The labels of all that they match in a text.
    pub fn labels_in(&self, text: &str) -> Labels {
        self.find(text).map(|(_, labels)| labels).collect()
    }

    pub(crate) fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (Range<usize>, &'a Labels)> {
        self.0.iter().flat_map(move |pattern| {
            let found = pattern.regex.find_iter(text).filter(|found| !found.is_empty());
            let counts = move |found: &regex::Match<'_>| !pattern.is_format || is_an_id(text, found);
            found.filter(counts).map(move |found| (found.range(), &pattern.labels))
        })
    }

    /// Leaves out those that need look-around or back-references, which no search in linear time has.
    pub(crate) fn of_formats(formats: Vec<(String, Labels)>) -> Self {
        let compile = |(source, labels): (String, Labels)| {
            let regex = Regex::new(source.strip_prefix('^')?.strip_suffix('$')?).ok()?;
            Some(Pattern { regex, labels, is_format: true })
        };
        Self(formats.into_iter().filter_map(compile).collect())
    }

    fn read(written: BTreeMap<String, Sources>) -> Result<Self> {
        let mut patterns = Vec::new();
        for (label, Sources(sources)) in written {
            let labels = Labels::new([label])?;
            for source in sources {
                if source.contains(char::is_control) {
                    return Err(Code::InvalidInput.because(format_args!(
                        "the pattern {source:?} has a control character; write it in single quotes, which keep \\b"
                    )));
                }
                if source.starts_with('^') && source.ends_with('$') {
                    return Err(Code::InvalidInput.because(format_args!(
                        "the pattern {source:?} would find nothing inside a sentence; write \\b for ^ and $"
                    )));
                }
                let regex = Regex::new(&source).map_err(|error| Code::InvalidInput.because(error))?;
                patterns.push(Pattern { regex, labels: labels.clone(), is_format: false });
            }
        }
        Ok(Self(patterns))
    }
}

fn is_an_id(text: &str, found: &regex::Match<'_>) -> bool {
    let value = found.as_str();
    stands_alone(text, &found.range())
        && value.chars().filter(char::is_ascii_digit).count() >= FEWEST_DIGITS
        && !DATE.as_ref().is_some_and(|date| date.is_match(value))
}

#[derive(Deserialize)]
struct Sources(#[serde(deserialize_with = "one_or_many")] Vec<String>);

/// As a policy file has them: by label.
impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(BTreeMap::deserialize(deserializer)?).map_err(|error| de::Error::custom(error.message()))
    }
}
