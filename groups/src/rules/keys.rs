//! Getting the key of the current epoch: by following commits, or else by a new welcome from the admin.

use std::{collections::BTreeSet, time::Duration};

use keryx_identity::{Blob, Did, Hash, Presentation, Signed};
use keryx_messaging::{Code, Error, Result};
use rand::seq::IteratorRandom;

use super::Rules;
use crate::{
    change::{Change, Link},
    mls::{Entered, Mls},
    packet::{Join, Part, Update},
    secrets::EPOCHS_KEPT,
    tables::{COMMITS, KeySearch, WELCOMES},
};

/// How long a member that lacks only commits waits for them, before it asks for a new welcome.
const COMMIT_PATIENCE: Duration = Duration::from_secs(60);
/// A request for the keys is repeated after as long as the wait has lasted, within these bounds.
const FIRST_RETRY: Duration = Duration::from_secs(15);
const LAST_RETRY: Duration = Duration::from_hours(6);

/// Whether the admin has been asked before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    First,
    Repeat,
}

pub(super) fn failed() -> Error {
    Code::Internal.because("MLS could not make the group's keys")
}

impl Rules<'_, '_> {
    pub(super) fn has_current_key(&self) -> bool {
        self.roster.as_ref().is_some_and(|roster| self.secrets.epoch() == Some(roster.epoch))
    }

    /// Stores the MLS messages of a change that is stored, if they are the ones that it names.
    pub(super) fn keep_key_messages(&mut self, change: &Signed<Change>, update: Update) -> Result<()> {
        let Some(keys) = &change.keys else { return Ok(()) };
        let commit = update.commit.filter(|commit| Hash::of(commit) == keys.commit);
        let welcome = update.welcome.filter(|welcome| Some(Hash::of(welcome)) == keys.welcome);
        for (table, bytes) in [(&COMMITS, commit), (&WELCOMES, welcome)] {
            let key = (self.copy, Link::of(change));
            let Some(bytes) = bytes else { continue };
            if table.contains(self.txn, &key)? {
                continue;
            }
            table.put(self.txn, &key, &bytes);
            self.is_unsettled = true;
            let mut kept = Vec::new();
            table.scan(self.txn, &self.copy, &(), |(_, link), _| {
                kept.push(link);
                Ok(true)
            })?;
            if kept.len() > EPOCHS_KEPT {
                // Or a former admin could crowd out the real ones with a long branch of its own.
                let lost = self.lost_changes()?;
                let first = kept.into_iter().min_by_key(|link| (!lost.contains_key(link), *link));
                first.inspect(|link| table.delete(self.txn, &(self.copy, *link)));
            }
        }
        Ok(())
    }

    /// The epochs of the head's branch after this one, oldest first. `None` if no kept commits lead on from it.
    pub(super) fn epochs_after(&mut self, epoch: Option<Link>) -> Result<Option<Vec<Link>>> {
        let (Some(epoch), Some(head)) = (epoch, &self.roster) else { return Ok(None) };
        let mut later = Vec::new();
        let mut next = Some(head.epoch);
        while let Some(link) = next
            && link.number >= epoch.number
            && later.len() <= EPOCHS_KEPT
        {
            if link == epoch {
                later.reverse();
                return Ok(Some(later));
            }
            later.push(link);
            next = self.roster_at(link)?.and_then(|roster| roster.previous_epoch);
        }
        Ok(None)
    }

