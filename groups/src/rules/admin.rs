//! What only the admin does: signing changes, and making their commits.

use std::time::Duration;

use keryx_identity::{Blob, Did, Hash, Signed, Timestamp};
use keryx_messaging::{Code, Result};

use super::{Edit, Rules, keys::failed, send::Queued};
use crate::{
    change::{Change, Link, NewKeys, Step},
    mls::{Committed, Mls},
    packet::{Join, Part, Update},
    roster::Roster,
    tables::{CHANGES, JOINS, Joiner, KeySearch},
    view::GroupState,
};

/// For each member, the pause between two commits that only let others in. Every member works on each commit,
/// so a crowd that joins at once should share a few.
const PAUSE_PER_MEMBER: Duration = Duration::from_millis(10);
/// An admin that has lost its keys may also have lost changes. It waits this long to hear from most of the
/// members, and then goes on if it has heard from one.
const HEARING: Duration = Duration::from_secs(60);

impl Rules<'_, '_> {
    pub(super) fn edit(&mut self, edits: Vec<Edit>) -> Result<()> {
        let head = self.as_member()?;
        let now = self.local.now;
        let mut steps = self.due_steps(&head);
        let mut invite_again = Vec::new();
        for edit in edits {
            let roster = head.next(self.me, now, &steps)?;
            // Its later steps would be those of an admin that no longer is one.
            roster.next(self.me, now, &[])?;
            steps.push(match edit {
                Edit::Add(did, role) => match roster.members.get(&did) {
                    Some(member) => {
                        invite_again.extend((!member.has_joined).then_some(did));
                        if member.role == role {
                            continue;
                        }
                        Step::SetRole(did, role)
                    }
                    None => Step::Add(did, role),
                },
                Edit::Remove(did) => Step::Remove(did),
                Edit::HandOver(did) => Step::HandOver(did),
                Edit::Deputy(deputy) => Step::SetDeputy(deputy),
                Edit::Rename(name) => Step::Name(name),
                Edit::ShareHistory(is_shared) => Step::ShareHistory(is_shared),
            });
        }
        head.next(self.me, now, &steps)?;
        self.group.requested = steps;
        invite_again.into_iter().for_each(|did| self.invite(&head, did));
        // At once, so that a message after it in the same step is written for the new roster.
        self.administer()
    }

    pub(super) fn take_over(&mut self) -> Result<()> {
        let head = self.as_member()?;
        if head.admin == self.me {
            return Ok(());
        }
        if head.deputy != Some(self.me) {
            return Err(Code::Refused.because("only the group's deputy can take it over"));
        }
        let change = self.sign(&head, vec![Step::TakeOver], None);
        self.publish(&head, &change, None, &[])?;
        self.repeat_lost_removals()
    }

    pub(super) fn take_join(&mut self, from: Did, join: Join) -> Result<()> {
        let Some(head) = self.roster.clone() else { return Ok(()) };
        let member = head.members.get(&from);
        if (member.is_none() && head.replaced_by(from, &join.lineage).is_none()) || !self.may_answer(from) {
            return Ok(());
        }
        // Also if this member is no longer the admin: the sender then learns who is.
        self.send_changes(from, &join.tips, None)?;
        if head.admin != self.me || !self.group.state.is_active() {
            return Ok(());
        }
        if let Some(leaf) = member.and_then(|member| member.leaf)
            && leaf.package == Some(Hash::of(&join.package))
            && let Some((epoch, welcome)) = self.welcome_at(leaf.number)?
            && let Some(change) = CHANGES.get(self.txn, &(self.copy, epoch))?
        {
            self.send(
                from,
                &Part::Update(Update { change: change.bytes, commit: None, welcome: Some(welcome) }),
            );
            return self.send_changes(from, &self.group.chain.tips.clone(), Some(epoch));
        }
        if Mls::is_package_of(from, &join.package) {
            let lineage = if member.is_none() { join.lineage } else { Vec::new() };
            JOINS.put(self.txn, &(self.copy, from), &Joiner { package: join.package, lineage, has: head.at });
            self.group.commit_at.get_or_insert(self.local.now);
        }
        Ok(())
    }

