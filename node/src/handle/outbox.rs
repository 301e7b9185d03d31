//! An agent's outbox.

use std::time::Duration;

use futures::{
    StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_identity::{Address, Did, Timestamp, WebDid};
use keryx_labels::Labels;
use keryx_messaging::{
    Callee, Code, Content, Error, Manifest, MessageId, Path, Result,
    outbox::{self, Draft, Entry, State},
    store::Txn,
};
use keryx_text::check_name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncRead, time::Instant};

use super::{
    agent::Agent,
    history::Chat,
    lookup::{self, Recipient},
    message::Message,
};
use crate::{
    call::Answer,
    discovery::offers,
    mail::{Couriers, DEFAULT_TTL, Origin, Spool, Waiters, nameless},
    skill::Holding,
    tasks::stopping,
};

/// As long as a record lasts.
const LONGEST_TTL: Duration = Duration::from_hours(30 * 24);
const PAGE: usize = 1024;
/// Long enough for a dial to fail and the mailboxes to answer.
const CANCEL_PATIENCE: Duration = Duration::from_secs(8);

/// How far a file has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Progress {
    /// Bytes known to be synced at the recipient, or else at one mailbox.
    pub done: u64,
    /// The file's size.
    pub total: u64,
}

/// A message in the outbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Sent {
    /// Its id, which is the same in the recipient's inbox.
    pub id: MessageId,
    /// Its recipient.
    pub to: Did,
    /// For a message to an ANP agent outside the network, that agent's DID. `to` is then derived from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to_name: Option<WebDid>,
    /// How far it has come.
    pub state: State,
    /// The way it took, once known.
    pub path: Option<Path>,
    /// Why it was refused, or what it is waiting for.
    pub reason: Option<String>,
    /// When it was queued.
    pub sent_at: Timestamp,
    /// When the node gives up.
    pub expires_at: Timestamp,
    /// The first message of its thread, which may be itself.
    pub thread: MessageId,
    /// For a file, how far it has come.
    pub progress: Option<Progress>,
}

impl Agent {
    /// Queues a message, and returns once it is synced to this node's disk. The node then delivers
    /// it, once and in order, by whatever path works and across restarts.
    pub async fn send(&self, to: Did, message: impl Into<Message>) -> Result<Sent> {
        self.send_all(to, [message.into()]).await?.pop().ok_or_else(stopping)
    }

    /// Queues several messages in order, all or none, with one sync.
    pub async fn send_all(&self, to: Did, messages: impl IntoIterator<Item = Message>) -> Result<Vec<Sent>> {
        self.send_to(&to.into(), messages).await
    }

