//! The calling side of a negotiation, and remembering its result.

use std::sync::{Arc, atomic::Ordering};

use hashlink::LruCache;
use keryx_identity::{Did, Hash};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{
    Document,
    negotiation::{Move, Negotiation, Side, Status, call_typed},
};
use parking_lot::Mutex;

use super::{Choice, Seat, Turn};
use crate::{
    agent::{AgentState, interface_of, list_names},
    call::fetch_card,
    core::Core,
    discovery::documents,
    link::{
        Session,
        wire::{Ask, Reply, unexpected},
    },
    store::tables::{AGREEMENTS, Agreement, Standing},
    tasks::Turns,
};

const CACHED: usize = 4096;
/// Negotiations that callers may leave half done; each holds a document.
const OPEN: usize = 128;

/// A peer, and the hash of a skill's name or of a task.
type Subject = (Did, Hash);

/// One agent's negotiations and their results.
pub(crate) struct Agreements {
    skills: Mutex<LruCache<Subject, Agreement>>,
    pub(crate) tasks: Mutex<LruCache<Subject, Standing>>,
    /// Calls that need the same agreement wait for one negotiation.
    pub(crate) turns: Turns<Subject>,
    pub(super) responding: Mutex<LruCache<(Did, u64), Negotiation>>,
}

impl Default for Agreements {
    fn default() -> Self {
        Self {
            skills: Mutex::new(LruCache::new(CACHED)),
            tasks: Mutex::new(LruCache::new(CACHED)),
            turns: Turns::default(),
            responding: Mutex::new(LruCache::new(OPEN)),
        }
    }
}

impl Agreements {
    /// Keeps a caller's negotiation for its next move. The caller that has most open makes room.
    pub(super) fn keep_open(&self, caller: Did, id: u64, negotiation: Negotiation) {
        let mut open = self.responding.lock();
        if open.len() >= OPEN {
            let keys: Vec<(Did, u64)> = open.iter().map(|(key, _)| *key).collect();
            let held = |key: &&(Did, u64)| keys.iter().filter(|other| other.0 == key.0).count();
            if let Some(oldest) = keys.iter().rev().max_by_key(held) {
                open.remove(oldest);
            }
        }
        open.insert((caller, id), negotiation);
    }
}

/// The agreement for calling a peer's skill, and whether it took a negotiation just now.
/// `failed` is a protocol that the peer has stopped serving.
pub(crate) async fn on_skill(
    core: &Arc<Core>,
    agent: &AgentState,
    session: &Session,
    (peer, skill): (Did, &str),
    failed: Option<Hash>,
) -> Result<(Agreement, bool)> {
    let subject = (peer, Hash::of(skill.as_bytes()));
    let usable = |agreement: &Agreement| Some(agreement.protocol) != failed;
    let cached = || agent.agreements.skills.lock().get(&subject).copied().filter(usable);
    if let Some(agreement) = cached() {
        return Ok((agreement, false));
    }
    Box::pin(async {
        let _turn = agent.agreements.turns.of(subject).lock_owned().await;
        let key = (agent.did, subject.0, subject.1);
        let known = match cached() {
            None => core.store.read(move |db| AGREEMENTS.get(db, &key)).await?.filter(usable),
            cached => cached,
        };
        let agreement = match known {
            Some(agreement) => agreement,
            None => {
                let (document, idempotent) = propose_skill(core, session, peer, skill).await?;
                let agreement = Agreement { protocol: document.hash(), idempotent };
                documents::keep(core, &document, move |txn| AGREEMENTS.put(txn, &key, &agreement)).await?;
                agreed(core, agent, peer, &document);
                agreement
            }
        };
        agent.agreements.skills.lock().insert(subject, agreement);
        Ok((agreement, known.is_none()))
    })
    .await
}

