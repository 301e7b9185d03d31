//! Who is given a Protocol Document. One that an agent serves goes to the callers that may use it, and
//! is public if anyone may. One that an agent has named in a call goes to the agent that it called.

use std::{collections::HashSet, sync::Arc};

use keryx_identity::{Did, Hash};
use keryx_messaging::{
    Callee, Result, outbox,
    store::{Read, Table, Txn},
};
use keryx_meta_protocol::Document;
use keryx_policy::{Act, Principal};

use super::documents::{DOCUMENTS, Documents};
use crate::agents::{AgentState, Profile};

/// By document, the agents that have been called under it, whose nodes may fetch it.
pub(crate) const LENT: Table<(Hash, Did), bool> = Table::of_node(0x77);

/// Whether an agent has agreed on a caller's document.
pub(crate) type IsAgreed = fn(&dyn Read, Did, Hash) -> Result<bool>;

impl Documents {
    pub(crate) async fn is_public(&self, hash: Hash) -> Result<bool> {
        Ok(!self.public(vec![hash]).await?.is_empty())
    }

    /// Whether an agent serves a document to this caller.
    pub(crate) async fn is_offered_to(
        &self,
        agent: &AgentState,
        caller: Arc<Principal>,
        hash: Hash,
    ) -> Result<bool> {
        let did = agent.did;
        let profile = agent.profile();
        let is_agreed = self.is_agreed;
        self.store.read(move |db| serves(&profile, &caller, hash, || is_agreed(db, did, hash))).await
    }

    /// Those of `hashes` that an agent serves to anyone.
    pub(super) async fn public(&self, hashes: Vec<Hash>) -> Result<HashSet<Hash>> {
        let serving = self.agents.all().into_iter().filter(|agent| agent.is_serving());
        let mut open: Vec<_> = serving.map(|agent| (agent.did, agent.profile())).collect();
        open.retain(|(_, profile)| profile.access().is_open());
        let stranger = Principal::stranger();
        let is_agreed = self.is_agreed;
        let read = move |db: &dyn Read| {
            let mut public = HashSet::new();
            for hash in hashes {
                for (did, profile) in &open {
                    if serves(profile, &stranger, hash, || is_agreed(db, *did, hash))? {
                        public.insert(hash);
                        break;
                    }
                }
            }
            Ok(public)
        };
        self.store.read(read).await
    }
}

/// Lets the node of the agent `to` fetch a document and all that it imports.
pub(crate) fn lend(txn: &mut Txn<'_>, hash: Hash, to: Did) -> Result<()> {
    let mut wanted = vec![hash];
    let mut seen = HashSet::new();
    while let Some(hash) = wanted.pop() {
        if seen.insert(hash)
            && let Some(text) = DOCUMENTS.get(txn, &hash)?
        {
            LENT.put(txn, &(hash, to), &true);
            wanted.extend(Document::parse(&text).iter().flat_map(Document::imports));
        }
    }
    Ok(())
}

/// Lends the documents of an agent's undelivered durable calls. Format 1 gave every document to anyone.
pub(crate) fn lend_queued(txn: &mut Txn<'_>, agent: Did) -> Result<()> {
    for (_, to) in outbox::waiting(txn, agent)? {
        let mut start = 0;
        while let (messages, next) = outbox::batch(txn, agent, to, start)?
            && !messages.is_empty()
        {
            for message in messages {
                if let Some(Callee::Protocol(hash)) = message.content.call {
                    lend(txn, hash, to)?;
                }
            }
            start = next;
        }
    }
    Ok(())
}

fn serves(
    profile: &Profile,
    caller: &Principal,
    hash: Hash,
    is_agreed: impl FnOnce() -> Result<bool>,
) -> Result<bool> {
    if !profile.access().permits(caller, Act::Enter) {
        return Ok(false);
    }
    if profile.protocols.contains_key(&hash) {
        return Ok(profile.offers_protocol(caller, hash));
    }
    let mut imports = profile.added.values().flat_map(|protocol| &protocol.imports);
    Ok(imports.any(|import| import.hash() == hash) || is_agreed()?)
}
