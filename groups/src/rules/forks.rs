//! Which branch a member follows when two changes have one parent.
//!
//! That happens when a deputy takes over from an admin that was only cut off, or an admin is restored from an
//! old backup. Every member comes to the same choice, unless each branch deposes the signer of the other.
//! A former admin or deputy cannot take the group back, except that an admin can undo a takeover until it is removed.

use std::collections::BTreeSet;

use keryx_identity::{Did, Signed};
use keryx_messaging::Result;

use super::{
    Rules,
    chain::{Tree, stored},
};
use crate::{
    change::{Change, Link, Step},
    roster::{Roster, earlier_keys},
    tables::StoredChange,
};

/// Two branches from their last common change, each oldest first.
struct Fork<'a> {
    base: Link,
    own: Vec<(Link, &'a StoredChange)>,
    other: Vec<(Link, &'a StoredChange)>,
}

impl<'a> Fork<'a> {
    fn between(tree: &'a Tree, own: Link, other: Link) -> Option<Self> {
        let on_own: BTreeSet<_> = tree.lineage(own).map(|(link, _)| link).collect();
        let (base, _) = tree.lineage(other).find(|(link, _)| on_own.contains(link))?;
        let branch = |tip| {
            let mut branch: Vec<_> = tree.lineage(tip).take_while(|(link, _)| *link != base).collect();
            branch.reverse();
            branch
        };
        Some(Self { base, own: branch(own), other: branch(other) })
    }
}

impl Rules<'_, '_> {
    /// Whether a change that is not stored yet would become the head.
    pub(super) fn would_win(&mut self, change: &Signed<Change>, roster: &Roster) -> Result<bool> {
        let mut tree = self.tree()?;
        tree.0.insert(roster.at, stored(change));
        self.prefers(&tree, roster)
    }

    /// A change on the head's own branch can make another one win.
    pub(super) fn choose_head(&mut self) -> Result<()> {
        if self.group.chain.tips.len() < 2 {
            return Ok(());
        }
        let tree = self.tree()?;
        for tip in self.group.chain.tips.clone() {
            if let Some(roster) = self.roster_at(tip)?
                && self.prefers(&tree, &roster)?
            {
                self.follow(roster)?;
            }
        }
        self.group.chain.rival = self.rival_admin(&tree)?;
        Ok(())
    }

    /// The admin of another branch whose members would not come over to this one.
    fn rival_admin(&mut self, tree: &Tree) -> Result<Option<Did>> {
        let Some(own) = self.roster.clone() else { return Ok(None) };
        for tip in self.group.chain.tips.clone() {
            if let Some(other) = self.roster_at(tip)?
                && other.admin != own.admin
                && own.members.contains_key(&other.admin)
                && !self.yields(tree, &other, &own)?
            {
                return Ok(Some(other.admin));
            }
        }
        Ok(None)
    }

    fn prefers(&mut self, tree: &Tree, other: &Roster) -> Result<bool> {
        let Some(own) = self.roster.clone() else { return Ok(false) };
        self.yields(tree, &own, other)
    }

    /// Whether a member that follows `own` goes over to `other`.
    fn yields(&mut self, tree: &Tree, own: &Roster, other: &Roster) -> Result<bool> {
        let Some(fork) = Fork::between(tree, own.at, other.at) else { return Ok(false) };
        let (Some((_, own_first)), Some((_, other_first)), Some(base)) =
            (fork.own.first(), fork.other.first(), self.roster_at(fork.base)?)
        else {
            return Ok(false);
        };
        // A takeover holds, unless the admin had already dismissed that deputy or handed the group over.
        let is_void_by = |branch: &Roster| branch.dismissals > base.dismissals;
        Ok(match (own_first.is_takeover, other_first.is_takeover) {
            (false, true) => !is_void_by(own),
            // Once the new admin has removed the old one, that can no longer undo the takeover.
            (true, false) => is_void_by(other) && own.members.contains_key(&base.admin),
            _ => {
                let is_in_office = |did| did == own.admin || Some(did) == own.deputy;
                // A new key of the admin signs for the old one.
                let is_by_admin = !other_first.is_takeover && is_in_office(base.admin);
                (is_by_admin || fork.other.iter().any(|(_, change)| is_in_office(change.signer)))
                    && (other.term, other.at) > (own.term, own.at)
            }
        })
    }

    /// At the admin, takes out again those whom it, or the admin that it took over from, removed on a branch that lost.
    pub(super) fn repeat_lost_removals(&mut self) -> Result<()> {
        let Some(head) = self.roster.clone() else { return Ok(()) };
        if head.admin != self.me || self.group.chain.tips.len() < 2 {
            return Ok(());
        }
        let tree = self.tree()?;
        let own_keys = earlier_keys(self.me, self.local.lineage);
        for tip in self.group.chain.tips.clone() {
            let Some(fork) = Fork::between(&tree, head.at, tip) else { continue };
            let Some(base) = self.roster_at(fork.base)? else { continue };
            let is_trusted = head.members.contains_key(&base.admin) || own_keys.contains(&base.admin);
            if base.at.number < head.term_start || !is_trusted {
                continue;
            }
            let by_admin = fork.other.iter().take_while(|(_, change)| change.signer == base.admin);
            let Some((last, _)) = by_admin.clone().last() else { continue };
            let Some(lost) = self.roster_at(*last)? else { continue };
            for did in by_admin.flat_map(|(_, change)| &change.removed) {
                let is_still_in = head.members.get(did).is_some_and(|member| member.since <= base.at.number);
                let removal = Step::Remove(*did);
                if is_still_in
                    && !lost.members.contains_key(did)
                    && *did != self.me
                    && !self.group.requested.contains(&removal)
                {
                    self.group.requested.push(removal);
                }
            }
        }
        Ok(())
    }
}
