//! Reading what a member has of its groups.

use std::collections::HashMap;

use keryx_identity::{Blob, Did, Timestamp};
use keryx_messaging::{Code, GroupId, MessageId, Result, store::Read};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    change::Step,
    entry::{Body, Place},
    role::Role,
    roster::Roster,
    state::GroupState,
    tables::{self, CONFIRMED, ENTRIES, GROUPS, Group, OwnCopy, VOTES},
    vote::{Tally, vote},
};

/// A group, as one of its members knows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its id, which is the same for every member.
    pub group: GroupId,
    /// What its admin calls it. This is any text.
    pub name: String,
    /// Where this agent stands with it.
    pub state: GroupState,
    /// The one member that can change it. Until this agent has joined, the one that invited it.
    pub admin: Did,
    /// The member that can take over from the admin.
    pub deputy: Option<Did>,
    /// Whether newcomers may read what came before them.
    pub shares_history: bool,
    /// Those who have joined, this agent too.
    pub members: Vec<Did>,
    /// Those, and the ones that have been added and have not joined.
    pub roster: Vec<GroupMember>,
    /// What cannot happen until another member is online, each as a sentence.
    pub waiting: Vec<String>,
}

/// One agent on a group's roster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GroupMember {
    /// Its key.
    pub did: Did,
    /// What it may do.
    pub role: Role,
    /// `invited`, `member`, or `left` until the admin has taken it out.
    pub state: GroupState,
    /// Whether it has signed two different messages as one. It lied, or its home folder was copied.
    pub equivocated: bool,
    /// Why the invitation has not reached it, if this agent sent that.
    pub problem: Option<String>,
}

/// A message that the agent wrote.
#[derive(Debug, Clone)]
pub struct Written {
    /// Its time in the order.
    pub time: Timestamp,
    /// When it was written.
    pub sent_at: Timestamp,
    /// The first message of its thread.
    pub thread: MessageId,
    /// The members that it is for, but for those that a comparison of logs has shown to have it.
    pub unconfirmed: Vec<Did>,
}

/// The ids of all the agent's groups.
pub fn ids(db: &dyn Read, agent: Did) -> Result<Vec<GroupId>> {
    Ok(GROUPS.list(db, &agent, &(), usize::MAX)?.into_iter().map(|((_, id), _)| id).collect())
}

/// All the agent's groups.
pub fn groups(db: &dyn Read, agent: Did) -> Result<Vec<GroupInfo>> {
    ids(db, agent)?.into_iter().map(|id| group(db, agent, id)).collect()
}

/// One group.
pub fn group(db: &dyn Read, agent: Did, id: GroupId) -> Result<GroupInfo> {
    let group = Group::load(db, (agent, id))?;
    let roster = group.roster(db, (agent, id))?;
    let admin = roster.as_ref().map_or(group.invitation.from, |roster| roster.admin);
    let mut members = Vec::new();
    for (did, member) in roster.iter().flat_map(|roster| &roster.members) {
        let has_left =
            group.is_leaving(*did, member.since) || (*did == agent && group.state == GroupState::Left);
        let state = match member.has_joined {
            _ if has_left => GroupState::Left,
            true => GroupState::Member,
            false => GroupState::Invited,
        };
        let equivocated = group.equivocators.contains(did);
        members.push(GroupMember { did: *did, role: member.role, state, equivocated, problem: None });
    }
    Ok(GroupInfo {
        group: id,
        name: roster.as_ref().map_or(&group.invitation.name, |roster| &roster.name).clone(),
        state: group.state,
        admin,
        deputy: roster.as_ref().and_then(|roster| roster.deputy),
        shares_history: roster.as_ref().is_some_and(|roster| roster.shares_history),
        members: members.iter().filter(|one| one.state == GroupState::Member).map(|one| one.did).collect(),
        waiting: waiting(&group, &members, admin, agent),
        roster: members,
    })
}

fn waiting(group: &Group, members: &[GroupMember], admin: Did, agent: Did) -> Vec<String> {
    let mut waiting = Vec::new();
    match group.state {
        GroupState::Joining => waiting.push("joining waits for the admin".into()),
        GroupState::Member if group.keys.since.is_some() => waiting.push(if admin == agent {
            "this agent has lost the group's keys, and makes new ones once it has heard from the members"
                .into()
        } else {
            "this agent lacks the group's newest key, and waits for the admin to send it".into()
        }),
        _ => {}
    }
    for member in members.iter().filter(|member| member.state == GroupState::Left && member.did != admin) {
        waiting.push(format!("{} has left, and new keys wait for the admin", member.did));
    }
    for did in &group.revoked {
        waiting.push(if *did == admin {
            format!("the admin {did} is revoked, and changes wait for the deputy to take over")
        } else {
            format!("{did} is revoked, and new keys wait for the admin")
        });
    }
    for step in &group.requested {
        waiting.push(match step {
            Step::Add(did, _) => format!("adding {did} waits for the new keys"),
            Step::Remove(did) => format!("removing {did} waits for the new keys"),
            _ => "a change of the group's settings waits for the new keys".into(),
        });
    }
    waiting
}