    /// Takes the welcome for its key package, and then follows the commits that it has.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        if !self.group.state.is_active() {
            return Ok(());
        }
        if let Some((epoch, welcome)) = self.own_welcome()?
            && let Some((pending, _)) = self.secrets.pending.take()
        {
            self.secrets.is_changed = true;
            let entered = pending.join(&welcome, self.seed());
            self.enter(epoch, entered)?;
        }
        for epoch in self.epochs_after(self.secrets.epoch())?.unwrap_or_default() {
            let Some(commit) = COMMITS.get(self.txn, &(self.copy, epoch))? else { break };
            let seed = self.seed();
            let entered = self.secrets.mls.as_ref().and_then(|mls| mls.follow(&commit, seed));
            self.enter(epoch, entered)?;
        }
        Ok(())
    }

    fn own_welcome(&mut self) -> Result<Option<(Link, Blob)>> {
        let leaf = self.roster.as_ref().and_then(|roster| roster.members.get(&self.me)?.leaf);
        let (Some(leaf), Some((_, package))) = (leaf, &self.secrets.pending) else { return Ok(None) };
        if leaf.package != Some(Hash::of(package)) {
            return Ok(None);
        }
        self.welcome_at(leaf.number)
    }

    /// The welcome of the change with this number on the head's branch, if it is kept and commits lead on from it.
    pub(super) fn welcome_at(&mut self, number: u64) -> Result<Option<(Link, Blob)>> {
        for ((_, epoch), welcome) in WELCOMES.list(self.txn, &(self.copy, number), &(), usize::MAX)? {
            if self.epochs_after(Some(epoch))?.is_some() {
                return Ok(Some((epoch, welcome)));
            }
        }
        Ok(None)
    }

    /// An epoch counts only if MLS has the same members as the signed roster.
    fn enter(&mut self, epoch: Link, entered: Option<Entered>) -> Result<()> {
        match (entered, self.roster_at(epoch)?) {
            (Some(entered), Some(roster)) if entered.members == roster.keyed() => {
                self.secrets.enter(epoch, entered);
                self.note_news();
            }
            _ => self.drop_mls(),
        }
        Ok(())
    }

    pub(super) fn rekey(&mut self) {
        self.drop_mls();
        self.secrets.pending = None;
        self.secrets.is_changed = true;
    }

    fn drop_mls(&mut self) {
        self.secrets.is_changed |= self.secrets.mls.take().is_some();
    }

    /// Asks for the current key, if the member lacks it and the time has come.
    pub(super) fn seek_keys(&mut self) -> Result<()> {
        if self.has_current_key() {
            self.group.keys = KeySearch::default();
            return Ok(());
        }
        let admin = self.admin_to_ask();
        let Some(turn) = self.turn_to_ask(admin) else { return Ok(()) };
        if admin == self.me {
            let mut silent = self.peers();
            silent.retain(|peer| !self.group.keys.heard.contains(peer) && self.is_worth_asking(*peer, turn));
            silent.into_iter().for_each(|peer| self.send_status(peer, 0));
            return Ok(());
        }
        if Some(admin) == self.former_key() {
            return Ok(());
        }
        let mut asked = BTreeSet::from([admin]);
        if turn == Turn::Repeat && !self.is_on_roster(self.me) {
            asked.extend(self.any_other_than(admin));
        }
        asked.retain(|did| self.is_worth_asking(*did, turn));
        let is_patient = self.group.keys.since.is_some_and(|since| self.local.now < since + COMMIT_PATIENCE);
        let lacks_only_commits = is_patient && self.epochs_after(self.secrets.epoch())?.is_some();
        for did in asked {
            if lacks_only_commits {
                self.send_status(did, 0);
            } else {
                self.send_join(did)?;
            }
        }
        Ok(())
    }

    /// No member writes to a key that it does not know, so a new one must find out itself if the admin has changed.
    fn any_other_than(&mut self, admin: Did) -> Option<Did> {
        let ruled_out = [Some(admin), Some(self.me), self.former_key()];
        let mut others = self.peers();
        others.push(self.group.invitation.from);
        others.retain(|did| !ruled_out.contains(&Some(*did)) && self.is_worth_asking(*did, Turn::Repeat));
        others.into_iter().choose(&mut self.random)
    }

    /// Until the changes that lead up to its invitation have come, that is the inviter.
    fn admin_to_ask(&self) -> Did {
        match &self.roster {
            Some(roster) if self.has_reached_invitation() || self.is_on_roster(self.me) => roster.admin,
            _ => self.group.invitation.from,
        }
    }

    /// Says whether a request to the admin is due, and if so sets the time of the next.
    pub(super) fn turn_to_ask(&mut self, admin: Did) -> Option<Turn> {
        let now = self.local.now;
        let search = &mut self.group.keys;
        let waited = now.since(*search.since.get_or_insert(now));
        let turn = match search.asked {
            Some((whom, again)) if whom == admin && now < again => return None,
            Some((whom, _)) if whom == admin => Turn::Repeat,
            _ => Turn::First,
        };
        search.asked = Some((admin, now + waited.clamp(FIRST_RETRY, LAST_RETRY)));
        Some(turn)
    }

    /// A request is not repeated while the last may still be on its way.
    pub(super) fn is_worth_asking(&self, did: Did, turn: Turn) -> bool {
        turn == Turn::First || (self.local.unsettled)(did) == 0
    }

    fn send_join(&mut self, to: Did) -> Result<()> {
        let package = match &self.secrets.pending {
            Some((_, package)) => package.clone(),
            None => {
                let (mls, package) = Mls::package(self.me, self.seed()).ok_or_else(failed)?;
                self.secrets.pending = Some((mls, package.clone()));
                self.secrets.is_changed = true;
                package
            }
        };
        let lineage = if self.is_on_roster(self.me) { Vec::new() } else { self.lineage() };
        self.send(to, &Part::Join(Join { package, lineage, tips: self.group.chain.tips.clone() }));
        Ok(())
    }

    /// As many of this agent's notices as others read.
    pub(super) fn lineage(&self) -> Vec<Blob> {
        self.local.lineage.iter().take(Presentation::MAX_LINEAGE).cloned().collect()
    }
}
