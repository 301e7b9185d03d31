//! Whom the user knows, and putting the user's names for them into results.

use std::collections::BTreeMap;

use keryx_node::{Address, Result, nicknames};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Assistant,
    tool::{Effect, Tool},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Contacts {
    /// A part of the nickname to look for. Without it, all are listed.
    #[serde(default)]
    nickname: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Removal {
    /// The contact's nickname or DID.
    did: Address,
}

/// The nicknames that the assistant may see, by DID.
pub(super) struct Names(BTreeMap<String, String>);

pub(super) fn listing() -> Tool {
    let description = "Lists the agents that the user knows, by nickname. For a contact it also says whether it \
        may write to this agent, and which of this agent's skills it may call.";
    Tool::new("contacts", Effect::Reads, contacts, description)
}

pub(super) fn removal() -> Tool {
    let description = "Removes a contact, so that nothing of its gets in any more. Only a new invitation by the \
        user brings it back.";
    Tool::new("remove_contact", Effect::Destroys, remove, description)
}

impl Names {
    pub(super) async fn of(it: &Assistant) -> Result<Self> {
        if it.is_operator {
            let all = nicknames::read(it.node.home())?;
            return Ok(Self(all.iter().map(|(name, did)| (did.to_owned(), name.to_owned())).collect()));
        }
        let contacts = it.agent.contacts().await?.into_iter();
        Ok(Self(contacts.filter_map(|contact| Some((contact.did.to_string(), contact.nickname?))).collect()))
    }

    pub(super) fn get(&self, did: &str) -> Option<&str> {
        self.0.get(did).map(String::as_str)
    }

    /// An object as JSON, with the `nicknames` of the DIDs in it.
    pub(super) fn label(&self, object: impl Serialize) -> Value {
        let mut object = json!(object);
        let mut found = Map::new();
        self.collect(&object, &mut found);
        if let Some(fields) = object.as_object_mut()
            && !found.is_empty()
        {
            fields.insert("nicknames".into(), found.into());
        }
        object
    }

    fn collect(&self, value: &Value, found: &mut Map<String, Value>) {
        match value {
            Value::String(text) => found.extend(self.get(text).map(|name| (text.clone(), name.into()))),
            Value::Array(items) => items.iter().for_each(|item| self.collect(item, found)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    found.extend(self.get(key).map(|name| (key.clone(), name.into())));
                    self.collect(field, found);
                }
            }
            _ => {}
        }
    }
}

async fn contacts(it: Assistant, input: Contacts) -> Result<Value> {
    let mut all: Vec<_> = it.agent.contacts().await?.iter().map(|contact| json!(contact)).collect();
    if it.is_operator {
        for (nickname, did) in nicknames::read(it.node.home())?.iter() {
            if !all.iter().any(|known| known["nickname"] == nickname && known["did"] == did) {
                all.push(json!({"nickname": nickname, "did": did}));
            }
        }
    }
    let part = input.nickname.to_lowercase();
    all.retain(|known| known["nickname"].as_str().unwrap_or_default().to_lowercase().contains(&part));
    Ok(all.into())
}

async fn remove(it: Assistant, input: Removal) -> Result<Value> {
    let did = it.key_of(&input.did).await?;
    it.agent.remove_contact(did).await?;
    Ok(json!({"removed": did}))
}
