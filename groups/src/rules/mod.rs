//! One step in the life of one member of one group.

mod admin;
mod chain;
mod compare;
mod forks;
mod joins;
mod keys;
mod log;
mod membership;
mod prune;
mod revocations;
mod sealed;
mod send;
mod show;
mod votes;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use keryx_identity::{Did, Timestamp, cbor};
use keryx_messaging::{Code, GroupId, MessageId, Path, Result, store::Txn};
use rand::{RngExt, SeedableRng, rngs::StdRng};

pub use self::membership::create;
use crate::{
    change::{Link, Step},
    interface::{Arrived, Command, Local, Outcome},
    packet::{Packet, Part, VERSION},
    roster::Roster,
    secrets::Secrets,
    state::GroupState,
    tables::{self, GROUPS, Group, OwnCopy, ROSTERS},
};

/// Takes in packets, carries out commands, and does what is due.
///
/// It fails only if the database does. Then neither the transaction nor the secrets may be kept.
pub fn step(
    txn: &mut Txn<'_>,
    local: &Local<'_>,
    group: GroupId,
    secrets: &mut Secrets,
    packets: Vec<Arrived>,
    commands: Vec<Command>,
) -> Result<Outcome> {
    let copy = (local.key.did(), group);
    let mut parts = Vec::new();
    for Arrived { from, path, packet } in packets.into_iter().filter(|packet| packet.from != copy.0) {
        let packet = cbor::from_slice::<Packet>(&packet).ok().filter(|packet| packet.version == VERSION);
        for bytes in packet.into_iter().flat_map(|packet| packet.parts) {
            parts.extend(cbor::from_slice::<Part>(&bytes).ok().map(|part| (from, path, part)));
        }
    }
    let stored = match GROUPS.get(txn, &copy)? {
        Some(stored) => Some(stored),
        None => membership::first_invitation(txn, local, &parts)?,
    };
    let Some(stored) = stored else {
        secrets.erase();
        let answers = commands.iter().map(|_| Err(tables::no_group(group))).collect();
        return Ok(Outcome { answers, ..Outcome::default() });
    };
    let mut member = Rules::new(txn, local, copy, stored, secrets)?;
    // Before anything is shown, since the caller reads a shown file's pieces after the step.
    member.prune()?;
    for (from, path, part) in parts {
        member.receive(from, path, part)?;
    }
    member.settle()?;
    for command in commands {
        match member.obey(command) {
            Err(error) if error.code() == Code::Internal => return Err(error),
            answer => member.outcome.answers.push(answer),
        }
    }
    member.finish()
}

/// One member's state for the length of a step. A command checks all that can fail before it changes any.
struct Rules<'a, 'b> {
    txn: &'a mut Txn<'b>,
    local: &'a Local<'a>,
    secrets: &'a mut Secrets,
    random: StdRng,
    me: Did,
    copy: OwnCopy,
    group: Group,
    /// That of the head.
    roster: Option<Rc<Roster>>,
    rosters: HashMap<Link, Rc<Roster>>,
    /// The encoded parts for each recipient.
    outbox: BTreeMap<Did, Vec<send::Queued>>,
    outcome: Outcome,
    /// Whether a change or its MLS messages have come that [`Rules::settle`] has not acted on.
    is_unsettled: bool,
    /// Whether the log has gained an entry since the held ones were looked at.
    has_grown: bool,
    /// Whether it has gained a piece of a file.
    has_new_piece: bool,
    /// The votes that have gained a ballot.
    voted_on: BTreeSet<MessageId>,
    /// How many of each agent's requests have been looked at.
    requests: HashMap<Did, u32>,
    /// The same for its revocations.
    notices: HashMap<Did, usize>,
    /// Whether this member has become the admin, and has not acted on that.
    is_new_admin: bool,
    is_forgotten: bool,
}

impl<'a, 'b> Rules<'a, 'b> {
    fn new(
        txn: &'a mut Txn<'b>,
        local: &'a Local<'a>,
        copy: OwnCopy,
        group: Group,
        secrets: &'a mut Secrets,
    ) -> Result<Self> {
        Ok(Self {
            roster: group.roster(txn, copy)?.map(Rc::new),
            txn,
            local,
            secrets,
            random: StdRng::from_seed((local.random)()),
            me: copy.0,
            copy,
            group,
            rosters: HashMap::new(),
            outbox: BTreeMap::new(),
            outcome: Outcome::default(),
            is_unsettled: false,
            has_grown: false,
            has_new_piece: false,
            voted_on: BTreeSet::new(),
            requests: HashMap::new(),
            notices: HashMap::new(),
            is_new_admin: false,
            is_forgotten: false,
        })
    }

