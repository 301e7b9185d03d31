//! Filling gaps: members compare their logs in pairs, and send each other what is missing.
//!
//! One sends a hash of each run of its entries. The other lists its ids in the runs that differ, and the first then
//! does the same. After any news a member goes through all the others, ever more slowly, until each has the same.

use std::{collections::HashSet, time::Duration};

use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::Result;
use rand::seq::SliceRandom;

use super::{Rules, prune::KEPT};
use crate::{
    entry::Place,
    packet::{Listing, Mark, Secret, Span, Summary},
    tables::{CONFIRMED, ENTRIES, LOG},
};

/// Comparing starts once the group has been quiet for this long, since what is on its way would be sent twice.
const QUIET: Duration = Duration::from_secs(3);
/// A group that is never quiet compares this often.
const BUSY: Duration = Duration::from_secs(60);
const SLOWEST: Duration = Duration::from_hours(6);
const PEERS_PER_ROUND: usize = 2;
/// Agents off the roster that wait for a turn. Anyone can make keys, and more would delay the members' turns.
const MAX_STRANGERS: usize = 2;
/// For this many rounds after news, a sign of a gap starts the next one without the usual pause.
const EAGER_ROUNDS: u32 = 4;
/// The entries under one hash. A summary of the largest log then has 50 KiB.
const RUN: usize = 128;
/// The ids in one listing, which then has 140 KiB.
const MAX_LISTED: usize = 8192;
/// The entries that one answer sends. The member that gets them has news, and so asks again.
const ANSWER_BYTES: usize = 4 * 1024 * 1024;

impl Rules<'_, '_> {
    /// The log, the changes or the keys have changed, so any other member may now lack something.
    pub(super) fn note_news(&mut self) {
        let now = self.local.now;
        let comparing = &mut self.group.comparing;
        comparing.version += 1;
        comparing.rounds = 0;
        let since = *comparing.news_since.get_or_insert(now);
        comparing.next_round = Some((now + QUIET).min(since + BUSY));
    }

    /// This agent seems to have what this member lacks, so it is the next to be asked.
    pub(super) fn ask_soon(&mut self, did: Did) {
        let now = self.local.now;
        self.group.comparing.unconfirmed.retain(|other| *other != did);
        let waiting = &self.group.comparing.unconfirmed;
        if self.is_on_roster(did) {
            self.group.comparing.unconfirmed.insert(0, did);
        } else if waiting.iter().filter(|other| !self.is_on_roster(**other)).count() < MAX_STRANGERS {
            // It may be a newcomer whose change has not come. It is asked once, after the members.
            self.group.comparing.unconfirmed.push(did);
        }
        let comparing = &mut self.group.comparing;
        // An answer that cannot be used leads here again, so asking slows down until there is news.
        let soon = now + if comparing.rounds < EAGER_ROUNDS { QUIET } else { pause_after(comparing.rounds) };
        comparing.next_round = Some(comparing.next_round.map_or(soon, |at| at.min(soon)));
    }

    pub(super) fn compare_if_due(&mut self) -> Result<()> {
        let now = self.local.now;
        if self.group.comparing.next_round.is_none_or(|at| at > now) {
            return Ok(());
        }
        self.list_unconfirmed();
        self.group.comparing.news_since = None;
        let mut waiting = std::mem::take(&mut self.group.comparing.unconfirmed);
        // One that is not a peer gets no second turn.
        waiting.retain(|did| self.is_peer(*did) || (self.local.unsettled)(*did) == 0);
        // One that has not taken the last packet yet is off, and would only find more of these when it is back.
        let is_free = |did: &Did| (self.local.unsettled)(*did) == 0;
        let chosen: Vec<_> = waiting.iter().copied().filter(is_free).take(PEERS_PER_ROUND).collect();
        waiting.retain(|did| !chosen.contains(did));
        waiting.extend(chosen.iter().filter(|did| self.is_peer(**did)));
        for peer in chosen {
            self.pass_on_farewells(peer);
            self.send_status(peer, 0);
            self.send_summary(peer)?;
        }
        let comparing = &mut self.group.comparing;
        let pause = pause_after(comparing.rounds);
        comparing.rounds = comparing.rounds.saturating_add(1);
        comparing.next_round = (!waiting.is_empty()).then_some(now + pause);
        comparing.unconfirmed = waiting;
        Ok(())
    }

