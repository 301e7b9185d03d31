//! The home folder: its format version, its lock, and the key files beside the database.

mod keys;
mod passphrase;
mod secrets;

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use keryx_identity::Did;
use keryx_messaging::{Code, Error, Result};
pub(crate) use keys::{NODE_KEY, PASSPHRASE};
use parking_lot::Mutex;
pub use passphrase::Locked;
pub(crate) use secrets::Secrets;
use zeroize::Zeroizing;

/// Covers everything in the folder: key files and database rows.
pub(crate) const FORMAT: u32 = 1;

pub(crate) struct Home {
    path: PathBuf,
    lock: Mutex<Option<File>>,
    /// What the key files are encrypted with, if they are.
    sealing: Option<Zeroizing<[u8; 32]>>,
}

impl Home {
    /// Creates the folder if it is missing, and locks it. One of another format is left untouched.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let failed = |error| io_error(path, error);
        let is_marked = Self::check_format(path)?;
        ["keys", "db"].iter().try_for_each(|name| Self::create(&path.join(name)))?;
        let lock = File::create(path.join("lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => failed(error),
            TryLockError::WouldBlock => Code::InvalidInput.because(format_args!(
                "the home folder {} is in use by another node; stop that one, or choose another folder with --home",
                path.display()
            )),
        })?;
        if !is_marked {
            write_private(&path.join("format"), format!("keryx {FORMAT}\n").as_bytes())?;
        }
        Ok(Self {
            path: std::path::absolute(path).map_err(failed)?,
            lock: Mutex::new(Some(lock)),
            sealing: None,
        })
    }

    /// Returns whether the folder says what its format is.
    pub(crate) fn check_format(path: &Path) -> Result<bool> {
        match absent_is_none(fs::read_to_string(path.join("format")))
            .map_err(|error| io_error(path, error))?
        {
            Some(found) if found != format!("keryx {FORMAT}\n") => {
                let (path, found) = (path.display(), found.trim().chars().take(40).collect::<String>());
                Err(Code::InvalidInput.because(format_args!(
                    "{path} has format {found:?}, and this build reads format {FORMAT}; use a newer keryx"
                )))
            }
            found => Ok(found.is_some()),
        }
    }

    pub(crate) fn create(path: &Path) -> Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| io_error(path, error))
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

fn fingerprint(did: Did) -> String {
    did.to_string().trim_start_matches("did:key:").into()
}

/// Replaces a file, all or nothing, with one that only its owner can read, and syncs it.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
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
