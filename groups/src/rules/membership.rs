//! How this agent comes into a group, and goes.

use keryx_identity::{Blob, Did, Hash, Signed};
use keryx_messaging::{Code, GroupId, Path, Result, inbox, store::Txn};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{Rules, keys::failed};
use crate::{
    change::{Change, Link, NewKeys, Step},
    interface::Local,
    mls::Mls,
    packet::{Farewell, Part},
    roster::{Roster, check_name},
    secrets::Secrets,
    state::GroupState,
    tables::{self, CHANGES, GROUPS, Group, Invitation, KeySearch, Leaver},
};

/// The groups of one agent. Each has timers, and a log of its own.
const MAX_GROUPS: usize = 256;
/// Invitations that wait for an answer. A newer one takes the place of the oldest.
const MAX_INVITATIONS: usize = 64;
/// One has about 140. It is kept in the group's row, which every step reads.
const MAX_FAREWELL_BYTES: usize = 256;

/// Makes a group whose only member and admin is this agent.
pub fn create(
    txn: &mut Txn<'_>,
    local: &Local<'_>,
    name: &str,
    shares_history: bool,
) -> Result<(GroupId, Secrets)> {
    let me = local.key.did();
    check_name(name)?;
    ensure_room(txn, me)?;
    let mut random = StdRng::from_seed((local.random)());
    let mls = Mls::start(me, random.random()).ok_or_else(failed)?;
    let committed = mls.commit(&[], &[], random.random()).ok_or_else(failed)?;
    let keys = NewKeys {
        is_restart: true,
        commit: Hash::of(&committed.commit),
        welcome: None,
        welcomed: Vec::new(),
    };
    let steps = vec![Step::Name(name.into()), Step::ShareHistory(shares_history)];
    let change = Signed::new(local.key, Change { parent: None, time: local.now, steps, keys: Some(keys) });
    let id = GroupId::from_bytes(change.hash().short());

    let mut secrets = Secrets::default();
    secrets.enter(Link::of(&change), committed.entered);
    let invitation = Invitation { from: me, name: name.into(), since: 0, at: local.now };
    let mut rules =
        Rules::new(txn, local, (me, id), Group::new(GroupState::Member, invitation), &mut secrets)?;
    rules.store_change(&change, Roster::after(None, &change)?)?;
    rules.finish()?;
    Ok((id, secrets))
}

/// The row for a group that the agent has never heard of, if these parts invite it.
pub(super) fn first_invitation(
    txn: &mut Txn<'_>,
    local: &Local<'_>,
    parts: &[(Did, Path, Part)],
) -> Result<Option<Group>> {
    let invitation = parts.iter().find_map(|(from, _, part)| match part {
        Part::Invitation(name, since) if check_name(name).is_ok() => {
            Some(Invitation { from: *from, name: name.clone(), since: *since, at: local.now })
        }
        _ => None,
    });
    let Some(invitation) = invitation else { return Ok(None) };
    let mut waiting = GROUPS.list(txn, &local.key.did(), &(), usize::MAX)?;
    waiting.retain(|(_, group)| group.state == GroupState::Invited);
    if waiting.len() >= MAX_INVITATIONS
        && let Some((oldest, _)) = waiting.iter().min_by_key(|(_, group)| group.invitation.at)
    {
        tables::forget(txn, *oldest)?;
    }
    Ok(Some(Group::new(GroupState::Invited, invitation)))
}

fn ensure_room(txn: &Txn<'_>, agent: Did) -> Result<()> {
    let groups = GROUPS.list(txn, &agent, &(), usize::MAX)?;
    if groups.iter().filter(|(_, group)| group.state != GroupState::Invited).count() < MAX_GROUPS {
        return Ok(());
    }
    Err(Code::TooLarge.because(format_args!(
        "an agent has at most {MAX_GROUPS} groups; `keryx group leave` forgets one that it is no longer in"
    )))
}

