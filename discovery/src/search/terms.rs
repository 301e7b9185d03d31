//! Text as ranking reads it. Unlike [`words`](crate::words), this is the searcher's own affair.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use rust_stemmers::{Algorithm, Stemmer};

use crate::words::{fold, parts, words, written};

/// Of a query.
const LONGEST_TEXT: usize = 2048;
/// Each costs a lookup, where the catalogue is not enough.
const MOST_LOOKUPS: usize = 8;
/// What a sentence has whatever it asks for. They count only in a query of nothing else, or in capitals, as in "CAN bus".
const FILLERS: &str = "able about above across after again all along also always am among another any anything around \
    because been before being below between both but can could did do does don down during each either even ever every \
    few give had has have he hello help her hey hi him his how if im just kindly know let like ll many may me might mine \
    more most much must my need never no nor not now off only other our out over own per please provide re really same \
    shall she should show so some someone something still such tell than thank thanks their them then there these they \
    those through too under until up upon us ve very via want was we well were what when where which while who whom \
    whose why will within without would you your";
/// Common in requests, and rare enough in descriptions that they would pass for telling words.
const VAGUE: &str = "assist best current detail find get good information look make new possible recommend specific \
    suggest use";
const VAGUE_WEIGHT: f32 = 0.3;
/// Names that are not made of letters, and how they are read.
const SYMBOLS: [(&str, &str); 5] =
    [("C++", "Cpp"), ("c++", "cpp"), ("C#", "Csharp"), ("c#", "csharp"), ("F#", "Fsharp")];
const ARABIC_ARTICLE: &str = "ال";

/// A sentence or some words to search for.
#[derive(Debug, Clone, Default)]
pub struct Query {
    text: String,
    /// By stem.
    pub(super) terms: Vec<Term>,
}

#[derive(Debug, Clone)]
pub(super) struct Term {
    pub(super) stem: Stem,
    pub(super) weight: f32,
    /// As the query has it, and where.
    pub(super) written: (usize, String),
}

/// The hash of a word's stem.
pub(super) type Stem = u32;

struct Word {
    written: String,
    folded: String,
    is_filler: bool,
}

/// The words of a text.
#[derive(Debug)]
pub(super) struct Terms {
    /// In order. A word that the text repeats is here twice, and no more.
    stems: Box<[Stem]>,
    /// Fillers aside.
    pub(super) distinct: u16,
    /// The same, with every repetition.
    pub(super) total: u16,
}

impl Query {
    /// Reads the first 2 KiB of a text.
    pub fn new(text: &str) -> Self {
        let text = text[..text.floor_char_boundary(LONGEST_TEXT)].trim();
        let mut words: Vec<_> = read(text).enumerate().collect();
        let is_shouted = !text.chars().any(char::is_lowercase);
        let tells =
            |word: &Word| !word.is_filler || (!is_shouted && !word.written.chars().any(char::is_lowercase));
        if words.iter().any(|(_, word)| tells(word)) {
            words.retain(|(_, word)| tells(word));
        }
        let vague: Vec<_> = read(VAGUE).map(|word| word.stem()).collect();
        let term = |(at, word): (usize, Word)| {
            let stem = word.stem();
            let weight = if vague.contains(&stem) { VAGUE_WEIGHT } else { 1.0 };
            Term { stem, weight, written: (at, word.written) }
        };
        let mut terms: Vec<_> = words.into_iter().map(term).collect();
        terms.sort_by_key(|term| term.stem);
        terms.dedup_by_key(|term| term.stem);
        Self { text: text.into(), terms }
    }

    /// What a model reads.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it has no word to search for.
    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    /// The words to look up in the directory. Of too many it takes the longest, which tend to be the rarest.
    pub fn lookups(&self) -> Vec<String> {
        let weight = |word: &String| {
            let mut terms = self
                .terms
                .iter()
                .filter(|term| fold(&term.written.1).is_some_and(|part| word.contains(&part)));
            terms.next().map(|term| term.weight)
        };
        let mut all: Vec<_> =
            words(&self.text).into_iter().filter_map(|word| Some((weight(&word)?, word))).collect();
        all.sort_by_key(|(weight, word)| (*weight < 1.0, std::cmp::Reverse(word.len())));
        all.into_iter().take(MOST_LOOKUPS).map(|(_, word)| word).collect()
    }
}

