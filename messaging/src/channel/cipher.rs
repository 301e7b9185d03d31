//! One direction of a channel: counted XChaCha20-Poly1305 frames with random nonces.

use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};
use keryx_identity::{Blob, cbor};
use minicbor::Encode;

use super::ChannelError;

const NONCE: usize = 24;
const TAG: usize = 16;

/// Seals the frames of one direction. They must be sent in the order they were sealed.
pub struct Sealer(Direction);

/// Opens the frames of one direction, each once and in order.
pub struct Opener(Direction);

struct Direction {
    cipher: XChaCha20Poly1305,
    count: u64,
}

impl Direction {
    fn new(key: &[u8; 32]) -> Self {
        Self { cipher: XChaCha20Poly1305::new(key.into()), count: 0 }
    }

    /// The count is never sent: a frame out of its place simply fails to open.
    fn associated(&self, context: u64) -> [u8; 16] {
        (u128::from(self.count) << 64 | u128::from(context)).to_be_bytes()
    }
}

impl Sealer {
    pub(super) fn new(key: &[u8; 32]) -> Self {
        Self(Direction::new(key))
    }

    /// Seals a value, tied to a number that travels beside the frame, such as a request id.
    pub fn seal(&mut self, context: u64, value: &impl Encode<()>) -> Result<Blob, ChannelError> {
        let nonce: [u8; NONCE] = rand::random();
        let mut frame = Vec::with_capacity(2048);
        frame.extend(nonce);
        cbor::append(value, &mut frame);
        let associated = self.0.associated(context);
        let tag =
            self.0.cipher.encrypt_inout_detached(&nonce.into(), &associated, (&mut frame[NONCE..]).into());
        frame.extend(tag.map_err(|_| ChannelError::Undecryptable)?);
        self.0.count += 1;
        Ok(frame.into())
    }
}

impl Opener {
    pub(super) fn new(key: &[u8; 32]) -> Self {
        Self(Direction::new(key))
    }

    /// Opens the next frame, and returns the encoded value. A failure changes nothing.
    pub fn open(&mut self, context: u64, frame: &[u8]) -> Result<Vec<u8>, ChannelError> {
        let (nonce, rest) = frame.split_first_chunk::<NONCE>().ok_or(ChannelError::Undecryptable)?;
        let (ciphertext, tag) = rest.split_last_chunk::<TAG>().ok_or(ChannelError::Undecryptable)?;
        let mut plaintext = ciphertext.to_vec();
        let associated = self.0.associated(context);
        self.0
            .cipher
            .decrypt_inout_detached(nonce.into(), &associated, plaintext.as_mut_slice().into(), tag.into())
            .map_err(|_| ChannelError::Undecryptable)?;
        self.0.count += 1;
        Ok(plaintext)
    }
}
