//! The reference: a list of what the sender was told is queued, and a list of what reached the inbox.

use std::collections::{BTreeMap, BTreeSet};

use keryx_messaging::{MessageId, outbox::State};

struct Sent {
    id: MessageId,
    number: u64,
    /// Cancelled, or with a life so short that it may expire: it need not arrive, or in its place.
    excused: bool,
    /// The recipient must refuse it, and no later message may wait for it.
    oversized: bool,
    stored: bool,
    /// The sender has been told that it is cancelled.
    cancelled: bool,
}

#[derive(Default)]
pub(crate) struct Model {
    sent: Vec<Sent>,
    /// By the inbox's own order.
    arrived: BTreeMap<u64, MessageId>,
    processed: BTreeSet<MessageId>,
}

impl Model {
    pub(crate) fn queued(&mut self, id: MessageId, number: u64, brief: bool, oversized: bool) {
        assert!(self.sent.iter().all(|sent| sent.id != id), "an id was used twice");
        self.sent.push(Sent {
            id,
            number,
            excused: brief || oversized,
            oversized,
            stored: false,
            cancelled: false,
        });
    }

    pub(crate) fn excuse(&mut self, id: MessageId) {
        self.find(id).excused = true;
    }

    /// The sender has lost its outbox, so only what reached the inbox is still owed an order.
    pub(crate) fn excuse_what_is_on_its_way(&mut self) {
        let arrived = &self.arrived;
        self.sent
            .iter_mut()
            .filter(|sent| !arrived.values().any(|id| *id == sent.id))
            .for_each(|sent| (sent.excused, sent.cancelled) = (true, false));
    }

    /// A message is in the recipient's synced inbox.
    pub(crate) fn in_inbox(&mut self, order: u64, id: MessageId, number: u64) {
        assert!(!self.find(id).oversized, "message {number} should have been refused");
        assert!(!self.find(id).cancelled, "message {number} has arrived, and was said to be cancelled");
        assert_eq!(self.find(id).number, number, "the body is not the one that was sent");
        assert!(
            self.arrived.insert(order, id).is_none_or(|before| before == id),
            "a place in the inbox was used twice"
        );
        assert_eq!(
            self.arrived.values().filter(|other| **other == id).count(),
            1,
            "message {number} is duplicated"
        );
        assert!(!self.processed.contains(&id), "message {number} came back after it was acknowledged");
    }

    pub(crate) fn acknowledged(&mut self, id: MessageId) {
        self.processed.insert(id);
    }

    /// The sender has been shown a state.
    pub(crate) fn shown(&mut self, id: MessageId, state: State) {
        let arrived = self.has_arrived(id);
        let processed = self.processed.contains(&id);
        let sent = self.find(id);
        sent.stored |= state == State::Stored;
        sent.cancelled |= state == State::Cancelled;
        let truthful = match state {
            State::Queued | State::Stored => true,
            State::Delivered => arrived,
            State::Processed => processed,
            State::Refused => sent.oversized,
            State::Expired => sent.excused,
            State::Cancelled => sent.excused && !arrived,
            _ => false,
        };
        assert!(truthful, "message {} is said to be {state}", sent.number);
    }

    /// With the sender gone for good, what it was told is stored must still arrive.
    pub(crate) fn check_stored_arrived(&self) {
        for sent in self.sent.iter().filter(|sent| sent.stored && !sent.excused) {
            assert!(self.has_arrived(sent.id), "message {} was stored, and is lost", sent.number);
        }
    }

    pub(crate) fn check_all_arrived(&self) {
        for sent in self.sent.iter().filter(|sent| !sent.excused) {
            assert!(self.has_arrived(sent.id), "message {} is lost", sent.number);
        }
    }

    /// Files take their place by their manifests, so this holds for them too.
    pub(crate) fn check_order(&self) {
        let number = |id: &MessageId| {
            self.sent.iter().find(|sent| sent.id == *id && !sent.excused).map(|sent| sent.number)
        };
        let numbers: Vec<u64> = self.arrived.values().filter_map(number).collect();
        assert!(numbers.is_sorted(), "out of order: {numbers:?}");
    }

    fn has_arrived(&self, id: MessageId) -> bool {
        self.arrived.values().any(|other| *other == id)
    }

    fn find(&mut self, id: MessageId) -> &mut Sent {
        self.sent.iter_mut().find(|sent| sent.id == id).expect("a message that was never queued")
    }
}
