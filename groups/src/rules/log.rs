//! Taking entries into the log: each once, and after those that its author had seen.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use keryx_identity::{Blob, Did, Hash, Timestamp};
use keryx_messaging::{Path, Result};

use super::{Rules, prune::KEPT};
use crate::{
    change::Link,
    entry::{Body, MAX_ENTRY_BYTES, MAX_SEEN, Place, Seen},
    roster::Roster,
    signing::{SignedEntry, Verifier},
    tables::{self, ENTRIES, HELD, Held, LOG, Logged, SLOTS, VOTES},
    vote::Count,
};

/// An entry that is dated later is not taken until its time has come, since all later ones would follow it.
pub(super) const MAX_AHEAD: Duration = Duration::from_hours(24);
/// How long an entry waits for one that it names. It cannot be for ever, since a liar can name one that nobody has.
const PATIENCE: Duration = Duration::from_hours(1);
/// What an entry's rows cost on disk, besides its bytes.
const ROW_BYTES: u64 = 384;

impl Rules<'_, '_> {
    /// Returns whether all were dealt with. One under a change that this member lacks is not.
    /// None waits for those that the sender says are `gone`.
    pub(super) fn take_entries(
        &mut self,
        from: Did,
        path: Path,
        entries: Vec<Blob>,
        gone: &BTreeSet<Place>,
    ) -> Result<bool> {
        let mut is_done = true;
        let mut lost = None;
        let mut verifier = Verifier::default();
        for entry in entries.into_iter().filter_map(SignedEntry::unverified) {
            let place = entry.place();
            let is_known = place.0 <= self.group.log.clock && LOG.contains(self.txn, &(self.copy, place))?;
            if is_known || !self.is_wanted(place, entry.change.number) {
                continue;
            }
            let Some(roster) = self.roster_at(entry.change)? else {
                is_done = false;
                continue;
            };
            if place.0 > self.local.now + MAX_AHEAD {
                self.ask_soon(from);
            } else if !self.may_be_backdated(&entry, from, &mut lost)?
                && verifier.holds(&entry)
                && self.is_valid(&entry, &roster)
            {
                let held = self.reason_to_hold(&entry, path, gone)?;
                if held.is_some() || entry.signer() != from {
                    self.ask_soon(from);
                }
                if entry.signer() == self.me {
                    // It has been restored, and the comparisons since then did not cover this entry.
                    self.unconfirm_from(entry.time)?;
                }
                self.append(&entry, path, held, None)?;
            }
        }
        Ok(is_done)
    }

    /// An author that may no longer write could go on under an earlier change, and a former admin could make up
    /// authors on a branch of its own. So such an entry is taken only from a third member. `lost` is a cache.
    fn may_be_backdated(
        &self,
        entry: &SignedEntry,
        from: Did,
        lost: &mut Option<BTreeMap<Link, Did>>,
    ) -> Result<bool> {
        if self.roster.as_ref().is_some_and(|head| head.may_write(entry.signer())) {
            return Ok(false);
        }
        let lost = match lost {
            Some(lost) => lost,
            None => lost.insert(self.lost_changes()?),
        };
        Ok(entry.signer() == from || (lost.contains_key(&entry.change) && self.forked_by(from, lost)))
    }

    /// Whether a member that is not the admin has signed one of the changes that lost.
    fn forked_by(&self, did: Did, lost: &BTreeMap<Link, Did>) -> bool {
        self.roster.as_ref().is_some_and(|head| head.admin != did)
            && lost.values().any(|signer| *signer == did)
    }

    fn reason_to_hold(
        &self,
        entry: &SignedEntry,
        path: Path,
        gone: &BTreeSet<Place>,
    ) -> Result<Option<Held>> {
        let now = self.local.now;
        let mut missing = Vec::new();
        for Seen { place, change } in &entry.seen {
            let may_come =
                self.is_wanted(*place, *change) && place.0 >= self.compared_from() && !gone.contains(place);
            if LOG.get(self.txn, &(self.copy, *place))?.map_or(may_come, |logged| logged.is_held) {
                missing.push(*place);
            }
        }
        // Whoever closes a vote could claim that its deadline has passed.
        let not_before =
            Count::closed_by(entry).map(|count| count.may_close_from(entry.signer())).unwrap_or_default();
        let is_held = !missing.is_empty() || not_before > now;
        Ok(is_held.then(|| Held { missing, until: now + PATIENCE, path, not_before }))
    }

