//! Taking in parcels, from a live channel or out of envelopes.

use std::sync::{Arc, atomic::Ordering};

use keryx_discovery::AgentRecord;
use keryx_identity::{Did, Hash, Papers};
use keryx_messaging::{
    Chunk, Code, Error, MessageId, Outcome, Parcel, Path, Receipt, Result,
    inbox::{self, Admission, Arrival, Intake, Wanted},
    outbox,
    store::Txn,
};

use super::files;
use crate::{
    agent::AgentState,
    audit::{self, Entry},
    core::Core,
    discovery::Known,
    link::{Caller, wire::Reply},
    policy::invite,
    store::{
        Clock,
        tables::{CONTACTS, PAPERS, TOKENS},
    },
    trust::Claims,
};

/// A parcel, with the policy's word on its sender.
pub(super) struct Incoming {
    arrival: Arrival,
    parcel: Parcel,
    /// The sender's record, if the parcel came by mailbox.
    sender: Option<Arc<Known>>,
    /// What the sender showed, if its durable calls will be decided by that.
    papers: Option<Papers>,
    /// Whether it is allowed as more than anyone.
    is_contact: bool,
    /// The entry for the audit log, whose log that is, and its limit.
    audit: Option<(Entry, Arc<AgentState>, u64)>,
}

/// What came of an [`Incoming`].
pub(super) struct Taken {
    pub(super) sender: Option<Arc<Known>>,
    pub(super) intake: Intake,
    /// Whether what was deferred found no room, and so will whatever comes after it.
    pub(super) full: bool,
    arrival: Arrival,
    chunks: Vec<Chunk>,
    settled: Vec<outbox::Entry>,
    withdrawn: Vec<MessageId>,
    owes: bool,
}

impl Incoming {
    pub(super) async fn new(
        core: &Arc<Core>,
        agent: &Arc<AgentState>,
        claims: Arc<Claims>,
        path: Path,
        mut parcel: Parcel,
        sender: Option<Arc<Known>>,
    ) -> Result<Self> {
        if parcel.messages.len().max(parcel.receipts.len()).max(parcel.chunks.len()) > Parcel::MAX_ITEMS {
            return Err(Code::TooLarge.because("a parcel holds at most 1024 items of each kind"));
        }
        let (heir, from, limits) = (core.agents.heir(agent), claims.bare().did, &core.config.limits);
        let mut redeemed = Ok(());
        if invite::is_in(&parcel) {
            let policy = &heir.profile().policy;
            let caller = claims.vet(core, policy).await;
            if let Ok(caller) = caller
                && policy.may_redeem(&caller)
            {
                redeemed = invite::redeem(core, &heir, &caller, &mut parcel).await?;
            }
        }
        let profile = heir.profile();
        let (caller, admission) = match (claims.vet(core, &profile.policy).await, redeemed) {
            (Err(revoked), _) => (claims.bare(), Admission::Denied(revoked)),
            (Ok(caller), Err(void))
                if parcel.messages.len() == 1 || !profile.policy.knows(&caller.aliases) =>
            {
                (caller, Admission::Denied(void))
            }
            (Ok(caller), _) => (caller.clone(), profile.policy.admit(&caller)),
        };
        // By a wrong clock, a message could be refused for a rule or a credential that still holds.
        let admission = core.store.clock.ensure_usable().map_or_else(Admission::Deferred, |()| admission);
        let is_reply = |message: &keryx_messaging::Message| message.content.reply_to.is_some();
        match &admission {
            Admission::Denied(why) if !parcel.messages.is_empty() => {
                core.refused.note(&heir.name, from, None, why)
            }
            Admission::RepliesOnly(why) if !parcel.messages.iter().all(is_reply) => {
                core.refused.note(&heir.name, from, None, why)
            }
            _ => {}
        }
        let is_allowed = matches!(admission, Admission::Allowed);
        let has_calls = parcel.messages.iter().any(|message| message.content.call.is_some());
        let papers =
            (is_allowed && has_calls && claims.matter_to(&profile.policy)).then(|| claims.papers.clone());
        let is_audited = profile.settings.audit.is_on() && !parcel.messages.is_empty();
        let audit =
            is_audited.then(|| (Entry::about("messages", &caller, path), heir.clone(), limits.audit_bytes));
        let arrival = Arrival { from, to: agent.did, path, admission, room: limits.inbox(core.store.room()) };
        Ok(Self {
            arrival,
            parcel,
            sender,
            papers,
            is_contact: is_allowed && profile.policy.knows(&caller.aliases),
            audit,
        })
    }

