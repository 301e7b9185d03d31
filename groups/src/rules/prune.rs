//! Dropping what is old or too much, and what the user deletes.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use keryx_identity::{Blob, Timestamp};
use keryx_messaging::{Code, MessageId, Result};

use super::Rules;
use crate::{
    entry::{Body, Place},
    tables::{self, ENTRIES, HELD, INCOMPLETE, KEYS, LOG, Logged, SLOTS, VOTES},
    vote::Count,
};

/// How long the log keeps an entry, for members that were off and for newcomers. Also how long a group is
/// remembered that the agent has not joined, or is no longer in.
pub(super) const KEPT: Duration = Duration::from_hours(90 * 24);
/// Comparing two logs reads the ids of all entries.
const MAX_ENTRIES: u64 = 100_000;
/// Old entries go together, at most this often.
const PAUSE: Duration = Duration::from_hours(12);
const MILLISECOND: Duration = Duration::from_millis(1);

impl Rules<'_, '_> {
    pub(super) fn prune(&mut self) -> Result<()> {
        let now = self.local.now;

        let Some(oldest) = self.group.log.oldest else { return Ok(()) };
        if !self.must_make_room(oldest) && oldest + KEPT + PAUSE > now {
            return Ok(());
        }
        loop {
            let from = self.group.log.oldest.unwrap_or_default();
            let first = LOG.list(self.txn, &self.copy, &from, 1)?.pop();
            self.group.log.oldest = first.as_ref().map(|((_, place), _)| place.0);
            match first {
                Some(((_, place), logged)) if self.must_make_room(place.0) || place.0 + KEPT <= now => {
                    self.drop_entry(place, &logged);
                }
                _ => return Ok(()),
            }
        }
    }

    pub(super) fn next_pruning(&self) -> Timestamp {
        match self.group.log.oldest {
            Some(oldest) if self.must_make_room(oldest) => self.local.now,
            oldest => oldest.unwrap_or(self.local.now) + KEPT + PAUSE,
        }
    }

    /// When a group goes that the agent is not in.
    pub(super) fn forgotten_at(&self) -> Timestamp {
        self.group.invitation.at + KEPT
    }

    /// The entries keep their places, so that no other member sends them again.
    pub(super) fn erase(&mut self, ids: Option<Vec<MessageId>>) -> Result<()> {
        let ids = match ids {
            Some(ids) => ids,
            None => LOG
                .list(self.txn, &self.copy, &(), usize::MAX)?
                .iter()
                .map(|((_, place), _)| place.1)
                .collect(),
        };
        let just_shown: HashSet<_> = self.outcome.shown.iter().map(|shown| shown.place.1).collect();
        let pieces_just_shown: HashSet<_> =
            self.outcome.shown.iter().flat_map(|shown| &shown.pieces).map(|(_, id)| *id).collect();
        for id in ids.into_iter().filter(|id| !just_shown.contains(id)) {
            let Some(entry) = tables::entry(self.txn, self.copy, id)? else { continue };
            let pieces = match &entry.body {
                Body::Message(_, _, pieces) => pieces,
                Body::Vote(_) => {
                    self.erase_vote(id, &just_shown)?;
                    continue;
                }
                _ => continue,
            };
            let key = (self.copy, (entry.time, id));
            // The user has not seen it yet, or the others have not been sent it.
            let is_pending = HELD.contains(self.txn, &key)?
                || INCOMPLETE.contains(self.txn, &key)?
                || (entry.signer() == self.me
                    && self.group.log.unsent_from.is_some_and(|from| from <= entry.time));
            if is_pending {
                continue;
            }
            for place in pieces.iter().filter(|(_, id)| !pieces_just_shown.contains(id)) {
                // A liar can name any entry as a piece.
                if let Some(logged) = LOG.get(self.txn, &(self.copy, *place))?
                    && logged.author == entry.signer()
                    && logged.vote.is_none()
                {
                    self.erase_piece(*place, logged);
                }
            }
            ENTRIES.delete(self.txn, &(self.copy, id));
            self.group.log.has_gaps = true;
        }
        Ok(())
    }

