//! Rows that hold secrets. The database has no passphrase, so they are encrypted with a key from the key file.

use std::{marker::PhantomData, time::Duration};

use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use data_encoding::BASE64;
use keryx_identity::{Device, OwnDevice};
use keryx_node::{
    Code, Result, WebDid,
    bridge::{Rows, Storage},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use zeroize::Zeroizing;

use super::{prekeys::Prekeys, secret::Public, sessions::Sessions};

const SPACE: &str = "anp.secrets";
/// A peer that has been silent for longer is told to begin a new session.
const KEPT: Duration = Duration::from_hours(90 * 24);

/// One row. It reads as empty if it is missing, or is from before a change of key.
#[derive(Clone)]
pub(super) struct Vault<T> {
    cipher: XChaCha20Poly1305,
    pub(super) row: String,
    holds: PhantomData<fn() -> T>,
}

impl Vault<Prekeys> {
    pub(super) fn of_prekeys(own: &OwnDevice) -> Self {
        Self::new(own, "prekeys".into())
    }
}

impl Vault<Sessions> {
    /// Any change to either device leads to another row.
    pub(super) fn of_sessions(own: &OwnDevice, name: &WebDid, peer: &Device) -> Self {
        let ends =
            json!([own.name(), own.id(), name, peer.id, peer.agreement_id, Public(peer.agreement_key)]);
        Self::new(own, ends.to_string())
    }
}

impl<T: Serialize + DeserializeOwned + Default> Vault<T> {
    pub(super) async fn read(&self, storage: &Storage) -> Result<T> {
        Ok(self.open(storage.get(SPACE, &self.row).await?).unwrap_or_default())
    }

    /// Stores what `change` leaves, unless it fails.
    pub(super) fn update<R>(
        &self,
        rows: &mut Rows<'_, '_>,
        change: impl FnOnce(&mut T) -> Result<R>,
    ) -> Result<R> {
        let mut value = self.open(rows.get(SPACE, &self.row)?).unwrap_or_default();
        let result = change(&mut value)?;
        let sealed = self.seal(&value).ok_or_else(|| Code::Internal.because("a secret was not encrypted"))?;
        rows.put(SPACE, &self.row, Some(KEPT), sealed).map(|()| result)
    }

    fn new(own: &OwnDevice, row: String) -> Self {
        Self { cipher: XChaCha20Poly1305::new(own.storage_key().into()), row, holds: PhantomData }
    }

    fn seal(&self, value: &T) -> Option<String> {
        let plaintext = Zeroizing::new(serde_json::to_vec(value).ok()?);
        let nonce: [u8; 24] = rand::random();
        let payload = Payload { msg: &plaintext, aad: self.row.as_bytes() };
        Some(BASE64.encode(&[&nonce[..], &self.cipher.encrypt((&nonce).into(), payload).ok()?].concat()))
    }

    fn open(&self, stored: Option<String>) -> Option<T> {
        let bytes = BASE64.decode(stored?.as_bytes()).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk::<24>()?;
        let payload = Payload { msg: sealed, aad: self.row.as_bytes() };
        serde_json::from_slice(&Zeroizing::new(self.cipher.decrypt(nonce.into(), payload).ok()?)).ok()
    }
}
