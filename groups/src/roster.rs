//! Who is in a group after a change, and which changes are valid.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use keryx_identity::{Blob, Did, Hash, Presentation, Signed, Timestamp};
use keryx_messaging::{Code, Error, Result};
use minicbor::{Decode, Encode};

use crate::{
    change::{Change, Link, Step},
    role::Role,
};

/// An author sends a copy to each member, and a removal seals a secret to each.
pub const MAX_MEMBERS: usize = 256;
/// Every member keeps every change, and a newcomer checks them all.
const MAX_CHANGES: u64 = 10_000;
const MAX_NAME_BYTES: usize = 128;

#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub(crate) struct Roster {
    #[n(0)]
    pub(crate) at: Link,
    #[n(1)]
    pub(crate) time: Timestamp,
    #[n(2)]
    pub(crate) name: String,
    #[n(3)]
    pub(crate) shares_history: bool,
    #[n(4)]
    pub(crate) admin: Did,
    #[n(5)]
    pub(crate) deputy: Option<Did>,
    #[n(6)]
    pub(crate) members: BTreeMap<Did, Member>,
    /// The last change with new keys.
    #[n(7)]
    pub(crate) epoch: Link,
    /// The one before that, unless MLS was restarted.
    #[n(8)]
    pub(crate) previous_epoch: Option<Link>,
    /// How often the admin, or its key, has changed.
    #[n(9)]
    pub(crate) term: u64,
    /// The number of the first change that this admin's changes may have as a parent.
    #[n(10)]
    pub(crate) term_start: u64,
    /// How often an admin or a deputy has ceased to be one.
    #[n(11)]
    pub(crate) dismissals: u64,
    /// The earlier keys of members that have changed theirs here. An owner can revoke a member by any of them.
    #[n(12)]
    #[cbor(default)]
    pub(crate) earlier: BTreeMap<Did, Vec<Did>>,
}

#[derive(Debug, Clone, Copy, Encode, Decode)]
pub(crate) struct Member {
    #[n(0)]
    pub(crate) role: Role,
    /// The number of the change that added it.
    #[n(1)]
    pub(crate) since: u64,
    /// That change's time, unless it may read what came before.
    #[n(2)]
    reads_from: Option<Timestamp>,
    /// Whether it has accepted.
    #[n(3)]
    pub(crate) has_joined: bool,
    #[n(4)]
    pub(crate) leaf: Option<Leaf>,
}

/// A member's place in MLS.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Leaf {
    /// The number of the change that made it.
    #[n(0)]
    pub(crate) number: u64,
    /// The hash of its key package. The one who restarts MLS has none.
    #[n(1)]
    pub(crate) package: Option<Hash>,
}

impl Member {
    /// Whether it may read an entry that was written at this time, under the change with this number.
    pub(crate) fn may_read(&self, change: u64, time: Timestamp) -> bool {
        // On one chain the number is enough. The time covers an entry under a change that lost a fork.
        self.reads_from.is_none_or(|from| change >= self.since && time >= from)
    }

    pub(crate) fn may_write(&self) -> bool {
        self.role != Role::Reader
    }
}

impl Roster {
    /// The roster after a change. `parent` is the one before it.
    pub(crate) fn after(parent: Option<&Self>, change: &Signed<Change>) -> Result<Self> {
        let at = Link::of(change);
        let signer = change.signer();
        let mut roster = match parent {
            Some(parent) => parent.next(signer, change.time, &change.steps)?,
            None => Self::first(at, signer, change.time).next(signer, change.time, &change.steps)?,
        };
        roster.at = at;
        let Some(keys) = &change.keys else {
            return match parent {
                Some(parent) if parent.keyed() == roster.keyed() => Ok(roster),
                _ => Err(invalid("a change that starts a group or takes a member out needs new keys")),
            };
        };
        roster.previous_epoch = (!keys.is_restart).then_some(roster.epoch);
        roster.epoch = at;
        if keys.is_restart {
            roster.members.values_mut().for_each(|member| member.leaf = None);
            roster.member(signer)?.leaf = Some(Leaf { number: at.number, package: None });
        }
        for (did, package) in &keys.welcomed {
            let member = roster.member(*did)?;
            member.leaf = Some(Leaf { number: at.number, package: Some(*package) });
            member.has_joined = true;
        }
        check_name(&roster.name)?;
        Ok(roster)
    }

