//! The subscriber's side of topics: whose events an agent has asked for.

use keryx_identity::{Blob, Did, Hash, Presentation, Timestamp};
use minicbor::{Decode, Encode};

use crate::{
    Callee, Code, Content, Error, MessageId, Result,
    store::{Read, Table, Txn},
};

/// For one agent. All are read to list or renew them.
const MOST_SUBSCRIPTIONS: usize = 1024;
/// An error's sentence fits, even with every character escaped. A longer answer is cut, and so cannot be read.
const LONGEST_ANSWER: usize = 16 * 1024;

/// By agent, the topic's hash, and publisher.
const SUBSCRIPTIONS: Table<(Did, Hash, Did), Subscription> = Table::inherited(0xa0);
/// For a former key that still gets events, the key that has its subscriptions now.
const HEIRS: Table<Did, Did> = Table::inherited(0xa1);

/// One topic of one publisher's, at the subscriber.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Subscription {
    /// The topic.
    #[n(0)]
    pub topic: String,
    /// The publisher's newest known key.
    #[n(1)]
    pub publisher: Did,
    /// Its earlier keys, whose events may still be on their way.
    #[n(2)]
    pub earlier_keys: Vec<Did>,
    /// When it was first asked for.
    #[n(3)]
    pub since: Timestamp,
    /// The latest call that asked for it.
    #[n(4)]
    pub call: MessageId,
    /// The subscriber's key that made that call.
    #[n(5)]
    pub caller: Did,
    /// The hash of what that call showed of the subscriber.
    #[n(6)]
    pub shown: Hash,
    /// Whether the publisher has accepted that call.
    #[n(7)]
    pub is_accepted: bool,
    /// Why it is over, if it is.
    #[n(8)]
    pub ended: Option<Error>,
    /// How many events the publisher says that it could not deliver.
    #[n(9)]
    pub missed: u64,
    /// When the latest call was made.
    #[cbor(n(10), default)]
    pub asked_at: Timestamp,
    /// The calls that the node has renewed by itself, newest first. A publisher that ends one of them ends this.
    #[cbor(n(11), default)]
    pub renewed_calls: Vec<MessageId>,
    /// Whether the publisher accepted one of those.
    #[cbor(n(12), default)]
    pub has_held: bool,
    /// The answer to the latest call, until it has been read.
    #[n(13)]
    pub answer: Option<Blob>,
}

impl Subscription {
    /// Whether the publisher has yet to answer.
    pub fn is_pending(&self) -> bool {
        !self.is_accepted && self.ended.is_none()
    }

    fn key(&self, agent: Did) -> (Did, Hash, Did) {
        (agent, Hash::of(self.topic.as_bytes()), self.publisher)
    }
}

/// All of an agent's subscriptions.
pub fn all(db: &dyn Read, agent: Did) -> Result<Vec<Subscription>> {
    Ok(SUBSCRIPTIONS.list(db, &agent, &(), usize::MAX)?.into_iter().map(|(_, row)| row).collect())
}

/// The subscription to a topic of the publisher that has or had this key.
pub fn find(db: &dyn Read, agent: Did, topic: &str, publisher: Did) -> Result<Option<Subscription>> {
    let topic = Hash::of(topic.as_bytes());
    let mut found = SUBSCRIPTIONS.get(db, &(agent, topic, publisher))?;
    if found.is_none() {
        SUBSCRIPTIONS.scan(db, &(agent, topic), &(), |_, row| {
            if row.earlier_keys.contains(&publisher) {
                found = Some(row);
            }
            Ok(found.is_none())
        })?;
    }
    Ok(found)
}

/// Fails if the agent may have no more subscriptions.
pub fn ensure_room(db: &dyn Read, agent: Did) -> Result<()> {
    if all(db, agent)?.len() < MOST_SUBSCRIPTIONS {
        return Ok(());
    }
    Err(Code::TooLarge.because(format_args!(
        "an agent has at most {MOST_SUBSCRIPTIONS} subscriptions; `keryx unsubscribe` removes one, even if it has ended"
    )))
}

/// Writes one.
pub fn save(txn: &mut Txn<'_>, agent: Did, subscription: &Subscription) {
    SUBSCRIPTIONS.put(txn, &subscription.key(agent), subscription);
}

/// Deletes one. From then on its events are refused.
pub fn remove(txn: &mut Txn<'_>, agent: Did, subscription: &Subscription) {
    SUBSCRIPTIONS.delete(txn, &subscription.key(agent));
}

/// Moves a subscription from its publisher's key `old` to the key that has replaced it.
pub fn follow(txn: &mut Txn<'_>, agent: Did, topic: &str, old: Did, new: Did) -> Result<()> {
    let Some(earlier) = SUBSCRIPTIONS.get(txn, &(agent, Hash::of(topic.as_bytes()), old))? else {
        return Ok(());
    };
    remove(txn, agent, &earlier);
    let keys = [old].into_iter().chain(earlier.earlier_keys.clone());
    let earlier_keys = keys.take(Presentation::MAX_LINEAGE).collect();
    // One that was made under the new key is the later of the two.
    let kept = find(txn, agent, topic, new)?.unwrap_or(Subscription { publisher: new, ..earlier });
    save(txn, agent, &Subscription { earlier_keys, ..kept });
    Ok(())
}

