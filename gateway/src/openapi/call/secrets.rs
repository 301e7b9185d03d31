//! Keeping the operator's secrets from callers, should the service repeat them.

use keryx_node::Result;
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
        let mut credentials = Vec::new();
        for (name, value) in backend.headers().filter(|(name, _)| is_credential(name)) {
            if name == "cookie" {
                credentials
                    .extend(value.split(';').filter_map(|pair| Some(pair.split_once('=')?.1.trim().into())));
            } else {
                credentials.extend(value.split_whitespace().last().map(String::from));
            }
        }
        if let Some(server) = backend.server_url()? {
            let keys = server.query_pairs().filter(|(name, _)| is_credential(name));
            credentials.extend(keys.map(|(_, value)| value.into_owned()));
        }
        credentials.retain(|secret| secret.len() >= SHORTEST);
        // As they stand in a link to the next page.
        let encoded: Vec<_> = credentials.iter().map(|secret| encode(secret)).collect();
        credentials.extend(encoded);
        Ok(Self { credentials, others: backend.secrets() })
    }

    pub(super) fn hide_in_reply(&self, reply: &mut Value) {
        hide(reply, &self.credentials);
    }

    pub(super) fn hide_in_error(&self, content: &mut Value) {
        hide(content, &self.credentials);
        hide(content, &self.others);
    }
}

fn hide(value: &mut Value, secrets: &[String]) {
    match value {
        Value::String(text) => {
            for secret in secrets {
                if text.contains(secret) {
                    *text = text.replace(secret, HIDDEN);
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, secrets)),
        Value::Object(fields) => fields.values_mut().for_each(|field| hide(field, secrets)),
        _ => {}
    }
}
