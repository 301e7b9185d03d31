//! Taking in parcels, from a live channel or out of envelopes.

use std::sync::{Arc, atomic::Ordering};

use keryx_identity::{Did, Timestamp};
use keryx_messaging::{
    Chunk, Code, Error, MessageId, Outcome, Parcel, Path, Receipt, Result,
    inbox::{self, Admission, Arrival, Intake, Wanted},
    outbox::{self, Entry},
    store::Txn,
};

use super::files;
use crate::{
    agent::AgentState,
    core::Core,
    discovery::Known,
    link::{Caller, wire::Reply},
    store::tables::{CONTACTS, TOKENS},
};

/// A parcel, with the policy's word on its sender.
pub(super) struct Incoming {
    arrival: Arrival,
    parcel: Parcel,
    /// The sender's record, if the parcel came by mailbox.
    sender: Option<Arc<Known>>,
}

/// What came of an [`Incoming`].
pub(super) struct Taken {
    pub(super) sender: Option<Arc<Known>>,
    pub(super) intake: Intake,
    /// Whether what was deferred found no room, and so will whatever comes after it.
    pub(super) full: bool,
    arrival: Arrival,
    chunks: Vec<Chunk>,
    settled: Vec<Entry>,
    withdrawn: Vec<MessageId>,
    owes: bool,
}

impl Incoming {
    pub(super) fn new(
        core: &Core,
        agent: &AgentState,
        from: Did,
        path: Path,
        parcel: Parcel,
        sender: Option<Arc<Known>>,
    ) -> Result<Self> {
        if parcel.messages.len().max(parcel.receipts.len()).max(parcel.chunks.len()) > Parcel::MAX_ITEMS {
            return Err(Code::TooLarge.because("a parcel holds at most 1024 items of each kind"));
        }
        let (admission, room) =
            (agent.profile().settings.policy.admit(&from), core.config.limits.inbox(core.store.room()));
        Ok(Self { arrival: Arrival { from, to: agent.did, path, admission, room }, parcel, sender })
    }

    fn take(self, txn: &mut Txn<'_>, now: Timestamp) -> Result<Taken> {
        let Self { arrival, parcel: Parcel { messages, receipts, chunks, token }, sender } = self;
        let Arrival { from, to, path, .. } = arrival;
        let settled = outbox::apply(txn, to, from, &receipts, path)?;
        // Only from an agent that this one writes to, so that nobody else can fill the table.
        if let Some(token) = token.filter(|_| !settled.is_empty()) {
            TOKENS.put(txn, &(to, from), &token);
        }
        let mut withdrawn = Vec::new();
        for Receipt { position, .. } in
            receipts.iter().filter(|receipt| receipt.outcome == Outcome::Withdrawn)
        {
            withdrawn.extend(inbox::abandon(txn, to, from, *position)?.then(|| position.id(&from, &to)));
        }
        let intake = inbox::receive(txn, &arrival, messages, now)?;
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

pub(crate) async fn receive_live(core: &Arc<Core>, caller: Caller, parcel: Parcel) -> Result<Reply> {
    let incoming = Incoming::new(core, &caller.agent, caller.did, caller.path, parcel, None)?;
    let intake = receive(core, &caller.agent, vec![incoming])
        .await?
        .pop()
        .map(|taken| taken.intake)
        .unwrap_or_default();
    Ok(Reply::Receipts(intake.receipts, intake.deferred))
}

/// Returns once all that was taken is synced: messages and receipts together, then each chunk.
pub(super) async fn receive(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    parcels: Vec<Incoming>,
) -> Result<Vec<Taken>> {
    let (shared, recipient) = (core.clone(), agent.clone());
    let take_all = move |txn: &mut Txn<'_>| {
        recipient.ensure_serving()?;
        parcels.into_iter().map(|incoming| incoming.take(txn, Timestamp::now())).collect::<Result<Vec<_>>>()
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
        for chunk in std::mem::take(&mut taken.chunks) {
            match take_chunk(core, agent, &taken.arrival, chunk).await {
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

async fn take_chunk(
    core: &Arc<Core>,
    agent: &Arc<AgentState>,
    arrival: &Arrival,
    chunk: Chunk,
) -> Result<Option<Receipt>> {
    arrival.not_allowed().map_or(Ok(()), Err)?;
    let (&Arrival { from, to, path, .. }, index, shared) = (arrival, chunk.index, core.clone());
    let written = core.store.read(move |db| match inbox::wants(db, to, from, &chunk)? {
        Wanted::Yes(id) => {
            shared.store.ensure_room(chunk.data.len() as u64)?;
            files::write_chunk(&files::received_path(&shared.home, to, id), &chunk)
                .map(|()| Some(id))
                .map_err(hide_path)
        }
        Wanted::No => Ok(None),
        Wanted::Later => Err(Code::NotFound.because("the recipient has not taken the file's manifest yet")),
    });
    let Some(id) = written.await? else { return Ok(None) };
    let (shared, recipient, serving) = (core.clone(), agent.clone(), agent.clone());
    let rule = move |txn: &mut Txn<'_>| {
        serving.ensure_serving()?;
        let receipt = inbox::chunk_synced(txn, to, id, index)?;
        if path == Path::Mailbox {
            inbox::owe(txn, to, from, receipt.as_slice(), Timestamp::now())?;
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