    /// After news, every other member is to be compared with again. Those that have waited longest stay first.
    fn list_unconfirmed(&mut self) {
        if self.group.comparing.listed == self.group.comparing.version {
            return;
        }
        let mut peers = self.peers();
        let comparing = &mut self.group.comparing;
        peers.retain(|peer| !comparing.unconfirmed.contains(peer));
        peers.shuffle(&mut self.random);
        comparing.unconfirmed.extend(peers);
        comparing.listed = comparing.version;
    }

    /// A day short of what is kept, so that two members need not have dropped old entries at the same moment.
    pub(super) fn compared_from(&self) -> Timestamp {
        self.group.log.floor.max(self.local.now - KEPT + Duration::from_hours(24))
    }

    fn send_summary(&mut self, to: Did) -> Result<()> {
        if !self.is_peer(to) || self.epoch_with(to).is_none() {
            return Ok(());
        }
        let from = self.compared_from();
        let shared = self.shared_with(to, from)?;
        let runs = shared.chunks(RUN).filter_map(|run| Some((*run.last()?, hash(run)))).collect();
        let summary = Summary { mark: self.mark(), tips: self.tips_hash(), from, runs };
        self.send_secret(to, &Secret::Summary(summary));
        Ok(())
    }

    pub(super) fn take_summary(&mut self, peer: Did, summary: &Summary) -> Result<()> {
        // Runs that overlap would each cost a pass over the log.
        if !self.may_answer(peer) || !summary.runs.is_sorted_by_key(|(until, _)| until) {
            return Ok(());
        }
        let from = summary.from.max(self.group.log.floor);
        let shared = self.shared_with(peer, from)?;
        let mut spans = Vec::new();
        let mut room = MAX_LISTED;
        let mut after = None;
        for (until, theirs) in &summary.runs {
            let own = between(&shared, after, *until);
            if until.0 >= from && room > 0 && hash(own) != *theirs {
                spans.push(span(own, after, *until, &mut room));
            }
            after = Some(*until);
        }
        let later = &shared[shared.partition_point(|place| Some(*place) <= after)..];
        let is_rest_same = room > 0 && later.is_empty() && summary.tips == self.tips_hash();
        self.send_entries(peer, later)?;
        if !spans.is_empty() {
            let mark = is_rest_same.then_some(summary.mark);
            self.send_secret(peer, &Secret::Listing(Listing { mark, from, spans, is_last: false }));
        } else if is_rest_same {
            self.send_secret(peer, &Secret::Same(summary.mark));
            self.confirm(peer, self.mark())?;
        }
        Ok(())
    }

    pub(super) fn take_listing(&mut self, peer: Did, listing: &Listing) -> Result<()> {
        let bounds = listing.spans.iter().flat_map(|span| [span.after, Some(span.until)]);
        if !self.may_answer(peer) || !bounds.is_sorted() {
            return Ok(());
        }
        let from = listing.from.max(self.group.log.floor);
        let shared = self.shared_with(peer, from)?;
        let mut lacking = Vec::new();
        let mut spans = Vec::new();
        let mut room = MAX_LISTED;
        for Span { after, until, ids } in &listing.spans {
            let own = between(&shared, *after, *until);
            let theirs: HashSet<_> = ids.iter().collect();
            let only_own = own.iter().filter(|(_, id)| !theirs.contains(id));
            if own.len() - only_own.clone().count() < theirs.len() && room > 0 {
                spans.push(span(own, *after, *until, &mut room));
            }
            lacking.extend(only_own);
        }
        self.send_entries(peer, &lacking)?;
        match listing.mark {
            Some(mark) if lacking.is_empty() && spans.is_empty() => self.confirm(peer, mark)?,
            _ if listing.is_last || spans.is_empty() => {}
            _ => self.send_secret(peer, &Secret::Listing(Listing { mark: None, from, spans, is_last: true })),
        }
        Ok(())
    }