    /// As [`Agent::send_all`], for any address. While a gateway runs, that can be an ANP agent outside the network.
    pub async fn send_to(
        &self,
        to: &Address,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Sent>> {
        let mut messages = Vec::from_iter(messages);
        let mut carried = Labels::NONE;
        if let Some(holding) = &self.holding {
            carried = holding.received();
            for message in messages.iter_mut().filter(|message| message.content.call.is_some()) {
                message.content.labels = Some(Holding::chained_durably(Some(holding)).into());
            }
        }
        let to = self.recipient(to, &messages).await?;
        self.before_sending(Chat::Peer(to.key()), &messages).await?;
        let drafts = messages.into_iter().map(|message| Ok((message.keep_reply, self.draft(&to, message)?)));
        let mut drafts: Vec<_> = drafts.collect::<Result<_>>()?;
        let of_calls = drafts.iter().filter_map(|(_, draft)| draft.content.labels.as_deref());
        carried.add(&Labels::new(of_calls.flat_map(|(carries, _)| carries))?);
        Box::pin(self.core().calls.check_callee(&self.state, to.key(), &carried)).await?;
        self.add_offers(to.key(), &mut drafts).await?;
        self.enqueue(to.key(), drafts, None).await
    }

    /// Queues a file, and returns once the node has its own synced copy. `message` gives its media
    /// type and options, and has no body. The recipient must allow this agent.
    ///
    /// The file moves in checked chunks, resumes after any break, and holds up no other message.
    pub async fn send_file(
        &self,
        to: Did,
        name: &str,
        bytes: impl AsyncRead + Unpin,
        message: Message,
    ) -> Result<Sent> {
        let recipient = self.recipient(&to.into(), std::slice::from_ref(&message)).await?;
        let Recipient::Network(to) = recipient else {
            return Err(Code::InvalidInput.because("an ANP agent outside the network takes no files"));
        };
        let mut draft = self.draft(&recipient, message)?;
        if !draft.content.body.is_empty() || draft.content.call.is_some() {
            return Err(Code::InvalidInput.because(
                "a message with a file cannot also have a body or be a call; send those separately",
            ));
        }
        let name = name[..name.floor_char_boundary(Manifest::MAX_NAME)].to_owned();
        let (spool, manifest) =
            Spool::fill(&self.core().mail, self.at_home("sends no mail")?.did, name, bytes).await?;
        draft.content.file = Some(manifest);
        draft.spool = Some(spool.id);
        self.enqueue(to, vec![(false, draft)], Some(spool)).await?.pop().ok_or_else(stopping)
    }

    /// Waits until a message has reached `goal` or a later state. It fails if the message is
    /// refused, expires or is cancelled; giving up the wait does nothing to the message.
    pub async fn wait(&self, id: MessageId, goal: State) -> Result<Sent> {
        if goal.failed() {
            return Err(Code::InvalidInput.because("wait for queued, stored, delivered or processed"));
        }
        let sender = self.sender_of(id).await;
        let mut changes = sender.state.extension::<Waiters>().watch(id);
        let from = sender.did();
        let mut entry = match self.core().mail.recent.get(from, id) {
            Some(entry) => entry,
            None => self.core().store.read(move |db| outbox::entry(db, from, id)).await?,
        };
        while !entry.state.reached(goal) {
            if entry.to_name.is_some() && entry.state == State::Delivered {
                return Err(Code::InvalidInput.because(format_args!(
                    "message {id} is delivered, and an ANP agent never says that it has processed one"
                )));
            }
            if let Some(error) = entry.failure() {
                return Err(error.about(format_args!("message {id}")));
            }
            entry = sender.state.tasks.guard(async { changes.next().await.ok_or_else(stopping) }).await?;
        }
        Ok(sender.sent_from(&entry))
    }

    /// One message of the outbox. Each is remembered for 7 days past its expiry.
    pub async fn sent(&self, id: MessageId) -> Result<Sent> {
        let sender = self.sender_of(id).await;
        let from = sender.did();
        Ok(sender.sent_from(&self.core().store.read(move |db| outbox::entry(db, from, id)).await?))
    }

    /// The reply to a durable call that asked for it to be [kept](Message::keep_reply), once it has
    /// come. The inner error is the call's own: from the other agent, or that it was never delivered.
    pub async fn reply(&self, to: Did, call: MessageId) -> Result<Option<Result<Answer>>> {
        let from = self.sender_of(call).await.did();
        let read = move |db: &dyn keryx_messaging::store::Read| {
            // The call may have gone to a later key.
            let to = outbox::entry(db, from, call).map_or(to, |entry| entry.to);
            let Some(body) = keryx_messaging::inbox::kept_reply(db, from, to, call)? else {
                return Ok(outbox::entry(db, from, call)?.failure().map(Err));
            };
            let unreadable = |_| Code::Internal.because("the agent's reply cannot be read");
            let reply = keryx_meta_protocol::json::parse(&body, 124).unwrap_or_default();
            Ok(Some(match reply.get("error") {
                Some(error) => Err(Error::deserialize(error).unwrap_or_else(unreadable)),
                None => serde_json::from_slice(&body).map_err(unreadable),
            }))
        };
        self.core().store.read(read).await
    }

    /// The whole outbox, oldest first.
    pub fn outbox(&self) -> BoxStream<'static, Result<Sent>> {
        let pages = |agent| {
            stream::try_unfold((agent, 0), async |(agent, start): (Self, u64)| {
                let from = agent.did();
                let entries =
                    agent.core().store.read(move |db| outbox::entries(db, from, start, PAGE)).await?;
                let page: Vec<_> = entries.iter().map(|entry| Ok(agent.sent_from(entry))).collect();
                Ok::<_, Error>(entries.last().map(|last| (stream::iter(page), (agent, last.order + 1))))
            })
        };
        stream::iter(self.selves()).flat_map(pages).try_flatten().boxed()
    }

