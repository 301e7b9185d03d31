//! The agents of one group and the network between them, on a virtual clock.

mod actions;
mod faults;
mod liar;
mod promises;
mod verdict;

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use keryx_groups::{Arrived, Command, Edit, GroupInfo, Local, Outcome, Post, Role, Secrets};
use keryx_identity::{Did, Timestamp};
use keryx_messaging::{
    Content, GroupId, MessageId, Result,
    store::{Changes, Txn},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use self::faults::Crash;
pub(crate) use self::faults::Fault;
use crate::{
    agent::Agent,
    model::{Model, Roster, Said},
    network::Network,
};

const START: Timestamp = Timestamp::from_millis(1_800_000_000_000);
/// Nothing here needs more steps at one instant. A file that is sent in parts takes a few.
const MOST_SPINS: u32 = 4;
/// Many times what the busiest run takes without a new command.
const MOST_STEPS: u32 = 20_000;

pub(crate) struct World {
    pub(crate) now: Timestamp,
    pub(crate) group: GroupId,
    pub(crate) agents: Vec<Agent>,
    pub(crate) network: Network,
    pub(crate) model: Model,
    pub(crate) log_bytes: u64,
    /// The agent that also sends what its rules never would.
    pub(crate) liar: Option<usize>,
    random: StdRng,
    fault: Option<Fault>,
    crash_rate: f64,
    /// When each pair last had a packet, by sender and recipient.
    last_sent: BTreeMap<(Did, Did), Timestamp>,
    is_traced: bool,
}

impl World {
    /// The first agent has made a group, and is alone in it.
    pub(crate) fn new(seed: u64, agents: usize, shares_history: bool) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut world = Self {
            now: START,
            group: GroupId::from_bytes([0; 16]),
            agents: (0..agents).map(|_| Agent::new(random.random(), START)).collect(),
            network: Network::new(),
            model: Model::default(),
            log_bytes: 1 << 30,
            liar: None,
            random,
            fault: None,
            crash_rate: 0.0,
            last_sent: BTreeMap::new(),
            is_traced: std::env::var_os("KERYX_SEED").is_some(),
        };
        let ((group, secrets), changes) = world
            .with_rules(0, |txn, local| keryx_groups::create(txn, local, "dinner", shares_history).unwrap());
        world.group = group;
        world.agents[0].secrets = secrets;
        world.save_secrets(0);
        world.commit(0, changes);
        world
    }

    /// The first `members` agents are in the group, and the first is its admin.
    pub(crate) fn with_members(agents: usize, members: usize, shares_history: bool) -> Self {
        let mut world = Self::new(0, agents, shares_history);
        world.edit(0, (1..members).map(|at| Edit::Add(world.did(at), Role::Member)).collect::<Vec<_>>());
        world.settle();
        world
    }

    pub(crate) fn did(&self, at: usize) -> Did {
        self.agents[at].did()
    }

    pub(crate) fn info(&self, at: usize) -> GroupInfo {
        self.agents[at].info(self.group).unwrap()
    }

    /// The model's roster at the change that an agent follows.
    pub(crate) fn roster(&self, at: usize) -> Option<&Roster> {
        self.agents[at].head().map(|head| &self.model.rosters[&head])
    }

    pub(crate) fn has_shown(&self, at: usize, id: MessageId) -> bool {
        self.agents[at].disk.shown.contains(&id)
    }

    /// Returns the answer, unless the node crashed.
    pub(crate) fn try_command(&mut self, at: usize, command: Command) -> Option<Result<Vec<MessageId>>> {
        self.trace(format_args!("{at}: {command:?}"));
        self.step(at, Vec::new(), Some(command))?.answers.pop()
    }

    pub(crate) fn command(&mut self, at: usize, command: Command) -> Result<Vec<MessageId>> {
        self.try_command(at, command).unwrap()
    }

    pub(crate) fn edit(&mut self, at: usize, edits: impl Into<Vec<Edit>>) {
        self.command(at, Command::Edit(edits.into())).unwrap();
    }

    pub(crate) fn say(&mut self, at: usize, text: &str) -> MessageId {
        self.command(at, Command::Post(vec![Post { content: Content::text(text), ..Post::default() }]))
            .unwrap()[0]
    }

    pub(crate) fn stop(&mut self, at: usize) {
        self.trace(format_args!("{at} stops"));
        self.agents[at].is_on = false;
    }

    pub(crate) fn start(&mut self, at: usize) {
        let agent = &mut self.agents[at];
        agent.is_on = true;
        agent.started = agent.clock(self.now);
        agent.secrets =
            agent.secrets_file.as_deref().map(|bytes| Secrets::decode(bytes).unwrap()).unwrap_or_default();
        self.try_command(at, Command::Resume);
    }

    pub(crate) fn back_up(&mut self, at: usize) {
        self.trace(format_args!("{at} is backed up"));
        self.agents[at].backup = Some(self.agents[at].disk.clone());
    }

    pub(crate) fn restore(&mut self, at: usize) {
        let Some(backup) = self.agents[at].backup.clone() else { return };
        self.trace(format_args!("{at} is restored"));
        let agent = &mut self.agents[at];
        agent.disk = backup;
        agent.was_restored = true;

        if self.fault != Some(Fault::SecretsSurviveARestore) {
            agent.secrets_file = None;
        }
        self.start(at);
    }

    pub(crate) fn change_key(&mut self, at: usize) {
        self.agents[at].change_key(self.random.random(), self.now);
        self.trace(format_args!("{at} now has the key {}", self.did(at)));
        self.start(at);
    }

    /// Long enough for all that a calm network has to do.
    pub(crate) fn settle(&mut self) {
        self.run_for(Duration::from_mins(5));
    }

    /// Delivers the packets and fires the timers of this much time.
    pub(crate) fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        let mut steps = 0;
        while let Some((time, at)) = self.next_event().filter(|(time, _)| *time <= end) {
            steps += 1;
            assert!(steps < MOST_STEPS, "traffic never stops");
            self.now = self.now.max(time);
            self.network.expire(self.now);
            let mut packets = Vec::new();
            let mut channels = Vec::new();
            for (to, from, _) in self.network.next_packets() {
                if self.index_of(to) == Some(at) && self.can_reach(from, at) {
                    packets.extend(self.network.due(from, to, self.now));
                    channels.resize(packets.len(), (from, to));
                }
            }
            if self.step(at, packets, None).is_some() {
                channels.into_iter().for_each(|(from, to)| self.network.settle(from, to));
            }
        }
        self.now = end;
        self.network.expire(end);
    }

    fn next_event(&self) -> Option<(Timestamp, usize)> {
        let packets = self.network.next_packets().filter_map(|(to, from, due)| {
            self.index_of(to).filter(|at| self.can_reach(from, *at)).map(|at| (due, at))
        });
        let timers = self.agents.iter().enumerate().filter_map(|(at, agent)| Some((agent.wake?, at)));
        packets.chain(timers).filter(|(_, at)| self.agents[*at].is_on).min()
    }

    fn index_of(&self, did: Did) -> Option<usize> {
        self.agents.iter().position(|agent| agent.did() == did || agent.former_keys.contains(&did))
    }

    /// The sender need not be on, since a mailbox holds its packets.
    fn can_reach(&self, from: Did, to: usize) -> bool {
        self.index_of(from).is_none_or(|from| self.agents[from].side == self.agents[to].side)
    }

    /// Does what a node does: runs the rules, saves the secrets, syncs, and then acts. `None` if it crashed.
    pub(crate) fn step(
        &mut self,
        at: usize,
        packets: Vec<Arrived>,
        command: Option<Command>,
    ) -> Option<Outcome> {
        let group = self.group;
        let is_idle = packets.is_empty() && command.is_none();
        let senders: Vec<_> = packets.iter().map(|packet| self.index_of(packet.from)).collect();
        let head_before = self.agents[at].head();
        let mut secrets = std::mem::take(&mut self.agents[at].secrets);
        let (mut outcome, changes) = self.with_rules(at, |txn, local| {
            keryx_groups::step(txn, local, group, &mut secrets, packets, command.iter().cloned().collect())
                .unwrap()
        });
        let has_new_secrets = secrets.take_changed();
        self.agents[at].secrets = secrets;
        let crash = self.draw_crash(has_new_secrets || !outcome.shown.is_empty());
        if has_new_secrets && crash != Some(Crash::BeforeSecrets) {
            self.save_secrets(at);
        }
        if let Some(crash) = crash {
            self.crash(at, crash, outcome);
            return None;
        }

        let mut heads = self.commit(at, changes);
        heads.extend(head_before.into_iter().chain(self.agents[at].head()));
        if let (Some(command), Some(Ok(ids))) = (command, outcome.answers.first()) {
            self.note_command(at, command, ids);
        }
        self.trace_step(at, &senders, &outcome);
        self.plant_fault(at, &senders, &mut outcome);
        outcome.shown.iter().for_each(|shown| self.show(at, &heads, shown));
        for packet in &outcome.packets {
            self.check_packet(at, &heads, packet);
            self.last_sent.insert((self.did(at), packet.to), self.now);
            self.network.send(self.did(at), packet.to, packet.packet.clone(), self.now, &mut self.random);
        }
        let agent = &mut self.agents[at];
        agent.wake = outcome.wake.map(|wake| agent.true_time(wake));
        agent.spins =
            if is_idle && agent.wake.is_some_and(|wake| wake <= self.now) { agent.spins + 1 } else { 0 };
        assert!(agent.spins <= MOST_SPINS, "the timer spins at agent {at}");
        Some(outcome)
    }

    fn with_rules<T>(&mut self, at: usize, rule: impl FnOnce(&mut Txn<'_>, &Local<'_>) -> T) -> (T, Changes) {
        let agent = &self.agents[at];
        let random = RefCell::new(&mut self.random);
        let local = Local {
            key: &agent.key,
            lineage: &agent.lineage,
            now: agent.clock(self.now),
            started: agent.started,
            log_bytes: self.log_bytes,
            is_contact: &|_| agent.trusts,
            unsettled: &|to| self.network.unsettled(agent.did(), to),
            random: &|| random.borrow_mut().random(),
        };
        let mut txn = Txn::new(&agent.disk.rows);
        let output = rule(&mut txn, &local);
        (output, txn.into_changes())
    }

    fn save_secrets(&mut self, at: usize) {
        let agent = &mut self.agents[at];
        agent.secrets_file = agent.secrets.encode().map(|bytes| bytes.to_vec());
        for key in agent.keys() {
            self.model.keys.entry(key.epoch).or_insert((key, [].into())).1.insert(agent.did());
        }
    }

    fn note_command(&mut self, at: usize, command: Command, ids: &[MessageId]) {
        let author = self.did(at);
        match command {
            Command::Post(posts) => {
                for (id, post) in ids.iter().zip(posts) {
                    let file = post.file.map(|(_, bytes)| bytes.to_vec()).unwrap_or_default();
                    self.model.said.insert(*id, Said { author, text: post.content.body, file });
                    self.check_place(at, *id);
                }
            }
            Command::Cast(vote, option) => self.model.cast.entry((vote, author)).or_default().push(option),
            Command::Edit(edits) => self.check_edits(at, &edits),
            _ => {}
        }
    }

    fn trace_step(&self, at: usize, senders: &[Option<usize>], outcome: &Outcome) {
        if self.is_traced {
            let agent = &self.agents[at];
            let recipients: Vec<_> = outcome.packets.iter().map(|packet| self.index_of(packet.to)).collect();
            let shown: Vec<_> = outcome.shown.iter().map(|shown| shown.place.1).collect();
            let state = (agent.state(self.group), agent.head(), agent.keys().last().map(|key| key.epoch.0));
            self.trace(format_args!(
                "  {at} {state:?} from {senders:?} to {recipients:?} {shown:?} {:?}",
                outcome.answers
            ));
        }
    }

    fn trace(&self, event: std::fmt::Arguments<'_>) {
        if self.is_traced {
            println!("{:>10.3} {event}", self.now.since(START).as_secs_f64());
        }
    }
}
