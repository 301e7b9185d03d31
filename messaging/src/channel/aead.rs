//! XChaCha20-Poly1305 with random nonces.

use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};

use super::ChannelError;

const TAG: usize = 16;

/// Seals and opens in place. A frame is a random nonce, the ciphertext and a tag.
#[derive(Clone)]
pub struct Aead(XChaCha20Poly1305);

impl Aead {
    /// The length of a nonce.
    pub const NONCE: usize = 24;

    /// With this key.
    pub fn new(key: &[u8; 32]) -> Self {
        Self(XChaCha20Poly1305::new(key.into()))
    }

    /// Makes a frame of room for the nonce and the plaintext after it.
    pub fn seal(&self, associated: &[u8], frame: &mut Vec<u8>) -> Result<(), ChannelError> {
        let (nonce, text) =
            frame.split_first_chunk_mut::<{ Self::NONCE }>().ok_or(ChannelError::Undecryptable)?;
        *nonce = rand::random();
        let tag = self.0.encrypt_inout_detached((&*nonce).into(), associated, text.into());
        frame.extend(tag.map_err(|_| ChannelError::Undecryptable)?);
        Ok(())
    }

    /// Returns the plaintext, within the frame.
    pub fn open<'a>(&self, associated: &[u8], frame: &'a mut [u8]) -> Result<&'a [u8], ChannelError> {
        let (nonce, sealed) =
            frame.split_first_chunk_mut::<{ Self::NONCE }>().ok_or(ChannelError::Undecryptable)?;
        let (text, tag) = sealed.split_last_chunk_mut::<TAG>().ok_or(ChannelError::Undecryptable)?;
        self.0
            .decrypt_inout_detached((&*nonce).into(), associated, (&mut *text).into(), (&*tag).into())
            .map_err(|_| ChannelError::Undecryptable)?;
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_the_nonce_and_then_the_standard_ciphertext_with_its_tag() {
        for length in [0, 1, 63, 64, 65, 1024, 70_000] {
            let key = [length as u8; 32];
            let text = (0..length).map(|at| at as u8).collect::<Vec<_>>();
            let mut frame = [&[0; Aead::NONCE], &text[..]].concat();
            Aead::new(&key).seal(b"header", &mut frame).unwrap();
            let (nonce, sealed) = frame.split_first_chunk::<{ Aead::NONCE }>().unwrap();
            let mut theirs = text.clone();
            XChaCha20Poly1305::new(&key.into())
                .encrypt_in_place(nonce.into(), b"header", &mut theirs)
                .unwrap();
            assert!(sealed == theirs && *nonce != [0; Aead::NONCE]);
            assert!(Aead::new(&key).open(b"other", &mut frame.clone()).is_err());
            assert_eq!(Aead::new(&key).open(b"header", &mut frame).unwrap(), text);
        }
    }
}
