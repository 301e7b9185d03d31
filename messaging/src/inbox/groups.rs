//! Groups, as the inbox sees them: packets that wait to be opened, and the messages that come out of those.

use std::collections::BTreeSet;

use keryx_identity::{Did, Timestamp};

use super::{BY_ID, MAIL, Mail, TOTALS, charges, remove};
use crate::{
    Content, GroupId, Message, Path, Position, Result, StreamId,
    in_group::InGroup,
    store::{Read, Table, Txn},
};

/// A page of packets stops growing here.
const PAGE_BYTES: u64 = 8 * 1024 * 1024;
const PAGE: usize = 1024;

/// By agent and order.
pub(super) const PACKETS: Table<(Did, u64), Mail> = Table::of_agent(0x2b);
/// By agent, group and member: those whose packets are taken as an allowed sender's mail is.
pub(super) const MEMBERS: Table<(Did, GroupId, Did), ()> = Table::inherited(0x9f);

impl Mail {
    /// A message of a group, written by `from`.
    pub fn of_group(from: Did, path: Path, sent_at: Timestamp, content: Content, in_group: InGroup) -> Self {
        let position = Position { stream: StreamId::from_bytes([0; 16]), sequence: 0 };
        let message = Message { position, after: None, sent_at, expires: sent_at, content, cancelled: None };
        Self { from, path, message, stranger: false, void: false, in_group: Some(in_group) }
    }
}

/// Says who is in one of the agent's groups.
pub fn set_members(txn: &mut Txn<'_>, agent: Did, group: GroupId, members: &BTreeSet<Did>) -> Result<()> {
    let stored = MEMBERS.list(txn, &(agent, group), &(), usize::MAX)?;
    let before: BTreeSet<_> = stored.into_iter().map(|((.., did), ())| did).collect();
    before.difference(members).for_each(|did| MEMBERS.delete(txn, &(agent, group, *did)));
    members.difference(&before).for_each(|did| MEMBERS.put(txn, &(agent, group, *did), &()));
    Ok(())
}

/// Whether `other` is in one of the agent's groups.
pub(crate) fn shares_group(db: &dyn Read, agent: Did, other: Did) -> Result<bool> {
    let mut from = GroupId::from_bytes([0; 16]);
    while let Some((_, group, _)) = MEMBERS.first_key(db, &agent, &from)? {
        if MEMBERS.contains(db, &(agent, group, other))? {
            return Ok(true);
        }
        let Some(next) = u128::from_be_bytes(*group.as_bytes()).checked_add(1) else { break };
        from = GroupId::from_bytes(next.to_be_bytes());
    }
    Ok(false)
}

/// The next packets with their orders, from the order `start`.
pub fn packets(db: &dyn Read, agent: Did, start: u64) -> Result<Vec<(u64, Mail)>> {
    let mut page = Vec::new();
    let mut weight = 0;
    PACKETS.scan(db, &agent, &start, |(_, order), mail| {
        weight += mail.message.content.weight();
        page.push((order, mail));
        Ok(page.len() < PAGE && weight < PAGE_BYTES)
    })?;
    Ok(page)
}

/// Removes a packet that has been dealt with. Its sender is told nothing more.
pub fn remove_packet(txn: &mut Txn<'_>, agent: Did, order: u64, mail: &Mail) -> Result<()> {
    PACKETS.delete(txn, &(agent, order));
    remove(txn, agent, order, mail)
}

/// Puts a [group's message](Mail::of_group) in the inbox, or a packet that came for the agent's former key, unless
/// it is there. The packet has been given the room.
pub fn post(txn: &mut Txn<'_>, agent: Did, mail: &Mail) -> Result<()> {
    let id = mail.id(agent);
    if BY_ID.contains(txn, &(agent, id))? {
        return Ok(());
    }
    let mut totals = TOTALS.get(txn, &agent)?.unwrap_or_default();
    let table = if mail.message.content.packet_of().is_some() { PACKETS } else { MAIL };
    table.put(txn, &(agent, totals.next_order), mail);
    BY_ID.put(txn, &(agent, id), &totals.next_order);
    let (as_message, as_file) = charges(&mail.message.content);
    totals.next_order += 1;
    totals.taken[usize::from(mail.stranger)] += as_message;
    totals.files += as_file;
    TOTALS.put(txn, &agent, &totals);
    Ok(())
}
