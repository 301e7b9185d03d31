//! The key files. With a passphrase, each is sealed with one random key, and that key with the passphrase.

use std::{
    fs,
    path::{Path, PathBuf},
};

use keryx_identity::{Did, Hash};
use keryx_messaging::{Code, Error, Result, channel::Aead};
use libp2p::identity::Keypair;
use zeroize::Zeroizing;

use super::{Home, Locked, Secrets, absent_is_none, fingerprint, io_error, passphrase, write_private};

pub(crate) const NODE_KEY: &str = "keys/node.key";
/// Holds the random key. Changing the passphrase replaces this one file, so no crash leaves it half done.
pub(crate) const PASSPHRASE: &str = "keys/passphrase.json";
const SEALED: &[u8] = b"keryx sealed 1\n";
/// A checksum follows, as a flipped bit would otherwise make another key that looks as good.
const PLAIN: &[u8] = b"keryx key 1\n";
/// What an operator who has lost the node's key writes in its place.
const RENEW: &[u8] = b"new";

impl Home {
    /// Makes the key files readable. With a passphrase, they are all encrypted from then on.
    pub(crate) fn unseal(mut self, passphrase: Option<&str>) -> Result<Self> {
        let path = self.path.join(PASSPHRASE);
        let Some(text) = absent_is_none(fs::read_to_string(&path)).map_err(|error| io_error(&path, error))?
        else {
            if fs::read(self.path.join(NODE_KEY)).map(Zeroizing::new).is_ok_and(|key| key.starts_with(SEALED))
            {
                return Err(Code::InvalidInput.because(format_args!(
                    "the keys are encrypted, and {} is missing; restore a backup",
                    path.display()
                )));
            }
            passphrase.inspect(|_| tracing::info!("encrypting the keys with the passphrase that was given"));
            return if passphrase.is_some() { self.set_passphrase(passphrase) } else { Ok(self) };
        };
        let key = Locked::read(&text).ok_or_else(|| damaged(&path))?.open(passphrase);
        let key = key
            .map_err(|error| error.about(format_args!("cannot read the keys in {}", self.path.display())))?;
        self.sealing = Some(Zeroizing::new(key[..].try_into().map_err(|_| damaged(&path))?));
        self.convert(self.sealing.as_deref()).map(|()| self)
    }

    /// A crash at any step leaves every key readable, with the passphrase that the folder then has.
    pub(crate) fn set_passphrase(mut self, passphrase: Option<&str>) -> Result<Self> {
        // Before any write, or a damaged key would leave the folder half converted.
        for key in self.key_files()?.iter().filter(|path| !asks_for_renewal(path)) {
            self.read_key(key)?;
        }
        let path = self.path.join(PASSPHRASE);
        if let Some(passphrase) = passphrase {
            let key = self.sealing.get_or_insert_with(|| Zeroizing::new(rand::random()));
            write_private(&path, (Locked::seal(&key[..], passphrase)? + "\n").as_bytes())?;
            self.convert(self.sealing.as_deref())?;
        } else {
            self.convert(None)?;
            absent_is_none(fs::remove_file(&path)).map_err(|error| io_error(&path, error))?;
            self.sealing = None;
        }
        Ok(self)
    }

    /// `fresh` becomes the key if there is none yet.
    pub(crate) fn node_key(&self, fresh: &[u8; 32]) -> Result<Keypair> {
        let path = self.path.join(NODE_KEY);
        if (!path.exists() && self.key_files()?.is_empty()) || asks_for_renewal(&path) {
            write_key(&path, fresh, self.sealing.as_deref())?;
        }
        let key =
            self.read_key(&path).and_then(|key| Keypair::ed25519_from_bytes(key).map_err(|_| damaged(&path)));
        key.map_err(|error| match error.code() {
            Code::Internal => Code::Internal.because(format_args!(
                "{}, or write the word `new` in it for another peer id (agents keep their DIDs)",
                error.message()
            )),
            _ => error,
        })
    }

