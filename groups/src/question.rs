//! What a vote asks, and of whom.

use std::collections::{BTreeMap, BTreeSet};

use keryx_identity::{Did, Timestamp};
use keryx_messaging::{Code, Result};
use minicbor::{Decode, Encode};

use crate::roster::MAX_MEMBERS;

const MAX_QUESTION_BYTES: usize = 4096;
const MAX_OPTIONS: usize = 64;
const MAX_OPTION_BYTES: usize = 256;
/// With every member at this weight, a sum still fits in a JavaScript number.
const MAX_WEIGHT: u64 = 1_000_000_000_000;

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Question {
    #[n(0)]
    pub(crate) text: String,
    #[n(1)]
    pub(crate) options: Vec<String>,
    /// Each member that may write, and its weight.
    #[n(2)]
    pub(crate) voters: BTreeMap<Did, u64>,
    #[n(3)]
    pub(crate) quorum: u64,
    #[n(4)]
    pub(crate) deadline: Timestamp,
    /// The admin and the deputy, who close it if its author does not.
    #[n(5)]
    pub(crate) closers: Vec<Did>,
}

impl Question {
    pub(crate) fn check(&self) -> Result<()> {
        let is_option = |option: &String| {
            (1..=MAX_OPTION_BYTES).contains(&option.len()) && !option.contains(char::is_control)
        };
        let distinct: BTreeSet<_> = self.options.iter().collect();
        let cause = if self.text.trim().is_empty() || self.text.len() > MAX_QUESTION_BYTES {
            format!("a question has 1 to {MAX_QUESTION_BYTES} bytes")
        } else if !(2..=MAX_OPTIONS).contains(&self.options.len()) || distinct.len() < self.options.len() {
            format!("a vote has 2 to {MAX_OPTIONS} options, which all differ")
        } else if !self.options.iter().all(is_option) {
            format!("an option is one line of 1 to {MAX_OPTION_BYTES} bytes")
        } else if self.voters.len() > MAX_MEMBERS || self.closers.len() > 2 {
            "the vote names too many members".into()
        } else if self.voters.values().any(|weight| *weight > MAX_WEIGHT) {
            format!("a weight is at most {MAX_WEIGHT}")
        } else if self.quorum > self.voters.values().sum() {
            format!("the quorum is more than all voters weigh, {}", self.voters.values().sum::<u64>())
        } else {
            return Ok(());
        };
        Err(Code::InvalidInput.because(cause))
    }
}
