//! How far a group's messages and invitations have come, by the outbox entries of the packets that carry them.

use std::{
    collections::{BTreeSet, HashMap},
    ops::RangeInclusive,
    time::Duration,
};

use keryx_groups::{GroupInfo, GroupState, OwnMessages, Written};
use keryx_identity::{Did, Timestamp};
use keryx_messaging::{
    GroupId, MessageId, Result, inbox,
    outbox::{self, Entry, State},
    store::{Read, Table, Txn},
};
use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// As long as the outbox remembers an invitation.
const REMEMBERED: Duration = Duration::from_hours(37 * 24);

/// An invitation takes less to reach an agent or its mailbox, if either is on.
const OVERDUE: Duration = Duration::from_secs(5);

/// By agent, group, and the time of the last entry that was sent together.
const PUSHES: Table<(Did, GroupId, Timestamp), Push> = Table::of_agent(0x61);
/// By agent, group and recipient: the last invitation's packet, and when that was queued.
const INVITATIONS: Table<(Did, GroupId, Did), (MessageId, Timestamp)> = Table::of_agent(0x62);

/// By agent and group: the time of the last push, if it left members out, and those members.
const GAPS: Table<(Did, GroupId), (Timestamp, BTreeSet<Did>)> = Table::of_agent(0x63);

#[derive(Encode, Decode)]
#[cbor(map)]
struct Push {
    /// The time of the first entry.
    #[n(0)]
    first: Timestamp,
    /// Each recipient's last packet.
    #[n(1)]
    carriers: Vec<(Did, MessageId)>,
}

/// A message that was sent to a group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GroupSent {
    /// Its id, which is the same for every member.
    pub id: MessageId,
    /// The group.
    pub group: GroupId,
    /// The state that it has reached for every member: `queued`, `stored` or `delivered`.
    pub state: State,
    /// When it was written.
    pub sent_at: Timestamp,
    /// The first message of its thread, which may be itself.
    pub thread: MessageId,
    /// The members that are not known to have it.
    pub waiting_for: Vec<Did>,
    /// What it is waiting for.
    pub reason: Option<String>,
}

pub(super) fn note_push(
    txn: &mut Txn<'_>,
    agent: Did,
    group: GroupId,
    (first, last): (Timestamp, Timestamp),
    mut carriers: Vec<(Did, MessageId)>,
    mut missed: BTreeSet<Did>,
) -> Result<()> {
    // A file's last packet says nothing of one before it that found no room.
    if let Some((until, earlier)) = GAPS.get(txn, &(agent, group))? {
        GAPS.delete(txn, &(agent, group));
        if first <= until + Duration::from_millis(1) {
            missed.extend(earlier);
        }
    }
    carriers.retain(|(to, _)| !missed.contains(to));
    if !missed.is_empty() {
        GAPS.put(txn, &(agent, group), &(last, missed));
    }
    PUSHES.put(txn, &(agent, group, last), &Push { first, carriers });
    Ok(())
}

/// Whether an agent has answered its invitation as a node without groups does. It would answer every packet so.
pub(super) fn has_no_groups(db: &dyn Read, agent: Did, group: GroupId, other: Did) -> Result<bool> {
    let Some((packet, _)) = INVITATIONS.get(db, &(agent, group, other))? else { return Ok(false) };
    Ok(inbox::kept_reply(db, agent, other, packet)?.is_some())
}

pub(super) fn note_invitation(txn: &mut Txn<'_>, agent: Did, group: GroupId, packet: &Entry) -> Result<()> {
    INVITATIONS.put(txn, &(agent, group, packet.to), &(packet.id, packet.sent_at));
    // A node without groups answers it as a call that it does not know. That is no message for the inbox.
    inbox::expect_reply(txn, agent, packet.to, packet.id, packet.expires)
}