    /// What these steps would make of it, but for the new change's hash and keys.
    pub(crate) fn next(&self, signer: Did, time: Timestamp, steps: &[Step]) -> Result<Self> {
        let acts_for_admin = match steps.first() {
            Some(Step::TakeOver) => self.deputy == Some(signer),
            Some(Step::Replace(heir, lineage)) if *heir == signer => {
                self.replaced_by(signer, lineage) == Some(self.admin)
            }
            _ => false,
        };
        if !acts_for_admin {
            self.ensure_admin(signer)?;
        }
        // Members can still be taken out, so that one cannot stay by using the changes up.
        let is_removal = !steps.is_empty() && steps.iter().all(|step| matches!(step, Step::Remove(_)));
        if self.at.number >= MAX_CHANGES && !is_removal {
            return Err(Code::TooLarge
                .because(format_args!("a group can be changed {MAX_CHANGES} times; make a new one")));
        }
        let mut next = Self { time, ..self.clone() };
        next.at.number += 1;
        steps.iter().try_for_each(|step| next.apply(signer, step))?;
        Ok(next)
    }

    /// The member whose key `heir` has replaced, if the notices show that.
    pub(crate) fn replaced_by(&self, heir: Did, lineage: &[Blob]) -> Option<Did> {
        earlier_keys(heir, lineage).into_iter().find(|did| self.members.contains_key(did))
    }

    pub(crate) fn ensure_admin(&self, did: Did) -> Result<()> {
        if did == self.admin {
            return Ok(());
        }
        Err(Code::Refused.because(format_args!("only the group's admin, {}, can change it", self.admin)))
    }

    /// Those who close a vote if its author does not.
    pub(crate) fn closers(&self) -> Vec<Did> {
        [self.admin].into_iter().chain(self.deputy).collect()
    }

    /// Those who have the key of its epoch.
    pub(crate) fn keyed(&self) -> BTreeSet<Did> {
        self.members.iter().filter(|(_, member)| member.leaf.is_some()).map(|(did, _)| *did).collect()
    }

    pub(crate) fn may_write(&self, did: Did) -> bool {
        self.members.get(&did).is_some_and(Member::may_write)
    }

    fn first(at: Link, admin: Did, time: Timestamp) -> Self {
        let member = Member { role: Role::Admin, since: 0, reads_from: None, has_joined: true, leaf: None };
        Self {
            at,
            time,
            name: String::new(),
            shares_history: false,
            admin,
            deputy: None,
            members: [(admin, member)].into(),
            epoch: at,
            previous_epoch: None,
            term: 0,
            term_start: 0,
            dismissals: 0,
            earlier: BTreeMap::new(),
        }
    }

    fn apply(&mut self, signer: Did, step: &Step) -> Result<()> {
        match *step {
            Step::Name(ref name) => self.name = check_name(name)?.into(),
            Step::ShareHistory(is_shared) => self.shares_history = is_shared,
            Step::Add(_, Role::Admin) | Step::SetRole(_, Role::Admin) => {
                return Err(invalid("a group has one admin; use `keryx group hand-over`"));
            }
            Step::Add(did, role) => {
                self.ensure_absent(did)?;
                if self.members.len() >= MAX_MEMBERS {
                    return Err(Code::TooLarge.because(format_args!(
                        "a group has at most {MAX_MEMBERS} members; a topic can have more subscribers"
                    )));
                }
                let reads_from = (!self.shares_history).then_some(self.time);
                let since = self.at.number;
                self.members.insert(did, Member { role, since, reads_from, has_joined: false, leaf: None });
            }
            Step::Remove(did) | Step::SetRole(did, _) | Step::SetDeputy(Some(did)) | Step::HandOver(did)
                if did == self.admin =>
            {
                return Err(invalid(format_args!("{did} is the admin; hand the group over first")));
            }
            Step::Remove(did) => {
                self.member(did)?;
                self.members.remove(&did);
                self.earlier.remove(&did);
                self.dismiss_if_deputy(did);
            }
            Step::SetRole(did, role) => self.member(did)?.role = role,
            Step::SetDeputy(deputy) => {
                deputy.map(|did| self.ensure_joined(did)).transpose()?;
                if let Some(former) = self.deputy
                    && deputy != Some(former)
                {
                    self.dismiss_if_deputy(former);
                }
                self.deputy = deputy;
            }
            Step::HandOver(did) => self.appoint(did, self.at.number)?,
            Step::TakeOver if self.deputy == Some(signer) => self.appoint(signer, self.at.number - 1)?,
            Step::TakeOver => return Err(Code::Refused.because("only the deputy can take the group over")),
            Step::Replace(heir, ref lineage) => self.replace(heir, lineage)?,
        }
        Ok(())
    }

