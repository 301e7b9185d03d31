//! Writing what a batch decided, in one transaction with the packets that it sends and the messages that it shows.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use keryx_groups::Outgoing;
use keryx_identity::{Did, Timestamp};
use keryx_messaging::{
    Callee, Code, Content, GroupId, Result, history, inbox,
    outbox::{self, Draft},
    store::{Changes, Txn},
};

use super::delivery;
use crate::{
    agents::AgentState,
    mail::{DEFAULT_TTL, Mail},
};

/// As long as any message can wait.
const INVITATION_TTL: Duration = Duration::from_hours(30 * 24);
/// A member with this many packets waiting for it is sent only changes of key, until it is back.
const MOST_UNSETTLED: u64 = 1024;
/// A packet up to this size is talk or upkeep, and not part of a file.
const SMALL_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Writes {
    pub(super) rows: Changes,
    /// The packets that have been dealt with, and their orders.
    pub(super) packets: Vec<(u64, inbox::Mail)>,
    pub(super) sendings: Vec<Sending>,
    pub(super) messages: Vec<(inbox::Mail, Audience)>,
    /// The agent's next key, which has its groups and gets those packets.
    pub(super) heir: Option<Arc<AgentState>>,
    /// Whether to forget old deliveries too.
    pub(super) is_tidying: bool,
}

/// What one group sends.
pub(super) struct Sending {
    pub(super) group: GroupId,
    pub(super) packets: Vec<Outgoing>,
    pub(super) pushed: Option<(Timestamp, Timestamp)>,
    /// Whether its packets hold a revocation, a removal, a welcome or a request for one.
    pub(super) is_urgent: bool,
}

/// Where a message goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Inbox,
    /// It is the agent's own.
    History,
    /// It is from before the agent joined, so it wakes nothing unless there is no history to keep it.
    HistoryOrInbox,
}

pub(super) async fn commit(mail: &Arc<Mail>, agent: &Arc<AgentState>, writes: Writes) -> Result<()> {
    let has_packets = !writes.packets.is_empty();
    let has_messages = writes.messages.iter().any(|(_, audience)| *audience != Audience::History);
    let heir = writes.heir.clone();
    let shared = mail.clone();
    let owner = agent.clone();
    let rule = move |txn: &mut Txn<'_>| {
        owner.ensure_serving()?;
        write(txn, &shared, owner.did, writes)
    };
    let shared = mail.clone();
    let owner = agent.clone();
    let announce = move |recipients: &BTreeSet<Did>| {
        recipients.iter().for_each(|to| shared.wake(&owner, *to));
        if has_packets {
            owner.acknowledged.fetch_add(1, Ordering::Relaxed);
        }
        if has_messages {
            owner.inbox.send_replace(());
        }
        heir.inspect(|heir| heir.inbox.send_replace(()));
    };
    mail.store.write_then(rule, announce).await.map(drop)
}

/// Returns the recipients of the packets.
fn write(txn: &mut Txn<'_>, mail: &Mail, agent: Did, writes: Writes) -> Result<BTreeSet<Did>> {
    let now = mail.store.clock.latest();
    txn.apply(writes.rows);
    for (order, packet) in &writes.packets {
        inbox::remove_packet(txn, agent, *order, packet)?;
        if let Some(heir) = &writes.heir {
            inbox::post(txn, heir.did, packet)?;
        }
    }
    for (message, audience) in &writes.messages {
        let is_new = *audience == Audience::Inbox;
        let is_recorded = history::record_in_group(txn, agent, message, is_new, now)?;
        if is_new || (*audience == Audience::HistoryOrInbox && !is_recorded) {
            inbox::post(txn, agent, message)?;
        }
    }
    let mut recipients = BTreeSet::new();
    for sending in writes.sendings {
        send(txn, mail, agent, sending, &mut recipients)?;
    }
    if writes.is_tidying {
        delivery::forget_old(txn, agent, mail.store.clock.earliest())?;
    }
    Ok(recipients)
}

fn send(
    txn: &mut Txn<'_>,
    mail: &Mail,
    agent: Did,
    sending: Sending,
    recipients: &mut BTreeSet<Did>,
) -> Result<()> {
    let Sending { group, packets, pushed, is_urgent } = sending;
    let mut carriers = Vec::new();
    let mut missed = BTreeSet::new();
    for Outgoing { to, packet, is_invitation, ends_push } in packets {
        if !is_invitation && !ends_push && delivery::has_no_groups(txn, agent, group, to)? {
            continue;
        }
        // What does not fit comes later, by comparing logs. Files and absent members leave room for changes and talk.
        let whole = mail.config.limits.outbox_bytes;
        let quota = match packet.len() {
            _ if is_invitation || is_urgent => whole,
            _ if outbox::unsettled(txn, agent, to)? >= MOST_UNSETTLED => 0,
            ..=SMALL_BYTES => whole / 4 * 3,
            _ => whole / 2,
        };
        let content = Content { body: packet, call: Some(Callee::Group(group)), ..Content::default() };
        // Under a small limit a large packet goes alone, or the gap that it fills would stay for good.
        let quota = quota.max(content.weight());
        let ttl = if is_invitation { INVITATION_TTL } else { DEFAULT_TTL };
        let draft = Draft { to, to_name: None, content, ttl, key: None, spool: None };
        let entry = match outbox::enqueue(txn, agent, draft, &mail.run, quota, mail.store.clock.latest()) {
            Err(error) if error.code() == Code::StorageFull => {
                tracing::debug!(%group, %to, "the outbox has no room for a group's packet");
                missed.insert(to);
                continue;
            }
            entry => entry?,
        };
        recipients.insert(to);
        if is_invitation {
            delivery::note_invitation(txn, agent, group, &entry)?;
        }
        if ends_push {
            carriers.push((to, entry.id));
        }
    }
    pushed.map_or(Ok(()), |times| delivery::note_push(txn, agent, group, times, carriers, missed))
}
