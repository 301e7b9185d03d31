//! The arguments of `keryx find` and `keryx vouch`.

use clap::Args;

#[derive(Args)]
pub(crate) struct FindArgs {
    /// A sentence or some words; or first a DID or a URL, as with --at [default: all that are open to a partner]
    #[arg(value_name = "SENTENCE")]
    pub(crate) words: Vec<String>,
    /// Only agents with a credential from this owner: its DID or its domain
    #[arg(long, conflicts_with = "at")]
    pub(crate) owner: Option<String>,
    /// The most results to list [default: 10; with --json 100, and all that have every word]
    #[arg(long, value_name = "N", conflicts_with = "at")]
    pub(crate) limit: Option<usize>,
    /// Leave out the first N results
    #[arg(long, value_name = "N", conflicts_with = "at")]
    pub(crate) offset: Option<usize>,
    /// Look for ANP agents at a domain, or by a DID, a handle or a description's URL
    #[arg(long, value_name = "PLACE")]
    pub(crate) at: Option<String>,
}

#[derive(Args)]
pub(crate) struct VouchArgs {
    /// The agent to vouch for [default: list those that are vouched for]
    pub(crate) did: Option<String>,
    /// Take the vouch back
    #[arg(long, requires = "did")]
    pub(crate) withdraw: bool,
}
