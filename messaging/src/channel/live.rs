//! Live channels: tied to one connection, and gone with it.

use std::time::Duration;

use keryx_identity::{Blob, Did, Hash, Timestamp, cbor};
use minicbor::{Decode, Encode};

use super::{ChannelError, Header, Local, Opener, Remote, Sealer, handshake::Kind};

/// The nonce makes an offer fresh, so this need only be longer than two clocks differ.
const OFFER_LIFETIME: Duration = Duration::from_hours(25);

/// Names one stream between two nodes. A signature over it is worthless on any other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct Binding(#[n(0)] Hash);

impl Binding {
    /// From both binary peer ids, and the nonce that the accepting node chose for this stream.
    pub fn new(opener: &[u8], acceptor: &[u8], nonce: &[u8]) -> Self {
        Self(Hash::tagged("keryx/binding", &[opener, acceptor, nonce]))
    }

    /// Narrows it to one request, so that an offer cannot be used twice even on its own stream.
    fn request(self, id: u64) -> Hash {
        Hash::tagged("keryx/request", &[self.0.as_bytes(), &id.to_be_bytes()])
    }
}

/// The first frame of a live channel.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Offer {
    /// Whom it is for, and the encapsulated key.
    #[n(0)]
    pub header: Header,
    #[n(1)]
    sealed: Blob,
}

/// One end of a live channel.
pub struct Live {
    /// The agent at the other end.
    pub peer: Did,
    /// For what this end sends.
    pub sealer: Sealer,
    /// For what this end receives.
    pub opener: Opener,
}

/// Starts a channel to `remote` in request `id` of the stream `binding`.
pub fn open_live(
    local: Local<'_>,
    remote: Remote<'_>,
    binding: Binding,
    id: u64,
    now: Timestamp,
) -> Result<(Offer, Live), ChannelError> {
    let (header, keys) = Header::encapsulate(Kind::Live, local.network, remote)?;
    let mut live =
        Live { peer: remote.did, sealer: Sealer::new(&keys.forward), opener: Opener::new(&keys.reverse) };
    let sealed =
        live.sealer.seal(0, &header.sign(Kind::Live, local, binding.request(id), now + OFFER_LIFETIME))?;
    Ok((Offer { header, sealed }, live))
}

/// Accepts a channel that was offered in request `id` of the stream `binding`.
///
/// The caller must refuse a request id that the stream has used before.
pub fn accept_live(
    local: Local<'_>,
    offer: &Offer,
    binding: Binding,
    id: u64,
    now: Timestamp,
) -> Result<Live, ChannelError> {
    let keys = offer.header.decapsulate(Kind::Live, local)?;
    let mut opener = Opener::new(&keys.forward);
    let signed =
        cbor::from_slice(&opener.open(0, offer.sealed.clone())?).map_err(|_| ChannelError::NotAuthentic)?;
    let peer = offer.header.verify(Kind::Live, local.network, binding.request(id), signed, now)?;
    Ok(Live { peer, sealer: Sealer::new(&keys.reverse), opener })
}
