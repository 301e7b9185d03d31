//! A file beside the database that says how far it had come.
//!
//! RocksDB takes damage to its log or its manifest for a write that a crash cut short, and drops all that
//! follows without a word; this tells the two apart. It is not synced itself, as an older one only notices less.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use keryx_io::file::io_error;
use keryx_messaging::Result;
use rocksdb::{DB, properties::MIN_LOG_NUMBER_TO_KEEP};

const NAME: &str = "SYNCED";

/// Neither number ever falls in a sound database.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Mark {
    /// Of the last write.
    sequence: u64,
    /// By the manifest, all logs before this one have become table files.
    first_log: u64,
}

pub(super) struct Synced {
    /// It is not kept open, as a testnet has thousands of these in one process.
    path: PathBuf,
    written: Mark,
}

impl Mark {
    pub(super) fn read(folder: &Path) -> Option<Self> {
        let text = fs::read_to_string(folder.join(NAME)).ok()?;
        let (sequence, first_log) = text.trim().split_once(' ')?;
        Some(Self { sequence: sequence.parse().ok()?, first_log: first_log.parse().ok()? })
    }

    fn text(self) -> String {
        format!("{:020} {:020}\n", self.sequence, self.first_log)
    }

    /// What the database in `folder` has lost since this was written, if anything.
    pub(super) fn loss(self, db: &DB, folder: &Path) -> Option<String> {
        if first_log(db) < self.first_log {
            return Some("the end of its MANIFEST cannot be read".into());
        }
        let lost = self.sequence.saturating_sub(db.latest_sequence_number());
        let path = folder.join(NAME);
        let way_on = format!(
            "to go on without them, delete {}, and then check agents, denials and revocations, which may be undone",
            path.display()
        );
        (lost > 0).then(|| format!("its last {lost} changes cannot be read; {way_on}"))
    }
}

impl Synced {
    pub(super) fn open(db: &DB, folder: &Path) -> Result<Self> {
        let path = folder.join(NAME);
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(|error| io_error(&path, error))?;
        let mut synced = Self { path, written: Mark::default() };
        synced.note(db, true);
        // Whatever a damaged one had beyond its two numbers would make it unreadable for good.
        let _ = file.set_len(synced.written.text().len() as u64);
        Ok(synced)
    }

    /// Without `wrote`, it notes only what RocksDB has done in the background.
    pub(super) fn note(&mut self, db: &DB, wrote: bool) {
        let sequence = if wrote { db.latest_sequence_number() } else { self.written.sequence };
        let mark = Mark { sequence, first_log: first_log(db) };
        if std::mem::replace(&mut self.written, mark) != mark {
            let file = File::options().write(true).open(&self.path);
            let _ = file.and_then(|file| file.write_all_at(mark.text().as_bytes(), 0));
        }
    }
}

fn first_log(db: &DB) -> u64 {
    db.property_int_value(MIN_LOG_NUMBER_TO_KEEP).ok().flatten().unwrap_or(0)
}
