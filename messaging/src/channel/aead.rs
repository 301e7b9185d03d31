//! XChaCha20-Poly1305 as its draft defines it: HChaCha20 from one library, and RFC 8439 from another.
//!
//! The `chacha20poly1305` crate has it whole, but its Poly1305 takes several times as long as ring's.

use chacha20::{R20, hchacha};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use zeroize::Zeroizing;

use super::ChannelError;

/// Seals and opens in place. A frame is a random nonce, the ciphertext and a tag.
#[derive(Clone)]
pub struct Aead(Zeroizing<[u8; 32]>);

impl Aead {
    /// The length of a nonce.
    pub const NONCE: usize = 24;

    /// With this key.
    pub fn new(key: &[u8; 32]) -> Self {
        Self(Zeroizing::new(*key))
    }

    /// Makes a frame of room for the nonce and the plaintext after it.
    pub fn seal(&self, associated: &[u8], frame: &mut Vec<u8>) -> Result<(), ChannelError> {
        let (nonce, text) = frame.split_first_chunk_mut().ok_or(ChannelError::Undecryptable)?;
        *nonce = rand::random();
        let (key, nonce) = self.narrow(nonce)?;
        let tag = key.seal_in_place_separate_tag(nonce, Aad::from(associated), text);
        frame.extend(tag.map_err(|_| ChannelError::Undecryptable)?.as_ref());
        Ok(())
    }

    /// Returns the plaintext, within the frame.
    pub fn open<'a>(&self, associated: &[u8], frame: &'a mut [u8]) -> Result<&'a [u8], ChannelError> {
        let (nonce, sealed) = frame.split_first_chunk_mut().ok_or(ChannelError::Undecryptable)?;
        let (key, nonce) = self.narrow(nonce)?;
        let text = key.open_in_place(nonce, Aad::from(associated), sealed);
        text.map(|text| &*text).map_err(|_| ChannelError::Undecryptable)
    }

    /// The key and the short nonce that a long one stands for.
    fn narrow(&self, nonce: &[u8; Self::NONCE]) -> Result<(LessSafeKey, Nonce), ChannelError> {
        let mut first = [0; 16];
        let mut short = [0; 12];
        first.copy_from_slice(&nonce[..16]);
        short[4..].copy_from_slice(&nonce[16..]);
        let key = Zeroizing::new(<[u8; 32]>::from(hchacha::<R20>((&*self.0).into(), &first.into())));
        let key = UnboundKey::new(&CHACHA20_POLY1305, &*key).map_err(|_| ChannelError::Undecryptable)?;
        Ok((LessSafeKey::new(key), Nonce::assume_unique_for_key(short)))
    }
}

#[cfg(test)]
mod tests {
    use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};

    use super::*;

    #[test]
    fn it_makes_the_same_frames_as_an_independent_implementation() {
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
