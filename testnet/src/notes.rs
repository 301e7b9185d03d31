//! What a node does of its own accord, kept until the run collects it for the report.

use std::{sync::Arc, time::Duration};

use keryx_node::{Did, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Bounds the memory of a node whose notes are never collected.
const MOST_NOTES: usize = 100_000;

/// A negotiation that a node began, or a query that a service made of another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Note {
    pub(crate) is_negotiation: bool,
    pub(crate) to: Did,
    pub(crate) ok: bool,
    pub(crate) by_routine: bool,
    pub(crate) took: Duration,
    pub(crate) at: Timestamp,
}

#[derive(Clone, Default)]
pub(crate) struct Notebook(Arc<Mutex<Vec<Note>>>);

impl Notebook {
    pub(crate) fn add(&self, note: Note) {
        let mut notes = self.0.lock();
        if notes.len() < MOST_NOTES {
            notes.push(note);
        }
    }

    /// Removes and returns all that it has.
    pub(crate) fn take(&self) -> Vec<Note> {
        std::mem::take(&mut self.0.lock())
    }
}
