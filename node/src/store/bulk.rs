//! Copying many rows into a database.

use keryx_messaging::{Result, store::Changes};

/// Rows are written in transactions of about this size, so that memory stays flat.
const BATCH_BYTES: usize = 4 * 1024 * 1024;

/// Rows on their way into a database, from a thread that may block.
pub(crate) struct Bulk<F> {
    commit: F,
    batch: Changes,
    bytes: usize,
}

impl<F: Fn(Changes) -> Result<()>> Bulk<F> {
    pub(crate) fn new(commit: F) -> Self {
        Self { commit, batch: Changes::new(), bytes: 0 }
    }

    pub(crate) fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.bytes += key.len() + value.len();
        self.batch.insert(key.to_vec(), Some(value.to_vec()));
        if self.bytes < BATCH_BYTES {
            return Ok(());
        }
        self.bytes = 0;
        (self.commit)(std::mem::take(&mut self.batch))
    }

    pub(crate) fn finish(self) -> Result<()> {
        (self.commit)(self.batch)
    }
}
