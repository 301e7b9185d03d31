//! Putting messages into the index and taking them out, many at a time. A term that a thousand of them share
//! then costs a few writes.

use std::collections::{BTreeMap, HashMap};

use keryx_identity::{Did, Timestamp};

use super::{
    Chat, HEADS, Head, LOG, OUTCOMES, Place, RECENT, ROWS, Row, SUMMARIES, Settings, Share, Summary, Toward,
    copies::move_some,
    find::all_through,
    postings::{Postings, Term},
};
use crate::{
    MessageId, Result,
    store::{Read, Txn},
};

/// One transaction takes this many messages, or fewer if they are large, so that other writes wait only milliseconds.
const BATCH_MESSAGES: usize = 1024;
const BATCH_TERMS: usize = 4096;
const BATCH_BYTES: u64 = 8 * 1024 * 1024;
/// What one word of a message counts for. A common word takes 17 bytes, and a unique one about 90.
const WORD_BYTES: u64 = 32;

/// A message that was deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Removed {
    /// Its id.
    pub id: MessageId,
    /// As [`Row::own`].
    pub own: Did,
    /// Its conversation.
    pub chat: Chat,
    /// Whether the agent wrote it.
    pub is_sent: bool,
    /// Whether it is a file.
    pub is_file: bool,
}

/// The agents that [`tidy`] has work for: `only` that one, or any.
pub fn due(db: &dyn Read, only: Option<Did>, settings: &Settings, now: Timestamp) -> Result<Vec<Did>> {
    let has_work = |head: &Head| {
        let is_behind = head.logs.iter().any(|log| log.indexed < log.next);
        is_behind || head.moving_from.is_some() || overfull(head, settings, now).is_some()
    };
    let heads = match only {
        Some(agent) => Vec::from_iter(HEADS.get(db, &agent)?.map(|head| (agent, head))),
        None => HEADS.list(db, &(), &(), usize::MAX)?,
    };
    Ok(heads.into_iter().filter(|(_, head)| has_work(head)).map(|(agent, _)| agent).collect())
}

/// Does one batch of work: dropping what is past the limits by `now`, and otherwise indexing. Returns whether it must
/// be called again before the limits hold and all that was recorded by `goal` can be found.
pub fn tidy(
    txn: &mut Txn<'_>,
    agent: Did,
    settings: &Settings,
    now: Timestamp,
    goal: Timestamp,
) -> Result<bool> {
    let Some(mut head) = HEADS.get(txn, &agent)? else { return Ok(false) };
    let mut has_more = true;
    if let Some((former, start)) = head.moving_from.take() {
        head.moving_from = move_some(txn, former, Some(agent), &start)?.map(|next| (former, next.into()));
    } else if let Some(share) = overfull(&head, settings, now) {
        trim(txn, agent, &mut head, share, settings, now)?;
        head.revision += 1;
    } else {
        has_more = false;
        for share in Share::ALL {
            has_more |= index(txn, agent, &mut head, share, settings)?.is_some_and(|next| next <= goal);
        }
        has_more |= overfull(&head, settings, now).is_some();
    }
    HEADS.put(txn, &agent, &head);
    Ok(has_more)
}

/// Deletes the first of these messages, as many as fit a batch. Returns how many places it used up, and what they held.
pub fn delete(
    txn: &mut Txn<'_>,
    agent: Did,
    places: &[Place],
    settings: &Settings,
) -> Result<(usize, Vec<Removed>)> {
    let Some(mut head) = HEADS.get(txn, &agent)? else { return Ok((places.len(), Vec::new())) };
    let mut batch = Batch::default();
    let mut removed = Vec::new();
    let mut used = 0;
    for place in places.iter().take(BATCH_MESSAGES) {
        used += 1;
        let Some(row) = ROWS.get(txn, &(agent, *place))? else { continue };
        batch.erase(txn, agent, &mut head, *place, &row, settings);
        let Row { id, own, is_sent, .. } = row;
        removed.push(Removed { id, own, chat: row.chat(), is_sent, is_file: row.content.file.is_some() });
        if batch.is_full() {
            break;
        }
    }
    batch.remove(txn, agent, &mut head)?;
    head.save(txn, agent);
    Ok((used, removed))
}

