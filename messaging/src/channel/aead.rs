//! XChaCha20-Poly1305 with random nonces.
//!
//! As draft-irtf-cfrg-xchacha-03 defines it in section 2.3: ChaCha20-Poly1305 under a key that HChaCha20 makes from the
//! nonce. AWS-LC runs the former several times as fast as the crate `chacha20poly1305`, which the tests compare it with.

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use chacha20::{R20, hchacha};
use zeroize::Zeroizing;

use super::ChannelError;

/// Seals and opens in place. A frame is a random nonce, the ciphertext and a tag.
#[derive(Clone)]
pub struct Aead(Zeroizing<[u8; 32]>);

impl Aead {
    /// The length of a nonce.
    pub const NONCE: usize = 24;
    pub(super) const TAG: usize = 16;

    /// With this key.
    pub fn new(key: &[u8; 32]) -> Self {
        Self(Zeroizing::new(*key))
    }

    /// Makes a frame of room for the nonce and the plaintext after it.
    pub fn seal(&self, associated: &[u8], frame: &mut Vec<u8>) -> Result<(), ChannelError> {
        let (nonce, text) =
            frame.split_first_chunk_mut::<{ Self::NONCE }>().ok_or(ChannelError::Undecryptable)?;
        *nonce = rand::random();
        let (key, nonce) = self.for_frame(nonce)?;
        let tag = key.seal_in_place_separate_tag(nonce, Aad::from(associated), text);
        frame.extend_from_slice(tag.map_err(|_| ChannelError::Undecryptable)?.as_ref());
        Ok(())
    }

    /// Returns the plaintext, within the frame. A frame that fails is overwritten.
    pub fn open<'a>(&self, associated: &[u8], frame: &'a mut [u8]) -> Result<&'a [u8], ChannelError> {
        let (nonce, sealed) =
            frame.split_first_chunk_mut::<{ Self::NONCE }>().ok_or(ChannelError::Undecryptable)?;
        let (key, nonce) = self.for_frame(nonce)?;
        Ok(key
            .open_in_place(nonce, Aad::from(associated), sealed)
            .map_err(|_| ChannelError::Undecryptable)?)
    }

    fn for_frame(&self, nonce: &[u8; Self::NONCE]) -> Result<(LessSafeKey, Nonce), ChannelError> {
        let start: [u8; 16] = std::array::from_fn(|at| nonce[at]);
        let key = Zeroizing::new(<[u8; 32]>::from(hchacha::<R20>((&*self.0).into(), &start.into())));
        let key = UnboundKey::new(&CHACHA20_POLY1305, &*key).map_err(|_| ChannelError::Undecryptable)?;
        let mut rest = [0; 12];
        rest[4..].copy_from_slice(&nonce[16..]);
        Ok((LessSafeKey::new(key), Nonce::assume_unique_for_key(rest)))
    }
}

#[cfg(test)]
mod tests {
    use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};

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
