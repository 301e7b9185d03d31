//! The home folder: its format version, its lock, and the key files beside the database.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use keryx_identity::{AgentKey, Did, Timestamp, cbor};
use keryx_messaging::{
    Code, Error, Result,
    channel::{PrekeyChain, Prekeys},
};
use libp2p::identity::Keypair;
use minicbor::{Decode, Encode};
use parking_lot::Mutex;
use zeroize::{Zeroize, Zeroizing};

/// Covers everything in the folder: key files and database rows.
pub(crate) const FORMAT: u32 = 1;

pub(crate) struct Home {
    path: PathBuf,
    lock: Mutex<Option<File>>,
}

/// An agent's secrets. They stay out of the database, which does not erase what it deletes.
#[derive(Debug, Clone)]
pub(crate) struct Secrets {
    pub(crate) key: AgentKey,
    pub(crate) prekeys: Prekeys,
}

#[derive(Encode, Decode)]
#[cbor(map)]
struct KeyFile {
    #[cbor(n(0), with = "minicbor::bytes")]
    seed: [u8; 32],
    #[n(1)]
    prekeys: Vec<(u32, minicbor::bytes::ByteArray<32>)>,
    #[n(2)]
    schedule: (u32, Timestamp, u32),
}

impl Drop for KeyFile {
    fn drop(&mut self) {
        self.seed.zeroize();
        self.prekeys.iter_mut().for_each(|(_, secret)| secret.zeroize());
    }
}

impl Secrets {
    pub(crate) fn generate() -> Self {
        Self { key: AgentKey::generate(), prekeys: Prekeys::generate(Timestamp::now()) }
    }

    pub(crate) fn encode(&self) -> Zeroizing<Vec<u8>> {
        let chains = self.prekeys.chains();
        let prekeys = chains.iter().map(|chain| (chain.epoch(), (*chain.secret()).into())).collect();
        // Sized in advance, as growing would leave copies behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(96 + 48 * chains.len()));
        cbor::append(
            &KeyFile { seed: *self.key.seed(), prekeys, schedule: self.prekeys.schedule() },
            &mut bytes,
        );
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let file: KeyFile = cbor::from_slice(bytes).ok()?;
        let chains =
            file.prekeys.iter().map(|(epoch, secret)| PrekeyChain::from_secret(*epoch, secret)).collect();
        Some(Self {
            key: AgentKey::from_seed(&file.seed),
            prekeys: Prekeys::from_parts(chains, file.schedule)?,
        })
    }
}

impl Home {
    /// Creates the folder if it is missing, and locks it. One of another format is left untouched.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let failed = |error| io_error(path, error);
        let format = path.join("format");
        let expected = format!("keryx {FORMAT}\n");
        let found = absent_is_none(fs::read_to_string(&format)).map_err(failed)?;
        if let Some(found) = found.as_ref().filter(|found| **found != expected) {
            let (path, found) = (path.display(), found.trim().chars().take(40).collect::<String>());
            let cause = format!(
                "{path} has format {found:?}, and this build reads format {FORMAT}; use a newer keryx"
            );
            return Err(Code::InvalidInput.because(cause));
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.join("keys")).map_err(failed)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.join("db")).map_err(failed)?;
        let lock = File::create(path.join("lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => failed(error),
            TryLockError::WouldBlock => Code::InvalidInput.because(format_args!(
                "the home folder {} is in use by another node; stop that one, or choose another folder with --home",
                path.display()
            )),
        })?;
        if found.is_none() {
            write_private(&format, expected.as_bytes())?;
        }
        Ok(Self { path: std::path::absolute(path).map_err(failed)?, lock: Mutex::new(Some(lock)) })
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

    /// `fresh` becomes the key if there is none yet.
    pub(crate) fn node_key(&self, fresh: &[u8; 32]) -> Result<Keypair> {
        let path = self.path.join("keys/node.key");
        let seed = match absent_is_none(fs::read(&path)).map_err(|error| io_error(&path, error))? {
            Some(seed) => Zeroizing::new(seed),
            None => {
                let seed = Zeroizing::new(fresh.to_vec());
                write_private(&path, &seed)?;
                seed
            }
        };
        Keypair::ed25519_from_bytes(seed).map_err(|_| damaged(&path))
    }

    pub(crate) fn secrets(&self, did: Did) -> Result<Secrets> {
        let path = self.secrets_path(did);
        let bytes = Zeroizing::new(fs::read(&path).map_err(|error| io_error(&path, error))?);
        Secrets::decode(&bytes).filter(|secrets| secrets.key.did() == did).ok_or_else(|| damaged(&path))
    }

    pub(crate) fn save_secrets(&self, secrets: &Secrets) -> Result<()> {
        write_private(&self.secrets_path(secrets.key.did()), &secrets.encode())
    }

    pub(crate) fn delete_secrets(&self, did: Did) -> Result<()> {
        let path = self.secrets_path(did);
        absent_is_none(fs::remove_file(&path)).map(drop).map_err(|error| io_error(&path, error))
    }

    pub(crate) fn secrets_path(&self, did: Did) -> PathBuf {
        self.path.join(format!("keys/{}.key", fingerprint(did)))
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

fn damaged(path: &Path) -> Error {
    Code::Internal
        .because(format_args!("the key file {} is damaged; restore it from a backup", path.display()))
}
