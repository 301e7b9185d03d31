//! Rows that are mostly JSON.

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use serde::{Serialize, de::DeserializeOwned};

/// A row that is mostly JSON values, as one CBOR string.
#[derive(Default)]
pub(crate) struct Json<T>(pub(crate) T);

impl<T: Serialize> Encode<()> for Json<T> {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        (): &mut (),
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.str(&serde_json::to_string(&self.0).map_err(encode::Error::message)?)?.ok()
    }
}

impl<T: DeserializeOwned> Decode<'_, ()> for Json<T> {
    fn decode(decoder: &mut Decoder<'_>, (): &mut ()) -> Result<Self, decode::Error> {
        serde_json::from_str(decoder.str()?).map(Self).map_err(decode::Error::message)
    }
}
