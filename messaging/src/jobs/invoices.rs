//! The invoices that have come with the replies to an agent's jobs, until its node has checked them.

use keryx_identity::{Blob, Did, Invoice};
use minicbor::{Decode, Encode};

use crate::{
    Content, MessageId,
    store::{Table, Txn},
};

/// By local agent and job.
pub const INVOICES: Table<(Did, MessageId), Invoiced> = Table::inherited(0xaa);

/// A reply with an invoice. Its own copy of the reply outlasts an early acknowledgement.
#[derive(Debug, Encode, Decode)]
#[cbor(map)]
pub struct Invoiced {
    /// The agent that was called.
    #[n(0)]
    pub from: Did,
    /// What it asks to have signed.
    #[n(1)]
    pub invoice: Box<Invoice>,
    /// The body of the reply.
    #[n(2)]
    pub body: Blob,
}

pub(super) fn keep(txn: &mut Txn<'_>, agent: Did, from: Did, job: MessageId, reply: &Content) {
    if let Some(invoice) = reply.invoice.clone() {
        INVOICES.put(txn, &(agent, job), &Invoiced { from, invoice, body: reply.body.clone() });
    }
}