    /// Stores a valid entry, and shows it unless it is `held`.
    pub(super) fn append(
        &mut self,
        entry: &SignedEntry,
        path: Path,
        held: Option<Held>,
        key: Option<Hash>,
    ) -> Result<()> {
        let place = entry.place();
        let author = entry.signer();
        let slot = (self.copy, author, entry.slot);
        if SLOTS.contains(self.txn, &slot)? && !self.group.equivocators.contains(&author) {
            self.group.equivocators.push(author);
        }
        SLOTS.put(self.txn, &slot, &());
        let vote = match &entry.body {
            Body::Vote(_) => Some(place.1),
            Body::Ballot(vote, _) => Some(*vote),
            Body::Close(opening, _) => SignedEntry::unverified(opening.clone()).map(|opening| opening.id()),
            Body::Message(..) | Body::Piece(_) => None,
        };
        // A result counts only once it is shown.
        if let Some(vote) = vote
            && !matches!(entry.body, Body::Close(..))
        {
            VOTES.put(self.txn, &(self.copy, vote, place), &());
            self.voted_on.insert(vote);
        }
        let logged = Logged {
            change: entry.change.number,
            author,
            slot: entry.slot,
            bytes: entry.bytes().len() as u64 + ROW_BYTES,
            is_held: held.is_some(),
            piece: if let Body::Piece(bytes) = &entry.body { Some(bytes.len() as u64) } else { None },
            key,
            vote,
        };
        ENTRIES.put(self.txn, &(self.copy, place.1), entry.bytes());
        LOG.put(self.txn, &(self.copy, place), &logged);
        self.note_news();
        self.has_grown = true;
        let log = &mut self.group.log;
        log.count += 1;
        log.bytes += logged.bytes;
        log.clock = log.clock.max(place.0);
        log.oldest = Some(log.oldest.map_or(place.0, |oldest| oldest.min(place.0)));
        if let Some(held) = held {
            self.note_held(place, if held.missing.is_empty() { held.not_before } else { held.until });
            HELD.put(self.txn, &(self.copy, place), &held);
        } else {
            self.accept(entry, place, path)?;
        }
        Ok(())
    }

    /// Shows the held entries that need wait no longer. One pass does, as each comes after those that it names.
    pub(super) fn release_held(&mut self) -> Result<()> {
        let now = self.local.now;
        let Some((first, due)) = self.group.log.held else { return Ok(()) };
        if !std::mem::take(&mut self.has_grown) && due > now {
            return Ok(());
        }
        self.group.log.held = None;
        for (key @ (_, place), held) in HELD.list(self.txn, &self.copy, &first, usize::MAX)? {
            if let Some(until) = self.waits_until(&held)? {
                self.note_held(place, until);
                continue;
            }
            HELD.delete(self.txn, &key);
            let Some(logged) = LOG.get(self.txn, &key)? else { continue };
            LOG.put(self.txn, &key, &Logged { is_held: false, ..logged });
            if let Some(entry) = tables::entry(self.txn, self.copy, place.1)? {
                self.accept(&entry, place, held.path)?;
            }
        }
        Ok(())
    }

    /// Behind another held entry it waits for as long as that does, which has a time of its own.
    fn waits_until(&self, held: &Held) -> Result<Option<Timestamp>> {
        if held.not_before > self.local.now {
            return Ok(Some(held.not_before));
        }
        for earlier in held.missing.iter().filter(|place| place.0 >= self.group.log.floor) {
            match LOG.get(self.txn, &(self.copy, *earlier))? {
                Some(logged) if logged.is_held => return Ok(Some(self.local.now + PATIENCE)),
                None if held.until > self.local.now => return Ok(Some(held.until)),
                _ => {}
            }
        }
        Ok(None)
    }

    fn note_held(&mut self, place: Place, until: Timestamp) {
        let (first, due) = self.group.log.held.unwrap_or((place.0, until));
        self.group.log.held = Some((first.min(place.0), due.min(until)));
    }

    fn accept(&mut self, entry: &SignedEntry, place: Place, path: Path) -> Result<()> {
        let frontier = &mut self.group.log.frontier;
        frontier.retain(|seen| !entry.seen.contains(seen));
        frontier.push(Seen { place, change: entry.change.number });
        frontier.sort_by_key(|seen| seen.place);
        frontier.drain(..frontier.len().saturating_sub(MAX_SEEN));
        self.show(entry, place, path)
    }

    /// Whether an entry is one that this member may read, and would still keep.
    fn is_wanted(&self, place: Place, change: u64) -> bool {
        place.0 >= self.group.log.floor
            && place.0 + KEPT > self.local.now
            && self.may_read(self.me, change, place.0)
    }

    pub(super) fn may_read(&self, did: Did, change: u64, time: Timestamp) -> bool {
        let member = self.roster.as_ref().and_then(|roster| roster.members.get(&did));
        member.is_some_and(|member| member.may_read(change, time))
    }

    /// Every member that has the entry's change decides this alike.
    fn is_valid(&self, entry: &SignedEntry, roster: &Roster) -> bool {
        entry.group == self.copy.1
            && entry.size() <= MAX_ENTRY_BYTES
            && entry.is_well_formed()
            && roster.may_write(entry.signer())
            && match &entry.body {
                Body::Vote(_) => Count::new(entry.clone()).is_some_and(|count| count.fits(roster)),
                Body::Close(..) => Count::closed_by(entry).is_some_and(|count| count.fits(roster)),
                _ => true,
            }
    }
}
