//! The nonce that a server can ask a request to be signed with.

use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};

/// Far more than any server needs.
const LONGEST: usize = 512;

/// The nonce of a `DIDWba` challenge, if it can stand in a signature's parameters as it is.
pub(super) fn nonce(headers: &HeaderMap) -> Option<String> {
    let found = headers.get_all(WWW_AUTHENTICATE).iter().find_map(|field| in_field(field.to_str().ok()?))?;
    let is_plain = found.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte));
    (is_plain && (1..=LONGEST).contains(&found.len())).then_some(found)
}

/// A field lists challenges and their parameters alike with commas (RFC 9110, 11.6.1).
fn in_field(field: &str) -> Option<String> {
    let mut is_ours = false;
    for item in items(field) {
        let (before, value) = item.split_once('=').unwrap_or((item, ""));
        let words: Vec<_> = before.split_whitespace().collect();
        match words[..] {
            [scheme, _] => is_ours = scheme.eq_ignore_ascii_case("DIDWba"),
            [scheme] if value.is_empty() => is_ours = scheme.eq_ignore_ascii_case("DIDWba"),
            _ => {}
        }
        if is_ours && words.last().is_some_and(|name| name.eq_ignore_ascii_case("nonce")) {
            let value = value.trim();
            return Some(
                value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value).into(),
            );
        }
    }
    None
}

/// Splits at the commas that are not within quotes.
fn items(field: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    field.split(move |character| {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = is_quoted,
            '"' => is_quoted = !is_quoted,
            _ => {}
        }
        character == ',' && !is_quoted
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_nonce_of_anps_own_scheme_is_taken() {
        for (field, expected) in [
            (r#"DIDWba realm="a", error="invalid_nonce", nonce="x/9=""#, Some("x/9=")),
            ("didwba NONCE = abc", Some("abc")),
            (r#"Digest nonce="theirs", DIDWba error="a \", nonce=\"no", nonce="ours""#, Some("ours")),
            (r#"DIDWba realm="a", Digest realm="b", nonce="theirs""#, None),
            (r#"DIDWba error_description="a, nonce=no""#, None),
            (r#"DIDWba nonce="a\";keyid=\"b""#, None),
            (r#"DIDWba nonce="""#, None),
        ] {
            let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, field.parse().unwrap())]);
            assert_eq!(nonce(&headers).as_deref(), expected, "{field}");
        }
    }
}