    pub(crate) fn secrets(&self, did: Did) -> Result<Secrets> {
        let path = self.secrets_path(did);
        Secrets::decode(&self.read_key(&path)?)
            .filter(|secrets| secrets.key.did() == did)
            .ok_or_else(|| damaged(&path))
    }

    pub(crate) fn save_secrets(&self, secrets: &Secrets) -> Result<()> {
        write_key(&self.secrets_path(secrets.key.did()), &secrets.encode(), self.sealing.as_deref())
    }

    pub(crate) fn delete_secrets(&self, did: Did) -> Result<()> {
        let path = self.secrets_path(did);
        absent_is_none(fs::remove_file(&path)).map(drop).map_err(|error| io_error(&path, error))
    }

    pub(crate) fn secrets_path(&self, did: Did) -> PathBuf {
        self.path.join(format!("keys/{}.key", fingerprint(did)))
    }

    fn read_key(&self, path: &Path) -> Result<Zeroizing<Vec<u8>>> {
        let bytes = absent_is_none(fs::read(path)).map_err(|error| io_error(path, error))?;
        let bytes = Zeroizing::new(bytes.ok_or_else(|| unusable(path, "missing"))?);
        let Some(sealed) = bytes.strip_prefix(SEALED) else {
            let plain = bytes.strip_prefix(PLAIN).and_then(<[u8]>::split_first_chunk);
            let plain = plain.filter(|(checksum, secret)| Hash::of(secret).as_bytes() == *checksum);
            return plain.map(|(_, secret)| Zeroizing::new(secret.to_vec())).ok_or_else(|| damaged(path));
        };
        let key = self.sealing.as_ref().ok_or_else(|| damaged(&self.path.join(PASSPHRASE)))?;
        passphrase::open(&Aead::new(key), SEALED, sealed.to_vec()).ok_or_else(|| damaged(path))
    }

    /// Rewrites the key files that are not yet sealed with `key`, or without one not yet plain.
    fn convert(&self, key: Option<&[u8; 32]>) -> Result<()> {
        for path in self.key_files()?.iter().filter(|path| !asks_for_renewal(path)) {
            let bytes = Zeroizing::new(fs::read(path).map_err(|error| io_error(path, error))?);
            if bytes.starts_with(SEALED) != key.is_some() {
                write_key(path, &self.read_key(path)?, key)?;
            }
        }
        Ok(())
    }

    /// It deletes what a crash has left of a key that was being written.
    fn key_files(&self) -> Result<Vec<PathBuf>> {
        let (folder, mut keys) = (self.path.join("keys"), Vec::new());
        let failed = |error| io_error(&folder, error);
        for entry in fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(failed)? {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(".tmp") {
                fs::remove_file(entry.path()).map_err(failed)?;
            } else if name.ends_with(".key") && !name.starts_with('.') {
                // A copy from macOS leaves a `._` file beside each.
                keys.push(entry.path());
            }
        }
        Ok(keys)
    }
}

fn asks_for_renewal(path: &Path) -> bool {
    path.ends_with(NODE_KEY)
        && fs::read(path).map(Zeroizing::new).is_ok_and(|bytes| bytes.trim_ascii() == RENEW)
}

fn write_key(path: &Path, secret: &[u8], key: Option<&[u8; 32]>) -> Result<()> {
    match key {
        Some(key) => {
            write_private(path, &[SEALED, &passphrase::seal(&Aead::new(key), SEALED, secret)?].concat())
        }
        None => write_private(path, &Zeroizing::new([PLAIN, Hash::of(secret).as_bytes(), secret].concat())),
    }
}

fn damaged(path: &Path) -> Error {
    unusable(path, "damaged")
}

fn unusable(path: &Path, how: &str) -> Error {
    Code::Internal.because(format_args!("the key file {} is {how}; restore it from a backup", path.display()))
}
