//! Who is given a Protocol Document. One that an agent serves goes to the callers that may use it, and
//! is public if anyone may. One that an agent has named in a call goes to the agent that it called.

use std::{collections::HashSet, sync::Arc};

use futures::{StreamExt, stream};
use keryx_identity::{Did, Hash};
use keryx_messaging::{
    Callee, Code, Result, outbox,
    store::{Read, Txn},
};
use keryx_meta_protocol::Document;
use libp2p::PeerId;

use crate::{
    agent::Profile,
    core::Core,
    link::{Caller, wire::Response},
    policy::{Act, Visit},
    store::tables::{DOCUMENTS, Json, LENT, LESSONS},
    trust::{Claims, Principal},
};

/// Agents whose nodes are looked up at once.
const AT_ONCE: usize = 4;

/// Answers a node that asks for a document. `callers` are the channels that it has open here.
pub(crate) async fn give(
    core: &Arc<Core>,
    node: PeerId,
    callers: Vec<Caller>,
    hash: Hash,
) -> Result<Response> {
    if let Some(text) = core.store.read(move |db| DOCUMENTS.get(db, &hash)).await?
        && (is_public(core, hash).await?
            || is_for_a_caller(core, callers, hash).await?
            || is_lent(core, node, hash).await?)
    {
        return Ok(Response::Document(text));
    }
    // The same whether or not it has it.
    Err(Code::NotFound.because("this node does not offer that document"))
}

pub(super) async fn is_public(core: &Core, hash: Hash) -> Result<bool> {
    Ok(!public(core, vec![hash]).await?.is_empty())
}

/// Those of `hashes` that an agent serves to anyone.
pub(super) async fn public(core: &Core, hashes: Vec<Hash>) -> Result<HashSet<Hash>> {
    let serving = core.agents.all().into_iter().filter(|agent| agent.is_serving());
    let mut open: Vec<_> = serving.map(|agent| (agent.did, agent.profile())).collect();
    open.retain(|(_, profile)| profile.policy.is_open());
    // No key has these bytes, so no rule names it.
    let stranger = Claims::none(Did::from_bytes([0; 32])).bare();
    let read = move |db: &dyn Read| {
        let mut public = HashSet::new();
        for hash in hashes {
            for (did, profile) in &open {
                if serves(db, *did, profile, &stranger, hash)? {
                    public.insert(hash);
                    break;
                }
            }
        }
        Ok(public)
    };
    core.store.read(read).await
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

async fn is_for_a_caller(core: &Arc<Core>, callers: Vec<Caller>, hash: Hash) -> Result<bool> {
    for caller in callers {
        let claims = caller.claims.lock().clone();
        let Ok(visit) = Visit::open(core, &caller.agent, claims, caller.path).await else { continue };
        let did = caller.agent.did;
        let profile = caller.agent.profile();
        if core.store.read(move |db| serves(db, did, &profile, &visit.caller, hash)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn is_lent(core: &Arc<Core>, node: PeerId, hash: Hash) -> Result<bool> {
    let rows = core.store.read(move |db| LENT.list(db, &hash, &(), usize::MAX)).await?;
    let lives_there = |((_, borrower), _)| async move {
        let Ok(borrower) = core.standings.newest(borrower) else { return false };
        core.resolver.resolve(core, borrower).await.is_ok_and(|known| known.home.id == node)
    };
    Ok(stream::iter(rows).map(lives_there).buffer_unordered(AT_ONCE).any(std::future::ready).await)
}

fn serves(db: &dyn Read, agent: Did, profile: &Profile, caller: &Principal, hash: Hash) -> Result<bool> {
    if !profile.policy.permits(caller, Act::Enter) {
        return Ok(false);
    }
    if profile.protocols.contains_key(&hash) {
        return Ok(profile.offers_protocol(caller, hash));
    }
    let mut imports = profile.added.values().flat_map(|protocol| &protocol.imports);
    Ok(imports.any(|import| import.hash() == hash)
        || LESSONS.get(db, &(agent, hash))?.is_some_and(|Json(lesson)| lesson.agreed))
}