    fn take(self, txn: &mut Txn<'_>, clock: &Clock) -> Result<Taken> {
        // By a clock that has jumped back, what keeps these messages from coming twice would expire too soon.
        let sent_at = self.parcel.messages.iter().map(|message| message.sent_at).max();
        let now = clock.earliest_after(sent_at.unwrap_or_default());
        let Self {
            arrival,
            parcel: Parcel { messages, receipts, chunks, token },
            sender,
            papers,
            is_contact,
            audit,
        } = self;
        let Arrival { from, to, path, .. } = arrival;
        let settled = outbox::apply(txn, to, from, &receipts, path)?;
        // Only from a contact or an agent that this one writes to, so that nobody else can fill the table.
        keep_token(txn, (to, from), token.filter(|_| is_contact || !settled.is_empty()))?;
        papers
            .into_iter()
            .for_each(|papers| PAPERS.put(txn, &(to, from), &(now + AgentRecord::LIFETIME, papers)));
        let mut withdrawn = Vec::new();
        for Receipt { position, .. } in
            receipts.iter().filter(|receipt| receipt.outcome == Outcome::Withdrawn)
        {
            withdrawn.extend(inbox::abandon(txn, to, from, *position)?.then(|| position.id(&from, &to)));
        }
        let intake = inbox::receive(txn, &arrival, messages, now)?;
        withdrawn.extend(&intake.abandoned);
        if let Some((entry, log, room)) = audit.filter(|_| !intake.receipts.is_empty()) {
            let refusal = intake.receipts.iter().find_map(|receipt| match &receipt.outcome {
                Outcome::Refused(error) => Some(error.clone()),
                _ => None,
            });
            let entry = Entry {
                messages: Some(intake.receipts.len() as u64),
                ..entry.decided(&refusal.map_or(Ok(((), None)), Err))
            };
            audit::unless_flooded(&log, entry)
                .map(|entry| audit::append(txn, &log.secrets().key, entry, room))
                .transpose()?;
        }
        // A live sender gets its receipts in the reply, and a refusal is never written down.
        let owed: Vec<_> = intake
            .receipts
            .iter()
            .filter(|receipt| path == Path::Mailbox && !is_refusal(receipt))
            .cloned()
            .collect();
        inbox::owe(txn, to, from, &owed, now)?;
        // The receipts may have to outlive this run, and the sender's record in the DHT.
        if let Some(sender) = sender.as_ref().filter(|_| intake.delivered)
            && CONTACTS.get(txn, &from)?.is_none()
        {
            CONTACTS.put(txn, &from, &sender.row());
        }
        let full = intake.deferred.is_some() && matches!(arrival.admission, Admission::Allowed);
        Ok(Taken {
            owes: intake.released || !owed.is_empty(),
            sender,
            intake,
            full,
            arrival,
            chunks,
            settled,
            withdrawn,
        })
    }
}

pub(super) fn is_refusal(receipt: &Receipt) -> bool {
    matches!(receipt.outcome, Outcome::Refused(_))
}

pub(super) fn keep_token(txn: &mut Txn<'_>, pair: (Did, Did), token: Option<Hash>) -> Result<()> {
    if let Some(token) = token
        && TOKENS.get(txn, &pair)? != Some(token)
    {
        TOKENS.put(txn, &pair, &token);
    }
    Ok(())
}

pub(crate) async fn receive_live(
    core: &Arc<Core>,
    caller: Caller,
    claims: Arc<Claims>,
    parcel: Parcel,
) -> Result<Reply> {
    let (intake, is_contact) = receive_now(core, &caller.agent, claims, caller.path, parcel).await?;
    Ok(Reply::Receipts(intake.receipts, intake.deferred, is_contact.then(|| caller.agent.deposit_token())))
}

/// For a sender that waits for the outcome. Also returns whether it is a contact.
pub(crate) async fn receive_now(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    claims: Arc<Claims>,
    path: Path,
    parcel: Parcel,
) -> Result<(Intake, bool)> {
    let incoming = Incoming::new(core, agent, claims, path, parcel, None).await?;
    let is_contact = incoming.is_contact;
    Ok((
        receive(core, agent, vec![incoming]).await?.pop().map(|taken| taken.intake).unwrap_or_default(),
        is_contact,
    ))
}

