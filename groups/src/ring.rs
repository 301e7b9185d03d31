//! Who watches whom for revocations.
//!
//! A check costs some forty requests, so members that each checked all others would swamp the network. The admin
//! checks everyone, and each member those that follow it on the roster.

use keryx_identity::Did;
use keryx_messaging::{GroupId, Result, store::Read};

use crate::tables::GROUPS;

/// How many members that are on watch each member, besides the admin. With two, no single one can keep a notice back.
const WATCHERS: usize = 2;

/// The other members of one group that are not known to be revoked.
#[derive(Debug)]
pub struct Ring {
    /// The group.
    pub group: GroupId,
    /// Whether this agent is its admin.
    pub is_admin: bool,
    admin: Did,
    /// In the order of their keys, from the one that follows this agent.
    pub others: Vec<Neighbour>,
}

/// One member of a [`Ring`].
#[derive(Debug)]
pub struct Neighbour {
    /// Its key.
    pub did: Did,
    /// The keys that it has replaced.
    pub earlier: Vec<Did>,
    /// Whether it takes part in the group, and so watches others.
    is_active: bool,
}

/// Those of the groups that the agent is in with others.
pub fn rings(db: &dyn Read, agent: Did) -> Result<Vec<Ring>> {
    let mut rings = Vec::new();
    for (copy, group) in GROUPS.list(db, &agent, &(), usize::MAX)? {
        if !group.state.is_active() {
            continue;
        }
        let Some(roster) = group.roster(db, copy)? else { continue };
        let members = roster.members.range(agent..).chain(roster.members.range(..agent));
        let others: Vec<_> = members
            .filter(|(did, _)| **did != agent && !group.revoked.contains(did))
            .map(|(did, member)| Neighbour {
                did: *did,
                earlier: roster.earlier.get(did).cloned().unwrap_or_default(),
                is_active: member.has_joined && !group.is_leaving(*did, member.since),
            })
            .collect();
        if !others.is_empty() {
            rings.push(Ring { group: copy.1, is_admin: roster.admin == agent, admin: roster.admin, others });
        }
    }
    Ok(rings)
}

impl Ring {
    /// Those that this agent checks. It takes over the share of each member that `is_off`.
    pub fn watched(&self, is_off: impl Fn(Did) -> bool) -> &[Neighbour] {
        if self.is_admin {
            return &self.others;
        }
        let mut watchers =
            self.others.iter().enumerate().filter(|(_, one)| one.is_active && !is_off(one.did));
        watchers.nth(WATCHERS - 1).map_or(&self.others, |(last, _)| &self.others[..=last])
    }

    /// Those whom nobody is known to watch: neither the admin nor one of their watchers `is_on`.
    pub fn unwatched(&self, is_on: impl Fn(Did) -> bool) -> Vec<&Neighbour> {
        if self.is_admin || is_on(self.admin) {
            return Vec::new();
        }
        let mut unwatched = Vec::new();
        // The active members since the last that is on. This agent is.
        let mut off = 0;
        for one in &self.others {
            if off >= WATCHERS {
                unwatched.push(one);
            }
            if one.is_active {
                off = if is_on(one.did) { 0 } else { off + 1 };
            }
        }
        unwatched
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_is_off_each_member_has_two_watchers_and_the_load_stays_the_same() {
        let did = |number: u8| Did::from_bytes([number; 32]);
        for one_in in [1, 2, 7, 30] {
            let is_off = |one: Did| !one.as_bytes()[0].is_multiple_of(one_in);
            let mut watchers = [0; 100];
            for own in (0..100).filter(|own| !is_off(did(*own))) {
                let others = (own + 1..100).chain(0..own);
                let others =
                    others.map(|one| Neighbour { did: did(one), earlier: Vec::new(), is_active: true });
                let ring = Ring {
                    group: GroupId::from_bytes([0; 16]),
                    is_admin: false,
                    admin: did(100),
                    others: others.collect(),
                };
                for watched in ring.watched(is_off) {
                    watchers[usize::from(watched.did.as_bytes()[0])] += 1;
                }
            }
            assert_eq!(watchers, [WATCHERS; 100]);
        }
    }
}