/// Marks a conversation's messages as read, up to the place `through` or all of them. Returns how many stay unread.
pub fn mark_read(txn: &mut Txn<'_>, agent: Did, chat: Chat, through: Option<Place>) -> Result<u64> {
    let Some(mut head) = HEADS.get(txn, &agent)? else { return Ok(0) };
    let Some(mut summary) = SUMMARIES.get(txn, &(agent, chat))? else { return Ok(0) };
    let unread = || Postings::of(agent, &head, &Term::Unread(chat));
    let places = all_through(txn, unread(), through.unwrap_or(Place::LAST))?;
    let marked = unread().remove(txn, &places)?;
    if marked > 0 {
        summary.unread = summary.unread.saturating_sub(marked);
        head.unread = head.unread.saturating_sub(marked);
        SUMMARIES.put(txn, &(agent, chat), &summary);
        head.save(txn, agent);
    }
    Ok(summary.unread)
}

fn overfull(head: &Head, settings: &Settings, now: Timestamp) -> Option<Share> {
    Share::ALL.into_iter().find(|share| is_overfull(head, *share, settings, now))
}

fn is_overfull(head: &Head, share: Share, settings: &Settings, now: Timestamp) -> bool {
    let log = &head.logs[share as usize];
    let limit = if share == Share::Strangers { settings.stranger_bytes } else { settings.bytes };
    log.messages > 0 && (log.bytes > limit || log.oldest + settings.age <= now)
}

/// Drops the oldest messages of a share.
fn trim(
    txn: &mut Txn<'_>,
    agent: Did,
    head: &mut Head,
    share: Share,
    settings: &Settings,
    now: Timestamp,
) -> Result<()> {
    let at = share as usize;
    let oldest = LOG.list(txn, &(agent, share as u64), &head.logs[at].first, BATCH_MESSAGES)?;
    if oldest.is_empty() {
        head.logs[at].messages = 0;
    }
    let mut batch = Batch::default();
    for ((.., serial), (place, recorded_at)) in oldest {
        head.logs[at].oldest = recorded_at;
        if batch.is_full() || !is_overfull(head, share, settings, now) {
            break;
        }
        if let Some(row) = ROWS.get(txn, &(agent, place))? {
            batch.erase(txn, agent, head, place, &row, settings);
        }
        head.logs[at].first = serial + 1;
    }
    let log = &mut head.logs[at];
    log.indexed = log.indexed.max(log.first);
    batch.remove(txn, agent, head)
}

/// Indexes the next messages of a share. If it leaves any, it returns when the first of those was recorded.
fn index(
    txn: &mut Txn<'_>,
    agent: Did,
    head: &mut Head,
    share: Share,
    settings: &Settings,
) -> Result<Option<Timestamp>> {
    let log = &mut head.logs[share as usize];
    if log.indexed == log.next {
        return Ok(None);
    }
    let waiting = LOG.list(txn, &(agent, share as u64), &log.indexed, BATCH_MESSAGES + 1)?;
    let mut batch = Batch::default();
    let mut left = None;
    log.indexed = log.next;
    for ((.., serial), (place, recorded_at)) in waiting {
        if batch.is_full() {
            log.indexed = serial;
            left = Some(recorded_at);
            break;
        }
        if let Some(row) = ROWS.get(txn, &(agent, place))? {
            log.bytes += batch.add(place, &row, settings);
        }
    }
    batch.insert(txn, agent, head).map(|()| left)
}

/// Some messages, by their terms.
#[derive(Default)]
struct Batch {
    terms: HashMap<Term, Vec<Place>>,
    messages: usize,
    bytes: u64,
}

