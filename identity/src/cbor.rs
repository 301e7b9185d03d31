//! The CBOR encoding shared by every wire and stored format.

use std::{fmt, ops::Deref};

use bytes::Bytes;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

/// Bytes that are not the CBOR value that was expected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("malformed CBOR: {0}")]
pub struct Malformed(String);

/// Encodes a value.
pub fn to_vec<T: Encode<()> + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::with_capacity(64);
    append(value, &mut out);
    out
}

/// Encodes a value at the end of `out`.
pub fn append<T: Encode<()> + ?Sized>(value: &T, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail, and none of our encoders has an error of its own.
    let _ = minicbor::encode(value, out);
}

/// The size of a value once encoded, without encoding it.
pub fn size_of(value: &impl Encode<()>) -> usize {
    struct Count(usize);
    impl encode::Write for Count {
        type Error = std::convert::Infallible;

        fn write_all(&mut self, bytes: &[u8]) -> Result<(), Self::Error> {
            self.0 += bytes.len();
            Ok(())
        }
    }
    let mut count = Count(0);
    let _ = minicbor::encode(value, &mut count);
    count.0
}

/// Decodes exactly one value: bytes after it are an error.
pub fn from_slice<'a, T: Decode<'a, ()>>(bytes: &'a [u8]) -> Result<T, Malformed> {
    let mut decoder = Decoder::new(bytes);
    let value = decoder.decode().map_err(|error| Malformed(error.to_string()))?;
    if decoder.position() != bytes.len() {
        return Err(Malformed("bytes follow the value".into()));
    }
    Ok(value)
}

/// Empty if it holds a variant of a later release, which must not spoil what is around it.
pub struct Known<T>(pub Option<T>);

impl<'b, C, T: Decode<'b, C>> Decode<'b, C> for Known<T> {
    fn decode(d: &mut Decoder<'b>, ctx: &mut C) -> Result<Self, decode::Error> {
        let start = d.position();
        match T::decode(d, ctx) {
            Err(error) if error.is_unknown_variant() => {
                d.set_position(start);
                d.skip().map(|()| Self(None))
            }
            other => other.map(|value| Self(Some(value))),
        }
    }
}

/// A byte string that is cheap to clone, and whose `Debug` form shows only its length.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Blob(Bytes);

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<&[u8]> for Blob {
    fn from(bytes: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(bytes))
    }
}

impl From<Bytes> for Blob {
    fn from(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl From<Blob> for Bytes {
    fn from(blob: Blob) -> Self {
        blob.0
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes>", self.len())
    }
}

impl<C> Encode<C> for Blob {
    fn encode<W: encode::Write>(&self, e: &mut Encoder<W>, _: &mut C) -> Result<(), encode::Error<W::Error>> {
        e.bytes(self)?.ok()
    }
}

impl<C> Decode<'_, C> for Blob {
    fn decode(d: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        d.bytes().map(Self::from)
    }
}
