//! The publisher's side of topics: who subscribes, and queueing an event for each of them.
//!
//! Each subscriber gets a message of its own from the outbox, so it learns nothing of the others.

mod keys;

use std::time::Duration;

use keryx_identity::{Did, Hash, Presentation, Timestamp, cbor};
use minicbor::{Decode, Encode};

use crate::{
    Callee, Code, Content, Error, MessageId, Result,
    outbox::{self, Draft, Entry, State},
    store::{Read, Table, Txn},
    subscriptions,
};

/// How long the calls that begin and end a subscription, and their answers, are tried: the most that a message may be.
pub const CALL_TTL: Duration = Duration::from_hours(30 * 24);
/// For one publisher, and as many again for those whom it allows only as anyone. An event is one write for all.
const MOST_SUBSCRIBERS: usize = 4096;
/// For one subscriber at one publisher, so that it cannot take every place.
const MOST_TOPICS: usize = 64;
/// A subscriber's backlog may be this many times smaller than the room that is left for events, and no larger.
/// So those who are away stop short of filling it, however many they are.
const BACKLOG_FACTOR: u64 = 4;
/// A subscriber whose oldest event has waited this long is behind. One that is on takes its events well within that.
const BEHIND: Duration = Duration::from_mins(1);
/// A subscriber whose events have only expired for this long is gone. By then its record has run out too.
const GONE: Duration = Duration::from_hours(30 * 24);

/// By agent, the topic's hash, and subscriber.
const SUBSCRIBERS: Table<(Did, Hash, Did), Subscriber> = Table::inherited(0xa2);
/// By agent, queue and number: the events whose outcome has not been seen yet.
const BACKLOGS: Table<(Did, MessageId, u64), Queued> = Table::inherited(0xa3);

/// One agent's subscription to one topic, at the publisher.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Subscriber {
    /// The topic.
    #[n(0)]
    pub topic: String,
    /// Its newest known key.
    #[n(1)]
    pub did: Did,
    /// What it has shown of itself. The policy judges it by this before each event.
    #[n(2)]
    pub presentation: Presentation,
    /// Whether the policy allowed it only as anyone.
    #[n(3)]
    pub is_stranger: bool,
    /// When it first subscribed.
    #[n(4)]
    pub since: Timestamp,
    /// Its latest call to subscribe.
    #[n(5)]
    pub call: MessageId,
    /// Since when its name or credential cannot be confirmed, if so.
    #[n(6)]
    pub unconfirmed_since: Option<Timestamp>,
    /// Its events.
    #[n(7)]
    pub backlog: Backlog,
}

/// What has been queued for one subscriber.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Backlog {
    /// Stays through renewals and changes of key.
    #[n(0)]
    queue: MessageId,
    #[n(1)]
    head: u64,
    #[n(2)]
    next: u64,
    #[n(3)]
    weight: u64,
    /// The events that were not queued, or that failed.
    #[n(4)]
    pub missed: u64,
    /// When the first event was queued that expired with none delivered since.
    #[n(5)]
    failing_since: Option<Timestamp>,
    /// As [`Publisher::settle`] has found.
    #[cbor(skip)]
    is_behind: bool,
}

#[derive(Encode, Decode)]
struct Queued {
    /// The publisher's key at the time.
    #[n(0)]
    from: Did,
    #[n(1)]
    id: MessageId,
    #[n(2)]
    weight: u64,
    /// The subscriber's latest call at the time. A refusal does not undo a later one.
    #[n(3)]
    call: MessageId,
}

/// An event to publish.
#[derive(Debug, Clone)]
pub struct Event {
    /// What it says, with its topic.
    pub content: Content,
    /// How long to keep trying.
    pub ttl: Duration,
    /// The user's own name for it, which makes publishing it again harmless.
    pub key: Option<String>,
}

/// What came of publishing an event.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Receipt {
    /// When it was queued.
    #[n(0)]
    pub sent_at: Timestamp,
    /// Each subscriber that it was queued for, and that message.
    #[n(1)]
    pub messages: Vec<(Did, MessageId)>,
    /// The subscribers that it was not queued for.
    #[n(2)]
    pub missed: Vec<Did>,
}

/// One agent's topics, within a transaction.
pub struct Publisher<'t, 'b> {
    /// The transaction.
    pub txn: &'t mut Txn<'b>,
    /// The publisher's key.
    pub agent: Did,
    /// As for [`outbox::enqueue`].
    pub run: Hash,
    /// The quota of its whole outbox.
    pub quota: u64,
    /// The time.
    pub now: Timestamp,
    /// All that has been queued, events and notices.
    pub queued: Vec<Entry>,
}

impl Backlog {
    /// An empty one, for the subscription that this call has made.
    pub fn new(call: MessageId) -> Self {
        Self { queue: call, head: 0, next: 0, weight: 0, missed: 0, failing_since: None, is_behind: false }
    }