    fn receive(&mut self, from: Did, path: Path, part: Part) -> Result<()> {
        if !matches!(part, Part::Update(_)) {
            self.settle()?;
        }
        match part {
            Part::Invitation(name, since) => self.take_invitation(from, name, since),
            Part::Leave(farewell) => self.take_farewell(from, farewell),
            Part::Join(join) => self.take_join(from, join)?,
            Part::Status(status) => self.take_status(from, &status)?,
            Part::Sealed(epoch, frame) => self.take_sealed(from, path, epoch, frame)?,
            Part::Revocation(notice) => self.take_revocation(from, notice),
            Part::Update(update) => self.take_update(from, update)?,
        }
        Ok(())
    }

    /// Acts on a run of changes as a whole: a newcomer is on the roster only after the last of them.
    fn settle(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_unsettled) {
            self.choose_head()?;
            self.update_state()?;
            self.catch_up()?;
            self.unpark()?;
            self.repeat_lost_removals()?;
        }
        Ok(())
    }

    fn obey(&mut self, command: Command) -> Result<Vec<MessageId>> {
        match command {
            Command::Resume => self.resume()?,
            Command::Join => self.join()?,
            Command::Leave => self.leave()?,
            Command::Edit(edits) => self.edit(edits)?,
            Command::TakeOver => self.take_over()?,
            Command::Rekey => self.rekey(),
            Command::Post(posts) => return self.post(posts),
            Command::OpenVote(vote) => return self.open_vote(vote).map(|id| vec![id]),
            Command::Cast(vote, option) => self.cast(vote, &option)?,
            Command::Erase(ids) => self.erase(ids)?,
            Command::Revoked { member, pass_on } => self.shut_out(member, pass_on),
        }
        Ok(Vec::new())
    }

    fn resume(&mut self) -> Result<()> {
        self.is_unsettled = true;
        self.settle()?;
        self.group.keys.asked = None;
        self.note_news();
        Ok(())
    }

    fn finish(mut self) -> Result<Outcome> {
        if self.group.state.is_active() {
            self.release_held()?;
            self.complete_files()?;
            self.seek_keys()?;
            self.administer()?;
            self.close_votes()?;
            self.push()?;
            self.compare_if_due()?;
        } else {
            self.secrets.erase();
            self.finish_leaving()?;
            self.is_forgotten |= self.forgotten_at() <= self.local.now;
        }
        if self.is_forgotten {
            self.outcome.shown.retain(|shown| shown.pieces.is_empty());
            tables::forget(self.txn, self.copy)?;
        } else {
            GROUPS.put(self.txn, &self.copy, &self.group);
            self.outcome.wake = Some(self.next_wake());
        }
        self.pack();
        Ok(self.outcome)
    }

    fn next_wake(&self) -> Timestamp {
        let group = &self.group;
        let now = self.local.now;
        let next_request = group.keys.asked.map(|(_, again)| again);
        if !group.state.is_active() {
            return next_request.into_iter().fold(self.forgotten_at(), Timestamp::min);
        }
        let timers = [
            group.comparing.next_round,
            group.log.held.map(|(_, until)| until),
            group.commit_at.filter(|at| *at > now),
            next_request,
            self.next_closing(),
            self.has_more_to_push().then_some(now),
        ];
        timers.into_iter().flatten().fold(self.next_pruning(), Timestamp::min)
    }

    fn roster_at(&mut self, link: Link) -> Result<Option<Rc<Roster>>> {
        if let Some(roster) = self.roster.iter().chain(self.rosters.get(&link)).find(|one| one.at == link) {
            return Ok(Some(roster.clone()));
        }
        let roster = ROSTERS.get(self.txn, &(self.copy, link))?.map(Rc::new);
        self.rosters.extend(roster.clone().map(|roster| (link, roster)));
        Ok(roster)
    }

    /// The roster, for a command that only a member can give.
    fn as_member(&self) -> Result<Rc<Roster>> {
        match (self.group.state, &self.roster) {
            (GroupState::Member, Some(roster)) => Ok(roster.clone()),
            (GroupState::Invited, _) => {
                Err(Code::Refused.because("the agent has not joined the group; use `keryx group join`"))
            }
            (GroupState::Left, _) => Err(Code::Refused.because("the agent has left the group")),
            (GroupState::Removed, _) => Err(Code::Refused.because("the agent was removed from the group")),
            _ => Err(Code::Unreachable.because("the group's admin has not let the agent in yet")),
        }
    }

    /// The other members that have joined, and are not on their way out.
    fn peers(&self) -> Vec<Did> {
        let members = self.roster.iter().flat_map(|roster| roster.members.keys());
        members.copied().filter(|did| self.is_peer(*did)).collect()
    }

    fn is_peer(&self, did: Did) -> bool {
        let member = self.roster.as_ref().and_then(|roster| roster.members.get(&did));
        did != self.me
            && member.is_some_and(|member| member.has_joined && !self.group.is_leaving(did, member.since))
            && !self.group.requested.contains(&Step::Remove(did))
            && !self.group.revoked.contains(&did)
    }

    fn is_on_roster(&self, did: Did) -> bool {
        self.roster.as_ref().is_some_and(|roster| roster.members.contains_key(&did))
    }

    fn seed(&mut self) -> [u8; 32] {
        self.random.random()
    }
}
