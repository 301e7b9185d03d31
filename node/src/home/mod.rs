//! The home folder: its lock, and the key files beside the database.

mod encryption;
pub(crate) mod format;
mod keys;
mod new_file;
mod passphrase;
mod secrets;
mod staging;

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

pub(crate) use encryption::PASSPHRASE;
pub(crate) use format::FORMAT;
use format::Mark;
pub use format::check_format;
use keryx_identity::Did;
use keryx_messaging::{Code, Error, Result};
pub(crate) use keys::NODE_KEY;
pub(crate) use new_file::NewFile;
use parking_lot::Mutex;
pub use passphrase::Locked;
pub(crate) use passphrase::Sealing;
pub(crate) use secrets::Secrets;
pub(crate) use staging::{REPLACED, STAGING, Staging};

use crate::{
    archive::copies,
    store::{Database, Store},
    tasks::Tasks,
};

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

    /// Opens its database. First that is brought to this build's format, and encrypted if the keys are.
    pub(crate) fn store(&self, reserve: u64, frugal: bool, tasks: Tasks) -> Result<Store> {
        let mut db = self.migrated_database(frugal)?;
        if self.sealing.is_some() && !db.is_sealed() {
            drop(db);
            self.rewrite(self.sealing.clone()).map_err(|error| error.about("cannot encrypt the database"))?;
            db = self.open_database(frugal)?;
        }
        if let Err(error) = copies::seal(self) {
            tracing::warn!(%error, "an earlier copy in the home folder could not be encrypted; free some space, or delete it");
        }
        Store::start(db, &self.path.join("db"), reserve, tasks)
    }

    /// Opens its database in whatever format that has, or makes one.
    pub(crate) fn open_database(&self, frugal: bool) -> Result<Database> {
        Database::open(&self.path.join("db"), frugal, self.sealing.as_ref())
    }

    fn migrated_database(&self, frugal: bool) -> Result<Database> {
        database_in(&self.path)?;
        self.migrate()?;
        self.open_database(frugal)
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
pub fn inspect(home: &Path, passphrase: Option<&str>) -> Vec<Error> {
    if let Err(error) = check_format(home) {
        return vec![error];
    }
    if staging::is_half_done(home) {
        return Vec::new();
    }
    let mut problems = Vec::new();
    let agents = database_in(home).and_then(|db| Database::inspect(&db)).unwrap_or_else(|error| {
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

/// Replaces a file, all or nothing, with one that only its owner can read, and syncs it.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = NewFile::create(path)?;
        file.write_all(bytes)?;
        file.finish()
    };
    write().map_err(|error| io_error(path, error))
}

/// A failed file operation, as an error that names the file.
pub fn io_error(path: &Path, error: io::Error) -> Error {
    use io::ErrorKind::*;
    let code = match error.kind() {
        StorageFull | QuotaExceeded => Code::StorageFull,
        NotFound | PermissionDenied | NotADirectory | IsADirectory | AlreadyExists | ReadOnlyFilesystem => {
            Code::InvalidInput
        }
        _ => Code::Internal,
    };
    code.because(format_args!("{}: {error}", path.display()))
}

pub(crate) fn absent_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
