//! A peer with a key of its own, which signs whatever it likes.

use std::{fmt::Debug, marker::PhantomData, sync::LazyLock};

use keryx_identity::{AgentKey, Blob, Signed, Statement, Timestamp, cbor};
use minicbor::{Decode, Decoder, Encode, Encoder, encode};

pub(crate) const NETWORK: &str = "keryx";
pub(crate) const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);
pub(crate) const LATER: Timestamp = Timestamp::from_millis(1_800_000_060_000);

pub(crate) static PEER: LazyLock<AgentKey> = LazyLock::new(|| AgentKey::from_seed(&[1; 32]));
pub(crate) static OWN: LazyLock<AgentKey> = LazyLock::new(|| AgentKey::from_seed(&[2; 32]));

/// A kind of statement, also one whose type is private to its crate.
pub(crate) trait Kind {
    const TAG: &'static str;
}

impl<T: Statement> Kind for T {
    const TAG: &'static str = <T as Statement>::TAG;
}

struct Raw<K>(Vec<u8>, PhantomData<K>);

impl<K: Kind> Statement for Raw<K> {
    const TAG: &'static str = K::TAG;
    const FIELDS: u32 = 0;
}

impl<K> Encode<()> for Raw<K> {
    fn encode<W: encode::Write>(
        &self,
        e: &mut Encoder<W>,
        (): &mut (),
    ) -> Result<(), encode::Error<W::Error>> {
        e.writer_mut().write_all(&self.0).map_err(encode::Error::write)
    }
}

impl<K> Decode<'_, ()> for Raw<K> {
    fn decode(decoder: &mut Decoder<'_>, (): &mut ()) -> Result<Self, minicbor::decode::Error> {
        let rest = decoder.input()[decoder.position()..].to_vec();
        decoder.set_position(decoder.input().len());
        Ok(Self(rest, PhantomData))
    }
}

/// A statement of this kind with any bytes for a body.
pub(crate) fn sign<K: Kind>(body: &[u8]) -> Blob {
    Signed::new(&PEER, Raw::<K>(body.to_vec(), PhantomData)).bytes().clone()
}

/// The body of a statement of this kind.
pub(crate) fn body<K: Kind>(signed: &Blob) -> Vec<u8> {
    Signed::<Raw<K>>::verify(signed.clone()).unwrap().0.clone()
}

/// What is read can be written, and then reads the same.
pub(crate) fn decode<T>(bytes: &[u8]) -> Option<T>
where
    T: Encode<()> + for<'a> Decode<'a, ()> + PartialEq + Debug,
{
    let value = cbor::from_slice::<T>(bytes).ok()?;
    assert_eq!(cbor::from_slice::<T>(&cbor::to_vec(&value)).unwrap(), value);
    Some(value)
}