impl Rules<'_, '_> {
    pub(super) fn take_invitation(&mut self, from: Did, name: String, since: u64) {
        // Only the group's own changes can say that a former member was added again, or that a stranger has
        // taken the place of the admin whose invitation is being accepted.
        let is_other_stranger = from != self.group.invitation.from && !(self.local.is_contact)(from);
        if self.roster.is_some() || (self.group.state == GroupState::Joining && is_other_stranger) {
            if self.may_answer(from) {
                self.send_status(from, 0);
            }
            return;
        }
        if check_name(&name).is_ok() {
            self.be_invited(Invitation { from, name, since, at: self.local.now });
        }
    }

    /// One that was accepted is remembered: the admin may yet act on that, after a restore or a new invitation.
    pub(super) fn withdraw_invitation(&mut self) {
        match self.group.state {
            GroupState::Invited => self.is_forgotten = true,
            GroupState::Joining => {
                self.group.state = GroupState::Removed;
                self.group.invitation.at = self.local.now;
            }
            _ => {}
        }
    }

    pub(super) fn take_farewell(&mut self, from: Did, bytes: Blob) {
        let Some(roster) = self.roster.clone() else { return };
        if bytes.len() > MAX_FAREWELL_BYTES || !self.is_on_roster(from) {
            return;
        }
        let Ok(farewell) = Signed::<Farewell>::from_trusted(bytes.clone()) else { return };
        let did = farewell.signer();
        let since = farewell.since;
        let is_new = farewell.group == self.copy.1
            && did != self.me
            && roster.members.get(&did).is_some_and(|member| member.since == since)
            && !self.group.is_leaving(did, since);
        if is_new && self.may_answer(from) && Signed::<Farewell>::verify(bytes.clone()).is_ok() {
            self.group.leaving.push(Leaver { did, since, farewell: bytes });
            if self.is_peer(roster.admin) {
                self.ask_soon(roster.admin);
            }
        }
    }

    /// The admin may have missed one, or lost it in a restore, and the member that left may be gone for good.
    pub(super) fn pass_on_farewells(&mut self, to: Did) {
        if self.roster.as_ref().is_some_and(|roster| roster.admin == to) {
            for leaver in self.group.leaving.clone() {
                self.send(to, &Part::Leave(leaver.farewell));
            }
        }
    }

    fn farewell(&self) -> Part {
        let farewell = Farewell { group: self.copy.1, since: self.group.invitation.since };
        Part::Leave(Signed::new(self.local.key, farewell).bytes().clone())
    }

    pub(super) fn join(&mut self) -> Result<()> {
        if self.group.state != GroupState::Invited {
            return if self.group.state.is_active() { Ok(()) } else { self.as_member().map(drop) };
        }
        ensure_room(self.txn, self.me)?;
        self.group.state = GroupState::Joining;
        self.group.keys = KeySearch::default();
        Ok(())
    }

    pub(super) fn leave(&mut self) -> Result<()> {
        if matches!(self.group.state, GroupState::Left | GroupState::Removed) {
            self.is_forgotten = true;
            return Ok(());
        }
        let farewell = self.farewell();
        match self.roster.clone() {
            Some(roster) if roster.admin == self.me => {
                if !self.peers().is_empty() {
                    return Err(Code::InvalidInput.because(
                        "the admin cannot leave; hand the group over with `keryx group hand-over`, or remove the others",
                    ));
                }
                let others = roster.members.keys().filter(|did| **did != self.me);
                self.group.requested = others.copied().map(Step::Remove).collect();
                self.administer()?;
                self.group.requested.clear();
            }
            Some(roster) => {
                // What it has written goes before it does.
                while self.has_more_to_push() {
                    self.push()?;
                }
                self.peers().into_iter().for_each(|peer| self.send(peer, &farewell));
                self.group.keys = KeySearch::default();
                self.turn_to_ask(roster.admin);
            }
            None => {
                self.send(self.group.invitation.from, &farewell);
                self.is_forgotten = true;
            }
        }
        self.group.state = GroupState::Left;
        self.group.invitation.at = self.local.now;
        self.let_members_in()
    }

