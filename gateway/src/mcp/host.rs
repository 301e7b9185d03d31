//! What a request through the tunnel says of the host that made it.

use serde_json::{Value, json};

use super::rpc::{self, CAPABILITIES, LOG_LEVEL};

const HOST: &str = "keryx/host";

/// A node of `keryx 1` names no host, and takes only progress and the outcome.
#[derive(Clone, Default)]
pub(super) struct Host {
    /// Whether it began with `initialize`.
    pub(super) is_legacy: bool,
    /// Tells apart the hosts of one caller, where that can be done.
    pub(super) id: Option<String>,
    pub(super) capabilities: Value,
    pub(super) log_level: Option<String>,
}

impl Host {
    pub(super) fn of(params: &Value) -> Option<Self> {
        let meta = &params["_meta"];
        let host = meta.get(HOST)?;
        Some(Self {
            is_legacy: host["legacy"] == true,
            id: host["id"].as_str().map(Into::into),
            capabilities: meta[CAPABILITIES].clone(),
            log_level: meta[LOG_LEVEL].as_str().map(Into::into),
        })
    }

    pub(super) fn put_in(&self, params: &mut Value) {
        let meta = rpc::meta(params);
        meta[HOST] = json!({"legacy": self.is_legacy, "id": self.id});
        meta[CAPABILITIES] = if self.has_capabilities() { self.capabilities.clone() } else { json!({}) };
        if let Some(level) = &self.log_level {
            meta[LOG_LEVEL] = level.as_str().into();
        }
    }

    pub(super) fn has_capabilities(&self) -> bool {
        self.capabilities.as_object().is_some_and(|capabilities| !capabilities.is_empty())
    }
}
