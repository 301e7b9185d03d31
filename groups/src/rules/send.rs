//! Gathering what a step has for each recipient into packets.

use keryx_identity::{Blob, Did, cbor};

use super::{Outgoing, Rules};
use crate::packet::{Packet, Part, VERSION};

/// A packet, and a sealed run of entries, stop growing here.
pub(super) const PACKET_BYTES: usize = 256 * 1024;
/// A member with more packets than this on their way is sent no answers. It asks again once it has those.
const MOST_UNSETTLED: u64 = 16;

#[derive(Clone)]
pub(super) struct Queued {
    pub(super) bytes: Blob,
    pub(super) is_invitation: bool,
    pub(super) ends_push: bool,
}

impl From<&Part> for Queued {
    fn from(part: &Part) -> Self {
        let is_invitation = matches!(part, Part::Invitation(..));
        Self { bytes: cbor::to_vec(part).into(), is_invitation, ends_push: false }
    }
}

impl Rules<'_, '_> {
    pub(super) fn send(&mut self, to: Did, part: impl Into<Queued>) {
        self.outbox.entry(to).or_default().push(part.into());
    }

    /// Bounds what a member can make this one send, however often it asks.
    pub(super) fn may_answer(&self, did: Did) -> bool {
        let queued = self.outbox.get(&did).into_iter().flatten();
        let bytes: usize = queued.map(|part| part.bytes.len().max(PACKET_BYTES / 16)).sum();
        (self.local.unsettled)(did) + (bytes / PACKET_BYTES) as u64 <= MOST_UNSETTLED
    }

    pub(super) fn pack(&mut self) {
        for (to, parts) in std::mem::take(&mut self.outbox) {
            for parts in batches(parts, |part| part.bytes.len()) {
                let packet =
                    Packet { version: VERSION, parts: parts.iter().map(|part| part.bytes.clone()).collect() };
                self.outcome.packets.push(Outgoing {
                    to,
                    packet: cbor::to_vec(&packet).into(),
                    is_invitation: parts.iter().any(|part| part.is_invitation),
                    ends_push: parts.iter().any(|part| part.ends_push),
                });
            }
        }
    }
}

/// Splits items into runs of at most [`PACKET_BYTES`], or of one item.
pub(super) fn batches<T>(items: Vec<T>, size: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let mut batches: Vec<Vec<T>> = Vec::new();
    let mut bytes = 0;
    for item in items {
        bytes += size(&item);
        match batches.last_mut() {
            Some(batch) if bytes <= PACKET_BYTES => batch.push(item),
            _ => {
                bytes = size(&item);
                batches.push(vec![item]);
            }
        }
    }
    batches
}
