//! The admin's side of joining: taking key packages, and making the commits that let their owners in.

use std::time::Duration;

use keryx_identity::{Blob, Did, Hash, Presentation};
use keryx_messaging::Result;

use super::{Rules, keys::failed};
use crate::{
    change::{NewKeys, Step},
    mls::{Committed, Mls},
    packet::{Join, Part, Update},
    roster::{Roster, earlier_keys},
    tables::{CHANGES, JOINS, Joiner},
};

/// Each key package costs a change, of which a group has only so many. A member may send this many at once.
const JOIN_BURST: u32 = 8;
/// After those it may send one this often, and would need over a year to use the changes up.
const JOIN_INTERVAL: Duration = Duration::from_hours(1);

/// A new epoch, before the change that names it is signed.
pub(super) struct NewEpoch {
    pub(super) committed: Committed,
    pub(super) keys: NewKeys,
}

impl Rules<'_, '_> {
    pub(super) fn take_join(&mut self, from: Did, mut join: Join) -> Result<()> {
        let Some(head) = self.roster.clone() else { return Ok(()) };
        if !self.may_answer(from) {
            return Ok(());
        }
        // Any more would go into the change unchecked.
        join.lineage.truncate(if head.members.contains_key(&from) { 0 } else { Presentation::MAX_LINEAGE });
        let mut keys = vec![from];
        keys.extend(earlier_keys(from, &join.lineage));
        let Some(listed) = keys.iter().copied().find(|did| head.members.contains_key(did)) else {
            return self.send_removal(from, &keys, &join.tips);
        };
        if !self.hear(listed, &join.tips)? {
            self.ask_soon(from);
        }
        // Also if this member is no longer the admin: the sender then learns who is.
        self.send_changes(from, &join.tips, None)?;
        if head.admin != self.me
            || !self.group.state.is_active()
            || self.repeat_welcome(&head, from, &join)?
        {
            return Ok(());
        }
        let key = (self.copy, from);
        let is_waiting = JOINS.get(self.txn, &key)?.is_some_and(|joiner| joiner.package == join.package);
        if is_waiting || (self.charge_for_join(listed, from) && Mls::is_package_of(from, &join.package)) {
            JOINS.put(self.txn, &key, &Joiner { package: join.package, lineage: join.lineage, has: head.at });
            self.group.commit_at.get_or_insert(self.local.now);
        }
        Ok(())
    }

    /// Returns whether this key package has been let in already, and its welcome could be sent again.
    fn repeat_welcome(&mut self, head: &Roster, to: Did, join: &Join) -> Result<bool> {
        if let Some(leaf) = head.members.get(&to).and_then(|member| member.leaf)
            && leaf.package == Some(Hash::of(&join.package))
            && let Some((epoch, welcome)) = self.welcome_at(leaf.number)?
            && let Some(change) = CHANGES.get(self.txn, &(self.copy, epoch))?
        {
            self.send(
                to,
                &Part::Update(Update { change: change.bytes, commit: None, welcome: Some(welcome) }),
            );
            self.send_changes(to, &self.group.chain.tips.clone(), Some(epoch))?;
            return Ok(true);
        }
        Ok(false)
    }

    /// Returns whether the member is within its rate. A new key takes on the debt of the `listed` one.
    fn charge_for_join(&mut self, listed: Did, from: Did) -> bool {
        let now = self.local.now;
        let debts = &mut self.group.join_debts;
        debts.retain(|_, until| *until > now);
        let until = debts.get(&listed).copied().unwrap_or(now) + JOIN_INTERVAL;
        if until > now + JOIN_INTERVAL * JOIN_BURST {
            return false;
        }
        debts.extend([(listed, until), (from, until)]);
        true
    }

    /// Takes the key packages that wait, of those who are on the roster after `steps`. An heir adds a step.
    pub(super) fn take_joiners(
        &mut self,
        head: &Roster,
        steps: &mut Vec<Step>,
    ) -> Result<Vec<(Did, Joiner)>> {
        let mut joiners = Vec::new();
        let mut has_heir = false;
        for (key @ (_, did), joiner) in JOINS.list(self.txn, &self.copy, &(), usize::MAX)? {
            let is_heir = !joiner.lineage.is_empty();
            // Notices are large, so the next heir waits for the next change.
            if is_heir && has_heir {
                continue;
            }
            JOINS.delete(self.txn, &key);
            // A key that has replaced this admin's signs its own change.
            if is_heir && head.replaced_by(did, &joiner.lineage) != Some(self.me) {
                has_heir = self.add_if_valid(head, steps, Step::Replace(did, joiner.lineage.clone()));
            }
            joiners.push((did, joiner));
        }
        let Ok(next) = head.next(self.me, self.local.now, steps) else { return Ok(Vec::new()) };
        // One that is removed and added again in one change has not accepted that invitation.
        joiners.retain(|(did, _)| next.members.get(did).is_some_and(|member| member.since <= head.at.number));
        Ok(joiners)
    }

    /// Makes an epoch without the `removed`. Only those whom it lets in stay in `joiners`.
    pub(super) fn new_epoch(
        &mut self,
        removed: &[Did],
        joiners: &mut Vec<(Did, Joiner)>,
    ) -> Result<NewEpoch> {
        let mut is_restart = !self.has_current_key();
        loop {
            if let Some(committed) = self.commit(is_restart, removed, joiners) {
                let keys = NewKeys {
                    is_restart,
                    commit: Hash::of(&committed.commit),
                    welcome: committed.welcome.as_deref().map(Hash::of),
                    welcomed: joiners.iter().map(|(did, joiner)| (*did, Hash::of(&joiner.package))).collect(),
                };
                return Ok(NewEpoch { committed, keys });
            }
            match joiners.len() {
                0 if is_restart => return Err(failed()),
                0 => is_restart = true,
                1 => joiners.clear(),
                // One key package is at fault, and must not keep the others out. Half wait for the next commit.
                count => {
                    for (did, joiner) in joiners.split_off(count / 2) {
                        JOINS.put(self.txn, &(self.copy, did), &joiner);
                    }
                }
            }
        }
    }

    fn commit(&mut self, is_restart: bool, removed: &[Did], joiners: &[(Did, Joiner)]) -> Option<Committed> {
        let packages: Vec<Blob> = joiners.iter().map(|(_, joiner)| joiner.package.clone()).collect();
        let seed = self.seed();
        if is_restart {
            return Mls::start(self.me, self.seed())?.commit(&[], &packages, seed);
        }
        // One that asks again gives up its old leaf.
        let removed: Vec<_> = joiners.iter().map(|(did, _)| *did).chain(removed.iter().copied()).collect();
        self.secrets.mls.as_ref()?.commit(&removed, &packages, seed)
    }
}
