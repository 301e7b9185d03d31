//! The `contextId`s of an A2A server's callers. The server may keep a context's history for ever, so
//! whose it is must follow from its id, and not from a row that expires.
//!
//! An id that the server chose is given to the caller with a tag, which is good for that caller alone.
//! Any other id is the caller's own choice, and the server gets one that is derived from both.

use std::collections::HashMap;

use keryx_node::{Did, Result, bridge::Storage};
use serde_json::Value;

use super::{index::KEPT, task::derived_id};
use crate::http::{is_secret, new_secret};

const SECRETS: &str = "a2a.secrets";
const SECRET: &str = "contexts";
/// What callers have called the contexts that they chose. Without its row, one is shown with a tag.
const CHOSEN: &str = "a2a.chosen-contexts";
/// The owners that `keryx 1` recorded. It passed ids on as they were, so those stay as they are.
const EARLIER_OWNERS: &str = "a2a.context-owners";
const MARK: &str = ".keryx-";
/// The fields of a result that lead to a `contextId`.
const HOLDERS: [&str; 7] =
    ["task", "tasks", "message", "status", "history", "statusUpdate", "artifactUpdate"];

/// One caller's contexts.
#[derive(Clone)]
pub(super) struct Contexts {
    secret: String,
    caller: Did,
    storage: Storage,
}

/// The agent's secret for tags and derived ids. `storage` must be charged to no caller.
pub(super) async fn secret(storage: &Storage) -> Result<String> {
    let read_or_make = storage.write(|rows| {
        if let Some(secret) = rows.get(SECRETS, SECRET)? {
            return Ok(secret);
        }
        // No more of these are made, and nothing else says whose their contexts are.
        rows.keep_for_good(EARLIER_OWNERS)?;
        let secret = new_secret();
        rows.put(SECRETS, SECRET, None, secret.clone())?;
        Ok(secret)
    });
    read_or_make.await
}

impl Contexts {
    pub(super) fn new(secret: String, caller: Did, storage: Storage) -> Self {
        Self { secret, caller, storage }
    }

    /// The server's id for the context that the caller calls `id`.
    pub(super) async fn inward(&self, id: &str) -> Result<String> {
        if let Some((bare, tag)) = id.rsplit_once(MARK)
            && is_secret(tag, &self.tag(bare))
        {
            return Ok(bare.into());
        }
        if self.earlier_owner(id).await? == Some(self.caller) {
            return Ok(id.into());
        }
        Ok(self.derive(id))
    }

    /// As [`Contexts::inward`], for a message. Its results will have the caller's own id.
    pub(super) async fn enter(&self, id: &str) -> Result<String> {
        let theirs = self.inward(id).await?;
        if theirs == self.derive(id) {
            self.storage.put(CHOSEN, &self.key(&theirs), Some(KEPT), id.to_owned()).await?;
        }
        Ok(theirs)
    }

    /// Replaces the server's ids in a result with the caller's.
    pub(super) async fn outward(&self, result: &mut Value) -> Result<()> {
        let mut ids = Vec::new();
        collect_ids(result, &mut ids);
        let mut names: HashMap<String, String> = HashMap::new();
        for id in ids {
            let name = match names.get(id.as_str()) {
                Some(name) => name.clone(),
                None => self.name(id).await?,
            };
            names.insert(std::mem::replace(id, name.clone()), name);
        }
        Ok(())
    }

    pub(super) async fn earlier_owner(&self, id: &str) -> Result<Option<Did>> {
        self.storage.get(EARLIER_OWNERS, id).await
    }

    /// The caller's id for the context that the server calls `id`.
    async fn name(&self, id: &str) -> Result<String> {
        if let Some(chosen) = self.storage.get::<String>(CHOSEN, &self.key(id)).await? {
            return Ok(chosen);
        }
        if self.earlier_owner(id).await? == Some(self.caller) {
            return Ok(id.into());
        }
        Ok(format!("{id}{MARK}{}", self.tag(id)))
    }

    fn tag(&self, id: &str) -> String {
        derived_id(&["tag", &self.secret, &self.caller.to_string(), id])
    }

    /// It has the form of a random UUID, as some servers take no other.
    fn derive(&self, id: &str) -> String {
        let hex = derived_id(&["context", &self.secret, &self.caller.to_string(), id]);
        format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }

    fn key(&self, id: &str) -> String {
        format!("{} {id}", self.caller)
    }
}

fn collect_ids<'a>(value: &'a mut Value, ids: &mut Vec<&'a mut String>) {
    match value {
        Value::Array(items) => {
            for item in items {
                collect_ids(item, ids);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                if HOLDERS.contains(&name.as_str()) {
                    collect_ids(field, ids);
                } else if let Value::String(id) = field
                    && name == "contextId"
                    && !id.is_empty()
                {
                    ids.push(id);
                }
            }
        }
        _ => {}
    }
}
