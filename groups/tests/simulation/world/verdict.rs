//! What must hold once the network has healed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use keryx_groups::{GroupState, Role, Tally};
use keryx_identity::Did;
use keryx_messaging::MessageId;

use super::World;
use crate::{agent::Agent, model::Roster, wire::Body};

/// Twice the slowest timer that asks a member anything.
const QUIET: Duration = Duration::from_hours(12);

impl World {
    /// Checks that the members agree with each other and with the model, and have fallen silent.
    pub(crate) fn judge(&mut self) {
        let members = self.members();
        let Some(first) = members.first() else { return };
        let roster = self.roster(*first).unwrap().clone();
        self.check_membership(&members, &roster);
        let stranded = self.check_delivery(&members, &roster);
        self.check_flags(&members, &roster);
        self.check_votes(&members, &roster, &stranded);

        let since = self.now;
        self.run_for(QUIET);
        let agrees = |at: &&usize| !stranded.iter().any(|id| self.agents[**at].disk.entries.contains_key(id));
        let agreeing: Vec<_> = members.iter().filter(agrees).map(|at| self.did(*at)).collect();
        for ((from, to), time) in &self.last_sent {
            let is_needless = *time > since && agreeing.contains(from) && agreeing.contains(to);
            assert!(
                !is_needless,
                "traffic goes on from {:?} to {:?}",
                self.index_of(*from),
                self.index_of(*to)
            );
        }
    }

    /// Whether the members have come to the one kind of fork that is not mended.
    pub(super) fn is_split(&self) -> bool {
        let heads: BTreeSet<_> = self.members().iter().filter_map(|at| self.agents[*at].head()).collect();
        heads.iter().any(|one| heads.iter().any(|other| one < other && self.model.is_split(*one, *other)))
    }

    /// Those that take themselves for members.
    fn members(&self) -> Vec<usize> {
        (0..self.agents.len())
            .filter(|at| self.is_active(*at) && !self.is_out_of_touch(*at) && !self.waits_in_vain(*at))
            .collect()
    }

    /// Whether it has accepted an invitation whose change was lost to a fork or a restore.
    fn waits_in_vain(&self, at: usize) -> bool {
        let lists_it = |other: usize| {
            let listed = |did: &Did| self.index_of(*did) == Some(at);
            self.is_active(other)
                && self.roster(other).is_some_and(|roster| roster.members.keys().any(listed))
        };
        let heads: Vec<_> = self.agents.iter().filter_map(Agent::head).collect();
        let is_lost = |link| !heads.iter().any(|head| self.model.lineage(*head).any(|same| same == link));
        let latest = self
            .model
            .rosters
            .iter()
            .rfind(|(_, roster)| roster.members.keys().any(|did| self.index_of(*did) == Some(at)));
        self.info(at).state == GroupState::Joining
            && !(0..self.agents.len()).any(lists_it)
            && latest.is_some_and(|(link, _)| is_lost(*link))
    }

    fn is_active(&self, at: usize) -> bool {
        !self.agents[at].is_gone && self.agents[at].state(self.group).is_some_and(GroupState::is_active)
    }

    /// Whether all the members that it knows have gone, and no other knows it. No rule helps.
    fn is_out_of_touch(&self, at: usize) -> bool {
        let mut others = (0..self.agents.len()).filter(|other| *other != at && self.is_active(*other));
        self.info(at).admin != self.did(at)
            && self.knows_nobody(at)
            && others.all(|other| !self.knows(other, at))
    }

    pub(super) fn knows_nobody(&self, at: usize) -> bool {
        let mut others = (0..self.agents.len()).filter(|other| *other != at && self.is_active(*other));
        self.is_active(at) && others.all(|other| !self.knows(at, other))
    }

    fn knows(&self, at: usize, other: usize) -> bool {
        let info = self.info(at);
        info.members.iter().chain([&info.admin]).any(|did| self.index_of(*did) == Some(other))
    }

    fn check_membership(&self, members: &[usize], roster: &Roster) {
        let expected: BTreeMap<_, _> =
            roster.members.iter().map(|(did, member)| (*did, (member.role, member.has_joined))).collect();
        for at in members {
            let info = self.info(*at);
            let listed: BTreeMap<_, (Role, bool)> = info
                .roster
                .iter()
                .map(|one| (one.did, (one.role, one.state == GroupState::Member)))
                .collect();
            assert_eq!(self.agents[*at].head(), self.agents[members[0]].head(), "membership differs at {at}");
            assert_eq!(listed, expected, "membership differs at {at}");
            assert_eq!(
                (info.admin, info.deputy),
                (roster.admin(), roster.deputy),
                "membership differs at {at}"
            );
            assert_eq!((&info.name, info.shares_history), (&roster.name, roster.shares_history));
            assert!(
                info.state == GroupState::Member && info.waiting.is_empty(),
                "{at} still waits: {info:?}"
            );
        }
        for (at, agent) in self.agents.iter().enumerate().filter(|(_, agent)| !agent.is_gone) {
            let has_joined = roster.members.get(&agent.did()).is_some_and(|member| member.has_joined);
            assert_eq!(has_joined, members.contains(&at), "membership differs: {at} is wrong about itself");
        }
    }

