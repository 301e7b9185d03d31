//! Keys as JSON has them: in unpadded base64url.

use data_encoding::BASE64URL_NOPAD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;
use x25519_dalek::{PublicKey, StaticSecret};
use zeroize::Zeroizing;

/// Bytes that are wiped when dropped, and never printed.
#[derive(Clone)]
pub(super) struct Secret<const N: usize = 32>(pub(super) Zeroizing<[u8; N]>);

/// An X25519 public key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Public(pub(super) [u8; 32]);

impl<const N: usize> Secret<N> {
    /// The bytes from `start` on.
    pub(super) fn part<const M: usize>(&self, start: usize) -> Secret<M> {
        Secret(Zeroizing::new(std::array::from_fn(|index| self.0[start + index])))
    }
}

impl Secret {
    pub(super) fn random() -> Self {
        Self(Zeroizing::new(rand::random()))
    }

    pub(super) fn public(&self) -> Public {
        Public(PublicKey::from(&StaticSecret::from(*self.0)).to_bytes())
    }

    /// X25519. `None` for a key of small order, with which the result would be known to all.
    pub(super) fn agree(&self, theirs: Public) -> Option<Self> {
        let shared = StaticSecret::from(*self.0).diffie_hellman(&PublicKey::from(theirs.0));
        shared.was_contributory().then(|| Self(Zeroizing::new(shared.to_bytes())))
    }
}

impl From<&StaticSecret> for Secret {
    fn from(secret: &StaticSecret) -> Self {
        Self(Zeroizing::new(secret.to_bytes()))
    }
}

impl Public {
    pub(super) fn read(text: &Value) -> Option<Self> {
        decode(text.as_str()?).map(Self)
    }
}

fn decode<const N: usize>(text: &str) -> Option<[u8; N]> {
    Zeroizing::new(BASE64URL_NOPAD.decode(text.as_bytes()).ok()?).as_slice().try_into().ok()
}

fn read<'de, D: Deserializer<'de>, const N: usize>(deserializer: D) -> Result<[u8; N], D::Error> {
    decode(&Zeroizing::new(String::deserialize(deserializer)?)).ok_or_else(|| D::Error::custom("not a key"))
}

impl<const N: usize> Serialize for Secret<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Zeroizing::new(BASE64URL_NOPAD.encode(&self.0[..])))
    }
}

impl<'de, const N: usize> Deserialize<'de> for Secret<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(deserializer).map(|bytes| Self(Zeroizing::new(bytes)))
    }
}

impl Serialize for Public {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64URL_NOPAD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Public {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read(deserializer).map(Self)
    }
}