    fn replace(&mut self, heir: Did, lineage: &[Blob]) -> Result<()> {
        self.ensure_absent(heir)?;
        let old =
            self.replaced_by(heir, lineage).ok_or_else(|| invalid("the key has replaced no member's"))?;
        let member = *self.member(old)?;
        self.members.remove(&old);
        self.members.insert(heir, Member { leaf: None, ..member });
        let mut earlier = self.earlier.remove(&old).unwrap_or_default();
        earlier.extend(earlier_keys(heir, lineage));
        // The oldest stay, so that a thief cannot push out the key that the owner knows.
        let mut seen = BTreeSet::new();
        earlier.retain(|key| seen.insert(*key));
        earlier.truncate(Presentation::MAX_LINEAGE);
        self.earlier.insert(heir, earlier);
        // The old key is out of office, so whoever has it loses any fork.
        if self.admin == old {
            self.admin = heir;
            self.term += 1;
        }
        if self.deputy == Some(old) {
            self.deputy = Some(heir);
            self.dismissals += 1;
        }
        Ok(())
    }

    fn appoint(&mut self, did: Did, term_start: u64) -> Result<()> {
        self.ensure_joined(did)?;
        self.member(self.admin)?.role = Role::Member;
        self.member(did)?.role = Role::Admin;
        self.dismiss_if_deputy(did);
        self.admin = did;
        self.term += 1;
        self.term_start = term_start;
        self.dismissals += 1;
        Ok(())
    }

    fn dismiss_if_deputy(&mut self, did: Did) {
        if self.deputy == Some(did) {
            self.deputy = None;
            self.dismissals += 1;
        }
    }

    fn member(&mut self, did: Did) -> Result<&mut Member> {
        self.members
            .get_mut(&did)
            .ok_or_else(|| Code::NotFound.because(format_args!("{did} is not in the group")))
    }

    fn ensure_joined(&mut self, did: Did) -> Result<()> {
        if self.member(did)?.has_joined {
            return Ok(());
        }
        Err(invalid(format_args!("{did} has not joined the group yet")))
    }

    fn ensure_absent(&self, did: Did) -> Result<()> {
        if self.members.contains_key(&did) {
            return Err(invalid(format_args!("{did} is in the group already")));
        }
        Ok(())
    }
}

/// The keys that `heir` has replaced, newest first. There are none if a notice does not hold.
pub(crate) fn earlier_keys(heir: Did, lineage: &[Blob]) -> Vec<Did> {
    let shown = Presentation { lineage: lineage.to_vec(), ..Presentation::default() };
    shown.ancestors(heir).unwrap_or_default().iter().map(|notice| notice.subject).collect()
}

pub(crate) fn check_name(name: &str) -> Result<&str> {
    let is_plain = name.trim() == name && !name.contains(char::is_control);
    if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(name);
    }
    Err(invalid(format_args!("a group's name is one line of 1 to {MAX_NAME_BYTES} bytes")))
}

fn invalid(cause: impl fmt::Display) -> Error {
    Code::InvalidInput.because(cause)
}
