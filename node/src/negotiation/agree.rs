//! The calling side of a negotiation, and remembering its result.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use hashlink::LruCache;
use keryx_identity::{Did, Hash};
use keryx_messaging::{Code, Error, Result, store::Table};
use keryx_meta_protocol::{
    Document,
    negotiation::{Move, Negotiation, Side, Status, call_typed},
};
use keryx_text::list_names;
use keryx_wire::{Ask, Reply, unexpected};
use minicbor::{Decode, Encode};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::{
    Negotiator,
    party::Party,
    policy::{self, Choice, Turn},
};
use crate::{
    agents::{AgentState, profile::interface_of},
    protocol,
    session::{Session, fetch_card},
    tasks::{self, KeyedLocks},
};

const CACHED: usize = 4096;
/// Negotiations that callers may leave half done; each holds a document.
const OPEN: usize = 128;
/// By local agent, peer, and the hash of a skill's name.
const AGREEMENTS: Table<(Did, Did, Hash), Agreement> = Table::inherited(0x43);

#[derive(Debug, Clone, Copy, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Agreement {
    #[n(0)]
    pub(crate) protocol: Hash,
    #[n(1)]
    pub(crate) idempotent: bool,
}

pub(crate) enum Found {
    Agreed(Agreement),
    Missing(Box<Missing>),
}

/// A skill on which nothing is agreed yet. Other calls of it wait until this is dropped.
pub(crate) struct Missing {
    /// The number for a negotiation that a first call makes.
    pub(crate) id: u64,
    pub(crate) skill: String,
    subject: Subject,
    _turn: OwnedMutexGuard<()>,
}

/// A peer, and the hash of a skill's name or of a task.
type Subject = (Did, Hash);

/// One agent's negotiations and their results.
pub(crate) struct Agreements {
    skills: Mutex<LruCache<Subject, Agreement>>,

    /// Calls that need the same agreement wait for one negotiation.
    pub(crate) turns: KeyedLocks<Subject>,
    pub(crate) responding: Mutex<LruCache<(Did, u64), Negotiation>>,
}

impl Default for Agreements {
    fn default() -> Self {
        Self {
            skills: Mutex::new(LruCache::new(CACHED)),

            turns: KeyedLocks::default(),
            responding: Mutex::new(LruCache::new(OPEN)),
        }
    }
}