    /// Makes one change of all that waits for the admin, if this member is that.
    pub(super) fn administer(&mut self) -> Result<()> {
        let Some(head) = self.roster.clone() else { return Ok(()) };
        let now = self.local.now;
        let is_heir = self.former_key() == Some(head.admin);
        if head.admin != self.me && !is_heir {
            self.group.requested.clear();
            self.group.commit_at = None;
            return Ok(());
        }
        let is_restart = !self.has_current_key();
        if is_restart && !is_heir && !self.has_heard_enough() {
            return Ok(());
        }
        let mut steps = self.due_steps(&head);
        if is_heir {
            steps = vec![Step::Replace(self.me, self.local.lineage.to_vec())];
        }
        self.group.requested.clear();
        let is_commit_due = self.group.commit_at.take_if(|at| *at <= now).is_some();
        if steps.is_empty() && !is_restart && !is_commit_due {
            return Ok(());
        }
        let mut joiners = self.take_joiners(&head, &mut steps)?;
        let Ok(next) = head.next(self.me, now, &steps) else { return Ok(()) };
        let mut removed: Vec<_> = head.keyed().difference(&next.keyed()).copied().collect();
        if removed.is_empty() && joiners.is_empty() && !is_restart {
            if steps.is_empty() {
                return Ok(());
            }
            let change = self.sign(&head, steps, None);
            return self.publish(&head, &change, None, &[]);
        }

        let mut committed = self.commit(is_restart, &removed, &joiners);
        if committed.is_none() && !joiners.is_empty() {
            // One key package is at fault, and must not keep the others out.
            for (did, joiner) in joiners.drain(1..) {
                JOINS.put(self.txn, &(self.copy, did), &joiner);
            }
            committed = self.commit(is_restart, &removed, &joiners);
        }
        if committed.is_none() {
            joiners.clear();
            committed = self.commit(is_restart, &removed, &joiners);
        }
        let is_restart = is_restart || committed.is_none();
        removed.clear();
        let Committed { entered, commit, welcome } =
            committed.or_else(|| self.commit(true, &removed, &joiners)).ok_or_else(failed)?;
        let keys = NewKeys {
            is_restart,
            commit: Hash::of(&commit),
            welcome: welcome.as_deref().map(Hash::of),
            welcomed: joiners.iter().map(|(did, joiner)| (*did, Hash::of(&joiner.package))).collect(),
        };
        let change = self.sign(&head, steps, Some(keys));
        self.secrets.enter(Link::of(&change), entered);
        self.group.keys = KeySearch::default();
        self.group.commit_at = Some(now + PAUSE_PER_MEMBER * next.members.len() as u32);
        self.publish(&head, &change, Some((commit, welcome)), &joiners)
    }

    fn has_heard_enough(&self) -> bool {
        let peers = self.peers().len();
        let heard = self.group.keys.heard.len();
        let has_waited = self.group.keys.since.is_some_and(|since| self.local.now >= since + HEARING);
        peers == 0 || 2 * heard > peers || (heard > 0 && has_waited)
    }

    /// The removals of those who have left, and the requested steps that still make sense.
    fn due_steps(&self, head: &Roster) -> Vec<Step> {
        let leavers = self.group.leaving.iter().map(|(did, _)| Step::Remove(*did));
        let mut steps = Vec::new();
        for step in leavers.chain(self.group.requested.clone()) {
            steps.push(step);
            if head.next(self.me, self.local.now, &steps).is_err() {
                steps.pop();
            }
        }
        steps
    }

