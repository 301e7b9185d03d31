//! What a courier hands over next, and what it makes of each answer. [`crate::retry`] says when.

use keryx_identity::Did;

use crate::{
    Code, Error, HeldChunks, Message, Outcome, Parcel, Path, Position, Receipt, Result, inbox,
    outbox::{self, Entry, File, Lane},
    store::{Read, Txn},
};

/// How far a courier has come on the live channel. It is kept in memory, and a new run starts afresh.
#[derive(Debug, Clone, Copy)]
pub struct LiveLane {
    from: Did,
    to: Did,
    /// The order from which the next offer is read. The recipient has every message before it.
    start: u64,
    /// While the outbox knows the channel to be in use, the order after the last message that went over it.
    offered: Option<u64>,
}

/// The messages and receipts that are next for the live channel.
#[derive(Debug, Clone)]
pub struct Offer {
    /// What to hand over.
    pub parcel: Parcel,
    /// Whether it is only what members of a group send each other: packets and receipts.
    pub is_for_member: bool,
    /// The order after its last message.
    end: u64,
}

/// What a courier remembers of an offer until the answer comes.
#[derive(Debug, Clone)]
pub struct Sent {
    positions: Vec<Position>,
    /// The first message stands in for one that was cancelled.
    is_cancelling: bool,
    paid: Vec<Receipt>,
    end: u64,
}

/// The recipient's answer to an offer.
#[derive(Debug, Clone)]
pub struct Answer {
    /// For the messages that it has settled, or whose files it waits for.
    pub receipts: Vec<Receipt>,
    /// Why the other messages must be offered again.
    pub deferred: Option<Error>,
}

/// What an answer changes in the store.
#[derive(Debug, Clone)]
pub struct Settlement {
    from: Did,
    to: Did,
    paid: Vec<Receipt>,
    receipts: Vec<Receipt>,
}

/// What a courier does after an answer.
#[derive(Debug, Clone)]
pub enum Next {
    /// Every message was delivered, so the next offer need not wait for the settlement's sync.
    OfferNow,
    /// The next offer depends on the settlement.
    OfferAfterSync,
    /// The recipient took nothing, so this counts as a failed try.
    Wait(Error),
}

impl LiveLane {
    /// The lane for the mail of `from` to `to`.
    pub fn new(from: Did, to: Did) -> Self {
        Self { from, to, start: 0, offered: None }
    }

    /// Makes the next offer start at the first unsettled message, as it must after a pause or a failure.
    pub fn rewind(&mut self) {
        self.start = 0;
    }

    /// Reads what is next. Its parcel is empty if nothing is.
    pub fn next_offer(&self, db: &dyn Read) -> Result<Offer> {
        let (messages, end) = outbox::batch(db, self.from, self.to, self.start)?;
        let receipts = inbox::owed(db, self.from, self.to, None)?;
        let parcel = Parcel { messages, receipts, ..Parcel::default() };
        let is_for_member = match parcel.messages[..] {
            [] => !parcel.is_empty() && inbox::shares_group(db, self.from, self.to)?,
            _ => !parcel.has_mail(),
        };
        Ok(Offer { parcel, is_for_member, end })
    }

    /// Whether [`Self::open`] must be synced, and the offer read again, before it may leave.
    /// Until then a cancellation takes effect at once.
    pub fn must_open_for(&self, offer: &Offer) -> bool {
        self.offered.is_none() && !offer.parcel.messages.is_empty()
    }

    /// Tells the outbox that the channel is in use.
    pub fn open(&self, txn: &mut Txn<'_>) -> Result<()> {
        outbox::open_live(txn, self.from, self.to)
    }

    /// Notes that `offer` is leaving.
    pub fn sending(&mut self, offer: &Offer) -> Sent {
        let Parcel { messages, receipts, .. } = &offer.parcel;
        if !messages.is_empty() {
            self.offered = self.offered.max(Some(offer.end));
        }
        Sent {
            positions: messages.iter().map(|message| message.position).collect(),
            is_cancelling: messages.first().is_some_and(Message::is_placeholder),
            paid: receipts.clone(),
            end: offer.end,
        }
    }