    /// What any member has, all have that may read it. Returns the entries of which that is not promised:
    /// those that nobody else had taken when their author lost the right to write.
    fn check_delivery(&self, members: &[usize], roster: &Roster) -> BTreeSet<MessageId> {
        let mut stranded = BTreeSet::new();
        for (id, entry) in &self.model.entries {
            let readers = members.iter().filter(|at| roster.may_read(self.did(**at), entry));
            let holders: Vec<_> =
                readers.clone().filter(|at| self.agents[**at].disk.entries.contains_key(id)).collect();
            let is_off_branch =
                !self.model.lineage(self.agents[members[0]].head().unwrap()).any(|link| link == entry.change);
            let is_suspect = |at: &&usize| {
                self.did(**at) == entry.signer() || (is_off_branch && self.has_held_office(**at))
            };
            if !roster.may_write(entry.signer()) && holders.iter().all(is_suspect) {
                stranded.insert(*id);
                continue;
            }
            for at in readers.filter(|_| !holders.is_empty()) {
                let disk = &self.agents[*at].disk;
                let is_to_show = match &entry.body {
                    Body::Piece(_) | Body::Ballot(..) => false,
                    // Each piece is an entry, and is checked in its own turn.
                    Body::Message(_, _, pieces) => pieces.iter().all(|(_, id)| disk.entries.contains_key(id)),
                    Body::Vote(_) | Body::Close(..) => true,
                };
                let has_it = disk.entries.contains_key(id) && (!is_to_show || disk.shown.contains(id));
                assert!(has_it, "a message is lost: {at} lacks {id}, which {holders:?} have: {entry:?}");
            }
        }
        stranded
    }

    fn check_flags(&self, members: &[usize], roster: &Roster) {
        for at in members {
            let mut slots = BTreeSet::new();
            let entries = self.agents[*at].disk.entries.keys().map(|id| &self.model.entries[id]);
            let guilty: BTreeSet<_> = entries
                .filter(|entry| !slots.insert((entry.signer(), entry.slot)))
                .map(|entry| entry.signer())
                .collect();
            for member in
                self.info(*at).roster.iter().filter(|member| roster.members.contains_key(&member.did))
            {
                let is_liar = self.liar.is_some_and(|liar| self.did(liar) == member.did);
                assert!(is_liar || !member.equivocated, "an honest member is flagged at {at}");
                assert_eq!(member.equivocated, guilty.contains(&member.did), "a liar is not flagged at {at}");
            }
        }
    }

    fn check_votes(&self, members: &[usize], roster: &Roster, stranded: &BTreeSet<MessageId>) {
        let is_vote = |id: &MessageId| matches!(self.model.entries[id].body, Body::Vote(_));
        for id in self.model.entries.keys().filter(|id| is_vote(id) && !stranded.contains(id)) {
            let mut tallies = Vec::new();
            for agent in members.iter().map(|at| &self.agents[*at]) {
                let has_more = stranded.iter().any(|id| agent.disk.entries.contains_key(id));
                if has_more
                    || !agent.disk.shown.contains(id)
                    || !roster.may_read(agent.did(), &self.model.entries[id])
                {
                    continue;
                }
                let tally = keryx_groups::vote(&agent.disk.rows, agent.did(), self.group, *id).unwrap();
                if let Some(export) =
                    keryx_groups::export_vote(&agent.disk.rows, agent.did(), self.group, *id).unwrap()
                {
                    let mut verified = keryx_groups::verify_vote(&export).unwrap();
                    verified.uncounted.clone_from(&tally.uncounted);
                    assert_eq!(verified, tally, "the export differs from the tally");
                }
                tallies.push(tally);
            }
            assert!(tallies.iter().all(|tally| *tally == tallies[0]), "the tally differs: {tallies:#?}");
            tallies.first().inspect(|tally| self.check_count(tally));
        }
    }

    fn check_count(&self, tally: &Tally) {
        let mut weights: BTreeMap<_, _> = tally.options.iter().map(|option| (option.clone(), 0)).collect();
        for ballot in &tally.ballots {
            let cast = self.model.cast.get(&(tally.vote, ballot.voter));
            assert!(cast.is_some_and(|cast| cast.contains(&ballot.option)), "a ballot was never cast");
            *weights.get_mut(&ballot.option).unwrap() += tally.voters[&ballot.voter];
        }
        let is_decided = tally.closed && weights.values().sum::<u64>() >= tally.quorum;
        let leads = |option: &&String| {
            weights.iter().all(|(other, weight)| other == *option || *weight < weights[*option])
        };
        let winner = weights.keys().find(leads).filter(|_| is_decided);
        assert_eq!((&tally.tally, tally.winner.as_ref()), (&weights, winner), "the count is wrong");
    }

    pub(super) fn has_held_office(&self, at: usize) -> bool {
        let agent = &self.agents[at];
        self.model.rosters.values().any(|roster| roster.is_in_office(self.listed_as(agent, roster)))
    }
}