    /// No later file can use it.
    /// A vote goes with its ballots and its result. One that is open stays, since this member may have to close it.
    fn erase_vote(&mut self, vote: MessageId, just_shown: &HashSet<MessageId>) -> Result<()> {
        let rows = VOTES.list(self.txn, &(self.copy, vote), &(), usize::MAX)?;
        let mut is_pending = Count::load(self.txn, self.copy, vote)?.1.is_none();
        for ((.., place), ()) in &rows {
            is_pending |= just_shown.contains(&place.1)
                || HELD.contains(self.txn, &(self.copy, *place))?
                || self.group.log.unsent_from.is_some_and(|from| from <= place.0);
        }
        if is_pending {
            return Ok(());
        }
        for (key @ (.., (_, id)), ()) in rows {
            VOTES.delete(self.txn, &key);
            ENTRIES.delete(self.txn, &(self.copy, id));
        }
        self.group.log.has_gaps = true;
        Ok(())
    }

    fn erase_piece(&mut self, place: Place, logged: Logged) {
        ENTRIES.delete(self.txn, &(self.copy, place.1));
        LOG.put(self.txn, &(self.copy, place), &Logged { piece: None, ..logged });
    }

    /// What these entries name and this member can no longer send. A newcomer would wait for it in vain.
    pub(super) fn gone_before(&self, entries: &[Blob]) -> Result<Vec<Place>> {
        if !self.group.log.has_gaps {
            return Ok(Vec::new());
        }
        let mut named = BTreeSet::new();
        for bytes in entries {
            let entry = tables::trusted(bytes.clone())?;
            named.extend(entry.seen.iter().map(|seen| seen.place));
        }
        let mut gone = Vec::new();
        for place in named {
            let is_erased = !ENTRIES.contains(self.txn, &(self.copy, place.1))?
                && LOG.contains(self.txn, &(self.copy, place))?;
            if is_erased || place.0 < self.group.log.floor {
                gone.push(place);
            }
        }
        Ok(gone)
    }

    /// Whether the log is too large to keep an entry of this time. What has yet to be sent stays, and all after it,
    /// unless others fill the log to twice its limit meanwhile.
    fn must_make_room(&self, time: Timestamp) -> bool {
        let log = &self.group.log;
        let factor = if log.unsent_from.is_some_and(|from| from <= time) { 2 } else { 1 };
        log.count > MAX_ENTRIES * factor || log.bytes > self.local.log_bytes.saturating_mul(factor)
    }

    /// Refuses to write more than the log can keep until it has been sent.
    pub(super) fn ensure_room_for(&self, mut count: u64, mut bytes: u64) -> Result<()> {
        let log = &self.group.log;
        let fits = |count, bytes| count <= MAX_ENTRIES && bytes <= self.local.log_bytes;
        if let Some(from) = log.unsent_from
            && !fits(log.count + count, log.bytes + bytes)
        {
            LOG.scan(self.txn, &self.copy, &from, |_, logged| {
                count += 1;
                bytes += logged.bytes;
                Ok(true)
            })?;
        }
        if fits(count, bytes) {
            return Ok(());
        }
        Err(Code::StorageFull
            .because("the group's log is full of what has yet to be sent (limits.group_bytes)"))
    }

    fn drop_entry(&mut self, place: Place, logged: &Logged) {
        let copy = self.copy;
        LOG.delete(self.txn, &(copy, place));
        ENTRIES.delete(self.txn, &(copy, place.1));
        SLOTS.delete(self.txn, &(copy, logged.author, logged.slot));
        if logged.is_held {
            HELD.delete(self.txn, &(copy, place));
        }
        if self.group.log.has_incomplete {
            INCOMPLETE.delete(self.txn, &(copy, place));
        }
        logged.key.inspect(|key| KEYS.delete(self.txn, &(copy, *key)));
        logged.vote.inspect(|vote| VOTES.delete(self.txn, &(copy, *vote, place)));
        let log = &mut self.group.log;
        log.count = log.count.saturating_sub(1);
        log.bytes = log.bytes.saturating_sub(logged.bytes);
        log.has_gaps = true;
        log.floor = log.floor.max(place.0 + MILLISECOND);
    }
}