    /// The key packages that wait, of those who are on the roster after `steps`. An heir adds a step.
    fn take_joiners(&mut self, head: &Roster, steps: &mut Vec<Step>) -> Result<Vec<(Did, Joiner)>> {
        let mut joiners = Vec::new();
        for (key @ (_, did), joiner) in JOINS.list(self.txn, &self.copy, &(), usize::MAX)? {
            JOINS.delete(self.txn, &key);
            if !joiner.lineage.is_empty() {
                steps.push(Step::Replace(did, joiner.lineage.clone()));
                if head.next(self.me, self.local.now, steps).is_err() {
                    steps.pop();
                }
            }
            joiners.push((did, joiner));
        }
        let next = head.next(self.me, self.local.now, steps);
        // One that is removed and added again in one change has not accepted that invitation.
        let stays = |did: &Did| {
            let member = next.as_ref().ok().and_then(|next| next.members.get(did));
            member.is_some_and(|member| member.since <= head.at.number)
        };
        joiners.retain(|(did, _)| stays(did));
        Ok(joiners)
    }

    fn commit(&mut self, is_restart: bool, removed: &[Did], joiners: &[(Did, Joiner)]) -> Option<Committed> {
        let fresh = if is_restart { Mls::start(self.me, self.seed()) } else { None };
        let seed = self.seed();
        // One that asks again gives up its old leaf.
        let removed: Vec<_> = joiners.iter().map(|(did, _)| *did).chain(removed.iter().copied()).collect();
        let packages: Vec<_> = joiners.iter().map(|(_, joiner)| joiner.package.clone()).collect();
        let mls = if is_restart { fresh.as_ref() } else { self.secrets.mls.as_ref() };
        mls?.commit(&removed, &packages, seed)
    }

    fn sign(&mut self, head: &Roster, steps: Vec<Step>, keys: Option<NewKeys>) -> Signed<Change> {
        let time: Timestamp = self.tick();
        Signed::new(self.local.key, Change { parent: Some(head.at), time, steps, keys })
    }

    /// Stores this member's own change, and tells everyone whom it concerns.
    fn publish(
        &mut self,
        before: &Roster,
        change: &Signed<Change>,
        messages: Option<(Blob, Option<Blob>)>,
        joiners: &[(Did, Joiner)],
    ) -> Result<()> {
        let after = Roster::after(Some(before), change)?;
        let (commit, welcome) = messages.unzip();
        let bare = Update { change: change.bytes().clone(), commit: None, welcome: None };
        let with_commit = Update { commit, ..bare.clone() };
        let with_welcome = Update { welcome: welcome.flatten(), ..bare.clone() };
        for (did, joiner) in joiners {
            self.send_changes(*did, &[joiner.has], None)?;
        }
        self.store_change(change, after.clone())?;
        self.keep_key_messages(change, with_commit.clone())?;
        self.keep_key_messages(change, with_welcome.clone())?;
        self.is_unsettled = false;
        self.group.state = GroupState::Member;
        self.update_state()?;

        let [bare, with_commit, with_welcome] =
            [bare, with_commit, with_welcome].map(|update| Queued::from(&Part::Update(update)));
        for did in before.members.keys().filter(|did| !after.members.contains_key(did)) {
            if !change.steps.iter().any(|step| *step == Step::Remove(*did)) {
                continue;
            }
            self.send(*did, bare.clone());
        }
        for (did, member) in after.members.iter().filter(|(did, _)| **did != change.signer()) {
            if joiners.iter().any(|(joiner, _)| joiner == did) {
                self.send(*did, with_welcome.clone());
                if before.members.get(did).is_some_and(|member| !member.has_joined) {
                    self.send_backlog(*did)?;
                }
            } else if member.has_joined {
                self.send(*did, with_commit.clone());
            } else if member.since == after.at.number || change.is_takeover() {
                self.invite(&after, *did);
            }
        }
        self.unpark()
    }

    fn invite(&mut self, roster: &Roster, did: Did) {
        if let Some(member) = roster.members.get(&did) {
            self.send(did, &Part::Invitation(roster.name.clone(), member.since));
        }
    }
}
