//! End-to-end encryption between two agents.
//!
//! The sender encapsulates once to the recipient's prekey (HPKE base mode with X-Wing) and exports a
//! key for each direction. It signs the whole set-up, and that signature, with its DID, travels
//! inside the ciphertext. A [live](open_live) channel is tied to one connection; a
//! [stored](Envelope) one stands alone. Neither is ever written to disk with its keys.

mod aead;
mod cipher;
mod handshake;
mod live;
mod prekey;
mod rotation;
mod stored;

pub use aead::Aead;
pub use cipher::{Opener, Sealer};
pub use handshake::{Header, Local, Remote};
pub use live::{Binding, Live, Offer, accept_live, open_live};
pub use prekey::PrekeyChain;
pub use rotation::Prekeys;
pub use stored::{Envelope, Letter};

use crate::{Code, Error};

/// Why a channel, a frame or an envelope was not accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ChannelError {
    /// The record's prekey is not an X-Wing key.
    #[error("the agent's record holds an invalid prekey")]
    InvalidPrekey,
    /// It was sealed to a prekey that the recipient does not have.
    #[error("it is sealed to a prekey that the agent does not have")]
    UnknownPrekey,
    /// It uses a suite that this build does not have.
    #[error("it uses a cipher suite that this build does not have")]
    UnknownSuite,
    /// It was altered, replayed, reordered or reflected.
    #[error("it does not decrypt: it was altered, replayed or sealed for someone else")]
    Undecryptable,
    /// It decrypts, but its signature is missing or is for something else.
    #[error("its sender did not sign it for this agent, network and connection")]
    NotAuthentic,
    /// Its expiry has passed.
    #[error("it has expired; check both clocks")]
    Expired,
}

#[doc(hidden)]
impl From<ChannelError> for Error {
    fn from(error: ChannelError) -> Self {
        Code::InvalidInput.because(format_args!("the channel was refused: {error}"))
    }
}

#[cfg(test)]
mod tests;
