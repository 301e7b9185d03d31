//! Taking in changes, and passing them on to members that lack them.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use keryx_identity::{Did, Hash, Signed, Timestamp};
use keryx_messaging::{GroupId, Result};

use super::Rules;
use crate::{
    change::{Change, Link, MAX_CHANGE_BYTES, Step},
    packet::{Part, Status, Update},
    roster::{MAX_MEMBERS, Roster},
    state::GroupState,
    tables::{CHANGES, COMMITS, ROSTERS, StoredChange},
};

/// Changes on branches that have lost. They are kept since entries were written under them.
const MAX_LOST_CHANGES: u64 = 256;

/// Two members with different branches need three to exchange them.
const MAX_ROUNDS: u8 = 3;

/// Every change that a member has.
pub(super) struct Tree(pub(super) BTreeMap<Link, StoredChange>);

impl Tree {
    /// A change and those before it, latest first.
    pub(super) fn lineage(&self, tip: Link) -> impl Iterator<Item = (Link, &StoredChange)> {
        let find = |link: Link| Some((link, self.0.get(&link)?));
        std::iter::successors(find(tip), move |(_, change)| find(change.parent?))
    }
}

impl Rules<'_, '_> {
    pub(super) fn take_update(&mut self, from: Did, update: Update) -> Result<()> {
        if update.change.len() > MAX_CHANGE_BYTES {
            return Ok(());
        }
        let Ok(unchecked) = Signed::<Change>::from_trusted(update.change.clone()) else { return Ok(()) };
        let link = Link::of(&unchecked);
        if self.roster.is_none() {
            let invitation = &self.group.invitation;
            // Only its inviter can withdraw an invitation.
            if from == invitation.from
                && link.number > invitation.since
                && unchecked.steps.contains(&Step::Remove(self.me))
            {
                self.withdraw_invitation();
            }
            // Nothing is stored for a group that the agent has not agreed to join.
            if self.group.state == GroupState::Invited {
                return Ok(());
            }
        }
        if CHANGES.contains(self.txn, &(self.copy, link))? || self.take_change(from, &unchecked)? {
            self.keep_key_messages(&unchecked, update)?;
        }
        Ok(())
    }

    /// Returns whether it was valid, and is stored.
    fn take_change(&mut self, from: Did, unchecked: &Signed<Change>) -> Result<bool> {
        let parent = match unchecked.parent {
            None if GroupId::from_bytes(unchecked.hash().short()) == self.copy.1 => None,
            None => return Ok(false),
            Some(parent) => {
                let Some(roster) = self.roster_at(parent)? else {
                    self.ask_soon(from);
                    return Ok(false);
                };
                Some(roster)
            }
        };
        let Ok(change) = Signed::<Change>::verify(unchecked.bytes().clone()) else { return Ok(false) };
        let Ok(roster) = Roster::after(parent.as_deref(), &change) else { return Ok(false) };
        let chain = &self.group.chain;
        if change.parent != chain.head {
            let lost = chain.count.saturating_sub(chain.head.map_or(0, |head| head.number + 1));
            // A member that was added on the other branch is a stranger on this one.
            let authority = match &parent {
                Some(parent) if !change.is_takeover() => parent.admin,
                _ => change.signer(),
            };
            let is_vouched_for = self.is_on_roster(from) || self.is_on_roster(authority);
            let has_room = lost < MAX_LOST_CHANGES && is_vouched_for;
            if !has_room && !self.would_win(&change, &roster)? {
                return Ok(false);
            }
        }
        self.store_change(&change, roster)?;
        self.is_unsettled = true;
        Ok(true)
    }

    pub(super) fn store_change(&mut self, change: &Signed<Change>, roster: Roster) -> Result<()> {
        let link = roster.at;
        let is_head = change.parent == self.group.chain.head || self.would_win(change, &roster)?;
        CHANGES.put(self.txn, &(self.copy, link), &stored(change));
        ROSTERS.put(self.txn, &(self.copy, link), &roster);
        let chain = &mut self.group.chain;
        chain.count += 1;
        chain.tips.retain(|tip| Some(*tip) != change.parent);
        chain.tips.push(link);
        chain.tips.sort();
        if is_head {
            self.follow(Rc::new(roster))?;
        }
        self.note_news();
        Ok(())
    }

