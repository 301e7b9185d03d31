//! The reference model: who is in the group after each change, who may read each entry, and what was said.

use std::collections::{BTreeMap, BTreeSet};

use keryx_groups::Role;
use keryx_identity::{Blob, Did, Notice, Signed, Timestamp};
use keryx_messaging::MessageId;

use crate::wire::{Change, Entry, EpochKey, Link, SignedEntry, Step, link_of};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Member {
    pub(crate) role: Role,
    pub(crate) has_joined: bool,
    /// The number of the change that added it.
    pub(crate) since: u64,
    /// That change's time, unless it may read what came before.
    reads_from: Option<Timestamp>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Roster {
    pub(crate) parent: Option<Link>,
    is_takeover: bool,
    pub(crate) name: String,
    pub(crate) shares_history: bool,
    pub(crate) deputy: Option<Did>,
    pub(crate) members: BTreeMap<Did, Member>,
    /// The keys that were on it once, and are not now.
    pub(crate) former: BTreeSet<Did>,
}

/// What an honest agent asked to have written.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Said {
    pub(crate) author: Did,
    pub(crate) text: Blob,
    pub(crate) file: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Model {
    /// After each change that any agent has stored.
    pub(crate) rosters: BTreeMap<Link, Roster>,
    /// Each entry that any agent has stored.
    pub(crate) entries: BTreeMap<MessageId, SignedEntry>,
    pub(crate) said: BTreeMap<MessageId, Said>,
    /// By vote and voter, the options that were cast.
    pub(crate) cast: BTreeMap<(MessageId, Did), Vec<String>>,
    /// Each epoch's key, and all who have ever had it.
    pub(crate) keys: BTreeMap<Link, (EpochKey, BTreeSet<Did>)>,
}

impl Roster {
    pub(crate) fn admin(&self) -> Did {
        *self.members.iter().find(|(_, member)| member.role == Role::Admin).unwrap().0
    }

    pub(crate) fn is_in_office(&self, did: Did) -> bool {
        self.admin() == did || self.deputy == Some(did)
    }

    pub(crate) fn may_write(&self, did: Did) -> bool {
        self.members.get(&did).is_some_and(|member| member.role != Role::Reader)
    }

    pub(crate) fn may_read(&self, did: Did, entry: &Entry) -> bool {
        self.members.get(&did).is_some_and(|member| {
            member.reads_from.is_none_or(|time| entry.change.0 >= member.since && entry.time >= time)
        })
    }

    fn apply(&mut self, change: &Signed<Change>, step: &Step) {
        match step {
            Step::Name(name) => self.name.clone_from(name),
            Step::ShareHistory(is_shared) => self.shares_history = *is_shared,
            Step::Add(did, role) => {
                let (since, _) = link_of(change);
                let reads_from = (!self.shares_history).then_some(change.time);
                self.members.insert(*did, Member { role: *role, has_joined: false, since, reads_from });
                self.former.remove(did);
            }
            Step::Remove(did) => drop(self.take_out(*did)),
            Step::SetRole(did, role) => self.members.get_mut(did).unwrap().role = *role,
            Step::SetDeputy(deputy) => self.deputy = *deputy,
            Step::HandOver(did) => self.appoint(*did),
            Step::TakeOver => self.appoint(change.signer()),
            Step::Replace(heir, lineage) => {
                let old = self.replaced(lineage).unwrap();
                let was_deputy = self.deputy == Some(old);
                let member = self.take_out(old);
                self.members.insert(*heir, member);
                if was_deputy {
                    self.deputy = Some(*heir);
                }
            }
        }
    }

    fn take_out(&mut self, did: Did) -> Member {
        self.deputy.take_if(|deputy| *deputy == did);
        self.former.insert(did);
        self.members.remove(&did).unwrap()
    }

    fn appoint(&mut self, did: Did) {
        self.members.get_mut(&self.admin()).unwrap().role = Role::Member;
        self.members.get_mut(&did).unwrap().role = Role::Admin;
        self.deputy.take_if(|deputy| *deputy == did);
    }

    /// The member's key that these notices lead from.
    pub(crate) fn replaced(&self, lineage: &[Blob]) -> Option<Did> {
        let mut keys = lineage.iter().map(|notice| Notice::verify(notice.clone()).unwrap().subject);
        keys.find(|did| self.members.contains_key(did))
    }
}

impl Model {
    /// An agent has stored this change.
    pub(crate) fn add_change(&mut self, bytes: Blob) {
        let change = Signed::<Change>::verify(bytes).expect("a change with a bad signature was taken");
        let signer = change.signer();
        let mut roster = change.parent.map(|parent| self.rosters[&parent].clone()).unwrap_or_default();
        if change.parent.is_none() {
            roster
                .members
                .insert(signer, Member { role: Role::Admin, has_joined: true, since: 0, reads_from: None });
        }
        let is_entitled = match change.steps.first() {
            Some(Step::TakeOver) => roster.deputy == Some(signer),
            Some(Step::Replace(heir, lineage)) if *heir == signer => {
                roster.replaced(lineage) == Some(roster.admin())
            }
            _ => signer == roster.admin(),
        };
        assert!(is_entitled, "a change that the admin did not sign was taken");
        change.steps.iter().for_each(|step| roster.apply(&change, step));
        for (did, _) in change.keys.iter().flat_map(|keys| &keys.welcomed) {
            roster.members.get_mut(did).unwrap().has_joined = true;
        }
        roster.parent = change.parent;
        roster.is_takeover = matches!(change.steps.first(), Some(Step::TakeOver));
        self.rosters.insert(link_of(&change), roster);
    }

    /// An agent has stored this entry.
    pub(crate) fn add_entry(&mut self, id: MessageId, bytes: Blob) {
        let entry = SignedEntry::verify(bytes).expect("an entry with a bad signature was taken");
        assert!(
            self.rosters[&entry.change].may_write(entry.signer()),
            "an entry was taken from one that may not write"
        );
        self.entries.insert(id, entry);
    }

    /// Whether two branches have each deposed the signer of the other for good. The rules cannot mend that.
    pub(crate) fn is_split(&self, one: Link, other: Link) -> bool {
        let base = self.lineage(one).find(|link| self.lineage(other).any(|same| same == *link)).unwrap();
        let before = &self.rosters[&base];
        let is_takeover = |head| {
            let first = self.lineage(head).take_while(|link| *link != base).last();
            first.is_some_and(|first| self.rosters[&first].is_takeover)
        };
        let deposes = |own: Link, rival: Link| {
            let roster = &self.rosters[&own];
            match (is_takeover(own), is_takeover(rival)) {
                (false, false) => roster.admin() != before.admin(),
                (true, true) => Some(roster.admin()) != before.deputy,
                (true, false) => !roster.members.contains_key(&before.admin()),
                (false, true) => self.lineage(own).take_while(|link| *link != base).any(|link| {
                    let roster = &self.rosters[&link];
                    roster.deputy != before.deputy || roster.admin() != before.admin()
                }),
            }
        };
        deposes(one, other) && deposes(other, one)
    }

    /// A change and those before it, latest first.
    pub(crate) fn lineage(&self, head: Link) -> impl Iterator<Item = Link> {
        std::iter::successors(Some(head), |link| self.rosters[link].parent)
    }
}
