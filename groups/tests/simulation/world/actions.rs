//! One seed's run: a random life for the group, and then calm.

use std::time::Duration;

use keryx_groups::{Command, Edit, GroupState, NewVote, Post, Role};
use keryx_identity::Did;
use keryx_messaging::Content;
use rand::{
    RngExt,
    seq::{IndexedRandom, IteratorRandom},
};

use super::{Fault, World};
use crate::{agent::Agent, model::Roster, network::Weather};

const ACTIONS: usize = 120;
/// Several of the slowest timers, one after another.
const HEALING: Duration = Duration::from_hours(48);

impl World {
    /// Returns whether the end was judged, which it is unless the group has [split](World::is_split).
    pub(crate) fn run(seed: u64, fault: Option<Fault>) -> bool {
        let mut world = Self::new(seed, 4 + seed as usize % 3, seed % 4 < 2);
        world.fault = fault;
        world.begin();
        // Here at most one agent is on at a time.
        let takes_turns = world.random.random_bool(0.15);
        for _ in 0..ACTIONS {
            let at = world.random.random_range(0..world.agents.len());
            if takes_turns {
                (0..world.agents.len())
                    .filter(|other| *other != at)
                    .for_each(|other| world.agents[other].is_on = false);
            }
            world.act(at, takes_turns);
            let other = world.random.random_range(0..world.agents.len());
            if !takes_turns && !world.agents[other].is_on && !world.agents[other].is_gone {
                world.start(other);
            }
            let longest =
                *[10, 10, 300, 300, 5_000, 5_000, 100_000, 4_000_000].choose(&mut world.random).unwrap();
            let pause = Duration::from_millis(world.random.random_range(0..longest));
            world.run_for(pause);
            world.check_confirmations(at);
        }
        world.heal();
        let is_whole = !world.is_split();
        if is_whole {
            world.judge();
        }
        is_whole
    }

    fn begin(&mut self) {
        let random = &mut self.random;
        let skew = *[0, 2_000, 120_000, 3 * 3_600_000].choose(random).unwrap();
        for agent in &mut self.agents {
            agent.skew_millis = random.random_range(-skew..=skew);
            agent.trusts = random.random_bool(0.8);
        }
        self.liar = random.random_bool(0.5).then(|| random.random_range(0..3));
        let weather = Weather {
            loss: *[0.0, 0.05, 0.3].choose(random).unwrap(),
            longest_delay: Duration::from_millis(*[20, 5_000, 200_000].choose(random).unwrap()),
            ttl: Duration::from_mins(*[10, 120, 7 * 24 * 60].choose(random).unwrap()),
        };
        let crash_rate = *[0.0, 0.02, 0.08].choose(random).unwrap();
        let dids: Vec<_> = self.agents.iter().map(Agent::did).collect();
        self.trace(format_args!("{dids:?} {weather:?}, liar {:?}, skew {skew}", self.liar));
        self.edit(0, [Edit::Add(dids[1], Role::Member), Edit::Add(dids[2], Role::Member)]);
        self.run_for(Duration::from_secs(1));
        self.network.weather = weather;
        self.crash_rate = crash_rate;
    }

    fn act(&mut self, at: usize, takes_turns: bool) {
        if self.agents[at].is_gone {
            return;
        }
        if !self.agents[at].is_on {
            if takes_turns || self.random.random_bool(0.6) {
                self.start(at);
                self.run_for(Duration::from_secs(1));
            }
            if !self.agents[at].is_on {
                return;
            }
        }
        let state = self.agents[at].state(self.group);
        if state == Some(GroupState::Invited) {
            self.try_command(at, Command::Join);
            return;
        }
        if self.liar == Some(at) && self.random.random_bool(0.5) {
            return self.lie(at);
        }
        let is_member = state == Some(GroupState::Member);
        match self.random.random_range(0..100) {
            0..30 => self.post(at),
            30..42 => self.vote(at),
            42..66 => self.administer(),
            66..72 => self.stop(at),
            72..76 => self.partition(),
            76..80 => self.agents.iter_mut().for_each(|agent| agent.side = 0),
            80..87 if is_member => self.back_up(at),
            87..92 => self.restore(at),
            92..94 if is_member => drop(self.try_command(at, Command::Leave)),
            94..95 => drop(self.try_command(at, Command::Rekey)),
            95..97 if is_member && self.may_change_key(at) => self.change_key(at),
            97..98 if !self.has_held_office(at) => {
                self.stop(at);
                self.agents[at].is_gone = true;
            }
            _ => self.take_over(),
        }
    }

    fn post(&mut self, at: usize) {
        let mut posts = Vec::new();
        for _ in 0..*[1, 1, 1, 2, 2, 3, 3, 11].choose(&mut self.random).unwrap() {
            let content = Content::text(&format!("message {}", self.random.random::<u32>()));
            // A few files have two pieces.
            let length = *[0, 1, 900, 900, 900, 270_000].choose(&mut self.random).unwrap();
            let file = self
                .random
                .random_bool(0.08)
                .then(|| ("menu".into(), vec![self.random.random(); length].into()));
            posts.push(Post { content, file, ..Post::default() });
        }
        self.try_command(at, Command::Post(posts));
    }

