//! Which node serves an agent when several have its key: after one export was imported twice, or a home folder copied.

use keryx_identity::Timestamp;
use minicbor::{Decode, Encode};

use crate::AgentRecord;

/// Earlier runs that a record names: more than there are copies at once. One that drops out costs one more record.
const FOLLOWED: usize = 8;

/// By what right a node signs an agent's record.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Tenure {
    /// Raised by each import. Of two nodes, the one with the higher claim is the home.
    #[n(0)]
    pub claim: u64,
    /// Random, and new at each start of the node.
    #[n(1)]
    pub run: u64,
    /// When that run began.
    #[n(2)]
    pub started: Timestamp,
    /// The other runs whose records the signer has seen, the latest first.
    #[n(3)]
    pub follows: Vec<u64>,
}

/// What a node does about a record of its own agent that is not its latest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing: it has been answered already.
    Ignore,
    /// Signs a later one, which follows it.
    Outbid,
    /// Gives the agent up, as another node is its home.
    Moved,
    /// Leaves the network, as a copy of this node runs too and started first.
    Copied,
}

impl Tenure {
    /// That of a run whose home folder holds a record with the tenure `last`.
    pub fn after(last: Option<&Self>, run: u64, started: Timestamp) -> Self {
        let mut tenure = Self { claim: 0, run, started, follows: Vec::new() };
        if let Some(last) = last {
            tenure.claim = last.claim;
            tenure.follows.clone_from(&last.follows);
            tenure.follow(last.run);
        }
        tenure
    }

    /// Notes that a record of this run has been seen.
    pub fn follow(&mut self, run: u64) {
        if run != self.run {
            self.follows.retain(|seen| *seen != run);
            self.follows.insert(0, run);
            self.follows.truncate(FOLLOWED);
        }
    }

    /// Whether this is that run, or has seen a record of it.
    fn knows(&self, run: u64) -> bool {
        self.run == run || self.follows.contains(&run)
    }

    /// Judges `other` for the node with the binary peer id `home`. `is_newer` compares it with that node's latest.
    ///
    /// A record with the same peer id may be from a run that has ended, as when a folder is put back from a
    /// snapshot. Only one that follows this very run shows that the two run at once. No timer is involved.
    pub fn judge(&self, home: &[u8], other: &AgentRecord, is_newer: bool) -> Verdict {
        let is_elsewhere = *other.home.peer != *home;
        let Some(theirs) = &other.tenure else {
            return match (is_newer, is_elsewhere) {
                (false, _) => Verdict::Ignore,
                (true, false) => Verdict::Outbid,
                (true, true) => Verdict::Moved,
            };
        };
        let has_better_claim = theirs.claim > self.claim || (theirs.claim == self.claim && is_newer);
        let is_senior = (theirs.started, theirs.run) < (self.started, self.run);
        if is_elsewhere && has_better_claim {
            Verdict::Moved
        } else if !is_elsewhere && is_senior && theirs.follows.contains(&self.run) {
            Verdict::Copied
        } else if is_newer || !self.knows(theirs.run) {
            Verdict::Outbid
        } else {
            Verdict::Ignore
        }
    }
}

#[cfg(test)]
mod tests {
    use keryx_identity::Hash;

    use super::*;
    use crate::{Contact, Prekey};

    fn run(run: u64, claim: u64, follows: &[u64]) -> Tenure {
        Tenure { claim, run, started: Timestamp::from_millis(run), follows: follows.to_vec() }
    }

    fn record(home: &[u8], tenure: Option<Tenure>) -> AgentRecord {
        AgentRecord {
            network: "main".into(),
            sequence: 0,
            expires: Timestamp::default(),
            home: Contact { peer: home.into(), addresses: vec![] },
            mailboxes: vec![],
            prekey: Prekey { epoch: 0, key: vec![2].into() },
            card: Hash::of(b""),
            name: None,
            owner: None,
            tenure,
        }
    }

    #[test]
    fn the_later_import_wins_whichever_signed_last() {
        let earlier = run(1, 10, &[]);
        let later = run(2, 11, &[]);
        for is_newer in [false, true] {
            assert_eq!(earlier.judge(b"x", &record(b"y", Some(later.clone())), is_newer), Verdict::Moved);
            assert_eq!(later.judge(b"y", &record(b"x", Some(earlier.clone())), is_newer), Verdict::Outbid);
        }
    }

    #[test]
    fn a_copy_gives_way_only_to_an_earlier_run_that_has_seen_it() {
        let judge = |own: Tenure, other| own.judge(b"x", &record(b"x", Some(other)), true);
        assert_eq!(judge(run(3, 0, &[1]), run(2, 0, &[1])), Verdict::Outbid, "that run may have ended");
        assert_eq!(judge(run(2, 0, &[1]), run(3, 0, &[2, 1])), Verdict::Outbid);
        assert_eq!(judge(run(3, 0, &[2, 1]), run(2, 0, &[3, 1])), Verdict::Copied);
    }

    #[test]
    fn a_mailbox_can_tell_the_loser_even_when_each_has_seen_the_other() {
        let first = record(b"x", Some(run(2, 0, &[3])));
        let second = record(b"x", Some(run(3, 0, &[2])));
        assert!(second.overlooks(&first) && !first.overlooks(&second));
        let restarted = record(b"x", Some(run(4, 0, &[2])));
        assert!(!restarted.overlooks(&first) && restarted.overlooks(&second));
    }

    #[test]
    fn a_record_with_no_tenure_counts_by_its_sequence() {
        let own = run(1, 10, &[]);
        assert_eq!(own.judge(b"x", &record(b"y", None), false), Verdict::Ignore);
        assert_eq!(own.judge(b"x", &record(b"y", None), true), Verdict::Moved);
        assert_eq!(own.judge(b"x", &record(b"x", None), true), Verdict::Outbid);
    }

    #[test]
    fn restarts_keep_the_claim_and_the_latest_runs() {
        let mut tenure = run(0, 10, &[]);
        for next in 1..=20 {
            tenure = Tenure::after(Some(&tenure), next, Timestamp::from_millis(next));
        }
        assert_eq!(tenure, run(20, 10, &[19, 18, 17, 16, 15, 14, 13, 12]));
        assert_eq!(Tenure::after(Some(&tenure), 20, tenure.started), tenure);
    }
}
