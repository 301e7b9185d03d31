//! Envelopes: a channel and its whole contents in one piece, which a mailbox can keep but not read.

use keryx_identity::{Blob, Did, Hash, Presentation, Timestamp, cbor};
use minicbor::{Decode, Encode};

use super::{ChannelError, Header, Local, Opener, Remote, Sealer, handshake::Kind};
use crate::Parcel;

/// A sealed [`Letter`].
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Envelope {
    /// Whom it is for, and the encapsulated key.
    #[n(0)]
    pub header: Header,
    #[n(1)]
    pub(super) sealed: Blob,
}

/// The contents of an [`Envelope`].
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Letter {
    /// The sender's signed record, so that the recipient can answer without a lookup.
    #[n(0)]
    pub record: Blob,
    /// Messages and receipts.
    #[n(1)]
    pub parcel: Parcel,
    /// What the sender shows of itself.
    #[n(2)]
    pub presentation: Presentation,
}

#[derive(Encode, Decode)]
pub(super) struct Plaintext {
    #[n(0)]
    pub(super) opening: Blob,
    #[n(1)]
    pub(super) letter: Blob,
}

impl Envelope {
    /// Seals and signs a letter. The signature covers it all, so a stolen prekey cannot forge mail.
    pub fn seal(
        local: Local<'_>,
        remote: Remote<'_>,
        letter: &Letter,
        expires: Timestamp,
    ) -> Result<Self, ChannelError> {
        let (header, keys) = Header::encapsulate(Kind::Stored, local.network, remote)?;
        let letter = Blob::from(cbor::to_vec(letter));
        let opening = header.sign(Kind::Stored, local, Hash::of(&letter), expires);
        let sealed = Sealer::new(&keys.forward).seal(0, &Plaintext { opening, letter })?;
        Ok(Self { header, sealed })
    }

    /// Returns the sender and its letter. An envelope opens any number of times: the inbox is what
    /// takes each message once.
    pub fn open(&self, local: Local<'_>, now: Timestamp) -> Result<(Did, Letter), ChannelError> {
        let keys = self.header.decapsulate(Kind::Stored, local)?;
        let plaintext = Opener::new(&keys.forward).open(0, self.sealed.clone())?;
        let Plaintext { opening, letter } =
            cbor::from_slice(&plaintext).map_err(|_| ChannelError::NotAuthentic)?;
        let from = self.header.verify(Kind::Stored, local.network, Hash::of(&letter), opening, now)?;
        Ok((from, cbor::from_slice(&letter).map_err(|_| ChannelError::NotAuthentic)?))
    }
}
