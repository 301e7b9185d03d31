//! Secrets under a passphrase: Argon2id makes a key of it, and XChaCha20-Poly1305 seals with that.

use argon2::{Algorithm, Argon2, Block, Params, Version};
use data_encoding::BASE64;
use keryx_messaging::{Code, Result, channel::Aead};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

const VERSION: u32 = 1;
/// Memory in KiB, passes and lanes: RFC 9106's choice for machines without gigabytes to spare.
const COST: [u32; 3] = [64 * 1024, 3, 4];
/// So that a file cannot ask for all of the memory, or for hours.
const HIGHEST_COST: [u32; 3] = [2 * 1024 * 1024, 32, 64];
const PURPOSE: &[u8] = b"keryx/passphrase";

/// A secret under a passphrase, as one line of JSON.
#[derive(Serialize, Deserialize)]
pub struct Locked {
    keryx_locked: u32,
    argon2id: [u32; 3],
    salt: String,
    sealed: String,
}

impl Locked {
    /// Takes a few tenths of a second.
    pub fn seal(secret: &[u8], passphrase: &str) -> Result<String> {
        if passphrase.is_empty() {
            return Err(Code::InvalidInput.because("the passphrase is empty"));
        }
        let salt: [u8; 16] = rand::random();
        let sealed = BASE64.encode(&seal(&derive(passphrase, &salt, COST)?, PURPOSE, secret)?);
        let locked = Self { keryx_locked: VERSION, argon2id: COST, salt: BASE64.encode(&salt), sealed };
        serde_json::to_string(&locked).map_err(|error| Code::Internal.because(error))
    }

    /// `None` if the text is something else.
    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    /// Fails with `refused` for a wrong or missing passphrase.
    pub fn open(&self, passphrase: Option<&str>) -> Result<Zeroizing<Vec<u8>>> {
        let is_known = self.keryx_locked == VERSION
            && self.argon2id.iter().zip(HIGHEST_COST).all(|(cost, most)| *cost <= most);
        let decoded = [&self.salt, &self.sealed].map(|text| BASE64.decode(text.as_bytes()).ok());
        let ([Some(salt), Some(sealed)], true) = (decoded, is_known) else {
            return Err(Code::InvalidInput.because("it is damaged, or from a newer keryx"));
        };
        let passphrase = passphrase.ok_or_else(|| {
            Code::Refused
                .because("it is encrypted; name a file that holds the passphrase with --passphrase-file")
        })?;
        open(&derive(passphrase, &salt, self.argon2id)?, PURPOSE, sealed)
            .ok_or_else(|| Code::Refused.because("the passphrase is wrong, or the file is damaged"))
    }
}

/// A random key that seals a home folder or an archive, and its copy under the passphrase.
#[derive(Clone)]
pub struct Sealing {
    key: Aead,
    lock: String,
}

impl Sealing {
    /// A new random key, locked with the passphrase.
    pub fn generate(passphrase: &str) -> Result<Self> {
        let key = Zeroizing::new(rand::random::<[u8; 32]>());
        Ok(Self { key: Aead::new(&key), lock: Locked::seal(&key[..], passphrase)? })
    }

    /// Fails with `refused` for a wrong or missing passphrase.
    pub fn unlock(lock: &str, passphrase: Option<&str>) -> Result<Self> {
        let damaged = || Code::InvalidInput.because("it is damaged, or from a newer keryx");
        let key = Locked::read(lock).ok_or_else(damaged)?.open(passphrase)?;
        Ok(Self { key: Aead::new(key[..].try_into().map_err(|_| damaged())?), lock: lock.trim().into() })
    }

    /// The key, as a [`Locked`].
    pub fn lock(&self) -> &str {
        &self.lock
    }

    /// Encrypts a secret, bound to its purpose.
    pub fn seal(&self, purpose: &[u8], secret: &[u8]) -> Result<Vec<u8>> {
        seal(&self.key, purpose, secret)
    }

    /// `None` if it was sealed with another key or purpose, or has been changed.
    pub fn open(&self, purpose: &[u8], frame: Vec<u8>) -> Option<Zeroizing<Vec<u8>>> {
        open(&self.key, purpose, frame)
    }
}

fn seal(key: &Aead, purpose: &[u8], secret: &[u8]) -> Result<Vec<u8>> {
    // With room for the tag, as growing would leave a copy behind.
    let mut frame = Vec::with_capacity(Aead::NONCE + secret.len() + 16);
    frame.extend([0; Aead::NONCE].iter().chain(secret));
    key.seal(purpose, &mut frame)?;
    Ok(frame)
}

fn open(key: &Aead, purpose: &[u8], frame: Vec<u8>) -> Option<Zeroizing<Vec<u8>>> {
    key.open(purpose, &mut Zeroizing::new(frame)).ok().map(|secret| Zeroizing::new(secret.to_vec()))
}

fn derive(passphrase: &str, salt: &[u8], [memory, passes, lanes]: [u32; 3]) -> Result<Aead> {
    let unusable = |error| Code::InvalidInput.because(format_args!("it is damaged: {error}"));
    let params = Params::new(memory, passes, lanes, Some(32)).map_err(unusable)?;
    let mut key = Zeroizing::new([0; 32]);
    let mut blocks = Zeroizing::new(vec![Block::default(); params.block_count()]);
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
        .hash_password_into_with_memory(passphrase.as_bytes(), salt, &mut *key, &mut **blocks)
        .map_err(unusable)?;
    Ok(Aead::new(&key))
}