impl Agreements {
    /// Keeps a caller's negotiation for its next move. The caller that has most open makes room.
    pub(crate) fn keep_open(&self, caller: Did, id: u64, negotiation: Negotiation) {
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

impl Negotiator {
    /// The agreement for calling a peer's skill, or else the turn to make one.
    /// `failed` is a protocol that the peer has stopped serving.
    pub(crate) async fn find_agreement(
        &self,
        agent: &AgentState,
        session: &Session,
        skill: &str,
        failed: Option<Hash>,
    ) -> Result<Found> {
        // Each replica has its own, since their skills differ during a deploy.
        let subject = (session.pair.1, Hash::of(skill.as_bytes()));
        let usable = |agreement: &Agreement| Some(agreement.protocol) != failed;
        let cached = || agent.extension::<Agreements>().skills.lock().get(&subject).copied().filter(usable);
        if let Some(agreement) = cached() {
            return Ok(Found::Agreed(agreement));
        }
        Box::pin(async {
            let turn = agent.extension::<Agreements>().turns.of(subject).lock_owned().await;
            let key = (agent.did, subject.0, subject.1);
            let known = match cached() {
                None => self.store.read(move |db| AGREEMENTS.get(db, &key)).await?.filter(usable),
                cached => cached,
            };
            let Some(agreement) = known else {
                let missing = Missing { id: rand::random(), skill: skill.into(), subject, _turn: turn };
                return Ok(Found::Missing(Box::new(missing)));
            };
            agent.extension::<Agreements>().skills.lock().insert(subject, agreement);
            Ok(Found::Agreed(agreement))
        })
        .await
    }

    /// Reads the peer's card, and proposes the document that it describes.
    pub(crate) async fn negotiate_skill(
        &self,
        agent: &AgentState,
        session: &Session,
        missing: Missing,
    ) -> Result<Agreement> {
        let (document, idempotent) = self.propose_skill(session, &missing.skill).await?;
        Ok(self.conclude(agent, missing, &document, idempotent).await)
    }

    /// Takes the document that a peer has sent in answer to a first call, which was made at `started`.
    pub(crate) async fn adopt_skill(
        &self,
        agent: &AgentState,
        missing: Missing,
        text: &[u8],
        idempotent: bool,
        started: Instant,
    ) -> Result<Agreement> {
        let document = protocol::parse(text).map_err(|_| unexpected())?;
        if !matches!(call_typed(&document, &missing.skill), Move::Ratify(_)) {
            return Err(unexpected());
        }
        let peer = missing.subject.0;
        Party { negotiator: self, agent, peer, id: missing.id, side: Side::Initiator }
            .agree_at_once(&document)?;
        self.config.hooks.negotiated.iter().for_each(|tell| tell(peer, true, started.elapsed()));
        Ok(self.conclude(agent, missing, &document, idempotent).await)
    }

    /// The skill may be running by now, so a disk that fails costs only another negotiation after a restart.
    async fn conclude(
        &self,
        agent: &AgentState,
        missing: Missing,
        document: &Document,
        idempotent: bool,
    ) -> Agreement {
        let (peer, skill) = missing.subject;
        let key = (agent.did, peer, skill);
        let agreement = Agreement { protocol: document.hash(), idempotent };
        if let Err(error) =
            self.documents.keep(document, move |txn| AGREEMENTS.put(txn, &key, &agreement)).await
        {
            tracing::warn!(agent = agent.name, %peer, %error, "an agreement was not saved");
        }
        self.note_agreement(agent, peer, document);
        agent.extension::<Agreements>().skills.lock().insert(missing.subject, agreement);
        agreement
    }

    async fn propose_skill(&self, session: &Session, skill: &str) -> Result<(Arc<Document>, bool)> {
        let card = fetch_card(session).await;
        if card.as_ref().is_err_and(|error| error.code() == Code::Refused) {
            // The agent's operator then sees which skill was wanted, and can allow just that one.
            let _ = session.ask(&Ask::MayCall(skill.into())).await;
        }
        let card = card?;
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
        let proposal = interface_of(listed)?.render().map_err(protocol::invalid)?;
        let document =
            self.propose(session, &proposal, |table, _| async move { Ok(call_typed(&table, skill)) }).await?;
        // What the card promised holds only for the document that the card described.
        let idempotent = listed.idempotent && *document == proposal;
        Ok((document, idempotent))
    }

    /// Negotiates to the end. `play` is given the document on the table and the negotiation so far.
    /// The caller bounds the time, as the other side may be asking its model.
    pub(crate) async fn propose<F: Future<Output = Result<Move>>>(
        &self,
        session: &Session,
        proposal: &Document,
        play: impl Fn(Arc<Document>, Negotiation) -> F,
    ) -> Result<Arc<Document>> {
        let started = Instant::now();
        let outcome = self.take_turns(session, proposal, play).await;
        self.config
            .hooks
            .negotiated
            .iter()
            .for_each(|tell| tell(session.pair.1, outcome.is_ok(), started.elapsed()));
        outcome
    }

    async fn take_turns<F: Future<Output = Result<Move>>>(
        &self,
        session: &Session,
        proposal: &Document,
        play: impl Fn(Arc<Document>, Negotiation) -> F,
    ) -> Result<Arc<Document>> {
        let id = rand::random();
        let mut negotiation = Negotiation::new(self.config.limits.negotiation_rounds);
        let agent = self.agents.get(&session.pair.0).ok_or_else(tasks::stopping)?;
        let party =
            Party { negotiator: self, agent: &agent, peer: session.pair.1, id, side: Side::Initiator };
        let mut ours = Move::Propose(proposal.text().as_bytes().into());
        loop {
            party.apply(&mut negotiation, Side::Initiator, &ours)?;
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
                Reply::Move(theirs) => party.apply(&mut negotiation, Side::Responder, &theirs)?,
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
        &self,
        side: policy::Side,
        peer: Did,
        table: &Document,
        negotiation: &Negotiation,
    ) -> Option<Move> {
        let remarks = negotiation.remarks().to_vec();
        let turn = Turn { side, peer, protocol: table.hash(), document: table.text().into(), remarks };
        match self.policy.play(&turn).await {
            Choice::Usual => None,
            Choice::Ratify => Some(Move::Ratify(table.hash())),
            Choice::Revise(text) => Some(Move::Revise(text.into_bytes().into())),
            Choice::Clarify(text) => Some(Move::Clarify(text)),
            Choice::Reject(reason) => Some(Move::Reject(reason)),
        }
    }

    pub(crate) fn note_agreement(&self, agent: &AgentState, peer: Did, document: &Document) {
        self.agreed.fetch_add(1, Ordering::Relaxed);
        tracing::info!(agent = agent.name, %peer, protocol = %document.hash(), name = ?document.name(), "negotiated a protocol");
    }
}
