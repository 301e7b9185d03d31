//! Turning bytes into text. Only a byte order mark selects another encoding than UTF-8; nothing is guessed.

use std::{borrow::Cow, fmt::Display};

use encoding_rs::UTF_8;
use keryx_messaging::{Code, Result};

/// Why bytes are not text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NotText {
    /// They have no mark of UTF-16, but NUL bytes, as it has beside each ASCII character.
    #[error("it has NUL bytes, so it may be UTF-16 without a byte order mark")]
    UnmarkedUtf16,
    /// They are malformed, or in another encoding.
    #[error("it is not UTF-8 or UTF-16 text")]
    Malformed,
}

/// Reads UTF-8, or UTF-16 after a byte order mark. The mark is dropped, and UTF-8 is not copied.
pub fn to_text(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    let has_nul = text.contains('\0');
    if has_nul && encoding == UTF_8 {
        return Err(NotText::UnmarkedUtf16);
    }
    // UTF-32 can start with the mark of UTF-16, and then reads as text with NULs.
    if is_malformed || has_nul {
        return Err(NotText::Malformed);
    }
    Ok(text)
}

/// The text of a file that a person saved, with `\n` as its line ending. `name` says where it is from.
pub fn decode(bytes: Vec<u8>, name: impl Display) -> Result<String> {
    let text = to_text(&bytes)
        .map_err(|cause| Code::InvalidInput.because(format_args!("{name}: {cause}; save it as UTF-8")))?;
    // A tool may add a mark to a file that has one.
    let text = text.trim_start_matches('\u{feff}');
    // One line ending, so that a description has one Protocol Document wherever it was saved.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes].map(|order| text.encode_utf16().flat_map(order).collect())
    }

    #[test]
    fn every_way_of_saving_a_text_reads_the_same() {
        let plain = "name = \"marée\"\n";
        let marked = "\u{feff}name = \"marée\"\r\n";
        for bytes in [plain.into(), marked.into()].into_iter().chain(utf16(marked)) {
            assert_eq!(decode(bytes, "it").unwrap(), plain);
        }
    }

    #[test]
    fn utf16_without_a_mark_is_named_and_not_guessed() {
        for bytes in ["name = 1", "marée"].into_iter().flat_map(utf16) {
            assert_eq!(
                decode(bytes, "it").unwrap_err().message(),
                "it: it has NUL bytes, so it may be UTF-16 without a byte order mark; save it as UTF-8"
            );
        }
    }

    #[test]
    fn malformed_bytes_are_refused_and_not_replaced() {
        let cases: [(&str, &[u8]); 5] = [
            ("a code page", b"mar\xe9e"),
            ("a code page after a mark", b"\xef\xbb\xbfmar\xe9e"),
            ("UTF-32", b"\xff\xfe\0\0a\0\0\0"),
            ("half a unit", b"\xff\xfea\0b"),
            ("a lone surrogate", b"\xff\xfe\0\xd8a\0"),
        ];
        for (case, bytes) in cases {
            assert_eq!(to_text(bytes), Err(NotText::Malformed), "{case}");
        }
        assert_eq!(to_text("\u{fffd}".as_bytes()).unwrap(), "\u{fffd}");
    }
}
