//! The key files: the node's, and one for each agent.

use std::{
    fs,
    path::{Path, PathBuf},
};

use keryx_identity::{Did, Hash};
use keryx_io::{
    file::{absent_is_none, io_error, write_private},
    new_file::UNFINISHED,
};
use keryx_messaging::{Code, Error, GroupId, Result};
use libp2p::identity::Keypair;
use zeroize::Zeroizing;

use super::{Home, fingerprint, secrets::Secrets};

pub(crate) const NODE_KEY: &str = "keys/node.key";
const SEALED: &[u8] = b"keryx sealed 1\n";
/// A checksum follows, as a flipped bit would otherwise make another key that looks as good.
const PLAIN: &[u8] = b"keryx key 1\n";
/// What an operator who has lost the node's key writes in its place.
const RENEW: &[u8] = b"new";

impl Home {
    /// `fresh` becomes the key if there is none yet.
    pub(crate) fn node_key(&self, fresh: &[u8; 32]) -> Result<Keypair> {
        let path = self.path.join(NODE_KEY);
        if (!path.exists() && self.key_files()?.is_empty()) || asks_for_renewal(&path) {
            self.write_key(&path, fresh)?;
        }
        self.read_key(&path)
            .and_then(|key| Keypair::ed25519_from_bytes(key).map_err(|_| damaged(&path)))
            .map_err(advise_renewal)
    }

    pub(crate) fn secrets(&self, did: Did) -> Result<Secrets> {
        let path = self.secrets_path(did);
        Secrets::decode(&self.read_key(&path)?)
            .filter(|secrets| secrets.key.did() == did)
            .ok_or_else(|| damaged(&path))
    }

    pub(crate) fn save_secrets(&self, secrets: &Secrets) -> Result<()> {
        self.write_key(&self.secrets_path(secrets.key.did()), &secrets.encode())
    }

    pub(crate) fn delete_secrets(&self, did: Did) -> Result<()> {
        let path = self.secrets_path(did);
        absent_is_none(fs::remove_file(&path)).map(drop).map_err(|error| io_error(&path, error))
    }

    pub(crate) fn secrets_path(&self, did: Did) -> PathBuf {
        self.path.join(format!("keys/{}.key", fingerprint(did)))
    }

    /// What the agent has saved of its secrets for a group, if that can be read.
    pub(crate) fn group_secrets(&self, did: Did, group: GroupId) -> Result<Option<Zeroizing<Vec<u8>>>> {
        let path = self.group_secrets_path(did, group);
        let contents = absent_is_none(fs::read(&path)).map_err(|error| io_error(&path, error))?;
        Ok(contents.and_then(|contents| self.parse_key(&path, &Zeroizing::new(contents)).ok()))
    }

    pub(crate) fn save_group_secrets(&self, did: Did, group: GroupId, secrets: Option<&[u8]>) -> Result<()> {
        let path = self.group_secrets_path(did, group);
        match secrets {
            Some(secrets) => self.write_key(&path, secrets),
            None => absent_is_none(fs::remove_file(&path)).map(drop).map_err(|error| io_error(&path, error)),
        }
    }

