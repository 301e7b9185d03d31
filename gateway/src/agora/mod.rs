//! Agora over HTTP, both ways. Its draft and its Python library differ, so this reads what either
//! writes.

mod client;
pub(crate) mod server;

pub(crate) use client::AgoraBridge;
use data_encoding::{BASE64, HEXLOWER_PERMISSIVE};
use keryx_node::Document;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub(crate) const KIND: &str = "agora";

type Sha1 = [u8; 20];

/// What the library leaves unescaped.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.').remove(b'-').remove(b'~').remove(b'/');

/// The draft writes a hash in hex, and the library in base64.
fn parse_hash(text: &str) -> Option<Sha1> {
    [HEXLOWER_PERMISSIVE, BASE64]
        .iter()
        .find_map(|encoding| encoding.decode(text.as_bytes()).ok()?.try_into().ok())
}

/// The one form that every implementation reads.
fn data_uri(document: &Document) -> String {
    format!("data:text/plain;charset=utf-8,{}", utf8_percent_encode(document.text(), ESCAPED))
}

fn read_data_uri(source: &str) -> Option<Vec<u8>> {
    let (header, data) = source.strip_prefix("data:")?.split_once(',')?;
    let bytes: Vec<u8> = percent_decode_str(data).collect();
    if header.ends_with(";base64") { BASE64.decode(&bytes).ok() } else { Some(bytes) }
}

#[cfg(test)]
mod tests {
    use keryx_node::parse_document;

    use super::*;

    /// The SHA-1 of "abc", from FIPS 180.
    const HEX: &str = "a9993e364706816aba3e25717850c26c9cd0d89d";
    const IN_BASE64: &str = "qZk+NkcGgWq6PiVxeFDCbJzQ2J0=";
    const TEXT: &str = "---\nname: Sum\ndescription: Adds a/b_c.\nmultiround: false\n---\n1+1 ≈ 2%\n";

    #[test]
    fn a_hash_is_read_in_hex_of_either_case_or_in_base64() {
        let hash = parse_hash(HEX).unwrap();
        assert_eq!(hash[..3], [0xa9, 0x99, 0x3e]);
        assert_eq!(parse_hash(&HEX.to_uppercase()), Some(hash));
        assert_eq!(parse_hash(IN_BASE64), Some(hash));
    }

    #[test]
    fn a_hash_of_another_length_is_refused() {
        for text in ["", &HEX[2..], &format!("{HEX}00"), &IN_BASE64[4..], "negotiation"] {
            assert_eq!(parse_hash(text), None, "{text}");
        }
    }

    #[test]
    fn a_documents_hash_and_data_uri_are_those_that_python_computes() {
        let document = parse_document(TEXT.as_bytes()).unwrap();
        // From `hashlib.sha1` and `urllib.parse.quote`.
        assert_eq!(parse_hash("2a754163c48bc869f710a6f568bc443e1cc348fe"), Some(document.sha1()));
        let uri = "data:text/plain;charset=utf-8,---%0Aname%3A%20Sum%0Adescription%3A%20Adds%20a/b_c.%0Amultiround%3A%20false%0A---%0A1%2B1%20%E2%89%88%202%25%0A";
        assert_eq!(data_uri(&document), uri);
        assert_eq!(read_data_uri(uri).unwrap(), TEXT.as_bytes());
    }

    #[test]
    fn a_data_uri_may_be_in_base64() {
        assert_eq!(read_data_uri("data:text/plain;base64,YSxi").unwrap(), b"a,b");
        assert_eq!(read_data_uri("data:;base64,YQ%3D%3D").unwrap(), b"a");
        assert_eq!(read_data_uri("data:;base64,?"), None);
        assert_eq!(read_data_uri("https://shop.example/a,b"), None);
    }
}