    /// How many events have yet to be delivered.
    pub fn waiting(&self) -> u64 {
        self.next.saturating_sub(self.head)
    }
}

impl Subscriber {
    fn key(&self, agent: Did) -> (Did, Hash, Did) {
        (agent, Hash::of(self.topic.as_bytes()), self.did)
    }
}

/// The subscribers of one topic, or of all.
pub fn subscribers(db: &dyn Read, agent: Did, topic: Option<&str>) -> Result<Vec<Subscriber>> {
    let rows = match topic {
        Some(topic) => SUBSCRIBERS.list(db, &(agent, Hash::of(topic.as_bytes())), &(), usize::MAX)?,
        None => SUBSCRIBERS.list(db, &agent, &(), usize::MAX)?,
    };
    Ok(rows.into_iter().map(|(_, subscriber)| subscriber).collect())
}

/// The subscriber with this very key.
pub fn subscriber(db: &dyn Read, agent: Did, topic: &str, did: Did) -> Result<Option<Subscriber>> {
    SUBSCRIBERS.get(db, &(agent, Hash::of(topic.as_bytes()), did))
}

/// Fails if the publisher has no room for another subscription by this key.
pub fn ensure_room(db: &dyn Read, agent: Did, did: Did, is_stranger: bool) -> Result<()> {
    let mut of_its_kind = 0;
    let mut its_own = 0;
    SUBSCRIBERS.scan(db, &agent, &(), |_, other| {
        of_its_kind += usize::from(other.is_stranger == is_stranger);
        its_own += usize::from(other.did == did);
        Ok(true)
    })?;
    if its_own >= MOST_TOPICS {
        return Err(Code::TooLarge.because(format_args!(
            "an agent may subscribe to at most {MOST_TOPICS} topics of one publisher"
        )));
    }
    if of_its_kind >= MOST_SUBSCRIBERS {
        return Err(Code::Overloaded
            .because(format_args!("the publisher has {MOST_SUBSCRIBERS} subscriptions, and takes no more")));
    }
    Ok(())
}

/// Takes over the subscribers, subscriptions and keys of the node that a restore replaces. Otherwise those who
/// have subscribed since the backup would get no events, and those who have left would be back.
///
/// It must run before the outboxes are merged.
pub fn merge(txn: &mut Txn<'_>, other: &dyn Read, agent: Did) -> Result<()> {
    // Whatever an agent changes here, it queues a message too.
    if outbox::count(other, agent)? >= outbox::count(txn, agent)?.max(1) {
        subscribers(txn, agent, None)?.iter().for_each(|own| delete(txn, agent, own));
        subscriptions::all(txn, agent)?.iter().for_each(|own| subscriptions::remove(txn, agent, own));
    }
    for theirs in subscribers(other, agent, None)? {
        if !SUBSCRIBERS.contains(txn, &theirs.key(agent))? {
            SUBSCRIBERS.put(txn, &theirs.key(agent), &theirs);
            BACKLOGS.scan(other, &(agent, theirs.backlog.queue), &(), |key, queued| {
                BACKLOGS.put(txn, &key, &queued);
                Ok(true)
            })?;
        }
    }
    for theirs in subscriptions::all(other, agent)? {
        if subscriptions::find(txn, agent, &theirs.topic, theirs.publisher)?.is_none() {
            subscriptions::save(txn, agent, &theirs);
        }
    }
    keys::merge(txn, other, agent)
}

impl Publisher<'_, '_> {
    /// Writes a subscriber.
    pub fn save(&mut self, subscriber: &Subscriber) {
        SUBSCRIBERS.put(self.txn, &subscriber.key(self.agent), subscriber);
    }

    /// Gives a subscriber a new key. Returns nothing if that key has subscribed by itself, and so takes its place.
    pub fn follow(&mut self, subscriber: Subscriber, did: Did) -> Result<Option<Subscriber>> {
        let moved = Subscriber { did, ..subscriber.clone() };
        if SUBSCRIBERS.contains(self.txn, &moved.key(self.agent))? {
            self.remove(&subscriber);
            return Ok(None);
        }
        SUBSCRIBERS.delete(self.txn, &subscriber.key(self.agent));
        self.save(&moved);
        Ok(Some(moved))
    }

    /// Deletes a subscriber. The events that are queued for it stay in the outbox.
    pub fn remove(&mut self, subscriber: &Subscriber) {
        delete(self.txn, self.agent, subscriber);
    }

    /// Deletes a subscriber, and tells it why after the events that are queued for it.
    pub fn end(&mut self, subscriber: &Subscriber, reason: &Error) -> Result<()> {
        self.remove(subscriber);
        let content = Content {
            body: cbor::to_vec(reason).into(),
            call: Some(Callee::Ended(subscriber.call)),
            topic: Some(subscriber.topic.clone()),
            ..Content::default()
        };
        // There is one for each subscription, and a full outbox must not keep anyone subscribed.
        self.enqueue(subscriber.did, content, CALL_TTL, u64::MAX).map(drop)
    }

