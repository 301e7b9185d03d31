//! Prices and receipts: what a call costs the agent that makes it, and what the one that answers has earned.

mod bill;
pub(crate) mod ledger;

pub(crate) use bill::{Bill, Seller};
use tokio::sync::Notify;

/// Tells an agent's task that a reply has come, which may have an invoice.
#[derive(Default)]
pub(crate) struct JobReplies(pub(crate) Notify);

/// Wakes an agent's calls that wait for their caller to sign earlier receipts.
#[derive(Default)]
pub(crate) struct Signatures(pub(crate) Notify);
