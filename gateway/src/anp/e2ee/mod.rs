//! ANP's end-to-end encryption of direct messages, the profile `anp.direct.e2ee.v2`.

#[cfg(any(test, feature = "unstable"))]
pub(crate) mod pair;
mod prekeys;
mod ratchet;
mod receive;
mod secret;
mod send;
mod sessions;
#[cfg(test)]
mod tests;
mod vault;

pub(super) use prekeys::{GET_BUNDLE, serve_bundle};
pub(super) use receive::receive;
pub(super) use send::send;

pub(super) const PROFILE: &str = "anp.direct.e2ee.v2";
pub(super) const SECURITY: &str = "direct-e2ee";
/// The content type of a session's first message, and of the others.
pub(super) const INIT: &str = "application/anp-direct-init+json";
pub(super) const CIPHER: &str = "application/anp-direct-cipher+json";
const SUITE: &str = "ANP-DIRECT-E2EE-X3DH-25519-CHACHA20POLY1305-SHA256-V1";
