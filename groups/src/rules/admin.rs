//! What only the admin does: signing changes, and telling the members of them.

use std::time::Duration;

use keryx_identity::{Blob, Did, Signed, cbor};
use keryx_messaging::{Code, Result};

use super::{Rules, joins::NewEpoch, send::Queued};
use crate::{
    change::{Change, Link, MAX_CHANGE_BYTES, NewKeys, Step},
    interface::Edit,
    packet::{Part, Update},
    roster::Roster,
    tables::{Joiner, KeySearch},
};

/// For each member, the pause between two commits that only let others in. Every member works on each commit,
/// so a crowd that joins at once should share a few.
const PAUSE_PER_MEMBER: Duration = Duration::from_millis(10);
/// An admin that has lost its keys may also have lost changes. It waits this long to hear from most of the
/// members, and then goes on if it has heard from one.
const HEARING: Duration = Duration::from_secs(60);
/// After this long it goes on without having heard from any, since all may be gone.
const LONGEST_HEARING: Duration = Duration::from_hours(24);
/// The rest of a change is for those who join and leave with it.
const MAX_EDIT_BYTES: usize = MAX_CHANGE_BYTES / 2;

/// The MLS messages of a change.
#[derive(Default)]
struct KeyMessages {
    commit: Option<Blob>,
    welcome: Option<Blob>,
}