    /// Those of all the agent's groups.
    pub(crate) fn delete_group_secrets(&self, did: Did) -> Result<()> {
        let folder = self.path.join("keys");
        let start = format!("{}.group-", fingerprint(did));
        for entry in fs::read_dir(&folder).map_err(|error| io_error(&folder, error))?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&start) {
                absent_is_none(fs::remove_file(entry.path()))
                    .map_err(|error| io_error(&entry.path(), error))?;
            }
        }
        Ok(())
    }

    fn group_secrets_path(&self, did: Did, group: GroupId) -> PathBuf {
        self.path.join(format!("keys/{}.group-{group}.key", fingerprint(did)))
    }

    /// A key file as it would be without a passphrase.
    pub(crate) fn plain_key_file(&self, path: &Path) -> Result<Zeroizing<Vec<u8>>> {
        self.read_key(path).map(|secret| plain(&secret))
    }

    /// Saves the secret of a key file that this folder can read, sealed if the folder is.
    pub(crate) fn save_key_file(&self, path: &Path, contents: &[u8]) -> Result<()> {
        self.write_key(path, &self.parse_key(path, contents)?)
    }

    /// Whether `contents` are a key file with this node's key.
    pub(crate) fn is_node_key(&self, contents: &[u8]) -> bool {
        let path = self.path.join(NODE_KEY);
        self.parse_key(&path, contents).is_ok_and(|key| self.read_key(&path) == Ok(key))
    }

    /// What is wrong with the key files of the node and of these agents. Without its key, a sealed file
    /// is only looked for.
    pub(crate) fn check_keys(&self, agents: &[Did]) -> Vec<Error> {
        let is_opaque = |path: &Path| {
            self.sealing.is_none() && fs::read(path).map(Zeroizing::new).is_ok_and(|key| is_sealed(&key))
        };
        let path = self.path.join(NODE_KEY);
        let mut problems = Vec::new();
        let is_new = agents.is_empty() && !path.exists();
        if !is_new && !asks_for_renewal(&path) && !is_opaque(&path) {
            problems.extend(self.read_key(&path).map_err(advise_renewal).err());
        }
        let readable = agents.iter().filter(|did| !is_opaque(&self.secrets_path(**did)));
        problems.extend(readable.filter_map(|did| self.secrets(*did).err()));
        problems
    }

    /// Seals any key that is not yet, as format 1 may have left one.
    pub(super) fn tidy_keys(&self) -> Result<()> {
        for path in self.key_files()? {
            if self.sealing.is_some() && !asks_for_renewal(&path) {
                let contents = Zeroizing::new(fs::read(&path).map_err(|error| io_error(&path, error))?);
                if !is_sealed(&contents) {
                    self.save_key_file(&path, &contents)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn copy_keys_to(&self, other: &Self) -> Result<()> {
        for path in self.key_files()? {
            let copy = other.path.join("keys").join(path.file_name().unwrap_or_default());
            if asks_for_renewal(&path) {
                write_private(&copy, RENEW)?;
                continue;
            }
            match self.read_key(&path) {
                // The group's admin sends new secrets.
                Err(_) if path.file_name().is_some_and(|name| name.to_string_lossy().contains(".group-")) => {
                }
                key => other.write_key(&copy, &key?)?,
            }
        }
        Ok(())
    }

    fn read_key(&self, path: &Path) -> Result<Zeroizing<Vec<u8>>> {
        let contents = absent_is_none(fs::read(path)).map_err(|error| io_error(path, error))?;
        self.parse_key(path, &Zeroizing::new(contents.ok_or_else(|| unusable(path, "missing"))?))
    }

    fn parse_key(&self, path: &Path, contents: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
        if let Some(sealed) = contents.strip_prefix(SEALED) {
            let secret = self.sealing.as_ref().and_then(|sealing| sealing.open(SEALED, sealed.to_vec()));
            return secret.ok_or_else(|| damaged(path));
        }
        plain_secret(contents).map(|secret| Zeroizing::new(secret.to_vec())).ok_or_else(|| damaged(path))
    }

    fn write_key(&self, path: &Path, secret: &[u8]) -> Result<()> {
        match &self.sealing {
            Some(sealing) => write_private(path, &[SEALED, &sealing.seal(SEALED, secret)?].concat()),
            None => write_private(path, &plain(secret)),
        }
    }

    /// It deletes what a crash has left of a key that was being written.
    fn key_files(&self) -> Result<Vec<PathBuf>> {
        let folder = self.path.join("keys");
        let failed = |error| io_error(&folder, error);
        let mut keys = Vec::new();
        for entry in fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(failed)? {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(UNFINISHED) || name.starts_with(".tmp") {
                fs::remove_file(entry.path()).map_err(failed)?;
            } else if name.ends_with(".key") && !name.starts_with('.') {
                // A copy from macOS leaves a `._` file beside each.
                keys.push(entry.path());
            }
        }
        Ok(keys)
    }
}

pub(super) fn is_sealed(contents: &[u8]) -> bool {
    contents.starts_with(SEALED)
}

/// The secret of a key file that is whole, and not sealed.
pub(crate) fn plain_secret(contents: &[u8]) -> Option<&[u8]> {
    let (checksum, secret) = contents.strip_prefix(PLAIN)?.split_first_chunk()?;
    (Hash::of(secret).as_bytes() == checksum).then_some(secret)
}

fn plain(secret: &[u8]) -> Zeroizing<Vec<u8>> {
    Zeroizing::new([PLAIN, Hash::of(secret).as_bytes(), secret].concat())
}

fn asks_for_renewal(path: &Path) -> bool {
    path.ends_with(NODE_KEY)
        && fs::read(path).map(Zeroizing::new).is_ok_and(|bytes| bytes.trim_ascii() == RENEW)
}

fn advise_renewal(error: Error) -> Error {
    match error.code() {
        Code::Internal => Code::Internal.because(format_args!(
            "{}, or write the word `new` in it for another peer id (agents keep their DIDs)",
            error.message()
        )),
        _ => error,
    }
}

pub(super) fn damaged(path: &Path) -> Error {
    unusable(path, "damaged")
}

fn unusable(path: &Path, how: &str) -> Error {
    Code::Internal.because(format_args!("the key file {} is {how}; restore it from a backup", path.display()))
}
