//! Taking in parcels, from a live channel or out of envelopes.

use std::sync::{Arc, atomic::Ordering};

use futures::future::BoxFuture;
use keryx_discovery::AgentRecord;
use keryx_identity::{Did, Hash, Presentation};
use keryx_messaging::{
    Chunk, Code, Error, MessageId, Outcome, Parcel, Path, Receipt, Result, history,
    inbox::{self, Arrival, Intake, SenderStatus, Wanted},
    outbox,
    store::Txn,
};
use keryx_wire::{Reply, unexpected};

use super::{DeniedMembers, Mail, TopicNews, envelopes::TOKENS, files, topics::Events};
use crate::{
    admission::{Caller, PRESENTATIONS, Request, Source},
    agents::AgentState,
    audit::{self, Entry},
    discovery::CONTACTS,
    net::KnownRecord,
    store::Clock,
    trust::Claims,
};

/// A parcel, with the policy's word on its sender.
pub(super) struct Incoming {
    arrival: Arrival,
    parcel: Parcel,
    events: Option<Events>,
    /// The sender's record, if the parcel came by mailbox.
    sender: Option<Arc<KnownRecord>>,
    /// What the sender showed, if its durable calls will be decided by that.
    presentation: Option<Presentation>,
    /// Whether it is allowed as more than anyone.
    is_contact: bool,
    /// The entry for the audit log, whose log that is, and its limit.
    audit: Option<(Entry, Arc<AgentState>, u64)>,
}

/// What came of an [`Incoming`].
pub(super) struct Taken {
    pub(super) sender: Option<Arc<KnownRecord>>,
    pub(super) intake: Intake,
    /// Whether what was deferred found no room, and so will whatever comes after it.
    pub(super) full: bool,
    arrival: Arrival,
    chunks: Vec<Chunk>,
    settled: Vec<outbox::Entry>,
    withdrawn: Vec<MessageId>,
    owes: bool,
    has_replies: bool,
    has_subscription_calls: bool,
}

impl Incoming {
    pub(super) async fn new(
        mail: &Arc<Mail>,
        agent: &Arc<AgentState>,
        claims: Arc<Claims>,
        path: Path,
        mut parcel: Parcel,
        sender: Option<Arc<KnownRecord>>,
    ) -> Result<Self> {
        if parcel.messages.len().max(parcel.receipts.len()).max(parcel.chunks.len()) > Parcel::MAX_ITEMS {
            return Err(Code::TooLarge.because("a parcel holds at most 1024 items of each kind"));
        }
        let source =
            Source::Mail { parcel: &mut parcel, is_live: matches!(path, Path::Direct | Path::Relay) };
        let mut permit = mail.admission.admit(Request { agent: agent.clone(), claims, path, source }).await?;
        let admission = permit.mail.take().ok_or_else(unexpected)?;
        let events = Events::of(mail, agent.did, &permit, &parcel).await?;
        let profile = permit.agent.profile();
        let limits = &mail.config.limits;
        let is_allowed = matches!(admission, SenderStatus::Allowed);
        let has_calls = parcel.messages.iter().any(|message| message.content.call.is_some());
        let keeps_presentation = is_allowed && has_calls && permit.claims.matter_to(&profile.policy);
        let packets = parcel.messages.iter().filter(|message| message.content.packet_of().is_some()).count();
        let is_denied = matches!(admission, SenderStatus::Denied(_));
        if packets > 0 {
            permit.agent.extension::<DeniedMembers>().note(permit.caller.did, is_denied);
        }
        // Most packets only compare logs, and would push other entries out.
        let is_audited =
            profile.settings.audit.is_on() && parcel.messages.len() > if is_denied { 0 } else { packets };
        Ok(Self {
            arrival: Arrival {
                from: permit.caller.did,
                to: agent.did,
                path,
                admission,
                room: limits.inbox(mail.store.room()),
                // An outsider's reply is to a message for its name, not its key, and `Guest` has checked that.
                was_sent: if path == Path::Https { |_, _, _, _| Ok(true) } else { outbox::was_sent },
            },
            parcel,
            events,
            sender,
            presentation: keeps_presentation.then(|| permit.claims.presentation.clone()),
            is_contact: is_allowed && profile.access().knows(&permit.caller.aliases),
            audit: is_audited.then(|| (permit.entry("messages"), permit.agent.clone(), limits.audit_bytes)),
        })
    }

