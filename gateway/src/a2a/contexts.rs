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

#[cfg(test)]
mod tests {
    use keryx_identity::AgentKey;
    use serde_json::json;

    use super::*;
    use crate::testing::OfflineNode;

    async fn contexts(offline: &OfflineNode, caller: u8) -> Contexts {
        let storage = offline.node.default_agent().storage();
        Contexts::new(secret(&storage).await.unwrap(), AgentKey::from_seed(&[caller; 32]).did(), storage)
    }

    async fn shown(contexts: &Contexts, server_id: &str) -> String {
        let mut result = json!({"task": {"contextId": server_id}});
        contexts.outward(&mut result).await.unwrap();
        result["task"]["contextId"].as_str().unwrap().into()
    }

    #[tokio::test]
    async fn an_id_that_the_server_chose_is_good_for_its_caller_alone() {
        let offline = OfflineNode::start().await;
        let ann = contexts(&offline, 1).await;
        let bob = contexts(&offline, 2).await;
        let tagged = shown(&ann, "ctx").await;
        assert!(tagged.starts_with("ctx.keryx-"));
        assert_eq!(ann.inward(&tagged).await.unwrap(), "ctx");
        assert_eq!(contexts(&offline, 1).await.inward(&tagged).await.unwrap(), "ctx", "the secret is kept");

        assert_ne!(bob.inward(&tagged).await.unwrap(), "ctx");
        assert_ne!(bob.inward("ctx").await.unwrap(), "ctx");
        assert_ne!(ann.inward(&tagged.replace("ctx", "other")).await.unwrap(), "other");
    }

    #[tokio::test]
    async fn callers_that_choose_one_id_get_separate_contexts() {
        let offline = OfflineNode::start().await;
        let ann = contexts(&offline, 1).await;
        let bob = contexts(&offline, 2).await;
        let server_id = ann.enter("chat").await.unwrap();
        assert_eq!(ann.enter("chat").await.unwrap(), server_id);
        assert_ne!(bob.enter("chat").await.unwrap(), server_id);
        assert_eq!(shown(&ann, &server_id).await, "chat");

        // RFC 9562: five groups, with version 4 and the variant bits 10.
        let groups: Vec<_> = server_id.split('-').collect();
        assert_eq!(groups.iter().map(|group| group.len()).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
        assert!(groups[2].starts_with('4') && groups[3].starts_with('8'));
    }

    #[tokio::test]
    async fn a_context_with_a_recorded_owner_keeps_its_id_for_that_owner() {
        let offline = OfflineNode::start().await;
        let ann = contexts(&offline, 1).await;
        ann.storage.put(EARLIER_OWNERS, "old", None, ann.caller).await.unwrap();
        assert_eq!(ann.inward("old").await.unwrap(), "old");
        assert_eq!(shown(&ann, "old").await, "old");
        assert_ne!(contexts(&offline, 2).await.inward("old").await.unwrap(), "old");
    }

    #[tokio::test]
    async fn ids_are_replaced_in_the_protocols_fields_and_not_in_data() {
        let offline = OfflineNode::start().await;
        let ann = contexts(&offline, 1).await;
        let result = |id: &str| {
            let data = json!({"contextId": "ctx"});
            let message = json!({"contextId": id, "metadata": data, "parts": [{"data": data}]});
            json!({"tasks": [{"contextId": id, "status": {"message": message}, "history": [message, {"contextId": ""}]}]})
        };
        let mut converted = result("ctx");
        ann.outward(&mut converted).await.unwrap();
        assert_eq!(converted, result(&shown(&ann, "ctx").await));
    }
}
