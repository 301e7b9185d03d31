//! Keeping the operator's secrets from callers, should the service repeat them.

use keryx_node::Result;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::style::encode;
use crate::{
    backend::Backend,
    openapi::catalog::{Source, same_name},
};

/// A header or a parameter with one of these in its name holds a credential.
const TELLING: [&str; 9] =
    ["auth", "cookie", "credential", "key", "pass", "secret", "session", "sig", "token"];
/// A shorter value would be found in ordinary text.
const SHORTEST: usize = 8;
const HIDDEN: &str = "[secret]";

pub(super) struct Secrets {
    credentials: Vec<String>,
    /// The other headers' values, such as a version or a tenant, which a true reply may have.
    others: Vec<String>,
}

impl Secrets {
    pub(super) fn new(backend: &Backend, sources: &[Source]) -> Result<Self> {
        let is_credential = |name: &str| {
            TELLING.iter().any(|word| name.to_lowercase().contains(word))
                || sources.iter().flat_map(|source| &source.keys).any(|key| same_name(key, name))
        };
        let mut credentials: Vec<String> = Vec::new();
        for (name, value) in backend.headers().filter(|(name, _)| is_credential(name)) {
            if name == "cookie" {
                credentials
                    .extend(value.split(';').filter_map(|pair| Some(pair.split_once('=')?.1.trim().into())));
            } else {
                credentials.extend(value.split_whitespace().last().map(String::from));
            }
        }
        if let Some(server) = backend.server_url()? {
            let written = server.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
            for ((name, value), pair) in server.query_pairs().zip(written) {
                if is_credential(&name) {
                    // A service may repeat it as it was sent, and may or may not take `+` for a space.
                    let raw = pair.split_once('=').map_or("", |(_, raw)| raw);
                    credentials.push(raw.to_owned());
                    credentials.push(percent_decode_str(raw).decode_utf8_lossy().into_owned());
                    credentials.push(value.into_owned());
                }
            }
        }
        credentials.retain(|secret| secret.len() >= SHORTEST);
        // As they stand in a link to the next page.
        let encoded: Vec<_> = credentials.iter().map(|secret| encode(secret)).collect();
        credentials.extend(encoded);
        // The longest first, as one may be a part of another.
        credentials.sort_by(|one, other| other.len().cmp(&one.len()).then_with(|| one.cmp(other)));
        credentials.dedup();
        Ok(Self { credentials, others: backend.secrets() })
    }

    pub(super) fn hide_in_reply(&self, reply: &mut Value) {
        hide(reply, &self.credentials);
    }

    /// For a reply that is not text, before it is encoded.
    pub(super) fn hide_in_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        let encodings: [fn(&str) -> Vec<u8>; 3] = [
            |text| text.as_bytes().to_vec(),
            |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        for secret in &self.credentials {
            for write in encodings {
                bytes = replace(&bytes, &write(secret), &write(HIDDEN));
            }
        }
        bytes
    }

    pub(super) fn hide_in_error(&self, content: &mut Value) {
        hide(content, &self.credentials);
        hide(content, &self.others);
    }
}

fn replace(mut rest: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(rest.len());
    while let Some(at) = rest.windows(old.len()).position(|window| window[0] == old[0] && window == old) {
        replaced.extend_from_slice(&rest[..at]);
        replaced.extend_from_slice(new);
        rest = &rest[at + old.len()..];
    }
    replaced.extend_from_slice(rest);
    replaced
}

fn hide(value: &mut Value, secrets: &[String]) {
    let has_one = |text: &str| secrets.iter().any(|secret| text.contains(secret.as_str()));
    let hidden = |text: &str| {
        secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret.as_str(), HIDDEN))
    };
    match value {
        Value::String(text) if has_one(text) => *text = hidden(text),
        Value::Number(number) if has_one(number.as_str()) => *value = Value::String(hidden(number.as_str())),
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, secrets)),
        Value::Object(fields) => {
            if fields.keys().any(|key| has_one(key)) {
                *fields =
                    std::mem::take(fields).into_iter().map(|(key, field)| (hidden(&key), field)).collect();
            }
            fields.values_mut().for_each(|field| hide(field, secrets));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_hidden_in_each_spelling_and_wherever_it_stands() {
        let mut backend = Backend::new("https://a.example/openapi.json");
        backend.server = Some("https://a.example/?&key=abc+def%2Fghi&token=12345678".into());
        let secrets = Secrets::new(&backend, &[]).unwrap();
        for spelling in ["abc+def%2Fghi", "abc+def/ghi", "abc def/ghi", "abc%2Bdef%2Fghi"] {
            let mut reply = json!({spelling: [spelling, 12_345_678, 1]});
            secrets.hide_in_reply(&mut reply);
            assert_eq!(reply, json!({"[secret]": [HIDDEN, HIDDEN, 1]}));
        }
        assert_eq!(secrets.hide_in_bytes(b"\xff12345678\xff12345678"), b"\xff[secret]\xff[secret]");
        let wide = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        assert_eq!(secrets.hide_in_bytes(&wide("12345678")), wide(HIDDEN));
    }
}
