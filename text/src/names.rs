//! Names, and lists of them in messages.

use keryx_messaging::{Code, Result};

/// An error lists this many skills.
const NAMES_LISTED: usize = 20;
/// A peer's text is cut here, as hundreds are kept.
const LONGEST_TEXT: usize = 512;

/// Names go into protocol ids, URLs and terminals, so they are kept plain.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if plain && name.len() <= 128 && name.starts_with(|c: char| c.is_alphanumeric() || c == '_') {
        return Ok(());
    }
    // Such a name looks right, so the rule would not help.
    let rule = if name.contains(|c| ('\u{300}'..='\u{36f}').contains(&c)) {
        "an accent is saved apart from its letter (NFD); type that letter again"
    } else {
        "use up to 128 letters, digits, '-', '_' and '.', and do not start with '-' or '.'"
    };
    let name: String = name.chars().take(140).collect();
    Err(Code::InvalidInput.because(format_args!("{name:?} cannot name {what}: {rule}")))
}

/// The first of some names, with commas between them.
pub fn list_names<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    match names.len() {
        0 => "none".into(),
        count => names
            .take(NAMES_LISTED)
            .chain((count > NAMES_LISTED).then_some("…"))
            .collect::<Vec<_>>()
            .join(", "),
    }
}

/// The one that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |word: &str| word.to_lowercase().replace('_', "-").chars().take(80).collect::<String>();
    let scored = known.map(|other| (strsim::jaro_winkler(&plain(word), &plain(other)), other));
    scored.filter(|(score, _)| *score > 0.8).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, other)| other)
}

/// The start of a peer's text, for a list that is kept in memory.
pub fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].into()
}
