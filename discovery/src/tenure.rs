//! A node's claim to be an agent's home, as its records state it.

use keryx_identity::Timestamp;
use minicbor::{Decode, Encode};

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

impl Tenure {
    /// This run's tenure, given the last one that the home folder has stored.
    pub fn after(last: Option<&Self>, run: u64, started: Timestamp) -> Self {
        let mut tenure = Self { claim: 0, run, started, follows: Vec::new() };
        if let Some(last) = last {
            tenure.claim = last.claim;
            tenure.follows.clone_from(&last.follows);
            tenure.follow(last.run);
        }
        tenure
    }

    /// Claims the agent from every home that it has seen. It goes by the clock too, in case it has missed one.
    pub fn take_over(&mut self, now: Timestamp) {
        self.claim = self.claim.saturating_add(1).max(now.as_millis());
    }

    /// Notes that a record of this run has been seen.
    pub fn follow(&mut self, run: u64) {
        if run != self.run {
            self.follows.retain(|seen| *seen != run);
            self.follows.insert(0, run);
            self.follows.truncate(FOLLOWED);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(run: u64, claim: u64, follows: &[u64]) -> Tenure {
        Tenure { claim, run, started: Timestamp::from_millis(run), follows: follows.to_vec() }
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