async fn propose_skill(
    core: &Core,
    session: &Session,
    peer: Did,
    skill: &str,
) -> Result<(Arc<Document>, bool)> {
    let card = fetch_card(session, peer).await?;
    let Some(listed) = card.skills.iter().find(|listed| listed.name == skill) else {
        // The card has only what this caller may call. A node of `keryx 1` does not know the question.
        if let Err(error) = session.ask(&Ask::MayCall(skill.into())).await
            && (error.code() == Code::Refused || error.retry())
        {
            return Err(error);
        }
        let names = list_names(card.skills.iter().map(|skill| skill.name.as_str()));
        return Err(
            Code::NotFound.because(format_args!("the agent has no skill {skill:?}; its skills: {names}"))
        );
    };
    let proposal = interface_of(listed)?.render().map_err(documents::invalid)?;
    let document =
        propose(core, session, &proposal, |table, _| async move { Ok(call_typed(&table, skill)) }).await?;
    // What the card promised holds only for the document that the card described.
    let idempotent = listed.idempotent && *document == proposal;
    Ok((document, idempotent))
}

/// Negotiates to the end. `play` is given the document on the table and the negotiation so far.
/// The caller bounds the time, as the other side may be asking its model.
pub(crate) async fn propose<F: Future<Output = Result<Move>>>(
    core: &Core,
    session: &Session,
    proposal: &Document,
    play: impl Fn(Arc<Document>, Negotiation) -> F,
) -> Result<Arc<Document>> {
    let started = std::time::Instant::now();
    let outcome = take_turns(core, session, proposal, play).await;
    core.config
        .hooks
        .negotiated
        .iter()
        .for_each(|tell| tell(session.pair.1, outcome.is_ok(), started.elapsed()));
    outcome
}

async fn take_turns<F: Future<Output = Result<Move>>>(
    core: &Core,
    session: &Session,
    proposal: &Document,
    play: impl Fn(Arc<Document>, Negotiation) -> F,
) -> Result<Arc<Document>> {
    let (id, mut negotiation) = (rand::random(), Negotiation::new(core.config.limits.negotiation_rounds));
    let agent = core.agents.get(&session.pair.0).ok_or_else(crate::tasks::stopping)?;
    let seat = Seat { core, agent: &agent, peer: session.pair.1, id, side: Side::Initiator };
    let mut ours = Move::Propose(proposal.text().as_bytes().into());
    loop {
        seat.apply(&mut negotiation, Side::Initiator, &ours)?;
        // A move runs no skill, so a broken connection leaves nothing unknown.
        let safe = |error: Error| {
            if error.code() == Code::OutcomeUnknown {
                Code::Unreachable.because(error.message())
            } else {
                error
            }
        };
        match session
            .start(session.link.place().await?, &Ask::Negotiate(id, ours))
            .await?
            .next()
            .await
            .map_err(safe)?
            .0
        {
            Reply::Move(theirs) => seat.apply(&mut negotiation, Side::Responder, &theirs)?,
            Reply::Done if !matches!(negotiation.status(), Status::Turn(_)) => {}
            _ => return Err(unexpected()),
        }
        ours = match (negotiation.status(), negotiation.table()) {
            (Status::Agreed(document), _) => return Ok(document.clone()),
            (Status::Failed(reason), _) => {
                return Err(Code::NotUnderstood.because(format_args!("no protocol was agreed: {reason}")));
            }
            (Status::Turn(_), table) => {
                play(table.ok_or_else(unexpected)?.clone(), negotiation.clone()).await?
            }
        };
    }
}

/// The policy's move, unless it leaves that to the node.
pub(crate) async fn by_policy(
    core: &Core,
    side: super::Side,
    peer: Did,
    table: &Document,
    negotiation: &Negotiation,
) -> Option<Move> {
    let remarks = negotiation.remarks().to_vec();
    let turn = Turn { side, peer, protocol: table.hash(), document: table.text().into(), remarks };
    match core.config.policy.play(&turn).await {
        Choice::Usual => None,
        Choice::Ratify => Some(Move::Ratify(table.hash())),
        Choice::Revise(text) => Some(Move::Revise(text.into_bytes().into())),
        Choice::Clarify(text) => Some(Move::Clarify(text)),
        Choice::Reject(reason) => Some(Move::Reject(reason)),
    }
}

pub(crate) fn agreed(core: &Core, agent: &AgentState, peer: Did, document: &Document) {
    core.negotiations.fetch_add(1, Ordering::Relaxed);
    tracing::info!(agent = agent.name, %peer, protocol = %document.hash(), name = ?document.name(), "negotiated a protocol");
}
