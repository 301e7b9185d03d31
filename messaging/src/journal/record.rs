//! Appending a message, in the transaction that queues or takes it.

use std::time::Duration;

use keryx_identity::{Blob, Did, Timestamp, WebDid};

use super::{Head, KNOWN, LOG, OUTCOMES, Outcome, Place, ROWS, Row, Share, find::places_of, keeper};
use crate::{
    Content, Message, MessageId, Path, Result,
    in_group::InGroup,
    store::{Read, Txn},
};

/// A clock that steps back by less keeps the order. Times that were further ahead were wrong, and are not followed.
const CLOCK_STEP: Duration = Duration::from_hours(1);
/// The media types of what a node answers to durable calls and to subscriptions.
const ANSWERS: [&str; 2] = ["application/vnd.keryx.reply+json", "application/vnd.keryx.subscription+json"];
/// In the media type of an acceptance, the invitation's secret follows this.
const INVITATION: &str = "; keryx-invitation=";

/// A message as the inbox has it.
pub(crate) struct Received<'a> {
    pub(crate) id: MessageId,
    pub(crate) from: Did,
    pub(crate) path: Path,
    pub(crate) message: &'a Message,
    pub(crate) in_group: Option<&'a InGroup>,
}

/// Says whether the agent allows a sender as more than anyone. All others share the limit for strangers.
pub fn note_sender(txn: &mut Txn<'_>, agent: Did, sender: Did, is_known: bool) -> Result<()> {
    let Some((agent, _)) = keeper(txn, agent)? else { return Ok(()) };
    match (KNOWN.contains(txn, &(agent, sender))?, is_known) {
        (false, true) => KNOWN.put(txn, &(agent, sender), &()),
        (true, false) => KNOWN.delete(txn, &(agent, sender)),
        _ => {}
    }
    Ok(())
}

/// Records a group's message, unless it is there. Returns whether history is on.
pub(crate) fn record_of_group(
    txn: &mut Txn<'_>,
    agent: Did,
    mail: &Received<'_>,
    is_unread: bool,
    now: Timestamp,
) -> Result<bool> {
    let Some((keeper, head)) = recorder(txn, agent)? else { return Ok(false) };
    let Some(in_group) = mail.in_group else { return Ok(true) };
    if let Some(place) = vacancy(txn, keeper, in_group)? {
        let is_sent = mail.from == agent;
        let row = Row {
            is_sent,
            path: (!is_sent).then_some(mail.path),
            starts_unread: is_unread && !is_sent,
            share: Share::Groups,
            ..received(agent, mail)
        };
        append(txn, keeper, head, place, row, now);
    }
    Ok(true)
}

/// Records an event that the agent has published, in its conversation with itself. Returns whether history is on.
pub fn record_event(
    txn: &mut Txn<'_>,
    agent: Did,
    id: MessageId,
    content: &Content,
    now: Timestamp,
) -> Result<bool> {
    let Some((keeper, mut head)) = recorder(txn, agent)? else { return Ok(false) };
    let place = next_place(&mut head, now);
    append(txn, keeper, head, place, Row { share: Share::Groups, ..sent(agent, id, content, now) }, now);
    Ok(true)
}

/// Records a message that the inbox has gained.
pub(crate) fn record_received(
    txn: &mut Txn<'_>,
    agent: Did,
    mail: &Received<'_>,
    now: Timestamp,
) -> Result<()> {
    let Some((keeper, mut head)) = recorder(txn, agent)? else { return Ok(()) };
    let is_event = mail.message.content.topic.is_some();
    let share = match share_of(txn, keeper, mail.from)? {
        Share::Contacts if is_event => Share::Groups,
        share => share,
    };
    let row = Row { share, ..received(agent, mail) };
    let place = next_place(&mut head, now);
    append(txn, keeper, head, place, row, now);
    Ok(())
}

