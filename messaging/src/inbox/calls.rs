//! Durable calls that wait to be run. "Started" is synced first, so none runs twice unnoticed.

use keryx_identity::{Blob, Did, Timestamp};

use super::{BY_ID, Mail, processed};
use crate::{
    MessageId, Result,
    store::{Read, Table, Txn},
    subscriptions,
};

/// By agent and order, with whether the call has been started.
pub(super) const CALLS: Table<(Did, u64), (Mail, bool)> = Table::of_agent(0x29);
/// By agent, peer and call: the replies that the agent wants kept apart, with their bodies once they have come.
pub(super) const REPLIES: Table<(Did, Did, MessageId), Option<Blob>> = Table::of_agent(0x2a);

/// A durable call in the inbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pending {
    /// Its place in the inbox.
    pub order: u64,
    /// The call.
    pub mail: Mail,
    /// Whether an earlier run of the node started it, so that it may have had its effect.
    pub started: bool,
}

/// The order of the first call from the order `start` on.
pub fn next_call(db: &dyn Read, agent: Did, start: u64) -> Result<Option<u64>> {
    Ok(CALLS.first_key(db, &agent, &start)?.map(|(_, order)| order))
}

/// The call with this order.
pub fn call(db: &dyn Read, agent: Did, order: u64) -> Result<Option<Pending>> {
    Ok(CALLS.get(db, &(agent, order))?.map(|(mail, started)| Pending { order, mail, started }))
}

/// Notes that a call is about to run.
pub fn start_call(txn: &mut Txn<'_>, agent: Did, call: &Pending) {
    CALLS.put(txn, &(agent, call.order), &(call.mail.clone(), true));
}

/// Writes a call back, as started or not.
pub fn save_call(txn: &mut Txn<'_>, agent: Did, call: &Pending) {
    CALLS.put(txn, &(agent, call.order), &(call.mail.clone(), call.started));
}

/// The order of what has this id in the inbox.
pub fn order_of(db: &dyn Read, agent: Did, id: MessageId) -> Result<Option<u64>> {
    BY_ID.get(db, &(agent, id))
}

/// Removes a call. Its reply must be queued in the same transaction.
pub fn finish_call(txn: &mut Txn<'_>, agent: Did, call: &Pending, now: Timestamp) -> Result<()> {
    CALLS.delete(txn, &(agent, call.order));
    processed(txn, agent, call.order, &call.mail, now)
}

/// The body of an [expected](super::expect_reply) reply, if it has come.
pub fn kept_reply(db: &dyn Read, agent: Did, peer: Did, call: MessageId) -> Result<Option<Blob>> {
    REPLIES.get(db, &(agent, peer, call)).map(Option::flatten)
}

/// Returns whether this was an expected reply, which is now kept.
pub(super) fn keep_reply(txn: &mut Txn<'_>, agent: Did, mail: &Mail) -> Result<bool> {
    let content = &mail.message.content;
    let call = match content.reply_to {
        Some(call) if content.file.is_none() && content.call.is_none() => call,
        _ => return Ok(false),
    };
    let as_answer = (agent, mail.from, subscriptions::answer_id(call));
    if REPLIES.contains(txn, &as_answer)? {
        REPLIES.delete(txn, &as_answer);
        return subscriptions::answered(txn, agent, call, &content.body).map(|()| true);
    }
    let expected = REPLIES.get(txn, &(agent, mail.from, call))? == Some(None);
    if expected {
        REPLIES.put(txn, &(agent, mail.from, call), &Some(content.body.clone()));
    }
    Ok(expected)
}
