//! Both sides of negotiating the Protocol Document for a typed skill, and remembering the result.

use std::{
    collections::HashMap,
    sync::{Arc, Weak, atomic::Ordering},
};

use hashlink::LruCache;
use keryx_identity::{Did, Hash};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{
    Document,
    negotiation::{Move, Negotiation, NegotiationError, Side, Status, call_typed, serve_typed},
};
use parking_lot::Mutex;

use super::fetch_card;
use crate::{
    agent::{AgentState, Profile, interface_of, list_names},
    core::Core,
    discovery::documents,
    link::{
        Caller, Session,
        wire::{Ask, Reply, unexpected},
    },
    store::tables::{AGREEMENTS, Agreement},
};

const CACHED: usize = 4096;
/// Negotiations that callers may leave half done; each holds a document.
const OPEN: usize = 128;

/// A peer and the hash of a skill's name.
type Subject = (Did, Hash);

/// One agent's negotiations and their results.
pub(crate) struct Agreements {
    cache: Mutex<LruCache<Subject, Agreement>>,
    /// Calls that need the same agreement wait for one negotiation.
    turns: Mutex<HashMap<Subject, Weak<tokio::sync::Mutex<()>>>>,
    responding: Mutex<LruCache<(Did, u64), Negotiation>>,
}

impl Default for Agreements {
    fn default() -> Self {
        Self {
            cache: Mutex::new(LruCache::new(CACHED)),
            turns: Mutex::default(),
            responding: Mutex::new(LruCache::new(OPEN)),
        }
    }
}

/// The agreement for calling a peer's skill, and whether it took a negotiation just now.
/// `failed` is a protocol that the peer has stopped serving.
pub(super) async fn agreement(
    core: &Arc<Core>,
    agent: &AgentState,
    session: &Session,
    (peer, skill): (Did, &str),
    failed: Option<Hash>,
) -> Result<(Agreement, bool)> {
    let subject = (peer, Hash::of(skill.as_bytes()));
    let usable = |agreement: &Agreement| Some(agreement.protocol) != failed;
    let cached = || agent.agreements.cache.lock().get(&subject).copied().filter(usable);
    if let Some(agreement) = cached() {
        return Ok((agreement, false));
    }
    Box::pin(async {
        let turn = agent.agreements.turn(subject);
        let _turn = turn.lock().await;
        let key = (agent.did, subject.0, subject.1);
        let known = match cached() {
            None => core.store.read(move |db| AGREEMENTS.get(db, &key)).await?.filter(usable),
            cached => cached,
        };
        let agreement = match known {
            Some(agreement) => agreement,
            None => {
                let (document, idempotent) = initiate(core, session, peer, skill).await?;
                let agreement = Agreement { protocol: document.hash(), idempotent };
                documents::keep(core, &document, move |txn| AGREEMENTS.put(txn, &key, &agreement)).await?;
                agreed(core, agent, peer, &document);
                agreement
            }
        };
        agent.agreements.cache.lock().insert(subject, agreement);
        Ok((agreement, known.is_none()))
    })
    .await
}

async fn initiate(core: &Core, session: &Session, peer: Did, skill: &str) -> Result<(Arc<Document>, bool)> {
    let card = fetch_card(session, peer).await?;
    let Some(listed) = card.skills.iter().find(|listed| listed.name == skill) else {
        let names = list_names(card.skills.iter().map(|skill| skill.name.as_str()));
        return Err(
            Code::NotFound.because(format_args!("the agent has no skill {skill:?}; its skills: {names}"))
        );
    };
    let proposal = interface_of(listed)?.render().map_err(documents::invalid)?;
    let (id, mut negotiation) = (rand::random(), Negotiation::new(core.config.limits.negotiation_rounds));
    let mut ours = Move::Propose(proposal.text().as_bytes().into());
    loop {
        negotiation.apply(Side::Initiator, &ours).map_err(broke_rules)?;
        match session.ask(&Ask::Negotiate(id, ours)).await? {
            Reply::Move(theirs) => drop(negotiation.apply(Side::Responder, &theirs).map_err(broke_rules)?),
            Reply::Done if !matches!(negotiation.status(), Status::Turn(_)) => {}
            _ => return Err(unexpected()),
        }
        ours = match (negotiation.status(), negotiation.table()) {
            // What the card promised holds only for the document that the card described.
            (Status::Agreed(document), _) => {
                return Ok((document.clone(), listed.idempotent && **document == proposal));
            }
            (Status::Failed(reason), _) => {
                return Err(Code::NotUnderstood.because(format_args!("no protocol was agreed: {reason}")));
            }
            (Status::Turn(_), table) => call_typed(table.ok_or_else(unexpected)?, skill),
        };
    }
}

/// Applies a caller's move, and answers it.
pub(crate) async fn respond(
    core: &Arc<Core>,
    caller: &Caller,
    profile: &Profile,
    id: u64,
    theirs: Move,
) -> Result<Reply> {
    let responding = &caller.agent.agreements.responding;
    let open = responding.lock().remove(&(caller.did, id));
    let mut negotiation = match (open, &theirs) {
        (Some(open), _) => open,
        (None, Move::Propose(_)) => Negotiation::new(core.config.limits.negotiation_rounds),
        (None, _) => return Err(Code::Overloaded.because("the agent no longer has this negotiation open")),
    };
    negotiation.apply(Side::Initiator, &theirs).map_err(broke_rules)?;
    let mut reply = Reply::Done;
    if let (Status::Turn(_), Some(table)) = (negotiation.status(), negotiation.table()) {
        let served = profile.routine(&table.hash()).is_ok();
        let ours = serve_typed(
            table,
            served,
            profile.skills.get(table.name()).map(|skill| &skill.protocol.document),
        );
        negotiation.apply(Side::Responder, &ours).map_err(broke_rules)?;
        reply = Reply::Move(ours);
    }
    match negotiation.status() {
        Status::Turn(_) => drop(responding.lock().insert((caller.did, id), negotiation)),
        Status::Agreed(document) => {
            documents::keep(core, document, |_| ()).await?;
            agreed(core, &caller.agent, caller.did, document);
        }
        Status::Failed(_) => {}
    }
    Ok(reply)
}

impl Agreements {
    fn turn(&self, subject: Subject) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&subject).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(subject, Arc::downgrade(&turn));
        turn
    }
}

fn agreed(core: &Core, agent: &AgentState, peer: Did, document: &Document) {
    core.negotiations.fetch_add(1, Ordering::Relaxed);
    tracing::info!(agent = agent.name, %peer, protocol = %document.hash(), name = ?document.name(), "negotiated a protocol");
}

fn broke_rules(error: NegotiationError) -> Error {
    Code::NotUnderstood.because(format_args!("the negotiation failed: {error}"))
}
