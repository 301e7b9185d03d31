//! The home folder: its lock, and the key files beside the database.

mod encryption;
pub(crate) mod format;
mod keys;
mod secrets;
mod staging;

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

pub(crate) use encryption::PASSPHRASE;
pub(crate) use format::{CHECKPOINT, FORMAT, Step};
use format::{Mark, check_format};
use keryx_identity::Did;
use keryx_io::{file::io_error, passphrase::Sealing};
use keryx_messaging::{Code, Error, Result};
pub(crate) use keys::{NODE_KEY, plain_secret};
use parking_lot::Mutex;
pub(crate) use secrets::Secrets;
pub(crate) use staging::{REPLACED, STAGING, Staging};

use crate::{roster, store::Database};

pub(crate) const NICKNAMES: &str = "nicknames.toml";

pub(crate) struct Home {
    path: PathBuf,
    lock: Mutex<Option<File>>,
    /// What the key files and the database are encrypted with, if they are.
    sealing: Option<Sealing>,
}

impl Home {
    /// Creates the folder if it is missing, and locks it. One of a later format is left untouched.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::open_as(path, FORMAT)
    }

    fn open_as(path: &Path, format: u32) -> Result<Self> {
        let failed = |error| io_error(path, error);
        Mark::read(path, format)?;
        Self::create(path)?;
        let lock = File::create(path.join("lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => failed(error),
            TryLockError::WouldBlock => Code::InvalidInput.because(format_args!(
                "the home folder {} is in use by another node; stop that one, or choose another folder with --home",
                path.display()
            )),
        })?;
        staging::recover(path).map_err(failed)?;
        ["keys", "db"].iter().try_for_each(|name| Self::create(&path.join(name)))?;
        // Again, as it may have changed until the lock was taken.
        match Mark::read(path, format)? {
            None => Mark::Whole(format).write(path)?,
            Some(Mark::Migrating(from, _)) => format::roll_back(path, from)?,
            Some(Mark::Whole(_)) => {}
        }
        Ok(Self {
            path: std::path::absolute(path).map_err(failed)?,
            lock: Mutex::new(Some(lock)),
            sealing: None,
        })
    }

    /// Opens its database in whatever format that has, or makes one.
    pub(crate) fn open_database(&self, frugal: bool) -> Result<Database> {
        Database::open(&self.path.join("db"), frugal, self.sealing.as_ref())
    }

    pub(crate) fn create(path: &Path) -> Result<()> {
        private_folder(path).map_err(|error| io_error(path, error))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn unlock(&self) {
        // Explicitly: a program that is being started shares the descriptor for a moment.
        if let Some(lock) = self.lock.lock().take() {
            let _ = lock.unlock();
        }
    }

    /// The folder of an agent's files.
    pub(crate) fn files(&self, did: Did) -> PathBuf {
        self.path.join("files").join(fingerprint(did))
    }
}

/// What would keep a stopped node from starting: its format, its database or its key files. Encrypted keys
/// are opened only with `passphrase`. It changes nothing.
pub(crate) fn inspect(home: &Path, passphrase: Option<&str>) -> Vec<Error> {
    if let Err(error) = check_format(home) {
        return vec![error];
    }
    if staging::is_half_done(home) {
        return Vec::new();
    }
    let mut problems = Vec::new();
    let agents = database_in(home).and_then(|db| roster::inspect(&db)).unwrap_or_else(|error| {
        problems.push(error);
        Vec::new()
    });
    let mut home = Home { path: home.into(), lock: Mutex::default(), sealing: None };
    match home.read_sealing(passphrase) {
        Ok(sealing) => home.sealing = sealing,
        Err(error) if error.code() == Code::Refused && passphrase.is_none() => {}
        Err(error) => problems.push(error),
    }
    problems.extend(home.check_keys(&agents));
    problems
}

/// Whether the keys in a home folder are encrypted.
pub(crate) fn has_passphrase(home: &Path) -> bool {
    home.join(PASSPHRASE).exists()
}

pub(crate) fn database_in(home: &Path) -> Result<PathBuf> {
    let db = home.join("db");
    // The database is made before the key. RocksDB would start an empty one, and the node new agents.
    if home.join(NODE_KEY).exists() && !db.join("CURRENT").exists() {
        return Err(Code::Internal.because(format_args!(
            "the database in {} is missing or damaged: it has no file CURRENT; put the folder back, \
             use `keryx restore` with a backup, or choose a new --home",
            db.display()
        )));
    }
    Ok(db)
}

fn private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn fingerprint(did: Did) -> String {
    did.to_string().trim_start_matches("did:key:").into()
}
