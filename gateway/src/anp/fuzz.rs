//! The decoders of signatures and of encrypted messages without a request, for fuzzers.

use keryx_identity::PublicKey;
use keryx_node::{Did, Timestamp};

pub use super::e2ee::pair::open_changed;
use super::signature::Signature;

/// The text that these two fields say was signed, and whether `key` did sign it.
pub fn signature_base(
    input: &str,
    signature: &str,
    key: Did,
    value: impl Fn(&str) -> Option<String>,
) -> Option<(String, bool)> {
    let signature =
        Signature::read(input, signature, &["@method", "@target-uri"], Timestamp::now(), value).ok()?;
    let holds = signature.check(PublicKey::Ed25519(key)).is_ok();
    Some((signature.base, holds))
}
