//! Mending the lines of MCP's stdio transport. rmcp drops one that it cannot read, and its request would wait for ever.

use std::io::{self, Cursor};

use futures::{StreamExt, stream};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio_util::io::StreamReader;

use crate::tunnel::{Fault, INTERNAL};

#[derive(Deserialize)]
struct Head {
    id: Option<Value>,
    method: Option<IgnoredAny>,
}

/// Gives each line to `mend`. One that is longer than `longest` passes as it is, for rmcp to refuse.
pub(super) fn mended(
    input: impl AsyncRead + Send + Unpin + 'static,
    longest: usize,
    mend: fn(&[u8]) -> String,
) -> impl AsyncRead + Send + Unpin {
    let pieces =
        stream::try_unfold((BufReader::new(input), true), move |(mut input, begins_a_line)| async move {
            let mut piece = Vec::new();
            if (&mut input).take(longest as u64 + 1).read_until(b'\n', &mut piece).await? == 0 {
                return io::Result::Ok(None);
            }
            let ends_a_line = piece.ends_with(b"\n");
            if begins_a_line && ends_a_line {
                piece = mend(&piece).into_bytes();
            }
            Ok(Some((Cursor::new(piece), (input, ends_a_line))))
        });
    StreamReader::new(pieces.boxed())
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

/// A server's line. A reply loses any log text before it, and one that is not JSON becomes an error for its request.
pub(super) fn from_a_server(line: &[u8]) -> String {
    let line = whole_characters(line);
    if serde_json::from_str::<IgnoredAny>(&line).is_ok() {
        return line;
    }
    let id_of = |text: &str| serde_json::from_str::<Head>(text).ok().filter(|head| head.method.is_none())?.id;
    let Some(reply) = line.find("{\"").map(|start| &line[start..]) else { return line };
    if id_of(reply).is_some() {
        return reply.into();
    }
    // Python's `json` writes these.
    let Some(id) = id_of(&reply.replace("NaN", "0").replace("Infinity", "0")) else { return line };
    let error =
        Fault::new(INTERNAL, "the MCP server's answer has NaN or Infinity, which JSON does not allow");
    format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "error": error}))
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

    #[test]
    fn a_logged_request_is_not_taken_for_a_reply() {
        let logged = "got {\"id\": 1, \"method\": \"ping\"}\n";
        assert_eq!(from_a_server(logged.as_bytes()), logged);
    }

    #[tokio::test]
    async fn a_line_over_the_limit_passes_unchanged() {
        let mut read = Vec::new();
        mended(&b"a\xe9\nlong \xe9 line \xe9\nb\xe9\n"[..], 4, whole_characters)
            .read_to_end(&mut read)
            .await
            .unwrap();
        assert_eq!(read, ["a�\n".as_bytes(), b"long \xe9 line \xe9\n", "b�\n".as_bytes()].concat());
    }
}