/// Returns once all that was taken is synced: messages and receipts together, then each file's chunks.
pub(super) async fn receive(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    parcels: Vec<Incoming>,
) -> Result<Vec<Taken>> {
    let (shared, recipient, store) = (core.clone(), agent.clone(), core.store.clone());
    let take_all = move |txn: &mut Txn<'_>| {
        recipient.ensure_serving()?;
        parcels.into_iter().map(|incoming| incoming.take(txn, &store.clock)).collect::<Result<Vec<_>>>()
    };
    let recipient = agent.clone();
    let announce = move |all: &Vec<Taken>| {
        for taken in all {
            super::changed(&shared, &recipient, &taken.settled);
            taken.withdrawn.iter().for_each(|id| {
                files::delete(&shared, files::received_path(&shared.home, recipient.did, *id))
            });
            if taken.full {
                *recipient.full_at.lock() = Some(recipient.acknowledged.load(Ordering::Relaxed));
            }
            if let Some(sender) = taken.sender.as_ref().filter(|_| taken.intake.delivered) {
                shared.resolver.learn(&shared, sender.clone());
            }
            announce(&shared, &recipient, taken.arrival.from, taken.intake.delivered, taken.owes);
        }
    };
    let mut all = core.store.write_then(take_all, announce).await?;
    for taken in &mut all {
        for chunks in std::mem::take(&mut taken.chunks).chunk_by(|one, next| one.position == next.position) {
            match take_chunks(core, agent, &taken.arrival, chunks.to_vec()).await {
                Ok(receipt) => taken.intake.receipts.extend(receipt),
                Err(error)
                    if taken.arrival.path == Path::Mailbox
                        && matches!(error.code(), Code::Refused | Code::InvalidInput) =>
                {
                    tracing::info!(agent = agent.name, %error, "dropped a chunk");
                }
                Err(error) => {
                    taken.full |= error.code() == Code::StorageFull;
                    taken.intake.deferred = Some(error);
                }
            }
        }
    }
    Ok(all)
}

async fn take_chunks(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    arrival: &Arrival,
    chunks: Vec<Chunk>,
) -> Result<Option<Receipt>> {
    arrival.not_allowed().map_or(Ok(()), Err)?;
    let (&Arrival { from, to, path, .. }, shared) = (arrival, core.clone());
    let (id, new) = match core.store.read(move |db| inbox::wants(db, to, from, &chunks)).await? {
        Wanted::Yes(id, new) => (id, new),
        Wanted::No => return Ok(None),
        Wanted::Later => {
            return Err(Code::NotFound.because("the recipient has not taken the file's manifest yet"));
        }
    };
    let write = move || {
        shared.store.ensure_room(new.iter().map(|chunk| chunk.data.len() as u64).sum())?;
        files::write_chunks(&files::received_path(&shared.home, to, id), &new)
            .map_err(hide_path)
            .map(|()| new)
    };
    let new = core.tasks.blocking(write).await?;
    let (shared, recipient, serving, now) =
        (core.clone(), agent.clone(), agent.clone(), core.store.clock.latest());
    let rule = move |txn: &mut Txn<'_>| {
        serving.ensure_serving()?;
        let receipt = inbox::chunks_synced(txn, to, id, &new)?;
        if path == Path::Mailbox {
            inbox::owe(txn, to, from, receipt.as_slice(), now)?;
        }
        Ok(receipt)
    };
    let whole = move |receipt: &Option<Receipt>| {
        announce(&shared, &recipient, from, receipt.is_some(), receipt.is_some() && path == Path::Mailbox)
    };
    core.store.write_then(rule, whole).await
}

fn announce(core: &Arc<Core>, agent: &Arc<AgentState>, sender: Did, delivered: bool, owes: bool) {
    if delivered {
        agent.inbox.send_replace(());
    }
    if owes {
        super::wake(core, agent, sender);
    }
}

/// The sender hears that the chunk must wait, and only the operator where and why.
fn hide_path(error: Error) -> Error {
    tracing::error!(%error, "a chunk could not be written");
    Code::StorageFull.because("the recipient cannot write to its disk")
}
