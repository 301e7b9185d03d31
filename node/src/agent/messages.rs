//! An agent's outbox and inbox.

use std::{sync::atomic::Ordering, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use keryx_identity::{Did, Timestamp};
use keryx_messaging::{
    Code, Content, Error, MessageId, Path, Result, inbox,
    outbox::{self, Draft, Entry, State},
    store::Txn,
};
use serde::{Deserialize, Serialize};

use super::Agent;
use crate::{mail, tasks::stopping};

const TEXT: &str = "text/plain; charset=utf-8";
const DEFAULT_TTL: Duration = Duration::from_hours(7 * 24);
/// As long as a record lasts.
const LONGEST_TTL: Duration = Duration::from_hours(30 * 24);
const PAGE: usize = 1024;

/// A message to send: bytes with a media type. Text converts into one.
#[derive(Debug, Clone)]
#[must_use]
pub struct Message {
    content: Content,
    ttl: Duration,
    key: Option<String>,
}

impl Message {
    /// A message with any body.
    pub fn new(content_type: &str, body: impl Into<Bytes>) -> Self {
        Self {
            content: Content { content_type: content_type.into(), body: body.into().into() },
            ttl: DEFAULT_TTL,
            key: None,
        }
    }

    /// Sets how long the node keeps trying: 7 days by default, 30 at most.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// Names it, so that for 7 days sending it again returns the first message and sends nothing.
    pub fn key(mut self, key: &str) -> Self {
        self.key = Some(key.into());
        self
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self::new(TEXT, text)
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// A message in the outbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sent {
    /// Its id, which is the same in the recipient's inbox.
    pub id: MessageId,
    /// Its recipient.
    pub to: Did,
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
}

/// A message in the inbox. It stays there until it is [acknowledged](Agent::acknowledge).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Incoming {
    /// Its id.
    pub id: MessageId,
    /// Its sender, who signed it.
    pub from: Did,
    /// The local agent that it is for.
    pub to: Did,
    /// When it was sent, by the sender's clock.
    pub sent_at: Timestamp,
    /// The way it came.
    pub path: Path,
    /// The media type that the sender gave.
    pub content_type: String,
    /// The bytes.
    pub body: Bytes,
}

impl Incoming {
    /// The body, if it is text.
    pub fn text(&self) -> Option<&str> {
        let kind = self.content_type.split(';').next().unwrap_or_default().trim();
        (kind.starts_with("text/") || kind.ends_with("json"))
            .then(|| str::from_utf8(&self.body).ok())
            .flatten()
    }
}

impl Agent {
    /// Queues a message, and returns once it is synced to this node's disk. The node then delivers
    /// it, once and in order, by whatever path works and across restarts.
    pub async fn send(&self, to: Did, message: impl Into<Message>) -> Result<Sent> {
        self.send_all(to, [message.into()]).await?.pop().ok_or_else(stopping)
    }

    /// Queues several messages in order, all or none, with one sync.
    pub async fn send_all(&self, to: Did, messages: impl IntoIterator<Item = Message>) -> Result<Vec<Sent>> {
        let (core, state) = (self.core().clone(), self.serving()?.clone());
        let drafts =
            messages.into_iter().map(|message| self.draft(to, message)).collect::<Result<Vec<_>>>()?;
        core.store.ensure_room(drafts.iter().map(|draft| draft.content.weight()).sum())?;
        let (from, run, quota) = (state.did, core.run, core.config.limits.outbox_bytes);
        let enqueue = move |txn: &mut Txn<'_>| -> Result<Vec<Entry>> {
            drafts
                .into_iter()
                .map(|draft| outbox::enqueue(txn, from, draft, &run, quota, Timestamp::now()))
                .collect()
        };
        let entries = self.core().store.write_then(enqueue, move |_| mail::wake(&core, &state, to)).await?;
        Ok(entries.iter().map(|entry| self.sent_from(entry)).collect())
    }

    /// Waits until a message has reached `goal` or a later state. It fails if the message is
    /// refused, expires or is cancelled; giving up the wait does nothing to the message.
    pub async fn wait(&self, id: MessageId, goal: State) -> Result<Sent> {
        if goal.failed() {
            return Err(Code::InvalidInput.because("wait for queued, stored, delivered or processed"));
        }
        let (mut changes, from) = (self.state.outbox.watch(id), self.did());
        let mut entry = self.core().store.read(move |db| outbox::entry(db, from, id)).await?;
        while !entry.state.reached(goal) {
            if let Some(error) = failure(&entry) {
                return Err(error.about(format_args!("message {id}")));
            }
            entry = self.state.tasks.guard(async { changes.next().await.ok_or_else(stopping) }).await?;
        }
        Ok(self.sent_from(&entry))
    }

    /// One message of the outbox. Each is remembered for 7 days past its expiry.
    pub async fn sent(&self, id: MessageId) -> Result<Sent> {
        let from = self.did();
        Ok(self.sent_from(&self.core().store.read(move |db| outbox::entry(db, from, id)).await?))
    }

    /// The whole outbox, oldest first.
    pub fn outbox(&self) -> BoxStream<'static, Result<Sent>> {
        let pages = stream::try_unfold((self.clone(), 0), async |(agent, start)| {
            let from = agent.did();
            let entries = agent.core().store.read(move |db| outbox::entries(db, from, start, PAGE)).await?;
            let page: Vec<_> = entries.iter().map(|entry| Ok(agent.sent_from(entry))).collect();
            Ok::<_, Error>(entries.last().map(|last| (stream::iter(page), (agent, last.order + 1))))
        });
        pages.try_flatten().boxed()
    }

    /// Stops trying to deliver a message. A copy that is already at a mailbox may still arrive, and
    /// the state then says so.
    pub async fn cancel(&self, id: MessageId) -> Result<Sent> {
        let (from, state) = (self.did(), self.state.clone());
        let cancel = self.core().store.write_then(
            move |txn| outbox::cancel(txn, from, id),
            move |entry| state.outbox.changed([entry.clone()]),
        );
        Ok(self.sent_from(&cancel.await?))
    }

    /// The messages that are unacknowledged now, oldest first.
    pub fn unread(&self) -> BoxStream<'static, Result<Incoming>> {
        self.read_inbox(false)
    }

    /// The unacknowledged messages, and then each new one as it arrives.
    pub fn inbox(&self) -> BoxStream<'static, Result<Incoming>> {
        self.read_inbox(true)
    }

    /// Takes messages out of the inbox, all or none, and tells their senders that they were processed.
    pub async fn acknowledge(&self, ids: impl IntoIterator<Item = MessageId>) -> Result<()> {
        let (core, state, ids) = (self.core().clone(), self.state.clone(), Vec::from_iter(ids));
        let did = state.did;
        let rule = move |txn: &mut Txn<'_>| -> Result<Vec<Did>> {
            ids.iter()
                .map(|id| inbox::acknowledge(txn, did, *id, Timestamp::now()).map(|mail| mail.from))
                .collect()
        };
        let announce = move |senders: &Vec<Did>| {
            state.acknowledged.fetch_add(1, Ordering::Relaxed);
            senders.iter().for_each(|sender| mail::wake(&core, &state, *sender));
        };
        self.core().store.write_then(rule, announce).await.map(drop)
    }

    fn read_inbox(&self, follow: bool) -> BoxStream<'static, Result<Incoming>> {
        let pages = stream::try_unfold(
            (self.clone(), self.state.inbox.subscribe(), 0),
            move |(agent, mut arrivals, start)| async move {
                let to = agent.did();
                loop {
                    arrivals.mark_unchanged();
                    let page =
                        agent.core().store.read(move |db| inbox::unacknowledged(db, to, start, PAGE)).await?;
                    if let Some(next) = page.last().map(|(order, _)| order + 1) {
                        return Ok(Some((
                            stream::iter(page).map(move |(_, mail)| Ok(incoming(to, mail))),
                            (agent, arrivals, next),
                        )));
                    }
                    if !follow {
                        return Ok::<_, Error>(None);
                    }
                    agent
                        .state
                        .tasks
                        .guard(async { arrivals.changed().await.map_err(|_| stopping()) })
                        .await?;
                }
            },
        );
        pages.try_flatten().boxed()
    }

    fn draft(&self, to: Did, message: Message) -> Result<Draft> {
        let Message { content, ttl, key } = message;
        self.core().config.limits.check_body("the message", content.body.len())?;
        if content.content_type.len() > Content::MAX_TYPE {
            return Err(Code::InvalidInput.because("a content type has at most 255 bytes"));
        }
        if ttl.is_zero() || ttl > LONGEST_TTL {
            return Err(Code::InvalidInput
                .because("a message's time to live must be more than 0 seconds and at most 30 days"));
        }
        Ok(Draft { to, content, ttl, key })
    }

    fn sent_from(&self, entry: &Entry) -> Sent {
        let waiting =
            || (entry.state == State::Queued).then(|| self.state.couriers.problem(&entry.to)).flatten();
        let reason = entry.reason.as_ref().map(|reason| reason.message().to_owned()).or_else(waiting);
        Sent {
            id: entry.id,
            to: entry.to,
            state: entry.state,
            path: entry.path,
            reason,
            sent_at: entry.sent_at,
            expires_at: entry.expires,
        }
    }
}

fn failure(entry: &Entry) -> Option<Error> {
    match entry.state {
        State::Refused => {
            Some(entry.reason.clone().unwrap_or_else(|| Code::Refused.because("the recipient refused it")))
        }
        State::Expired => Some(Code::Expired.because("it was not delivered before its time ran out")),
        State::Cancelled => Some(Code::Cancelled.because("it was cancelled")),
        _ => None,
    }
}

fn incoming(to: Did, mail: inbox::Mail) -> Incoming {
    let inbox::Mail { from, path, message, .. } = mail;
    let Content { content_type, body } = message.content;
    Incoming {
        id: message.position.id(&from, &to),
        from,
        to,
        sent_at: message.sent_at,
        path,
        content_type,
        body: body.into(),
    }
}