impl Terms {
    pub(super) fn of(text: &str) -> Self {
        let mut all: Vec<_> = read(text).map(|word| (word.stem(), word.is_filler)).collect();
        all.sort_unstable();
        let runs = || all.chunk_by(|a, b| a.0 == b.0);
        let count = |count: usize| count.try_into().unwrap_or(u16::MAX);
        Self {
            stems: runs().flat_map(|run| run.iter().take(2)).map(|(stem, _)| *stem).collect(),
            distinct: count(runs().filter(|run| !run[0].1).count()),
            total: count(all.iter().filter(|(_, is_filler)| !is_filler).count()),
        }
    }

    pub(super) fn stems(&self) -> &[Stem] {
        &self.stems
    }

    /// The index of each of the query's terms that it has, and how often it counts.
    pub(super) fn shared<'a>(&'a self, query: &'a Query) -> impl Iterator<Item = (usize, f32)> + 'a {
        self.stems.chunk_by(|a, b| a == b).filter_map(|run| {
            let index = query.terms.binary_search_by_key(&run[0], |term| term.stem).ok()?;
            Some((index, run.len() as f32))
        })
    }
}

impl Word {
    /// Of the folded word, so that all spellings which meet in the directory meet here.
    fn stem(&self) -> Stem {
        let is_cyrillic = self.folded.starts_with(|c| ('\u{400}'..='\u{4ff}').contains(&c));
        let stemmer = Stemmer::create(if is_cyrillic { Algorithm::Russian } else { Algorithm::English });
        let mut hasher = DefaultHasher::new();
        // It is no plural, and "new" is a vague word.
        if self.written.eq_ignore_ascii_case("news") {
            "news".hash(&mut hasher);
        } else {
            stemmer
                .stem(&self.folded.trim_start_matches(ARABIC_ARTICLE).replace('ß', "ss"))
                .hash(&mut hasher);
        }
        hasher.finish() as Stem
    }
}

fn read(text: &str) -> impl Iterator<Item = Word> {
    let spelled = SYMBOLS.iter().fold(text.to_owned(), |text, (name, spelled)| text.replace(name, spelled));
    written(&spelled, true).into_iter().flat_map(words_in)
}

fn words_in(written: String) -> Vec<Word> {
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| FILLERS.split_whitespace().collect());
    let letters: Vec<char> = written.chars().collect();
    let pieces = |length: usize, is_filler| {
        let piece = move |text: String| Word { folded: text.clone(), written: text, is_filler };
        letters.windows(length.min(letters.len())).map(String::from_iter).map(piece)
    };
    match letters.first() {
        // Korean joins particles to a word. Thai, Lao, Burmese and Khmer have no spaces.
        Some('\u{ac00}'..='\u{d7af}') => pieces(2, false).collect(),
        Some('\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}') => {
            pieces(3, false).collect()
        }
        // One Chinese character can be a word.
        Some('\u{3400}'..='\u{9fff}') if letters.len() > 1 => {
            pieces(2, false).chain(pieces(1, true)).collect()
        }
        _ => {
            let lower = written.to_lowercase();
            let folded = fold(&written);
            let is_filler = folded.is_none() || SET.contains(lower.as_str());
            let folded = folded.or_else(|| (!written.chars().any(char::is_lowercase)).then_some(lower));
            let name =
                SYMBOLS.iter().find(|(_, spelled)| *spelled == written).map(|(name, _)| (*name).to_owned());
            Vec::from_iter(folded.map(|folded| Word { folded, written: name.unwrap_or(written), is_filler }))
        }
    }
}

/// A name such as `getPDFText` or `air_quality` as words, which is how a model has learned them.
pub(super) fn spaced(name: &str) -> String {
    let letters: Vec<char> = name.chars().collect();
    let words = letters.split(|c| matches!(c, '_' | '-' | '.')).flat_map(|run| parts(run, true));
    words.map(String::from_iter).collect::<Vec<_>>().join(" ")
}
