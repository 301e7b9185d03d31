//! Reading the lines of MCP's stdio transport.

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub(super) enum Line {
    Whole(Vec<u8>),
    /// The rest of it is still to be read.
    TooLong,
    End,
}

pub(super) async fn read(input: &mut (impl AsyncBufRead + Unpin), longest: usize) -> Line {
    let mut line = Vec::new();
    match input.take(longest as u64 + 1).read_until(b'\n', &mut line).await {
        Ok(0) | Err(_) => Line::End,
        Ok(length) if length > longest => Line::TooLong,
        Ok(_) => Line::Whole(line),
    }
}

/// With U+FFFD for a byte that is not UTF-8, and for half of a surrogate pair, as when a text was cut within an emoji.
pub(super) fn whole_characters(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut whole = String::with_capacity(line.len());
    let mut rest = &*line;
    while let Some(start) = rest.find('\\') {
        whole += &rest[..start];
        rest = &rest[start..];
        let (length, replacement) = match unit(rest) {
            Some(0xd800..=0xdbff) if matches!(unit(&rest[6..]), Some(0xdc00..=0xdfff)) => (12, None),
            Some(0xd800..=0xdfff) => (6, Some("\u{fffd}")),
            _ if rest.starts_with("\\\\") => (2, None),
            _ => (1, None),
        };
        whole += replacement.unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    whole + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_broken_characters_are_replaced() {
        let whole = r#""\ud83d\ude00 \\ud83d \u00e9 \é \u12" \"#;
        assert_eq!(whole_characters(whole.as_bytes()), whole);
        assert_eq!(whole_characters(br#"\ud83d \uDE00\ud83d\ud83d\ude00 \ud83d"#), "� ��\\ud83d\\ude00 �");
        assert_eq!(whole_characters(b"caf\xe9"), "caf�");
    }
}