impl Rules<'_, '_> {
    pub(super) fn edit(&mut self, edits: Vec<Edit>) -> Result<()> {
        let head = self.as_member()?;
        let now = self.local.now;
        let mut steps = self.due_steps(&head);
        let mut invite_again = Vec::new();
        for edit in edits {
            let roster = head.next(self.me, now, &steps)?;
            roster.ensure_admin(self.me)?;
            steps.push(match edit {
                Edit::Add(did, role) => match roster.members.get(&did) {
                    Some(member) => {
                        // Also one that has joined: it may have been restored from before it did.
                        invite_again.push(did);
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
            if cbor::to_vec(&steps).len() > MAX_EDIT_BYTES {
                return Err(Code::TooLarge.because("these are too many edits for one change of the group"));
            }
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
        self.change_without_keys(&head, vec![Step::TakeOver])?;
        self.repeat_lost_removals()
    }

    /// Makes one change of all that waits for the admin, if this member is that.
    pub(super) fn administer(&mut self) -> Result<()> {
        self.succeed_own_key()?;
        let Some(head) = self.roster.clone() else { return Ok(()) };
        if head.admin != self.me {
            self.group.requested.clear();
            self.group.commit_at = None;
            return Ok(());
        }
        let has_key = self.has_current_key();
        if !has_key && !self.has_heard_enough() {
            return Ok(());
        }
        let now = self.local.now;
        let mut steps = self.due_steps(&head);
        self.group.requested.clear();
        let is_commit_due = self.group.commit_at.take_if(|at| *at <= now).is_some();
        if steps.is_empty() && has_key && !is_commit_due {
            return Ok(());
        }
        let joiners = self.take_joiners(&head, &mut steps)?;
        self.change(&head, steps, joiners)
    }

    /// An admin that has changed its key puts the new one on the roster itself.
    fn succeed_own_key(&mut self) -> Result<()> {
        let Some(head) = self.roster.clone() else { return Ok(()) };
        if self.former_key() != Some(head.admin) {
            return Ok(());
        }
        self.rekey();
        self.change(&head, vec![Step::Replace(self.me, self.lineage())], Vec::new())?;
        self.repeat_lost_removals()
    }

    fn has_heard_enough(&self) -> bool {
        let peers = self.peers().len();
        let heard = self.group.keys.heard.len();
        let waited = self.group.keys.since.map_or(Duration::ZERO, |since| self.local.now.since(since));
        peers == 0 || 2 * heard > peers || waited >= if heard > 0 { HEARING } else { LONGEST_HEARING }
    }

    /// The removals of those who have left or are revoked, and the requested steps that still make sense.
    fn due_steps(&self, head: &Roster) -> Vec<Step> {
        let leavers = self.group.leaving.iter().map(|leaver| leaver.did);
        let removals = leavers.chain(self.group.revoked.iter().copied()).map(Step::Remove);
        let mut steps = Vec::new();
        for step in removals.chain(self.group.requested.clone()) {
            self.add_if_valid(head, &mut steps, step);
        }
        steps
    }

    /// Returns whether the step could follow the others, and was added.
    pub(super) fn add_if_valid(&self, head: &Roster, steps: &mut Vec<Step>, step: Step) -> bool {
        steps.push(step);
        let is_valid = head.next(self.me, self.local.now, steps).is_ok();
        if !is_valid {
            steps.pop();
        }
        is_valid
    }

    /// Makes a change, which begins an epoch if anyone gains or loses the key.
    fn change(&mut self, head: &Roster, steps: Vec<Step>, mut joiners: Vec<(Did, Joiner)>) -> Result<()> {
        let now = self.local.now;
        let Ok(next) = head.next(self.me, now, &steps) else { return Ok(()) };
        let removed: Vec<_> = head.keyed().difference(&next.keyed()).copied().collect();
        if removed.is_empty() && joiners.is_empty() && self.has_current_key() {
            return if steps.is_empty() { Ok(()) } else { self.change_without_keys(head, steps) };
        }
        let NewEpoch { committed, keys } = self.new_epoch(&removed, &mut joiners)?;
        let change = self.sign(head, steps, Some(keys));
        self.secrets.enter(Link::of(&change), committed.entered);
        self.group.keys = KeySearch::default();
        self.group.commit_at = Some(now + PAUSE_PER_MEMBER * next.members.len() as u32);
        for (did, joiner) in &joiners {
            self.send_changes(*did, &[joiner.has], None)?;
        }
        self.publish(
            head,
            &change,
            KeyMessages { commit: Some(committed.commit), welcome: committed.welcome },
        )
    }

    pub(super) fn change_without_keys(&mut self, head: &Roster, steps: Vec<Step>) -> Result<()> {
        let change = self.sign(head, steps, None);
        self.publish(head, &change, KeyMessages::default())
    }

    fn sign(&mut self, head: &Roster, steps: Vec<Step>, keys: Option<NewKeys>) -> Signed<Change> {
        let time = self.tick();
        Signed::new(self.local.key, Change { parent: Some(head.at), time, steps, keys })
    }

    /// Stores this member's own change, and tells everyone whom it concerns.
    fn publish(&mut self, before: &Roster, change: &Signed<Change>, messages: KeyMessages) -> Result<()> {
        let after = Roster::after(Some(before), change)?;
        let bare = Update { change: change.bytes().clone(), commit: None, welcome: None };
        let with_commit = Update { commit: messages.commit, ..bare.clone() };
        let with_welcome = Update { welcome: messages.welcome, ..bare.clone() };
        self.store_change(change, after.clone())?;
        self.keep_key_messages(change, with_commit.clone())?;
        self.keep_key_messages(change, with_welcome.clone())?;

        let [bare, with_commit, with_welcome] =
            [bare, with_commit, with_welcome].map(|update| Queued::from(&Part::Update(update)));
        for did in change.removed().filter(|did| !after.members.contains_key(did)) {
            self.send(did, bare.clone());
        }
        for (did, member) in after.members.iter().filter(|(did, _)| **did != change.signer()) {
            if member.leaf.is_some_and(|leaf| leaf.number == after.at.number) {
                self.send(*did, with_welcome.clone());
                if before.members.get(did).is_some_and(|member| !member.has_joined) {
                    self.send_backlog(*did)?;
                }
            } else if member.has_joined {
                self.send(*did, with_commit.clone());
            } else if member.since == after.at.number {
                self.invite(&after, *did);
            }
        }
        self.update_state()?;
        self.unpark()
    }

    /// A new admin repeats the open invitations, since the agent that sent them may be gone.
    pub(super) fn repeat_invitations(&mut self, head: &Roster) {
        for (did, _) in head.members.iter().filter(|(_, member)| !member.has_joined) {
            self.invite(head, *did);
        }
    }

    fn invite(&mut self, roster: &Roster, did: Did) {
        if did != self.me
            && let Some(member) = roster.members.get(&did)
        {
            self.send(did, &Part::Invitation(roster.name.clone(), member.since));
        }
    }
}