    /// Its latest messages, newest first: `count` of them, and at most 1,024.
    pub async fn latest_sent(&self, count: usize) -> Result<Vec<Sent>> {
        let from = self.did();
        let entries = self.core().store.read(move |db| outbox::latest(db, from, count.min(PAGE))).await?;
        Ok(entries.iter().rev().map(|entry| self.sent_from(entry)).collect())
    }

    /// Takes a message back, from its mailboxes too, and succeeds only once it can never arrive.
    ///
    /// If a copy is out of reach, it fails with [`Code::OutcomeUnknown`] after a few seconds. The node goes
    /// on, and the message's state becomes `cancelled`, or `delivered` if it had arrived.
    pub async fn cancel(&self, id: MessageId) -> Result<Sent> {
        let state = self.sender_of(id).await.state;
        let mut changes = state.extension::<Waiters>().watch(id);
        let core = self.core().clone();
        let now = core.store.clock.latest();
        let from = state.did;
        let sender = state.clone();
        let cancel = self.core().store.write_then(
            move |txn| outbox::cancel(txn, from, id, now),
            move |entry| {
                core.mail.announce_changes(&sender, std::slice::from_ref(entry));
                core.mail.wake(&sender, entry.to);
            },
        );
        let mut entry = cancel.await?;
        let deadline = Instant::now() + CANCEL_PATIENCE;
        while entry.state.is_unsettled() {
            let Ok(Some(next)) = tokio::time::timeout_at(deadline, changes.next()).await else {
                return Err(Code::OutcomeUnknown.because(format_args!(
                    "message {id} may have arrived already. The node goes on taking it back: \
                     `keryx outbox {id}` will show cancelled or delivered"
                )));
            };
            entry = next;
        }
        if let Some(doubt) = entry.reason.as_ref().filter(|reason| reason.code() == Code::OutcomeUnknown) {
            return Err(doubt.clone().about(format_args!("message {id}")));
        }
        if entry.state != State::Cancelled {
            return Err(Code::InvalidInput.because(format_args!("message {id} is already {}", entry.state)));
        }
        Ok(self.sent_from(&entry))
    }

    /// The former self that sent a message, or else this one.
    async fn sender_of(&self, id: MessageId) -> Self {
        for agent in self.selves() {
            let from = agent.did();
            if from != self.did()
                && self.core().store.read(move |db| outbox::entry(db, from, id)).await.is_ok()
            {
                return agent;
            }
        }
        self.clone()
    }