    /// A member that has left says so again until the admin has taken it out.
    pub(super) fn finish_leaving(&mut self) -> Result<()> {
        if let Some(head) = self.roster.clone()
            && self.group.state == GroupState::Left
            && head.admin == self.me
        {
            // The group was handed to it while its farewell was on the way, and would have no admin.
            let giver = CHANGES.get(self.txn, &(self.copy, head.at))?.map(|change| change.signer);
            let candidates = giver.into_iter().chain(head.deputy).chain(self.peers());
            let heir = candidates.into_iter().find(|did| self.is_peer(*did));
            if let Some(heir) = heir
                && head.next(self.me, self.local.now, &[Step::HandOver(heir)]).is_ok()
            {
                self.change_without_keys(&head, vec![Step::HandOver(heir)])?;
                self.group.keys = KeySearch::default();
            }
        }
        let admin = self.roster.as_ref().map(|head| head.admin);
        let is_waiting = self.group.state == GroupState::Left && self.is_on_roster(self.me);
        let Some(admin) = admin.filter(|admin| is_waiting && *admin != self.me) else {
            self.group.keys = KeySearch::default();
            return Ok(());
        };
        if let Some(turn) = self.turn_to_ask(admin)
            && self.is_worth_asking(admin, turn)
        {
            self.repeat_farewell(admin);
            self.send_status(admin, 0);
        }
        Ok(())
    }

    /// Draws the consequences of the head for this agent.
    pub(super) fn update_state(&mut self) -> Result<()> {
        let Some(roster) = self.roster.clone() else { return Ok(()) };
        let state = self.group.state;
        let since = self.group.invitation.since;
        self.group
            .leaving
            .retain(|leaver| roster.members.get(&leaver.did).is_some_and(|one| one.since == leaver.since));
        self.group.revoked.retain(|did| roster.members.contains_key(did));
        match roster.members.get(&self.me) {
            Some(own) if state.is_active() || (state == GroupState::Removed && own.since == since) => {
                self.group.invitation.since = own.since;
                self.group.state = if own.has_joined { GroupState::Member } else { GroupState::Joining };
            }
            Some(own) if own.since != since => {
                let name = roster.name.clone();
                self.be_invited(Invitation {
                    from: roster.admin,
                    name,
                    since: own.since,
                    at: self.local.now,
                });
            }
            Some(_) => {}
            None if state.is_active() && self.former_key().is_some() => {
                self.group.state = GroupState::Joining
            }
            // The changes that lead up to its invitation are still on their way.
            None if state != GroupState::Member && !self.has_reached_invitation() => {}
            None if state == GroupState::Invited && self.group.log.count == 0 => self.is_forgotten = true,
            None if !matches!(state, GroupState::Left | GroupState::Removed) => {
                self.group.state = GroupState::Removed;
                self.group.invitation.at = self.local.now;
            }
            None => {}
        }
        if std::mem::take(&mut self.is_new_admin) && roster.admin == self.me && self.group.state.is_active() {
            self.repeat_invitations(&roster);
        }
        self.let_members_in()
    }

    /// The earlier key of this agent that the roster still has.
    pub(super) fn former_key(&self) -> Option<Did> {
        if self.is_on_roster(self.me) {
            return None;
        }
        self.roster.as_ref()?.replaced_by(self.me, self.local.lineage)
    }

    /// Tells a member that still writes to this one that it has left.
    pub(super) fn repeat_farewell(&mut self, to: Did) {
        if self.group.state == GroupState::Left && self.is_on_roster(self.me) {
            self.send(to, &self.farewell());
        }
    }

    fn be_invited(&mut self, invitation: Invitation) {
        let is_contact = (self.local.is_contact)(invitation.from);
        let is_joining = self.group.state == GroupState::Joining;
        self.is_forgotten = false;
        self.group.invitation = invitation;
        self.group.keys.asked = None;
        if !is_joining {
            self.group.state = GroupState::Invited;
        }
        if is_contact {
            // With too many groups, it waits like a stranger's.
            let _ = self.join();
        }
    }

    /// Has the inbox take the members' packets as it does those of allowed senders.
    pub(super) fn let_members_in(&mut self) -> Result<()> {
        let members = match &self.roster {
            Some(roster) if self.group.state.is_active() => roster.members.keys().copied().collect(),
            _ => [].into(),
        };
        inbox::set_members(self.txn, self.me, self.copy.1, &members)
    }
}