    /// Makes this the head.
    pub(super) fn follow(&mut self, roster: Rc<Roster>) -> Result<()> {
        let own_since = |roster: &Roster| roster.members.get(&self.me).map(|own| own.since);
        if own_since(&roster) != self.roster.as_deref().and_then(own_since) {
            // It may now read more than the earlier comparisons covered.
            self.unconfirm_from(Timestamp::default())?;
        }
        let former = &mut self.group.chain.former;
        former.retain(|(did, _)| !roster.members.contains_key(did));
        let before = self.roster.iter().flat_map(|before| before.members.keys());
        former.extend(
            before.filter(|did| !roster.members.contains_key(did)).map(|did| (*did, roster.at.number)),
        );
        former.drain(..former.len().saturating_sub(MAX_MEMBERS));
        self.group.chain.head = Some(roster.at);
        self.is_new_admin |=
            roster.admin == self.me && self.roster.as_ref().is_some_and(|before| before.admin != self.me);
        // An admin's wrong clock must not date the members' entries beyond what the others accept.
        let time = roster.time.min(self.local.now + super::log::MAX_AHEAD);
        self.group.log.clock = self.group.log.clock.max(time);
        self.roster = Some(roster);
        Ok(())
    }

    pub(super) fn tree(&self) -> Result<Tree> {
        let changes = CHANGES.list(self.txn, &self.copy, &(), usize::MAX)?;
        Ok(Tree(changes.into_iter().map(|((_, link), change)| (link, change)).collect()))
    }

    /// The changes that are not on the head's branch, and who signed each.
    pub(super) fn lost_changes(&self) -> Result<BTreeMap<Link, Did>> {
        let chain = &self.group.chain;
        let (Some(head), 2..) = (chain.head, chain.tips.len()) else { return Ok(BTreeMap::new()) };
        let tree = self.tree()?;
        let followed = known_by(&tree, &[head]);
        let lost = tree.0.iter().filter(|(link, _)| !followed.contains(link));
        Ok(lost.map(|(link, change)| (*link, change.signer)).collect())
    }

    pub(super) fn tips_hash(&self) -> Hash {
        let tips: Vec<&[u8]> = self.group.chain.tips.iter().map(|tip| &tip.hash.as_bytes()[..]).collect();
        Hash::tagged("keryx/group-tips", &tips)
    }

    pub(super) fn send_status(&mut self, to: Did, round: u8) {
        let status = Status { tips: self.group.chain.tips.clone(), epoch: self.secrets.epoch(), round };
        self.send(to, &Part::Status(status));
    }

    pub(super) fn take_status(&mut self, from: Did, status: &Status) -> Result<()> {
        if status.tips.len() as u64 > 2 * MAX_LOST_CHANGES {
            return Ok(());
        }
        let Some(roster) = self.roster.clone() else {
            // It was let in, and the admin's answer has not come. Any member can send the changes.
            let has_accepted = matches!(self.group.state, GroupState::Joining | GroupState::Removed);
            if has_accepted && status.round == 0 && self.may_answer(from) {
                self.send_status(from, 1);
            }
            return Ok(());
        };
        let knows_all = self.hear(from, &status.tips)?;
        if !self.may_answer(from) {
            return Ok(());
        }
        self.repeat_farewell(from);
        self.pass_on_farewells(from);
        // A member that is only ahead would be sent every change. It hears first what this one has.
        if knows_all || status.round > 0 {
            if roster.members.contains_key(&from) {
                self.send_changes(from, &status.tips, status.epoch)?;
            } else {
                self.send_removal(from, &[from], &status.tips)?;
            }
        }
        let lacks_keys = status.round == 0 && status.epoch != Some(roster.epoch) && self.is_peer(from);
        if (!knows_all || lacks_keys) && status.round < MAX_ROUNDS {
            self.send_status(from, status.round + 1);
        }
        Ok(())
    }

