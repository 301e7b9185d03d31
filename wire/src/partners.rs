//! Asking a node which of its agents are open to a partner.

use keryx_discovery::Summary;
use keryx_identity::{Presentation, Statement};
use keryx_messaging::channel::Binding;
use minicbor::{Decode, Encode};

/// Signed by the agent that searches. It has no words, as any node may say that it has something for a partner.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub struct Inquiry {
    /// The link that it is valid on, so that a node which gets it cannot ask others in the agent's name.
    #[n(0)]
    pub binding: Binding,
    #[n(1)]
    pub presentation: Presentation,
}

/// Signed by an agent that is open to the one that asks.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub struct Introduction {
    /// As in the inquiry, so that it cannot be shown again once the agent's policy has changed.
    #[n(0)]
    pub binding: Binding,
    #[n(1)]
    pub summary: Summary,
}

impl Statement for Inquiry {
    const TAG: &'static str = "inquiry";
    const FIELDS: u32 = 2;
}

impl Statement for Introduction {
    const TAG: &'static str = "introduction";
    const FIELDS: u32 = 2;
}
