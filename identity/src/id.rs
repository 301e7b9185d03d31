//! Fixed-size identifiers: hexadecimal in text, a byte string in CBOR.

use sha2::{Digest, Sha256};

use crate::pasted;

/// Text that is not an identifier of the expected kind.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {what}: expected {digits} hexadecimal digits")]
pub struct IdError {
    text: String,
    what: &'static str,
    digits: usize,
}

#[doc(hidden)]
pub fn parse_hex<const N: usize>(text: &str, what: &'static str) -> Result<[u8; N], IdError> {
    let bytes = data_encoding::HEXLOWER_PERMISSIVE.decode(pasted::unbroken(text).as_bytes()).ok();
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| IdError {
        text: text.chars().take(80).collect(),
        what,
        digits: 2 * N,
    })
}

#[doc(hidden)]
pub fn write_hex(bytes: &[u8], f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
    data_encoding::HEXLOWER.encode_write(bytes, f)
}

crate::hex_id! {
    /// A SHA-256 digest.
    pub struct Hash([u8; 32]), "a SHA-256 hash"
}

impl Hash {
    /// The digest of exactly these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest of a purpose and its inputs. Each is length-prefixed, so no two lists collide.
    #[doc(hidden)]
    pub fn tagged(purpose: &str, parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        for part in [purpose.as_bytes()].iter().chain(parts) {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    /// The first 16 bytes, for identifiers that need only be unique.
    #[doc(hidden)]
    pub fn short(&self) -> [u8; 16] {
        std::array::from_fn(|index| self.0[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_form_is_the_usual_sha256() {
        let text = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(Hash::of(b"abc").to_string(), text);
        assert_eq!(format!(" {}\n", text.to_uppercase()).parse(), Ok(Hash::of(b"abc")));
        assert!(text[2..].parse::<Hash>().unwrap_err().to_string().contains("64 hexadecimal digits"));
    }

    #[test]
    fn moving_a_boundary_changes_a_tagged_hash() {
        assert_ne!(Hash::tagged("t", &[b"ab", b"c"]), Hash::tagged("t", &[b"a", b"bc"]));
    }
}
