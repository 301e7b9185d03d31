//! Values as people paste them: from a chat, a mail, a web page or a list in JSON.

use std::borrow::Cow;

use data_encoding::BASE64URL_NOPAD;

/// The value without the spaces, quotes, angle brackets and commas around it, or a `#fragment`.
pub fn bare(text: &str) -> &str {
    let is_wrapping = |c| is_blank(c) || "\"'`<>,“”„‘’‚«»‹›".contains(c);
    text.split_once('#').map_or(text, |(value, _)| value).trim_matches(is_wrapping)
}

/// The same, and whole again if it was broken over lines. It is only for a value that has a fixed
/// length or a signature: two names that were joined could make a third.
pub fn unbroken(text: &str) -> Cow<'_, str> {
    match bare(text) {
        broken if broken.contains(is_blank) => broken.replace(is_blank, "").into(),
        whole => whole.into(),
    }
}

/// The bytes that follow `prefix` in base64url, on any number of lines and with any text before them.
pub fn bytes_after(prefix: &str, text: &str) -> Option<Vec<u8>> {
    let whole = text.replace(is_blank, "");
    let mut parts =
        whole.split_once(prefix)?.1.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    BASE64URL_NOPAD.decode(parts.next()?.as_bytes()).ok()
}

/// White space, and the invisible marks that editors and chat programs put in.
pub(crate) fn is_blank(c: char) -> bool {
    c.is_whitespace()
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
        || matches!(c, '\u{2060}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}
