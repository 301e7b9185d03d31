//! Reading history through its index.

use std::{collections::HashMap, ops::RangeInclusive};

use keryx_identity::Did;

use super::{
    Chat, HEADS, Head, OUTCOMES, Outcome, Place, RECENT, ROWS, Row, SUMMARIES, Summary, keeper,
    postings::{Postings, Term},
};
use crate::{MessageId, Result, store::Read};

/// A way through history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Toward {
    /// Backwards.
    Older,
    /// Forwards.
    Newer,
}

/// What a message must have to be found.
#[derive(Debug, Clone)]
pub struct Filter {
    /// One of these conversations, if there are any.
    pub chats: Vec<Chat>,
    /// This thread.
    pub thread: Option<MessageId>,
    /// All of these [words](super::Settings::words).
    pub words: Vec<String>,
    /// One of these places.
    pub places: RangeInclusive<Place>,
}

impl Default for Filter {
    fn default() -> Self {
        Self { chats: Vec::new(), thread: None, words: Vec::new(), places: Place::ALL }
    }
}

/// Visits the places of the messages that pass a filter, until `visit` returns `false`.
pub fn find(
    db: &dyn Read,
    agent: Did,
    filter: &Filter,
    toward: Toward,
    visit: &mut dyn FnMut(Place) -> Result<bool>,
) -> Result<()> {
    let Some(head) = HEADS.get(db, &agent)? else { return Ok(()) };
    let of = |term| Postings::of(agent, &head, &term);
    // A message needs one term of each condition.
    let mut conditions: Vec<_> = filter.words.iter().map(|word| vec![of(Term::Word(word.clone()))]).collect();
    conditions.extend(filter.thread.map(|id| vec![of(Term::Id(id)), of(Term::Thread(id))]));
    if !filter.chats.is_empty() {
        conditions.push(filter.chats.iter().map(|chat| of(Term::Chat(*chat))).collect());
    }
    if conditions.is_empty() {
        conditions.push(vec![of(Term::Any)]);
    }
    let mut candidate = *if toward == Toward::Newer { filter.places.start() } else { filter.places.end() };
    // Each condition moves the candidate on to its own next place, so the rarest one sets the pace.
    while filter.places.contains(&candidate) {
        let before = candidate;
        for condition in &mut conditions {
            let Some(next) = nearest(db, condition, candidate, toward)? else { return Ok(()) };
            candidate = next;
        }
        if candidate == before {
            let wants_more = visit(candidate)?;
            match candidate.step(toward) {
                Some(next) if wants_more => candidate = next,
                _ => break,
            }
        }
    }
    Ok(())
}

/// The message at a place.
pub fn row(db: &dyn Read, agent: Did, place: Place) -> Result<Option<Row>> {
    ROWS.get(db, &(agent, place))
}

/// The places of a message, even if `agent` is a key that has since been replaced. One that an agent sent to
/// itself has two.
pub fn place_of(db: &dyn Read, agent: Did, id: MessageId) -> Result<Vec<Place>> {
    keeper(db, agent)?.map_or(Ok(Vec::new()), |(agent, head)| places_of(db, agent, &head, id))
}

/// Tells which messages have not been [marked](super::mark_read). Those of one page share a few chunks of the index.
pub struct ReadMarks<'a> {
    db: &'a dyn Read,
    agent: Did,
    head: Option<Head>,
    unread: HashMap<Chat, Postings>,
}

impl<'a> ReadMarks<'a> {
    /// Those of one agent.
    pub fn of(db: &'a dyn Read, agent: Did) -> Result<Self> {
        Ok(Self { db, agent, head: HEADS.get(db, &agent)?, unread: HashMap::new() })
    }

    /// Whether this message has no mark.
    pub fn is_unread(&mut self, place: Place, row: &Row) -> Result<bool> {
        let (Some(head), true) = (&self.head, row.starts_unread) else { return Ok(false) };
        if row.serial >= head.logs[row.share as usize].indexed {
            return Ok(true);
        }
        let chat = row.chat();
        let unread =
            self.unread.entry(chat).or_insert_with(|| Postings::of(self.agent, head, &Term::Unread(chat)));
        Ok(unread.seek(self.db, place, Toward::Newer)? == Some(place))
    }
}

/// What had become of a sent message when the outbox forgot it.
pub(crate) fn last_outcome(db: &dyn Read, agent: Did, place: Place) -> Result<Option<Outcome>> {
    OUTCOMES.get(db, &(agent, place))
}

/// One conversation, if it has any message.
pub fn summary(db: &dyn Read, agent: Did, chat: Chat) -> Result<Option<Summary>> {
    SUMMARIES.get(db, &(agent, chat))
}

/// Up to `limit` conversations whose last messages lie before a place, newest first.
pub fn conversations(
    db: &dyn Read,
    agent: Did,
    before: Option<Place>,
    limit: usize,
) -> Result<Vec<(Chat, Summary)>> {
    let Some(newest) = before.unwrap_or(Place::LAST).step(Toward::Older) else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for (_, chat) in RECENT.list(db, &agent, &newest.mirrored(), limit)?.into_iter().take(limit) {
        found.extend(summary(db, agent, chat)?.map(|summary| (chat, summary)));
    }
    Ok(found)
}

pub(super) fn places_of(db: &dyn Read, agent: Did, head: &Head, id: MessageId) -> Result<Vec<Place>> {
    all_through(db, Postings::of(agent, head, &Term::Id(id)), Place::LAST)
}

/// The places of one term up to `last`, in order.
pub(super) fn all_through(db: &dyn Read, mut postings: Postings, last: Place) -> Result<Vec<Place>> {
    let mut places = Vec::new();
    let mut from = Some(last);
    while let Some(start) = from
        && let Some(place) = postings.seek(db, start, Toward::Older)?
    {
        places.push(place);
        from = place.step(Toward::Older);
    }
    places.reverse();
    Ok(places)
}

fn nearest(db: &dyn Read, any_of: &mut [Postings], from: Place, toward: Toward) -> Result<Option<Place>> {
    let mut best: Option<Place> = None;
    for postings in any_of {
        let Some(place) = postings.seek(db, from, toward)? else { continue };
        if best.is_none_or(|best| (place < best) == (toward == Toward::Newer)) {
            best = Some(place);
        }
    }
    Ok(best)
}
