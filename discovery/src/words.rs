//! The tokeniser. It is part of the protocol: every node must cut text into the same words.

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

/// Words past this many in one text are ignored, so a long text buys no more places in the index.
const MOST_WORDS: usize = 64;
const LONGEST_WORD: usize = 40;
/// Nearly every description has these, so the nodes closest to them would hold every agent.
const STOP_WORDS: &[&str] = &[
    "an", "and", "are", "as", "at", "be", "by", "for", "from", "in", "into", "is", "it", "its", "of", "on",
    "or", "that", "the", "this", "to", "with",
];

/// The distinct search words of a text, in order of first appearance.
///
/// Case, Latin accents and English plurals are folded. `camelCase` gives the whole and its parts.
/// Chinese and Japanese, which have no spaces, give each pair of characters.
pub fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for word in written(text, false).iter().filter_map(|word| fold(word)) {
        if !words.contains(&word) {
            words.push(word);
        }
        if words.len() == MOST_WORDS {
            break;
        }
    }
    words
}

/// Every word of a text, in its own case. With `cuts_capitals`, `PDFText` has parts too.
pub(crate) fn written(text: &str, cuts_capitals: bool) -> Vec<String> {
    let letters: Vec<char> = unaccented(text).collect();
    let runs =
        letters.split(|c| !is_in_word(*c)).flat_map(|run| run.chunk_by(|a, b| unspaced(*a) == unspaced(*b)));
    let pieces = runs.flat_map(|run| pieces(run, cuts_capitals));
    pieces.map(String::from_iter).collect()
}

/// A written word as the directory has it, unless it is a stop word.
pub(crate) fn fold(word: &str) -> Option<String> {
    singular(word.chars().take(LONGEST_WORD).flat_map(char::to_lowercase).collect())
}

/// A text without Latin, Greek and Cyrillic accents, and with ligatures and wide letters in their plain forms.
pub fn unaccented(text: &str) -> impl Iterator<Item = char> {
    text.nfkd().filter(|c| !('\u{300}'..='\u{36f}').contains(c)).nfc()
}

/// Whether a character is a letter, a digit, or a mark on one.
pub fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || is_combining_mark(c)
}

fn unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

fn pieces(run: &[char], cuts_capitals: bool) -> Vec<&[char]> {
    if run.first().is_some_and(|c| unspaced(*c)) {
        return run.windows(run.len().min(2)).collect();
    }
    let mut pieces = parts(run, cuts_capitals);
    if pieces.len() > 1 {
        pieces.insert(0, run);
    }
    pieces.retain(|piece| piece.len() > 1);
    pieces
}

/// Those of a word in camel case.
pub(crate) fn parts(run: &[char], cuts_capitals: bool) -> Vec<&[char]> {
    let starts_part = |at: &usize| {
        let is_word = run.get(at + 1..at + 3).is_some_and(|next| next.iter().all(|c| c.is_lowercase()));
        run[*at].is_uppercase()
            && (run[at - 1].is_lowercase() || (cuts_capitals && run[at - 1].is_uppercase() && is_word))
    };
    let edges: Vec<usize> =
        [0].into_iter().chain((1..run.len()).filter(starts_part)).chain([run.len()]).collect();
    edges.windows(2).map(|edge| &run[edge[0]..edge[1]]).collect()
}

/// Both sides fold alike, so a stem need not be a real word: "movie" and "movies" become "movy".
fn singular(mut word: String) -> Option<String> {
    if STOP_WORDS.contains(&word.as_str()) {
        return None;
    }
    if word.len() > 3 && word.ends_with('s') && !word.ends_with("ss") {
        word.pop();
    }
    if word.len() > 3 && word.ends_with("ie") {
        word.truncate(word.len() - 2);
        word.push('y');
    } else if ["sse", "xe", "che", "she"].iter().any(|ending| word.len() > 3 && word.ends_with(ending)) {
        word.pop();
    }
    Some(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_of_a_text_are_fixed() {
        assert_eq!(words("Counts the words in a text: count-words!"), ["count", "word", "text"]);
        assert_eq!(words("getWeather for GitHub"), ["getweather", "get", "weather", "github", "git", "hub"]);
        assert_eq!(words("潮位予報 api"), ["潮位", "位予", "予報", "api"]);
        assert_eq!(words("मौसम"), ["मौसम"]);
    }

    #[test]
    fn spellings_of_one_word_meet() {
        let pairs = [
            ("Marée", "maree"),
            ("Mare\u{301}e", "MARÉE"),
            ("cities", "city"),
            ("movies", "movie"),
            ("searches", "search"),
            ("caches", "cache"),
            ("addresses", "address"),
        ];
        for (a, b) in pairs {
            assert_eq!(words(a), words(b));
        }
    }

    #[test]
    fn a_long_text_gives_a_bounded_list() {
        let text: String = (0..1000).map(|n| format!("w{n} ")).collect();
        assert_eq!(words(&text).len(), MOST_WORDS);
    }
}