    /// Takes the answer to an offer. An error means that the try has failed, and settles nothing.
    pub fn answered(&mut self, sent: Sent, answer: Result<Answer>) -> Result<(Settlement, Next)> {
        let first = sent.positions.first().copied();
        let Answer { mut receipts, deferred } = match (answer, first) {
            // Only a message alone in its batch can be over a peer's frame, and it would block the rest.
            (Err(reason), Some(position)) if reason.code() == Code::TooLarge => {
                let refusal = Receipt { position, outcome: Outcome::Refused(reason), path: None };
                return Ok((self.settlement(Vec::new(), vec![refusal]), Next::OfferAfterSync));
            }
            (answer, _) => answer?,
        };
        receipts.truncate(Parcel::MAX_ITEMS);

        let delivered = receipts.iter().filter(|receipt| receipt.outcome == Outcome::Delivered);
        let all_delivered = delivered.map(|receipt| &receipt.position).eq(&sent.positions);
        // A cancelled file that the recipient still waits for would be offered again at once.
        let settles =
            |receipt: &&Receipt| !(sent.is_cancelling && matches!(receipt.outcome, Outcome::Receiving(_)));
        // The first message waits for nothing, so any recipient that works has a receipt for it.
        let is_stuck = first
            .is_some_and(|first| receipts.iter().filter(settles).all(|receipt| receipt.position != first));

        let next = if all_delivered && sent.paid.is_empty() {
            self.start = sent.end;
            Next::OfferNow
        } else if is_stuck {
            Next::Wait(deferred.unwrap_or_else(|| Code::Internal.because("the recipient gave no receipt")))
        } else {
            Next::OfferAfterSync
        };
        Ok((self.settlement(sent.paid, receipts), next))
    }

    /// Settles an offer that nobody may receive, such as one for a revoked key.
    pub fn refuse(&self, offer: Offer, reason: &Error) -> Settlement {
        let refusal = |message: &Message| Receipt {
            position: message.position,
            outcome: Outcome::Refused(reason.clone()),
            path: None,
        };
        let refusals = offer.parcel.messages.iter().map(refusal).collect();
        self.settlement(offer.parcel.receipts, refusals)
    }

    /// Tells the outbox how far the channel has come, which settles the cancellations beyond that.
    /// Call [`Self::closed`] once it is synced.
    pub fn close(&self, txn: &mut Txn<'_>) -> Result<Vec<Entry>> {
        // If this lane offered nothing, an earlier one of this run ended with all of its messages settled.
        outbox::close_live(txn, self.from, self.to, self.offered.unwrap_or(0))
    }

    /// Notes that the outbox knows the channel to be out of use.
    pub fn closed(&mut self) {
        self.offered = None;
    }

    fn settlement(&self, paid: Vec<Receipt>, receipts: Vec<Receipt>) -> Settlement {
        Settlement { from: self.from, to: self.to, paid, receipts }
    }
}

impl Settlement {
    /// Returns the entries of the outbox that changed. The answer came by `path`.
    pub fn apply(&self, txn: &mut Txn<'_>, path: Path) -> Result<Vec<Entry>> {
        inbox::paid(txn, self.from, self.to, &self.paid)?;
        outbox::apply(txn, self.from, self.to, &self.receipts, path)
    }
}

/// What is next for one mailbox.
pub enum Load {
    /// One batch of messages.
    Messages(Vec<Message>),
    /// One chunk of a file.
    Chunk {
        /// The file.
        file: Box<File>,
        /// The chunk's index.
        index: u64,
        /// The chunks that the recipient is known to have.
        have: HeldChunks,
    },
}

/// Reads what the mailbox of `lane` lacks. Messages come first at every turn, so that no file holds them up.
pub fn next_load(db: &dyn Read, lane: &mut Lane, have: impl Fn(&File) -> HeldChunks) -> Result<Option<Load>> {
    let messages = outbox::next_deposit(db, lane)?;
    if !messages.is_empty() {
        return Ok(Some(Load::Messages(messages)));
    }
    let chunk = outbox::next_chunk(db, lane, &have)?;
    Ok(chunk.map(|(file, index)| Load::Chunk { have: have(&file), file: Box::new(file), index }))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use keryx_identity::{AgentKey, Timestamp};

    use super::*;
    use crate::{GroupId, StreamId};

    #[test]
    fn receipts_are_for_a_member_only_if_the_two_share_a_group() {
        let [own, member, other] = [0, 1, 2].map(|seed| AgentKey::from_seed(&[seed; 32]).did());
        let disk = BTreeMap::new();
        let mut txn = Txn::new(&disk);
        for (group, members) in [(1, [own].into()), (255, [own, member].into())] {
            inbox::set_members(&mut txn, own, GroupId::from_bytes([group; 16]), &members).unwrap();
        }
        let position = Position { stream: StreamId::from_bytes([0; 16]), sequence: 0 };
        let receipt = [Receipt { position, outcome: Outcome::Delivered, path: None }];
        let is_for_member = [member, other].map(|to| {
            inbox::owe(&mut txn, own, to, &receipt, Timestamp::default()).unwrap();
            LiveLane::new(own, to).next_offer(&txn).unwrap().is_for_member
        });
        assert_eq!(is_for_member, [true, false]);
    }
}
