//! Macros that give a small value its forms in text, serde, JSON Schema and CBOR.

/// Gives a type its CBOR form: what the first closure writes, and the second reads.
#[doc(hidden)]
#[macro_export]
macro_rules! cbor_form {
    ($name:ident, |$value:ident, $encoder:ident| $write:expr, |$decoder:ident| $read:expr) => {
        #[doc(hidden)]
        impl<C> minicbor::Encode<C> for $name {
            fn encode<W: minicbor::encode::Write>(
                &self,
                $encoder: &mut minicbor::Encoder<W>,
                _: &mut C,
            ) -> std::result::Result<(), minicbor::encode::Error<W::Error>> {
                let $value = self;
                $write?.ok()
            }
        }

        #[doc(hidden)]
        impl<C> minicbor::Decode<'_, C> for $name {
            fn decode(
                $decoder: &mut minicbor::Decoder<'_>,
                _: &mut C,
            ) -> std::result::Result<Self, minicbor::decode::Error> {
                $read
            }
        }
    };
}

/// For a newtype over `[u8; N]`: a byte string in CBOR, and its `Display` and `FromStr` elsewhere.
/// Any attributes go on the methods that wrap and show its bytes.
#[doc(hidden)]
#[macro_export]
macro_rules! id_encodings {
    ($name:ident, $len:literal $(, #[$raw:meta])*) => {
        impl $name {
            /// Wraps raw bytes.
            $(#[$raw])*
            pub const fn from_bytes(bytes: [u8; $len]) -> Self {
                Self(bytes)
            }

            /// The raw bytes.
            $(#[$raw])*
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
        $crate::cbor_form!($name, |id, encoder| encoder.bytes(&id.0), |decoder| {
            let wrong = |_| minicbor::decode::Error::message(concat!("expected ", $len, " bytes"));
            decoder.bytes()?.try_into().map(Self).map_err(wrong)
        });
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
macro_rules! text_encodings {
    ($name:ident) => {
        $crate::text_forms!($name);
        $crate::cbor_form!($name, |value, encoder| encoder.str(&value.to_string()), |decoder| {
            decoder.str()?.parse().map_err(minicbor::decode::Error::message)
        });
    };
}

pub(crate) use text_encodings;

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
                $crate::write_hex(&self.0, f)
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
