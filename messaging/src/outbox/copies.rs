//! Where copies of unsettled messages may be. A copy is noted here before it leaves the node, so a
//! message that has none can be cancelled with certainty.

use keryx_identity::{Did, Hash};
use minicbor::{Decode, Encode};

use super::{Lane, PAIRS, Pair, next_order};
use crate::{
    Message, Predecessor, Result,
    store::{Read, Table, Txn},
};

/// By sender, recipient, the order of the envelope's last message, and its digest.
pub(super) const ENVELOPES: Table<(Did, Did, u64, Hash), Sealed> = Table::of_agent(0x1a);

/// An envelope of messages that a mailbox holds, or is about to be given.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Sealed {
    /// Its digest.
    #[n(0)]
    pub digest: Hash,
    #[n(1)]
    pub(super) mailbox: Hash,
    /// The orders of its first and last message.
    #[n(2)]
    pub(super) first: u64,
    #[n(3)]
    pub(super) last: u64,
    /// What its first message comes after.
    #[n(4)]
    pub(super) after: Option<Predecessor>,
    /// What the next envelope's first message comes after.
    #[n(5)]
    pub(super) link: Predecessor,
    /// The orders of the messages that it holds only as placeholders.
    #[n(6)]
    pub(super) placeholders: Vec<u64>,
}

impl Sealed {
    /// Whether the recipient could take the message with this order from it.
    pub(super) fn delivers(&self, order: u64) -> bool {
        (self.first..=self.last).contains(&order) && !self.placeholders.contains(&order)
    }
}

/// Notes that batches may now go over a live channel at any time. Read them only once this is synced.
/// One note for as long as the channel works saves a sync for each batch.
pub fn open_live(txn: &mut Txn<'_>, from: Did, to: Did) -> Result<()> {
    if let Some(pair) = PAIRS.get(txn, &(from, to))?
        && !pair.is_live
    {
        PAIRS.put(txn, &(from, to), &Pair { is_live: true, ..pair });
    }
    Ok(())
}

/// Notes that the live channel is out of use. No message from the order `offered` on has gone over it.
pub(super) fn close_live(txn: &mut Txn<'_>, key: (Did, Did), offered: u64) -> Result<()> {
    if let Some(pair) = PAIRS.get(txn, &key)?
        && pair.is_live
    {
        PAIRS.put(txn, &key, &Pair { is_live: false, ..pair });
        lose_track(txn, key, offered)?;
    }
    Ok(())
}

/// Notes the envelope in which the lane's last batch is about to be deposited. `None` if one of its
/// messages has been cancelled since the batch was read: the envelope must then not leave.
pub fn sealed(txn: &mut Txn<'_>, lane: &Lane, digest: Hash) -> Result<Option<Sealed>> {
    note(txn, lane.pair, lane.mailbox, &lane.offered, digest)
}

pub(super) fn note(
    txn: &mut Txn<'_>,
    (from, to): (Did, Did),
    mailbox: Hash,
    batch: &[(u64, Message)],
    digest: Hash,
) -> Result<Option<Sealed>> {
    let (Some((first, opening)), Some((last, closing))) = (batch.first(), batch.last()) else {
        return Ok(None);
    };
    let mut placeholders = Vec::new();
    for (order, message) in batch {
        if message.is_placeholder() {
            placeholders.push(*order);
        } else if super::cancel::was_asked(txn, from, message.position.id(&from, &to))? {
            return Ok(None);
        }
    }
    let envelope = Sealed {
        digest,
        mailbox,
        first: *first,
        last: *last,
        after: opening.after,
        link: closing.link(),
        placeholders,
    };
    if PAIRS.get(txn, &(from, to))?.is_some_and(|pair| pair.head <= *last) {
        ENVELOPES.put(txn, &(from, to, *last, digest), &envelope);
    }
    Ok(Some(envelope))
}

/// Notes that a mailbox has turned an envelope away, so that nobody has it.
pub fn turned_away(txn: &mut Txn<'_>, lane: &Lane, envelope: &Sealed) {
    ENVELOPES.delete(txn, &(lane.pair.0, lane.pair.1, envelope.last, envelope.digest));
}

/// Notes that the recipient may have an envelope: it has left its mailbox, or its deposit got no answer.
pub fn unaccounted(txn: &mut Txn<'_>, lane: &Lane, envelope: &Sealed) -> Result<()> {
    turned_away(txn, lane, envelope);
    lose_track(txn, lane.pair, envelope.last + 1)
}

/// Notes that any unsettled message of the agent may have arrived, as its rows come from an archive.
pub fn distrust(txn: &mut Txn<'_>, from: Did) -> Result<()> {
    let end = next_order(txn, from)?;
    for (key, pair) in PAIRS.list(txn, &from, &(), usize::MAX)? {
        PAIRS.put(txn, &key, &Pair { is_live: false, untracked: Some(end), ..pair });
    }
    Ok(())
}

/// Whether all copies of the message with this order are in [`ENVELOPES`].
pub(super) fn is_tracked(db: &dyn Read, key: (Did, Did), order: u64) -> Result<bool> {
    let pair = PAIRS.get(db, &key)?;
    Ok(pair.is_some_and(|pair| !pair.is_live && pair.untracked.is_some_and(|end| order >= end)))
}

/// Notes that the recipient may have any message before the order `end`.
pub(super) fn lose_track(txn: &mut Txn<'_>, key: (Did, Did), end: u64) -> Result<()> {
    if let Some(pair) = PAIRS.get(txn, &key)?
        && pair.untracked.is_some_and(|before| before < end)
    {
        PAIRS.put(txn, &key, &Pair { untracked: Some(end), ..pair });
    }
    Ok(())
}

/// Forgets the envelopes whose messages all lie in `orders`, which are settled.
pub(super) fn forget_settled(
    txn: &mut Txn<'_>,
    pair: (Did, Did),
    orders: std::ops::Range<u64>,
) -> Result<()> {
    let mut settled = Vec::new();
    ENVELOPES.scan(txn, &pair, &orders.start, |key, envelope| {
        settled.extend((envelope.last < orders.end).then_some(key));
        Ok(envelope.last < orders.end)
    })?;
    settled.iter().for_each(|key| ENVELOPES.delete(txn, key));
    Ok(())
}