    /// Takes the events whose outcome is known off a subscriber's backlog. If the subscriber has refused
    /// one or is gone, it is deleted, and nothing is returned.
    pub fn settle(&mut self, mut subscriber: Subscriber) -> Result<Option<Subscriber>> {
        let head = subscriber.backlog.head;
        let backlog = &mut subscriber.backlog;
        let mut has_refused = false;
        let mut is_gone = false;
        while backlog.waiting() > 0 && !has_refused {
            let key = (self.agent, backlog.queue, backlog.head);
            if let Some(queued) = BACKLOGS.get(self.txn, &key)? {
                match outbox::entry(self.txn, queued.from, queued.id) {
                    Ok(entry) if entry.state.is_unsettled() => {
                        backlog.is_behind = self.now.since(entry.sent_at) > BEHIND;
                        break;
                    }
                    Ok(entry) => {
                        if entry.state == State::Expired {
                            let first = *backlog.failing_since.get_or_insert(entry.sent_at);
                            is_gone = entry.sent_at.since(first) > GONE;
                        } else if entry.state != State::Cancelled {
                            backlog.failing_since = None;
                            is_gone = false;
                        }
                        backlog.missed += u64::from(matches!(entry.state, State::Refused | State::Expired));
                        let code = entry.reason.map(|reason| reason.code());
                        has_refused = queued.call == subscriber.call
                            && matches!(code, Some(Code::Refused | Code::Revoked));
                    }
                    // The outbox forgets an entry a week after its expiry.
                    Err(error) if error.code() == Code::NotFound => {}
                    Err(error) => return Err(error),
                }
                backlog.weight = backlog.weight.saturating_sub(queued.weight);
                BACKLOGS.delete(self.txn, &key);
            }
            backlog.head += 1;
        }
        if has_refused {
            self.remove(&subscriber);
            return Ok(None);
        }
        if is_gone {
            self.end(&subscriber, &Code::Expired.because("no event has reached the subscriber for 30 days"))?;
            return Ok(None);
        }
        if subscriber.backlog.head != head {
            self.save(&subscriber);
        }
        Ok(Some(subscriber))
    }

    /// Queues an event for each subscriber that `may_have` it and is not too far behind.
    pub fn publish(
        &mut self,
        event: &Event,
        subscribers: &mut [Subscriber],
        may_have: impl Fn(&Subscriber) -> bool,
    ) -> Result<Receipt> {
        let mut receipt = Receipt { sent_at: self.now, messages: Vec::new(), missed: Vec::new() };
        for subscriber in subscribers {
            let queued = if may_have(subscriber) { self.queue(event, subscriber)? } else { None };
            match queued {
                Some(id) => receipt.messages.push((subscriber.did, id)),
                None => {
                    subscriber.backlog.missed += 1;
                    receipt.missed.push(subscriber.did);
                }
            }
            self.save(subscriber);
        }
        self.remember(event, &receipt)?;
        Ok(receipt)
    }

    /// Queues any message.
    pub fn enqueue(&mut self, to: Did, content: Content, ttl: Duration, quota: u64) -> Result<MessageId> {
        let draft = Draft { to, to_name: None, content, ttl, key: None, spool: None };
        let entry = outbox::enqueue(self.txn, self.agent, draft, &self.run, quota, self.now)?;
        let id = entry.id;
        self.queued.push(entry);
        Ok(id)
    }

    /// Returns nothing if there is no room for it.
    fn queue(&mut self, event: &Event, subscriber: &mut Subscriber) -> Result<Option<MessageId>> {
        let backlog = &mut subscriber.backlog;
        let content =
            Content { missed: (backlog.missed > 0).then_some(backlog.missed), ..event.content.clone() };
        let weight = content.weight();
        // Those who are behind leave room for those who keep up, strangers for the rest, and all for other mail.
        let eighths = match (backlog.is_behind, subscriber.is_stranger) {
            (false, false) => 6,
            (false, true) => 5,
            (true, false) => 4,
            (true, true) => 3,
        };
        let quota = (self.quota / 8 * eighths).saturating_sub(backlog.weight.saturating_mul(BACKLOG_FACTOR));
        let id = match self.enqueue(subscriber.did, content, event.ttl, quota) {
            Err(error) if error.code() == Code::StorageFull => return Ok(None),
            id => id?,
        };
        let queued = Queued { from: self.agent, id, weight, call: subscriber.call };
        BACKLOGS.put(self.txn, &(self.agent, backlog.queue, backlog.next), &queued);
        backlog.next += 1;
        backlog.weight += weight;
        Ok(Some(id))
    }
}

fn delete(txn: &mut Txn<'_>, agent: Did, subscriber: &Subscriber) {
    let Backlog { queue, head, next, .. } = subscriber.backlog;
    (head..next).for_each(|number| BACKLOGS.delete(txn, &(agent, queue, number)));
    SUBSCRIBERS.delete(txn, &subscriber.key(agent));
}