/// Records a message that the outbox has gained, unless it is part of a call, a group or a topic.
pub(crate) fn record_sent(
    txn: &mut Txn<'_>,
    agent: Did,
    id: MessageId,
    to: Did,
    to_name: Option<&WebDid>,
    content: &Content,
    now: Timestamp,
) -> Result<()> {
    if content.call.is_some() || content.topic.is_some() || ANSWERS.contains(&content.content_type.as_str()) {
        return Ok(());
    }
    let Some((keeper, mut head)) = recorder(txn, agent)? else { return Ok(()) };
    // Or strangers could fill the contacts' share with an agent's automatic answers to them.
    let share = if content.reply_to.is_some() { share_of(txn, keeper, to)? } else { Share::Contacts };
    let row = Row { peer: to, peer_name: to_name.cloned(), share, ..sent(agent, id, content, now) };
    let place = next_place(&mut head, now);
    append(txn, keeper, head, place, row, now);
    Ok(())
}

/// Keeps what became of a message that the outbox is about to forget.
pub(crate) fn conclude(txn: &mut Txn<'_>, agent: Did, id: MessageId, outcome: &Outcome) -> Result<()> {
    let Some((keeper, head)) = keeper(txn, agent)? else { return Ok(()) };
    for place in places_of(txn, keeper, &head, id)? {
        OUTCOMES.put(txn, &(keeper, place), outcome);
    }
    Ok(())
}

/// Whether a group's message has been recorded.
pub(crate) fn has_in_group(db: &dyn Read, agent: Did, in_group: &InGroup) -> Result<bool> {
    Ok(vacancy(db, agent, in_group)?.is_none())
}

pub(super) fn append(
    txn: &mut Txn<'_>,
    agent: Did,
    mut head: Head,
    place: Place,
    mut row: Row,
    now: Timestamp,
) {
    let log = &mut head.logs[row.share as usize];
    row.serial = log.next;
    log.oldest = if log.messages == 0 { now } else { log.oldest };
    log.next += 1;
    log.messages += 1;
    log.bytes += row.weight();
    LOG.put(txn, &(agent, row.share as u64, row.serial), &(place, now));
    ROWS.put(txn, &(agent, place), &row);
    head.save(txn, agent);
}

fn recorder(db: &dyn Read, agent: Did) -> Result<Option<(Did, Head)>> {
    Ok(keeper(db, agent)?.filter(|(_, head)| head.is_on))
}

fn share_of(db: &dyn Read, agent: Did, peer: Did) -> Result<Share> {
    Ok(if KNOWN.contains(db, &(agent, peer))? { Share::Contacts } else { Share::Strangers })
}

fn next_place(head: &mut Head, now: Timestamp) -> Place {
    if now > head.latest || head.latest.since(now) > CLOCK_STEP {
        head.latest = now;
    }
    Place::new(head.latest, head.revision)
}

/// Where a group's message belongs, unless it is there. A place has room for only half of its id.
fn vacancy(db: &dyn Read, agent: Did, in_group: &InGroup) -> Result<Option<Place>> {
    let mut tie = (u128::from_be_bytes(*in_group.id.as_bytes()) >> 64) as u64;
    loop {
        let place = Place::new(in_group.time, tie);
        match ROWS.get(db, &(agent, place))? {
            None => return Ok(Some(place)),
            Some(row) if row.id == in_group.id => return Ok(None),
            Some(_) => tie = tie.wrapping_add(1),
        }
    }
}

fn received(agent: Did, mail: &Received<'_>) -> Row {
    let content = &mail.message.content;
    Row {
        peer: mail.from,
        peer_name: if mail.path == Path::Https { content.sender.clone() } else { None },
        is_sent: false,
        path: Some(mail.path),
        in_group: mail.in_group.cloned(),
        starts_unread: true,
        ..sent(agent, mail.id, content, mail.message.sent_at)
    }
}

fn sent(agent: Did, id: MessageId, content: &Content, sent_at: Timestamp) -> Row {
    let mut content = Content { sender: None, ..content.clone() };
    if let Some(manifest) = &mut content.file {
        manifest.hashes = Blob::default();
    }
    if let Some(start) = content.content_type.find(INVITATION) {
        content.content_type.truncate(start);
    }
    Row {
        id,
        own: agent,
        peer: agent,
        peer_name: None,
        is_sent: true,
        sent_at,
        path: None,
        content,
        in_group: None,
        starts_unread: false,
        share: Share::Contacts,
        serial: 0,
    }
}