    /// The other member had all that this one had at `mark`.
    pub(super) fn confirm(&mut self, peer: Did, mark: Mark) -> Result<()> {
        let until = mark.clock.min(self.group.log.clock);
        if CONFIRMED.get(self.txn, &(self.copy, peer))?.is_none_or(|before| before < until) {
            CONFIRMED.put(self.txn, &(self.copy, peer), &until);
        }
        if mark.version == self.group.comparing.version {
            self.list_unconfirmed();
            self.group.comparing.unconfirmed.retain(|did| *did != peer);
        }
        Ok(())
    }

    /// Forgets that others have this member's entries from this time on.
    pub(super) fn unconfirm_from(&mut self, time: Timestamp) -> Result<()> {
        for (key, until) in CONFIRMED.list(self.txn, &self.copy, &(), usize::MAX)? {
            if until >= time {
                CONFIRMED.put(self.txn, &key, &(time - Duration::from_millis(1)));
            }
        }
        Ok(())
    }

    /// Sends a newcomer what it may read, so that it need not ask an admin that may be off by then.
    pub(super) fn send_backlog(&mut self, to: Did) -> Result<()> {
        let shared = self.shared_with(to, self.group.log.floor)?;
        self.send_entries(to, &shared)
    }

    fn send_entries(&mut self, to: Did, places: &[Place]) -> Result<()> {
        let Some(epoch) = self.epoch_with(to) else { return Ok(()) };
        let mut entries = Vec::new();
        let mut bytes = 0;
        for (_, id) in places {
            let Some(entry) = ENTRIES.get(self.txn, &(self.copy, *id))? else { continue };
            bytes += entry.len();
            entries.push(entry);
            if bytes >= ANSWER_BYTES {
                break;
            }
        }
        self.seal_entries(epoch, entries)?.into_iter().for_each(|part| self.send(to, part));
        Ok(())
    }

    /// The places of the entries that both may read, in order.
    fn shared_with(&self, peer: Did, from: Timestamp) -> Result<Vec<Place>> {
        let member = |did| self.roster.as_ref()?.members.get(&did);
        let (Some(own), Some(other)) = (member(self.me), member(peer)) else { return Ok(Vec::new()) };
        let mut places = Vec::new();
        LOG.scan(self.txn, &self.copy, &from, |(_, place), logged| {
            if own.may_read(logged.change, place.0) && other.may_read(logged.change, place.0) {
                places.push(place);
            }
            Ok(true)
        })?;
        Ok(places)
    }

    fn mark(&self) -> Mark {
        Mark { version: self.group.comparing.version, clock: self.group.log.clock }
    }
}

fn pause_after(rounds: u32) -> Duration {
    QUIET.saturating_mul(2u32.saturating_pow(rounds)).min(SLOWEST)
}

fn between(places: &[Place], after: Option<Place>, until: Place) -> &[Place] {
    let places = &places[places.partition_point(|place| Some(*place) <= after)..];
    &places[..places.partition_point(|place| *place <= until)]
}

/// Lists as many of the places as there is `room` for, and ends the span there.
fn span(own: &[Place], after: Option<Place>, until: Place, room: &mut usize) -> Span {
    let listed = &own[..own.len().min(*room)];
    *room -= listed.len().max(1);
    let until = if listed.len() < own.len() { listed.last().copied().unwrap_or(until) } else { until };
    Span { after, until, ids: listed.iter().map(|(_, id)| *id).collect() }
}

fn hash(run: &[Place]) -> Hash {
    Hash::of(&run.iter().flat_map(|(_, id)| *id.as_bytes()).collect::<Vec<_>>())
}
