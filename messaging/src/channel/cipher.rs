//! One direction of a channel: counted XChaCha20-Poly1305 frames with random nonces.

use bytes::Bytes;
use keryx_identity::{Blob, cbor};
use minicbor::Encode;

use super::{Aead, ChannelError};

/// Seals the frames of one direction. They must be sent in the order they were sealed.
pub struct Sealer(Direction);

/// Opens the frames of one direction, each once and in order.
pub struct Opener(Direction);

#[derive(Clone)]
struct Direction {
    cipher: Aead,
    count: u64,
}

impl Direction {
    fn new(key: &[u8; 32]) -> Self {
        Self { cipher: Aead::new(key), count: 0 }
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

    /// What opens its frames from here on, for reading a captured channel with one side's keys.
    pub fn opener(&self) -> Opener {
        Opener(self.0.clone())
    }

    /// Seals a value, tied to a number that travels beside the frame, such as a request id.
    pub fn seal(&mut self, context: u64, value: &impl Encode<()>) -> Result<Blob, ChannelError> {
        // Room for the tag too, so that a large frame is never moved.
        let mut frame = Vec::with_capacity(Aead::NONCE + cbor::size_of(value) + Aead::TAG);
        frame.extend([0; Aead::NONCE]);
        cbor::append(value, &mut frame);
        self.0.cipher.seal(&self.0.associated(context), &mut frame)?;
        self.0.count += 1;
        Ok(frame.into())
    }
}

impl Opener {
    pub(super) fn new(key: &[u8; 32]) -> Self {
        Self(Direction::new(key))
    }

    /// Opens the next frame, and returns the encoded value. A failure changes nothing.
    pub fn open(&mut self, context: u64, frame: Blob) -> Result<Blob, ChannelError> {
        let mut frame = Vec::from(Bytes::from(frame));
        let length = self.0.cipher.open(&self.0.associated(context), &mut frame)?.len();
        self.0.count += 1;
        Ok(Bytes::from(frame).slice(Aead::NONCE..Aead::NONCE + length).into())
    }
}
