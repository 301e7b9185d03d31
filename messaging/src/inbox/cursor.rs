//! All that a recipient remembers of a stream: where it stands, and what it stepped over.

use keryx_identity::Timestamp;
use minicbor::{Decode, Encode};

use crate::Outcome;

/// Bounds a cursor's size. Older gaps are forgotten, with everything before them.
const MOST_GAPS: usize = 32;

#[derive(Debug, Default, Encode, Decode)]
#[cbor(map)]
pub(super) struct Cursor {
    #[n(0)]
    pub(super) next: u64,
    /// From here to `next`, all was delivered but the gaps.
    #[n(1)]
    known_from: u64,
    /// Half-open ranges of sequences that were never delivered.
    #[n(2)]
    gaps: Vec<(u64, u64)>,
    /// After this, every message of the stream has expired, so none can come twice.
    #[n(3)]
    pub(super) keep_until: Timestamp,
}

impl Cursor {
    /// Moves past `sequence`, which must not be behind the cursor.
    pub(super) fn pass(&mut self, sequence: u64, delivered: bool) {
        let next = sequence.saturating_add(1);
        let end = if delivered { sequence } else { next };
        match self.gaps.last_mut() {
            _ if end == self.next => {}
            Some(last) if last.1 == self.next => last.1 = end,
            _ => self.gaps.push((self.next, end)),
        }
        self.next = next;
        self.trim();
    }

    /// Takes back a sequence that was passed as delivered: a file that never became whole.
    pub(super) fn retract(&mut self, sequence: u64) {
        if sequence >= self.known_from {
            self.gaps
                .insert(self.gaps.partition_point(|(start, _)| *start < sequence), (sequence, sequence + 1));
            self.trim();
        }
    }

    fn trim(&mut self) {
        if self.gaps.len() > MOST_GAPS {
            self.known_from = self.gaps.remove(0).1;
        }
    }

    /// What became of a sequence behind the cursor. Better no receipt than a wrong one.
    pub(super) fn outcome(&self, sequence: u64) -> Option<Outcome> {
        let skipped = self.gaps.iter().any(|(start, end)| (*start..*end).contains(&sequence));
        (sequence >= self.known_from).then_some(if skipped { Outcome::Expired } else { Outcome::Delivered })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_never_vouches_for_what_it_skipped() {
        let mut cursor = Cursor::default();
        (0..100).for_each(|n| cursor.pass(2 * n + 1, true));
        assert_eq!(cursor.gaps.len(), MOST_GAPS);
        assert!((0..200).step_by(2).all(|skipped| cursor.outcome(skipped) != Some(Outcome::Delivered)));
        assert_eq!(
            [cursor.outcome(1), cursor.outcome(198), cursor.outcome(199)],
            [None, Some(Outcome::Expired), Some(Outcome::Delivered)]
        );
    }
}