    /// Returns whether this member has all the changes that another has. An admin without keys waits for that.
    pub(super) fn hear(&mut self, member: Did, tips: &[Link]) -> Result<bool> {
        for tip in tips {
            if !CHANGES.contains(self.txn, &(self.copy, *tip))? {
                return Ok(false);
            }
        }
        let search = &self.group.keys;
        if search.since.is_some() && !search.heard.contains(&member) && self.is_peer(member) {
            self.group.keys.heard.push(member);
        }
        Ok(true)
    }

    /// Sends a member the changes that do not lead to its tips, and the commits after its epoch.
    pub(super) fn send_changes(&mut self, to: Did, tips: &[Link], epoch: Option<Link>) -> Result<()> {
        let Some(head) = self.group.chain.head else { return Ok(()) };
        let epochs = self.epochs_after(epoch)?.unwrap_or_default();
        if tips == self.group.chain.tips && epochs.is_empty() {
            return Ok(());
        }
        let tree = self.tree()?;
        let mut known = known_by(&tree, tips);
        known.retain(|link| !epochs.contains(link));
        // The head's branch goes first, so that a newcomer follows the same one.
        for tip in [head].into_iter().chain(self.group.chain.tips.clone()) {
            let branch: Vec<_> = tree.lineage(tip).filter(|(link, _)| known.insert(*link)).collect();
            for (link, change) in branch.into_iter().rev() {
                let commit =
                    if epochs.contains(&link) { COMMITS.get(self.txn, &(self.copy, link))? } else { None };
                self.send(to, &Part::Update(Update { change: change.bytes.clone(), commit, welcome: None }));
            }
        }
        Ok(())
    }

    /// The number of the last change that one who is not on the roster may see.
    fn last_change_for(&mut self, keys: &[Did]) -> Result<Option<u64>> {
        let chain = self.group.chain.clone();
        if let Some((_, number)) = chain.former.iter().rfind(|(did, _)| keys.contains(did)) {
            return Ok(Some(*number));
        }
        // One that came in on a branch that lost is shown enough to see that.
        for tip in chain.tips.into_iter().rev() {
            if self.roster_at(tip)?.is_some_and(|lost| keys.iter().any(|did| lost.members.contains_key(did)))
            {
                return Ok(Some(tip.number + 1));
            }
        }
        Ok(None)
    }

    /// Whether it has as many changes as there were when it was invited.
    pub(super) fn has_reached_invitation(&self) -> bool {
        self.group.chain.tips.last().is_some_and(|tip| tip.number >= self.group.invitation.since)
    }

    /// Sends a former member, which has had these `keys`, the changes up to its removal and no later ones.
    pub(super) fn send_removal(&mut self, to: Did, keys: &[Did], tips: &[Link]) -> Result<()> {
        let (Some(last), Some(head)) = (self.last_change_for(keys)?, self.group.chain.head) else {
            return Ok(());
        };
        let tree = self.tree()?;
        let known = known_by(&tree, tips);
        let branch: Vec<_> =
            tree.lineage(head).filter(|(link, _)| link.number <= last && !known.contains(link)).collect();
        for (_, change) in branch.into_iter().rev() {
            self.send(
                to,
                &Part::Update(Update { change: change.bytes.clone(), commit: None, welcome: None }),
            );
        }
        Ok(())
    }
}

pub(super) fn stored(change: &Signed<Change>) -> StoredChange {
    StoredChange {
        bytes: change.bytes().clone(),
        parent: change.parent,
        signer: change.signer(),
        is_takeover: change.is_takeover(),
        removed: change.removed().collect(),
    }
}

fn known_by(tree: &Tree, tips: &[Link]) -> BTreeSet<Link> {
    let mut known = BTreeSet::new();
    for tip in tips {
        let new: Vec<_> =
            tree.lineage(*tip).map(|(link, _)| link).take_while(|link| !known.contains(link)).collect();
        known.extend(new);
    }
    known
}