pub(super) fn forget_old(txn: &mut Txn<'_>, agent: Did, now: Timestamp) -> Result<()> {
    let mut from = (GroupId::from_bytes([0; 16]), Timestamp::default());
    while let Some(key @ (_, group, last)) = PUSHES.first_key(txn, &agent, &from)? {
        if last + REMEMBERED < now {
            PUSHES.delete(txn, &key);
            from = (group, last);
        } else {
            from = (group, Timestamp::from_millis(u64::MAX));
        }
    }
    for (key, (_, sent_at)) in INVITATIONS.list(txn, &agent, &(), usize::MAX)? {
        if sent_at + REMEMBERED < now {
            INVITATIONS.delete(txn, &key);
        }
    }
    Ok(())
}

/// Reads how far an agent's messages to one group have come. Those that were sent together cost one look at the outbox.
pub(crate) struct Deliveries<'a> {
    db: &'a dyn Read,
    agent: Did,
    group: GroupId,
    own: OwnMessages<'a>,
    /// The one that was read last.
    push: Option<PushState>,
}

struct PushState {
    /// Those of its entries.
    times: RangeInclusive<Timestamp>,
    /// That of each recipient's packet.
    states: HashMap<Did, State>,
}

impl<'a> Deliveries<'a> {
    pub(crate) fn new(db: &'a dyn Read, agent: Did, group: GroupId) -> Result<Self> {
        Ok(Self { db, agent, group, own: OwnMessages::new(db, agent, group)?, push: None })
    }

    pub(crate) fn sent(&mut self, id: MessageId) -> Result<GroupSent> {
        let Written { time, sent_at, thread, unconfirmed } = self.own.get(id)?;
        if self.push.as_ref().is_none_or(|push| !push.times.contains(&time)) {
            self.push = self.push_with(time)?;
        }
        let mut state = State::Delivered;
        let mut waiting_for = Vec::new();
        for member in unconfirmed {
            match self.push.as_ref().and_then(|push| push.states.get(&member)) {
                Some(State::Delivered | State::Processed) => continue,
                Some(State::Stored) if state != State::Queued => state = State::Stored,
                _ => state = State::Queued,
            }
            waiting_for.push(member);
        }
        let reason = match waiting_for[..] {
            [] => None,
            [one] => Some(format!("{one} does not have it yet")),
            _ => Some(format!("{} members do not have it yet", waiting_for.len())),
        };
        Ok(GroupSent { id, group: self.group, state, sent_at, thread, waiting_for, reason })
    }

    fn push_with(&self, time: Timestamp) -> Result<Option<PushState>> {
        let next = PUSHES.list(self.db, &(self.agent, self.group), &time, 1)?.pop();
        let Some(((.., last), push)) = next.filter(|(_, push)| push.first <= time) else { return Ok(None) };
        let state_of = |(to, packet)| Some((to, outbox::entry(self.db, self.agent, packet).ok()?.state));
        let states = push.carriers.into_iter().filter_map(state_of).collect();
        Ok(Some(PushState { times: push.first..=last, states }))
    }
}

/// A group, with what has become of the invitations that this agent sent.
pub(crate) fn info(db: &dyn Read, agent: Did, group: GroupId) -> Result<GroupInfo> {
    let mut info = keryx_groups::group(db, agent, group)?;
    for member in info.roster.iter_mut().filter(|member| member.state == GroupState::Invited) {
        let Some((packet, _)) = INVITATIONS.get(db, &(agent, group, member.did))? else { continue };
        let Ok(entry) = outbox::entry(db, agent, packet) else { continue };
        member.problem = match entry.state {
            _ if has_no_groups(db, agent, group, member.did)? => {
                Some("its node runs a release that has no groups".into())
            }
            State::Refused => {
                let reason = entry.reason.as_ref().map_or("", |reason| reason.message());
                Some(format!(
                    "it denies this agent, or its node runs a release that has no groups ({reason})"
                ))
            }
            State::Expired => Some("the invitation has expired; add it again".into()),
            State::Queued if entry.sent_at + OVERDUE < Timestamp::now() => {
                Some("the invitation has not reached it or its mailbox yet".into())
            }
            _ => None,
        };
    }
    Ok(info)
}
