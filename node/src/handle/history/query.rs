//! Which messages of a history to list.

use std::ops::RangeInclusive;

use keryx_identity::Timestamp;
use keryx_messaging::{
    MessageId, Result,
    history::{Chat, Place, Toward},
};

use crate::history::words::Search;

/// What to list of an agent's [history](crate::Agent::history). By default that is all of it.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct HistoryQuery {
    pub(super) chat: Option<Chat>,
    pub(super) thread: Option<MessageId>,
    pub(super) after: Option<Place>,
    pub(super) limit: Option<usize>,
    before: Option<Place>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    search: Option<String>,
}

impl HistoryQuery {
    /// Only one conversation.
    pub fn with(self, chat: Chat) -> Self {
        Self { chat: Some(chat), ..self }
    }

    /// Only the thread that starts with this message.
    pub fn thread(self, first: MessageId) -> Self {
        Self { thread: Some(first), ..self }
    }

    /// Only messages [at](crate::HistoryEntry::at) this time or later.
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Only messages at this time or earlier.
    pub fn until(self, time: Timestamp) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Only messages that have all of these words, whatever their case and accents.
    pub fn search(self, words: &str) -> Self {
        Self { search: Some(words.into()), ..self }
    }

    /// Only messages before the one with this cursor.
    pub fn before(self, cursor: Place) -> Self {
        Self { before: Some(cursor), ..self }
    }

    /// Only messages after the one with this cursor.
    pub fn after(self, cursor: Place) -> Self {
        Self { after: Some(cursor), ..self }
    }

    /// Only the message with this cursor.
    pub fn at(self, cursor: Place) -> Self {
        Self { after: cursor.step(Toward::Older), before: cursor.step(Toward::Newer), ..self }
    }

    /// Only the latest `count`, or with [`after`](Self::after) the first.
    pub fn limit(self, count: usize) -> Self {
        Self { limit: Some(count), ..self }
    }

    pub(super) fn parsed_search(&self) -> Result<Search> {
        self.search.as_deref().map_or_else(|| Ok(Search::default()), Search::parse)
    }

    /// `None` if a cursor leaves no place.
    pub(super) fn places(&self) -> Option<RangeInclusive<Place>> {
        let until = self.until.unwrap_or(Timestamp::from_millis(u64::MAX));
        let (mut first, mut last) = Place::between(self.since.unwrap_or_default(), until).into_inner();
        if let Some(after) = self.after {
            first = first.max(after.step(Toward::Newer)?);
        }
        if let Some(before) = self.before {
            last = last.min(before.step(Toward::Older)?);
        }
        Some(first..=last)
    }
}