    fn vote(&mut self, at: usize) {
        let Some(writers) = self.roster(at).map(|roster| {
            roster.members.keys().copied().filter(|did| roster.may_write(*did)).collect::<Vec<_>>()
        }) else {
            return;
        };
        let votes = keryx_groups::votes(&self.agents[at].disk.rows, self.did(at), self.group).unwrap();
        let now = self.agents[at].clock(self.now);
        let command = match votes.iter().find(|vote| !vote.closed && vote.deadline > now) {
            Some(vote) => Command::Cast(vote.vote, vote.options.choose(&mut self.random).unwrap().clone()),
            None => {
                let mut vote = NewVote::new("When?", ["Friday", "Saturday"]);
                vote.weights = writers.into_iter().map(|did| (did, self.random.random_range(0..4))).collect();
                vote.quorum = self.random.random_range(0..3);
                vote.duration = Duration::from_mins(self.random.random_range(1..300));
                Command::OpenVote(vote)
            }
        };
        self.try_command(at, command);
    }

    /// One of those that take themselves for the admin makes a change.
    fn administer(&mut self) {
        let Some(at) = self.any_that_is(|roster| Some(roster.admin())) else { return };
        let other = self.random.random_range(0..self.agents.len());
        let roster = self.roster(at).unwrap();
        let did = self.listed_as(&self.agents[other], roster);
        let is_listed = roster.members.contains_key(&did);
        let may_appoint = self.knows_all(at) && !self.agents[other].is_gone && did == self.did(other);
        let edit = match self.random.random_range(0..10) {
            _ if !is_listed => Edit::Add(did, Role::Member),
            0..2 if self.knows_all(at) || !self.has_held_office(other) => Edit::Remove(did),
            2..3 => Edit::Add(did, Role::Reader),
            3..5 if may_appoint => Edit::HandOver(did),
            5..8 if may_appoint => Edit::Deputy(Some(did)),
            8..9 => Edit::ShareHistory(self.random.random()),
            _ => Edit::Add(did, Role::Member),
        };
        self.try_command(at, Command::Edit(vec![edit]));
    }

    fn take_over(&mut self) {
        if let Some(at) = self.any_that_is(|roster| roster.deputy) {
            self.try_command(at, Command::TakeOver);
        }
    }

    fn any_that_is(&mut self, holder: fn(&Roster) -> Option<Did>) -> Option<usize> {
        let holds =
            |at: &usize| self.agents[*at].is_on && self.roster(*at).and_then(holder) == Some(self.did(*at));
        let holders: Vec<_> = (0..self.agents.len()).filter(holds).collect();
        holders.into_iter().choose(&mut self.random)
    }

    fn partition(&mut self) {
        self.agents.iter_mut().for_each(|agent| agent.side = self.random.random_range(0..2));
        self.trace(format_args!(
            "sides {:?}",
            self.agents.iter().map(|agent| agent.side).collect::<Vec<_>>()
        ));
    }

    /// Two branches that each depose the other's signer split a group, which is a known limit. So an office changes
    /// hands here only at an agent that has every change, and at once. A takeover needs no such care.
    fn knows_all(&self, at: usize) -> bool {
        self.agents[at].disk.changes.len() == self.model.rosters.len() && self.info(at).waiting.is_empty()
    }

    fn may_change_key(&self, at: usize) -> bool {
        self.liar != Some(at) && (self.knows_all(at) || !self.has_held_office(at))
    }

    /// The key by which a roster knows an agent, if it does.
    pub(super) fn listed_as(&self, agent: &Agent, roster: &Roster) -> Did {
        if roster.members.contains_key(&agent.did()) {
            return agent.did();
        }
        roster.replaced(&agent.lineage).unwrap_or(agent.did())
    }

    fn heal(&mut self) {
        self.trace(format_args!("healing"));
        self.network.weather = Weather::CALM;
        self.crash_rate = 0.0;
        for at in 0..self.agents.len() {
            self.agents[at].side = 0;
            if !self.agents[at].is_on && !self.agents[at].is_gone {
                self.start(at);
            }
        }
        self.run_for(HEALING);
        // One that was restored from before all the present members came is found when they next have news.
        if (0..self.agents.len()).any(|at| self.knows_nobody(at)) {
            for at in 0..self.agents.len() {
                if self.agents[at].is_on {
                    self.start(at);
                }
            }
            self.run_for(HEALING);
        }
        // Nothing repeats an invitation that has expired, so the admin does.
        if let Some(admin) = self.any_that_is(|roster| Some(roster.admin())) {
            let invited = self.info(admin).roster.into_iter().filter(|one| one.state == GroupState::Invited);
            self.try_command(admin, Command::Edit(invited.map(|one| Edit::Add(one.did, one.role)).collect()));
            // Nor does anything repeat a removal. The one that missed it finds out when it next starts or writes.
            let removed =
                (0..self.agents.len()).filter(|at| !self.info(admin).members.contains(&self.did(*at)));
            for at in removed.filter(|at| self.agents[*at].is_on).collect::<Vec<_>>() {
                self.start(at);
            }
        }
        self.settle();
        for at in 0..self.agents.len() {
            if self.agents[at].is_on && self.agents[at].state(self.group) == Some(GroupState::Invited) {
                self.try_command(at, Command::Join);
            }
        }
        self.run_for(HEALING);
    }
}
