//! An agent's decryption keys: a one-way chain with one X-Wing key for each epoch.

use std::fmt;

use hkdf::Hkdf;
use hpke::{Kem as _, Serializable};
use keryx_identity::{Blob, Hash};
use sha2::Sha256;
use zeroize::Zeroizing;

use super::{ChannelError, handshake::Kem};

/// Bounds the hashing that a stranger's epoch number can cause: 27 years of daily keys.
const FARTHEST: u32 = 10_000;

/// The secret of the oldest epoch that is kept. Later ones follow from it; earlier ones do not.
#[derive(Clone)]
pub struct PrekeyChain {
    epoch: u32,
    secret: Zeroizing<[u8; 32]>,
}

impl PrekeyChain {
    /// A new random chain that starts at `epoch`.
    pub fn generate(epoch: u32) -> Self {
        Self { epoch, secret: Zeroizing::new(rand::random()) }
    }

    /// The chain whose secret at `epoch` is `secret`.
    pub fn from_secret(epoch: u32, secret: &[u8; 32]) -> Self {
        Self { epoch, secret: Zeroizing::new(*secret) }
    }

    /// The oldest epoch that it opens.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// That epoch's secret, for the key file.
    pub fn secret(&self) -> &[u8; 32] {
        &self.secret
    }

    /// The chain from `epoch` on, unless that is erased or absurdly far ahead.
    pub fn at(&self, epoch: u32) -> Option<Self> {
        let steps = epoch.checked_sub(self.epoch).filter(|steps| *steps <= FARTHEST)?;
        let secret = (0..steps).fold(self.secret.clone(), |secret, _| derive(&secret, b"keryx/prekey next"));
        Some(Self { epoch, secret })
    }

    /// The public key of its oldest epoch.
    pub fn public_key(&self) -> Blob {
        self.keypair().1.to_bytes().as_slice().into()
    }

    pub(super) fn private_key(
        &self,
        epoch: u32,
        hash: &Hash,
    ) -> Result<<Kem as hpke::Kem>::PrivateKey, ChannelError> {
        let (private, public) = self.at(epoch).ok_or(ChannelError::UnknownPrekey)?.keypair();
        (Hash::of(&public.to_bytes()) == *hash).then_some(private).ok_or(ChannelError::UnknownPrekey)
    }

    fn keypair(&self) -> (<Kem as hpke::Kem>::PrivateKey, <Kem as hpke::Kem>::PublicKey) {
        Kem::derive_keypair(&*derive(&self.secret, b"keryx/prekey key"))
    }
}

fn derive(secret: &[u8; 32], purpose: &[u8]) -> Zeroizing<[u8; 32]> {
    let mut output = Zeroizing::new([0; 32]);
    // Expansion fails only for outputs over 8,160 bytes.
    let _ = Hkdf::<Sha256>::new(None, secret).expand(purpose, &mut *output);
    output
}

impl fmt::Debug for PrekeyChain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrekeyChain").field("epoch", &self.epoch).finish_non_exhaustive()
    }
}
