//! Gathering what a step has for each recipient into packets.

use keryx_identity::{Blob, Did, cbor};

use super::Rules;
use crate::{
    interface::Outgoing,
    packet::{Packet, Part, VERSION},
};

/// A packet, and a sealed run of entries, stop growing here.
pub(super) const PACKET_BYTES: usize = 256 * 1024;
/// A member with more packets than this on their way is sent no answers. It asks again once it has those.
const MOST_UNSETTLED: u64 = 16;
/// A request may cost a pass over the log or the changes, and one packet can hold thousands.
const MAX_REQUESTS_PER_STEP: u32 = 32;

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

    /// Counts a request. This bounds what an agent can make this one do and send, however often it asks.
    pub(super) fn may_answer(&mut self, did: Did) -> bool {
        let requests = self.requests.entry(did).or_default();
        *requests += 1;
        if *requests > MAX_REQUESTS_PER_STEP {
            return false;
        }
        let queued = self.outbox.get(&did).into_iter().flatten();
        let bytes: usize = queued.map(|part| part.bytes.len()).sum();
        (self.local.unsettled)(did) + (bytes / PACKET_BYTES) as u64 <= MOST_UNSETTLED
    }

    pub(super) fn pack(&mut self) {
        for (to, parts) in std::mem::take(&mut self.outbox) {
            if self.group.revoked.contains(&to) {
                continue;
            }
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
