//! What a replica asks of its home, and what it is told.

use keryx_discovery::Version;
use keryx_identity::{Blob, Did, Hash, Timestamp, WebDid};
use keryx_policy::{Account, Count, Loan};
use minicbor::{Decode, Encode};

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(flat)]
pub enum ToHome {
    /// The version of its settings, and from when on it lacks the counts. It is answered once either has changed,
    /// or after some seconds.
    #[n(0)]
    Follow(#[n(0)] Version, #[n(1)] Timestamp),
    /// Takes a call from an account's rate.
    #[n(1)]
    Pace(#[n(0)] Account),
    /// Gives that call back.
    #[n(2)]
    Unpace(#[n(0)] Account),
    /// Up to so many calls of an account's quota.
    #[n(3)]
    Borrow(#[n(0)] Account, #[n(1)] u32),
    #[n(4)]
    Repay(#[n(0)] Account, #[n(1)] Loan),
    /// Answered once a person has decided.
    #[n(5)]
    Approve(#[n(0)] Box<Waiting>),
}

/// A call that waits for approval at a replica.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub struct Waiting {
    #[n(0)]
    pub id: String,
    #[n(1)]
    pub caller: Did,
    #[n(2)]
    pub name: Option<WebDid>,
    #[n(3)]
    pub credential: Option<String>,
    #[n(4)]
    pub skill: String,
    /// JSON text.
    #[n(5)]
    pub request: Blob,
    #[n(6)]
    pub patience_ms: u64,
    /// Why it waits, unless its skill always does.
    #[n(7)]
    pub reason: Option<String>,
}

#[derive(Debug, Encode, Decode)]
#[cbor(map)]
pub struct Update {
    #[n(0)]
    pub version: Version,
    #[n(1)]
    pub delegation: String,
    /// Encoded, unless the replica has this version.
    #[n(2)]
    pub settings: Option<Blob>,
    /// The rows of quotas and slow rates that have changed: each one's name, value and end.
    #[n(3)]
    pub counts: Vec<(Hash, Count, Option<Timestamp>)>,
    /// From when on to ask for them next.
    #[n(4)]
    pub counted: Timestamp,
}