/// Has the events and answers for a former key go by its heir's subscriptions.
pub fn set_heir(txn: &mut Txn<'_>, former: Did, heir: Did) {
    HEIRS.put(txn, &former, &heir);
}

/// What to [expect a reply](crate::inbox::expect_reply) to, so that the answer to this call goes to its
/// subscription. It is then neither in the inbox nor kept as mail, and one that comes too late is dropped.
pub fn answer_id(call: MessageId) -> MessageId {
    MessageId::from_bytes(Hash::tagged("keryx/subscription-answer", &[call.as_bytes()]).short())
}

/// Gives an answer to the subscription that waits for it, if one does.
pub(crate) fn answered(txn: &mut Txn<'_>, to: Did, call: MessageId, body: &[u8]) -> Result<()> {
    let agent = HEIRS.get(txn, &to)?.unwrap_or(to);
    if let Some(waiting) = all(txn, agent)?.into_iter().find(|one| one.call == call && one.is_pending()) {
        let answer = Some(body[..body.len().min(LONGEST_ANSWER)].into());
        save(txn, agent, &Subscription { answer, ..waiting });
    }
    Ok(())
}

/// Why a message that names a topic is not taken, if it is not.
pub(crate) fn refusal(db: &dyn Read, to: Did, from: Did, content: &Content) -> Result<Option<Error>> {
    let Some(topic) = &content.topic else { return Ok(None) };
    let agent = HEIRS.get(db, &to)?.unwrap_or(to);
    if find(db, agent, topic, from)?.is_none_or(|subscription| subscription.ended.is_some()) {
        return Ok(Some(Code::Refused.because("the recipient does not subscribe to that topic")));
    }
    // A subscription must open no way in for files, calls or replies.
    let is_event = matches!(content.call, None | Some(Callee::Ended(_)))
        && content.file.is_none()
        && content.reply_to.is_none()
        && content.thread.is_none()
        && content.schema.is_none();
    Ok((!is_event)
        .then(|| Code::InvalidInput.because("an event cannot be a file, a call, a reply or a question")))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::{
        Message, Outcome, Path, Position, StreamId,
        inbox::{self, Arrival, Room, SenderStatus},
    };

    const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);
    const AGENT: Did = Did::from_bytes([1; 32]);
    const PUBLISHER: Did = Did::from_bytes([2; 32]);

    fn is_taken(admission: SenderStatus, from: Did, content: Content) -> bool {
        let disk = BTreeMap::new();
        let mut txn = Txn::new(&disk);
        let subscription = Subscription {
            topic: "news".into(),
            publisher: PUBLISHER,
            earlier_keys: Vec::new(),
            since: NOW,
            call: MessageId::from_bytes([0; 16]),
            caller: AGENT,
            shown: Hash::of(b""),
            is_accepted: true,
            ended: None,
            missed: 0,
            asked_at: NOW,
            renewed_calls: Vec::new(),
            has_held: false,
            answer: None,
        };
        save(&mut txn, AGENT, &subscription);
        let room = Room { allowed: 9000, strangers: 9000, body: 100, file: 0, files: 0, disk: u64::MAX };
        let arrival = Arrival {
            from,
            to: AGENT,
            path: Path::Direct,
            admission,
            room,
            was_sent: |_, _, _, _| Ok(false),
        };
        let message = Message {
            position: Position { stream: StreamId::from_bytes([1; 16]), sequence: 0 },
            after: None,
            sent_at: NOW,
            expires: NOW + std::time::Duration::from_secs(60),
            content,
            cancelled: None,
        };
        inbox::receive(&mut txn, &arrival, vec![message], NOW).unwrap().receipts[0].outcome
            == Outcome::Delivered
    }

    #[test]
    fn a_subscription_lets_in_that_topics_events_and_nothing_else() {
        let event = |topic: &str| Content { topic: Some(topic.into()), ..Content::default() };
        let unknown = || SenderStatus::RepliesOnly(Code::Refused.because("no"));
        assert!(is_taken(unknown(), PUBLISHER, event("news")));
        assert!(!is_taken(unknown(), PUBLISHER, Content::text("hello")));
        assert!(!is_taken(unknown(), PUBLISHER, Content { call: Some(Callee::Words), ..event("news") }));
        assert!(!is_taken(SenderStatus::Denied(Code::Refused.because("no")), PUBLISHER, event("news")));
        assert!(!is_taken(SenderStatus::Allowed, PUBLISHER, event("prices")));
        assert!(!is_taken(SenderStatus::Allowed, Did::from_bytes([3; 32]), event("news")));
    }
}