    fn take(self, txn: &mut Txn<'_>, clock: &Clock) -> Result<Taken> {
        // By a clock that has jumped back, what keeps these messages from coming twice would expire too soon.
        let sent_at = self.parcel.messages.iter().map(|message| message.sent_at).max();
        let now = clock.earliest_after(sent_at.unwrap_or_default());
        let Self {
            arrival,
            parcel: Parcel { messages, receipts, chunks, token },
            events,
            sender,
            presentation,
            is_contact,
            audit,
        } = self;
        let Arrival { from, to, path, .. } = arrival;
        let settled = outbox::apply(txn, to, from, &receipts, path)?;
        // Only from a contact or an agent that this one writes to, so that nobody else can fill the table.
        if is_contact || !settled.is_empty() {
            keep_token(txn, (to, from), token)?;
        }
        presentation.into_iter().for_each(|presentation| {
            PRESENTATIONS.put(txn, &(to, from), &(now + AgentRecord::LIFETIME, presentation))
        });
        let mut withdrawn = Vec::new();
        for Receipt { position, .. } in
            receipts.iter().filter(|receipt| receipt.outcome == Outcome::Withdrawn)
        {
            withdrawn.extend(inbox::abandon(txn, to, from, *position)?.then(|| position.id(&from, &to)));
        }
        if let Some(events) = events {
            events.note(txn, &arrival)?;
        }
        let has_replies = messages.iter().any(|message| message.content.reply_to.is_some());
        let has_subscription_calls = messages.iter().any(|message| message.content.is_about_subscription());
        if !messages.is_empty() {
            history::note_sender(txn, to, from, is_contact)?;
        }
        let intake = inbox::receive(txn, &arrival, messages, now)?;
        withdrawn.extend(&intake.abandoned);
        if !intake.receipts.is_empty()
            && let Some((entry, log, room)) = audit
        {
            let refusal = intake.receipts.iter().find_map(|receipt| match &receipt.outcome {
                Outcome::Refused(error) => Some(error.clone()),
                _ => None,
            });
            let entry = Entry {
                messages: Some(intake.receipts.len() as u64),
                ..entry.decided(&refusal.map_or(Ok(((), None)), Err))
            };
            audit::unless_flooded(&log.refusals, entry)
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
        if intake.delivered
            && let Some(sender) = sender.as_ref()
            && CONTACTS.get(txn, &from)?.is_none()
        {
            CONTACTS.put(txn, &from, &sender.row());
        }
        let full = intake.deferred.is_some() && matches!(arrival.admission, SenderStatus::Allowed);
        Ok(Taken {
            owes: intake.released || !owed.is_empty(),
            has_replies: has_replies || intake.released,
            has_subscription_calls: has_subscription_calls || intake.released,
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

impl Mail {
    pub(crate) async fn receive_live(self: &Arc<Self>, caller: Caller, parcel: Parcel) -> Result<Reply> {
        let claims = caller.claims.lock().clone();
        if let Err(wait) = Box::pin(self.await_backlog(&caller.agent, &parcel)).await {
            return Ok(Reply::Receipts(Vec::new(), Some(wait), None));
        }
        let (intake, is_contact) = self.receive_now(&caller.agent, claims, caller.path, parcel).await?;
        Ok(Reply::Receipts(
            intake.receipts,
            intake.deferred,
            is_contact.then(|| caller.agent.deposit_token()),
        ))
    }

    /// For a sender that waits for the outcome. Also returns whether it is a contact.
    pub(crate) fn receive_now<'a>(
        self: &'a Arc<Self>,
        agent: &'a Arc<AgentState>,
        claims: Arc<Claims>,
        path: Path,
        parcel: Parcel,
    ) -> BoxFuture<'a, Result<(Intake, bool)>> {
        Box::pin(async move {
            let incoming = Incoming::new(self, agent, claims, path, parcel, None).await?;
            let is_contact = incoming.is_contact;
            Ok((
                self.receive(agent, vec![incoming])
                    .await?
                    .pop()
                    .map(|taken| taken.intake)
                    .unwrap_or_default(),
                is_contact,
            ))
        })
    }

    /// Returns once all that was taken is synced: messages and receipts together, then each file's chunks.
    pub(super) async fn receive(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        parcels: Vec<Incoming>,
    ) -> Result<Vec<Taken>> {
        let shared = self.clone();
        let recipient = agent.clone();
        let store = self.store.clone();
        let take_all = move |txn: &mut Txn<'_>| {
            recipient.ensure_serving()?;
            parcels.into_iter().map(|incoming| incoming.take(txn, &store.clock)).collect::<Result<Vec<_>>>()
        };
        let recipient = agent.clone();
        let announce = move |all: &Vec<Taken>| {
            for taken in all {
                shared.announce_changes(&recipient, &taken.settled);
                taken.withdrawn.iter().for_each(|id| {
                    shared.delete_file(files::received_path(&shared.home, recipient.did, *id))
                });
                if taken.full {
                    *recipient.full_at.lock() = Some(recipient.acknowledged.load(Ordering::Relaxed));
                }
                if taken.intake.delivered
                    && let Some(sender) = taken.sender.as_ref()
                {
                    shared.resolver.learn(sender.clone());
                }
                if taken.has_replies {
                    recipient.extension::<crate::billing::JobReplies>().0.notify_one();
                    recipient.extension::<TopicNews>().replies.send_replace(());
                }
                if taken.has_subscription_calls {
                    recipient.extension::<TopicNews>().calls.notify_one();
                }
                shared.announce_arrival(&recipient, taken.arrival.from, taken.intake.delivered, taken.owes);
            }
        };
        let mut all = self.store.write_then(take_all, announce).await?;
        for taken in &mut all {
            for chunks in
                std::mem::take(&mut taken.chunks).chunk_by(|one, next| one.position == next.position)
            {
                match self.take_chunks(agent, &taken.arrival, chunks.to_vec()).await {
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
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        arrival: &Arrival,
        chunks: Vec<Chunk>,
    ) -> Result<Option<Receipt>> {
        arrival.not_allowed().map_or(Ok(()), Err)?;
        let &Arrival { from, to, path, .. } = arrival;
        let shared = self.clone();
        let (id, new) = match self.store.read(move |db| inbox::wants(db, to, from, &chunks)).await? {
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
        let new = self.tasks.blocking(write).await?;
        let shared = self.clone();
        let recipient = agent.clone();
        let serving = agent.clone();
        let now = self.store.clock.latest();
        let rule = move |txn: &mut Txn<'_>| {
            serving.ensure_serving()?;
            let receipt = inbox::chunks_synced(txn, to, id, &new)?;
            if receipt.is_some() {
                history::record_file(txn, to, id, now)?;
            }
            if path == Path::Mailbox {
                inbox::owe(txn, to, from, receipt.as_slice(), now)?;
            }
            Ok(receipt)
        };
        let whole = move |receipt: &Option<Receipt>| {
            shared.announce_arrival(
                &recipient,
                from,
                receipt.is_some(),
                receipt.is_some() && path == Path::Mailbox,
            )
        };
        self.store.write_then(rule, whole).await
    }

    fn announce_arrival(self: &Arc<Self>, agent: &Arc<AgentState>, sender: Did, delivered: bool, owes: bool) {
        if delivered {
            agent.inbox.send_replace(());
        }
        if owes {
            self.wake(agent, sender);
        }
    }
}

/// The sender hears that the chunk must wait, and only the operator where and why.
fn hide_path(error: Error) -> Error {
    tracing::error!(%error, "a chunk could not be written");
    Code::StorageFull.because("the recipient cannot write to its disk")
}
