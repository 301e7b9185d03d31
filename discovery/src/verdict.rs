//! Which node serves an agent when several have its key: after one export was imported twice, or a home folder copied.

use crate::{AgentRecord, Tenure};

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

impl AgentRecord {
    /// Whether its signer would have acted on `other`, even an older one, had it seen that.
    pub fn overlooks(&self, other: &Self) -> bool {
        self.tenure.as_ref().is_some_and(|own| own.judge(&self.home.peer, other, false) != Verdict::Ignore)
    }
}

impl Tenure {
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
    use keryx_identity::{Hash, Timestamp};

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
            replicas: None,
            replica_of: None,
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
}