    /// A reply to the key that an outsider's message came from goes back to that outsider. So does any
    /// message to a key that stands in for a name.
    fn recipient<'a>(&'a self, to: &'a Address, messages: &'a [Message]) -> BoxFuture<'a, Result<Recipient>> {
        Box::pin(async move {
            let core = self.core();
            let key = match to {
                Address::Key(key) => *key,
                _ => match core.tasks.guard(lookup::recipient(core, to)).await? {
                    Recipient::Network(key) => key,
                    Recipient::Outside(name) => {
                        // With the storage full, it can still be reached by its name.
                        let _ = Origin::keep_name(&self.storage(), &name).await;
                        return Ok(Recipient::Outside(name));
                    }
                },
            };
            if let Some(answered) = messages.iter().find_map(|message| message.content.reply_to)
                && let Some(origin) = Origin::of(&self.storage(), answered).await?
                && origin.key == key
            {
                return Ok(Recipient::Outside(origin.name));
            }
            let is_in_network = core.resolver.cached(key).is_some();
            if !is_in_network && let Some(name) = Origin::name_of(&self.storage(), key).await? {
                return Ok(Recipient::Outside(name));
            }
            core.trust.statuses.newest(key).map(Recipient::Network)
        })
    }

    /// Each draft comes with whether its reply is to be kept.
    async fn enqueue(&self, to: Did, drafts: Vec<(bool, Draft)>, spool: Option<Spool>) -> Result<Vec<Sent>> {
        let core = self.core().clone();
        let state = self.at_home("sends no mail")?.clone();
        core.store.clock.ensure_usable()?;
        // The default only says when to give up. A shorter time is a deadline that the sender relies on.
        if let Some(ttl) = drafts.iter().map(|(_, draft)| draft.ttl).min()
            && ttl < DEFAULT_TTL
        {
            Box::pin(core.timekeeper.ensure_can_time(ttl)).await?;
        }
        core.store.ensure_room(drafts.iter().map(|(_, draft)| draft.content.weight()).sum())?;
        let owner = state.clone();
        let run = core.mail.run;
        let quota = core.config.limits.outbox_bytes;
        let store = core.store.clone();
        let rule = move |txn: &mut Txn<'_>| -> Result<Vec<Entry>> {
            owner.ensure_serving()?;
            let enqueue = |(keep_reply, draft): (bool, Draft)| {
                if let Some(Callee::Protocol(hash)) = draft.content.call {
                    offers::lend(txn, hash, to)?;
                }
                let entry = outbox::enqueue(txn, owner.did, draft, &run, quota, store.clock.latest())?;
                if keep_reply {
                    keryx_messaging::inbox::expect_reply(txn, owner.did, to, entry.id, entry.expires)?;
                }
                Ok(entry)
            };
            drafts.into_iter().map(enqueue).collect()
        };
        let announce = move |entries: &Vec<Entry>| {
            // A resend under the same key already has a spool.
            if let Some(spool) = spool
                .filter(|spool| entries.iter().any(|entry| entry.file.is_some_and(|(id, _)| id == spool.id)))
            {
                spool.keep();
            }
            core.mail.recent.note(state.did, entries);
            core.mail.wake(&state, to);
        };
        Ok(self
            .core()
            .store
            .write_then(rule, announce)
            .await?
            .iter()
            .map(|entry| self.sent_from(entry))
            .collect())
    }

    fn draft(&self, to: &Recipient, message: Message) -> Result<Draft> {
        let Message { mut content, ttl, key, deadline, mentions, .. } = message;
        if !mentions.is_empty() {
            return Err(Code::InvalidInput.because("only a message to a group can mention anyone"));
        }
        content.trace = if content.call.is_some() { self.trace.or(content.trace) } else { None };
        self.core().config.limits.check_body("the message", content.body.len())?;
        if content.content_type.len() > Content::MAX_TYPE {
            return Err(Code::InvalidInput.because("a content type has at most 255 bytes"));
        }
        if ttl.is_zero() || ttl > LONGEST_TTL {
            return Err(Code::InvalidInput
                .because("a message's time to live must be more than 0 seconds and at most 30 days"));
        }
        if let Some(Callee::Skill(name)) = &content.call {
            check_name("a skill", name)?;
        }
        let ttl =
            deadline.map_or(ttl, |deadline| ttl.min(deadline.saturating_duration_since(Instant::now())));
        if ttl.is_zero() {
            return Err(Code::Timeout.because("the deadline of the chain of calls has passed"));
        }
        let to_name = match to {
            Recipient::Network(_) => None,
            Recipient::Outside(_) if content.call.is_some() => {
                return Err(
                    Code::InvalidInput.because("an ANP agent outside the network takes no durable calls")
                );
            }
            Recipient::Outside(_) if self.web_did().is_none() => return Err(nameless()),
            Recipient::Outside(name) => Some(name.clone()),
        };
        Ok(Draft { to: to.key(), to_name, content, ttl, key, spool: None })
    }

    fn sent_from(&self, entry: &Entry) -> Sent {
        let waiting = || {
            let problem = self.state.extension::<Couriers>().problem(&entry.to);
            match (entry.state.is_unsettled(), entry.is_cancelling) {
                (false, _) => None,
                (true, false) => problem,
                (true, true) => {
                    let problem = problem.map(|problem| format!(": {problem}")).unwrap_or_default();
                    Some(format!("it is being cancelled, but may have arrived already{problem}"))
                }
            }
        };
        let reason = entry.reason.as_ref().map(|reason| reason.message().to_owned()).or_else(waiting);
        let progress = entry.file.map(|(_, total)| {
            let moved = || self.state.extension::<Couriers>().progress(&entry.to, &entry.id).min(total);
            Progress { done: if entry.state.reached(State::Stored) { total } else { moved() }, total }
        });
        Sent {
            id: entry.id,
            to: entry.to,
            to_name: entry.to_name.clone(),
            state: entry.state,
            path: entry.path,
            reason,
            sent_at: entry.sent_at,
            expires_at: entry.expires,
            thread: entry.thread.unwrap_or(entry.id),
            progress,
        }
    }
}
