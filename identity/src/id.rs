//! Fixed-size identifiers: hexadecimal in text, a byte string in CBOR.

use sha2::{Digest, Sha256};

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
    let bytes = data_encoding::HEXLOWER_PERMISSIVE.decode(text.trim().as_bytes()).ok();
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| IdError {
        text: text.chars().take(80).collect(),
        what,
        digits: 2 * N,
    })
}

/// Gives a newtype over `[u8; N]` its CBOR form, and makes its `Display` and `FromStr` its serde
/// and `Debug` forms.
#[doc(hidden)]
#[macro_export]
macro_rules! id_encodings {
    ($name:ident, $len:literal) => {
        impl $name {
            /// Wraps raw bytes.
            pub const fn from_bytes(bytes: [u8; $len]) -> Self {
                Self(bytes)
            }

            /// The raw bytes.
            pub const fn as_bytes(&self) -> &[u8; $len] {
                &self.0
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        $crate::text_forms!($name);

        impl<C> minicbor::Encode<C> for $name {
            fn encode<W: minicbor::encode::Write>(
                &self,
                encoder: &mut minicbor::Encoder<W>,
                _: &mut C,
            ) -> std::result::Result<(), minicbor::encode::Error<W::Error>> {
                encoder.bytes(&self.0)?.ok()
            }
        }

        impl<C> minicbor::Decode<'_, C> for $name {
            fn decode(
                decoder: &mut minicbor::Decoder<'_>,
                _: &mut C,
            ) -> std::result::Result<Self, minicbor::decode::Error> {
                let wrong = |_| minicbor::decode::Error::message(concat!("expected ", $len, " bytes"));
                decoder.bytes()?.try_into().map(Self).map_err(wrong)
            }
        }
    };
}

/// Makes a type's `Display` and `FromStr` its form in serde and in JSON Schema.
#[doc(hidden)]
#[macro_export]
macro_rules! text_forms {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(
                deserializer: D,
            ) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }

        $crate::text_schema!($name);
    };
}

/// The same, and in CBOR too.
#[doc(hidden)]
#[macro_export]
macro_rules! text_encodings {
    ($name:ident) => {
        $crate::text_forms!($name);

        impl<C> minicbor::Encode<C> for $name {
            fn encode<W: minicbor::encode::Write>(
                &self,
                encoder: &mut minicbor::Encoder<W>,
                _: &mut C,
            ) -> std::result::Result<(), minicbor::encode::Error<W::Error>> {
                encoder.str(&self.to_string())?.ok()
            }
        }

        impl<C> minicbor::Decode<'_, C> for $name {
            fn decode(
                decoder: &mut minicbor::Decoder<'_>,
                _: &mut C,
            ) -> std::result::Result<Self, minicbor::decode::Error> {
                decoder.str()?.parse().map_err(minicbor::decode::Error::message)
            }
        }
    };
}

/// Says in JSON Schema that a type is a string.
#[doc(hidden)]
#[macro_export]
macro_rules! text_schema {
    ($name:ident) => {
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string"})
            }
        }
    };
}

/// Declares a fixed-size identifier. The text names it in parse errors, as in "a message id".
#[doc(hidden)]
#[macro_export]
macro_rules! hex_id {
    ($(#[$meta:meta])* $vis:vis struct $name:ident([u8; $len:literal]), $what:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis struct $name([u8; $len]);

        $crate::id_encodings!($name, $len);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::IdError;

            fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
                $crate::parse_hex(text, $what).map(Self)
            }
        }
    };
}

hex_id! {
    /// A SHA-256 digest.
    pub struct Hash([u8; 32]), "a SHA-256 hash"
}

impl Hash {
    /// The digest of exactly these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest of a purpose and its inputs. Each is length-prefixed, so no two lists collide.
    pub fn tagged(purpose: &str, parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        for part in [purpose.as_bytes()].iter().chain(parts) {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    /// The first 16 bytes, for identifiers that need only be unique.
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
