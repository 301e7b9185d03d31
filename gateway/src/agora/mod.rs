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
