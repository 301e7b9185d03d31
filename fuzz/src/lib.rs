//! What must hold for any input to a decoder. `cargo fuzz` and the property tests run the same checks.
//!
//! Anyone can make a key, so a signature keeps no input out. Each check therefore also signs its input,
//! to reach the code behind the signature.
#![allow(clippy::unwrap_used, reason = "a panic is how a check reports")]

pub mod completions;
pub mod documents;
pub mod envelopes;
pub mod exports;
pub mod frames;
pub mod groups;
pub mod invitations;
pub mod labels;
pub mod mcp;
pub mod names;
pub mod openapi;
pub mod proxies;
mod receipts;
pub mod records;
pub mod signatures;
mod signer;
#[cfg(test)]
mod tests;

/// A family of decoders.
pub struct Target {
    /// Its name under `cargo fuzz`.
    pub name: &'static str,
    /// Panics if a promise is broken, and says whether any decoder accepted the input.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($name:ident),*) => {
        &[$(Target { name: stringify!($name), check: $name::check, seeds: $name::seeds }),*]
    };
}

/// Every one.
pub const TARGETS: &[Target] = targets![
    completions,
    documents,
    envelopes,
    exports,
    frames,
    groups,
    invitations,
    labels,
    mcp,
    names,
    openapi,
    proxies,
    records,
    signatures
];
