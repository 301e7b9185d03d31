//! Noting which of the labelled parts of its request and its results a script reads.

use std::{cell::RefCell, collections::BTreeSet};

/// Parts of a value, each with the number that a read of it is reported by. One inside another comes first.
pub type Watched = Vec<(usize, Vec<String>)>;

/// Shared by a sandbox's engines, which run one at a time.
#[derive(Default)]
pub(crate) struct Watch {
    next: RefCell<Watched>,
    read: RefCell<BTreeSet<usize>>,
}

impl Watch {
    /// For the next value that the script is given.
    pub(crate) fn expect(&self, parts: Watched) {
        self.next.replace(parts);
    }

    /// The parts that were read since this was last asked.
    pub(crate) fn take_reads(&self) -> Vec<usize> {
        self.read.take().into_iter().collect()
    }

    /// As JSON for `prelude.js`, unless there is none.
    pub(super) fn take_parts(&self) -> Option<String> {
        let parts = self.next.take();
        (!parts.is_empty()).then(|| serde_json::json!(parts).to_string())
    }

    pub(super) fn note_read(&self, number: usize) {
        self.read.borrow_mut().insert(number);
    }
}