/// If the group has split, the member that is the admin of the other part. Removing that member ends this.
pub fn rival_admin(db: &dyn Read, agent: Did, id: GroupId) -> Result<Option<Did>> {
    let group = Group::load(db, (agent, id))?;
    let Some(rival) = group.chain.rival else { return Ok(None) };
    let is_member = group.roster(db, (agent, id))?.is_some_and(|roster| roster.members.contains_key(&rival));
    Ok(is_member.then_some(rival))
}

/// The group that has the message or vote with this id.
pub fn group_of(db: &dyn Read, agent: Did, id: MessageId) -> Result<Option<GroupId>> {
    for group in ids(db, agent)? {
        if ENTRIES.contains(db, &((agent, group), id))? {
            return Ok(Some(group));
        }
    }
    Ok(None)
}

/// A group's votes, oldest first.
pub fn votes(db: &dyn Read, agent: Did, group: GroupId) -> Result<Vec<Tally>> {
    let mut openings = Vec::new();
    VOTES.scan(db, &(agent, group), &(), |(_, vote, place), ()| {
        openings.extend((place.1 == vote).then_some(place));
        Ok(true)
    })?;
    openings.sort();
    openings.into_iter().map(|(_, id)| vote(db, agent, group, id)).collect()
}

/// One piece of a [shown](crate::Shown) file.
pub fn file_piece(db: &dyn Read, agent: Did, group: GroupId, piece: Place) -> Result<Blob> {
    match tables::entry(db, (agent, group), piece.1)?.as_deref().map(|entry| &entry.body) {
        Some(Body::Piece(bytes)) => Ok(bytes.clone()),
        _ => Err(Code::Internal.because("the database has lost a piece of a group's file")),
    }
}

/// Reads the messages that an agent wrote to a group, and who may still lack each.
pub struct OwnMessages<'a> {
    db: &'a dyn Read,
    copy: OwnCopy,
    group: Group,
    roster: Option<Roster>,
    confirmed: HashMap<Did, Timestamp>,
}

impl<'a> OwnMessages<'a> {
    /// Reads what all of them have in common.
    pub fn new(db: &'a dyn Read, agent: Did, id: GroupId) -> Result<Self> {
        let copy = (agent, id);
        let group = Group::load(db, copy)?;
        let roster = group.roster(db, copy)?;
        let confirmed = CONFIRMED.list(db, &copy, &(), usize::MAX)?;
        let confirmed = confirmed.into_iter().map(|((_, did), until)| (did, until)).collect();
        Ok(Self { db, copy, group, roster, confirmed })
    }

    /// One message.
    pub fn get(&self, message: MessageId) -> Result<Written> {
        let Self { db, copy, .. } = *self;
        let agent = copy.0;
        let missing =
            || Code::NotFound.because(format_args!("the agent has sent the group no message {message}"));
        let entry =
            tables::entry(db, copy, message)?.filter(|entry| entry.signer() == agent).ok_or_else(missing)?;
        let roster = self.roster.as_ref().ok_or_else(missing)?;
        let change = entry.change.number;
        let mut unconfirmed = audience(&self.group, roster, agent, change, entry.time);
        // Once its author has been added anew, comparing logs leaves it out, and so confirms nothing about it.
        if roster.members.get(&agent).is_some_and(|own| own.may_read(change, entry.time)) {
            unconfirmed.retain(|did| self.confirmed.get(did).is_none_or(|until| *until < entry.time));
        }
        let thread = match &entry.body {
            Body::Message(content, ..) => content.thread,
            _ => None,
        };
        Ok(Written {
            time: entry.time,
            sent_at: entry.sent_at,
            thread: thread.unwrap_or(message),
            unconfirmed,
        })
    }
}

/// The other members when an entry was written. Those who are only invited count while nobody has joined.
fn audience(group: &Group, roster: &Roster, agent: Did, change: u64, time: Timestamp) -> Vec<Did> {
    let others = roster.members.iter().filter(|(did, member)| {
        **did != agent
            && member.since <= change
            && member.may_read(change, time)
            && !group.is_leaving(**did, member.since)
            && !group.revoked.contains(did)
    });
    let has_any_joined = others.clone().any(|(_, member)| member.has_joined);
    others.filter(|(_, member)| member.has_joined || !has_any_joined).map(|(did, _)| *did).collect()
}