/// By how much a batch changes a conversation.
#[derive(Default)]
struct Change {
    messages: i64,
    unread: i64,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.messages >= BATCH_MESSAGES || self.terms.len() >= BATCH_TERMS || self.bytes >= BATCH_BYTES
    }

    /// Returns what the message's words count for.
    fn add(&mut self, place: Place, row: &Row, settings: &Settings) -> u64 {
        let words = (settings.words)(&row.content);
        let word_bytes = WORD_BYTES * words.len() as u64;
        let chat = row.chat();
        let terms = [Term::Any, Term::Id(row.id), Term::Chat(chat)]
            .into_iter()
            .chain(row.content.thread.map(Term::Thread))
            .chain(row.starts_unread.then_some(Term::Unread(chat)))
            .chain(words.into_iter().map(Term::Word));
        terms.for_each(|term| self.terms.entry(term).or_default().push(place));
        self.messages += 1;
        self.bytes += row.weight() + word_bytes;
        word_bytes
    }

    /// Deletes a message's own rows, and adds it if it is in the index.
    fn erase(
        &mut self,
        txn: &mut Txn<'_>,
        agent: Did,
        head: &mut Head,
        place: Place,
        row: &Row,
        settings: &Settings,
    ) {
        let log = &mut head.logs[row.share as usize];
        let word_bytes = if row.serial < log.indexed { self.add(place, row, settings) } else { 0 };
        log.messages = log.messages.saturating_sub(1);
        log.bytes = if log.messages == 0 { 0 } else { log.bytes.saturating_sub(row.weight() + word_bytes) };
        LOG.delete(txn, &(agent, row.share as u64, row.serial));
        ROWS.delete(txn, &(agent, place));
        if row.is_sent {
            OUTCOMES.delete(txn, &(agent, place));
        }
    }

    fn insert(self, txn: &mut Txn<'_>, agent: Did, head: &mut Head) -> Result<()> {
        self.apply(txn, agent, head, |postings, txn, places| {
            postings.insert(txn, places).map(|()| places.len() as i64)
        })
    }

    fn remove(self, txn: &mut Txn<'_>, agent: Did, head: &mut Head) -> Result<()> {
        self.apply(txn, agent, head, |postings, txn, places| Ok(-(postings.remove(txn, places)? as i64)))
    }

    /// `edit` returns how many places a term has gained.
    fn apply(
        self,
        txn: &mut Txn<'_>,
        agent: Did,
        head: &mut Head,
        edit: fn(&Postings, &mut Txn<'_>, &[Place]) -> Result<i64>,
    ) -> Result<()> {
        let mut changes: BTreeMap<Chat, Change> = BTreeMap::new();
        for (term, mut places) in self.terms {
            places.sort();
            let gained = edit(&Postings::of(agent, head, &term), txn, &places)?;
            match term {
                Term::Chat(chat) => changes.entry(chat).or_default().messages = gained,
                Term::Unread(chat) => changes.entry(chat).or_default().unread = gained,
                _ => {}
            }
        }
        changes.into_iter().try_for_each(|(chat, change)| summarize(txn, agent, head, chat, &change))
    }
}

fn summarize(txn: &mut Txn<'_>, agent: Did, head: &mut Head, chat: Chat, change: &Change) -> Result<()> {
    head.unread = head.unread.saturating_add_signed(change.unread);
    let before = SUMMARIES.get(txn, &(agent, chat))?;
    if let Some(before) = before {
        RECENT.delete(txn, &(agent, before.last.mirrored()));
    }
    let Some(last) = Postings::of(agent, head, &Term::Chat(chat)).seek(txn, Place::LAST, Toward::Older)?
    else {
        SUMMARIES.delete(txn, &(agent, chat));
        return Ok(());
    };
    let messages = before.map_or(0, |before| before.messages).saturating_add_signed(change.messages);
    let unread = before.map_or(0, |before| before.unread).saturating_add_signed(change.unread);
    SUMMARIES.put(txn, &(agent, chat), &Summary { last, messages, unread });
    RECENT.put(txn, &(agent, last.mirrored()), &chat);
    Ok(())
}
