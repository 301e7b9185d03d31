//! The computation of one change of membership: the rules of groups alone, with no disk and no network.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use keryx_groups::{AgentKey, Arrived, Command, Edit, Local, Role, Secrets};
use keryx_messaging::store::{Changes, Txn};
use keryx_node::{Did, GroupId, Path, Timestamp};

use crate::{
    error::Result,
    report::{Aim, heading, median, row},
};

const ROUNDS: usize = 5;
/// Longer than the pause that the admin keeps between two commits, which is waiting and not computation.
const BETWEEN_CHANGES: Duration = Duration::from_secs(2);
const ROWS: [&str; 7] = [
    "adding, at the admin: invitation, commit and welcome",
    "adding, at the newcomer: key package and welcome",
    "adding, at one member",
    "adding, those three together",
    "removing, at the admin",
    "removing, at one member",
    "removing, those two together",
];

pub(crate) fn run() -> Result<()> {
    let large = measure(100)?;
    let small = measure(10)?;
    let title = format!("Computing a change of membership among 100 (medians of {ROUNDS})");
    heading(&title, "the same among 10");
    for (index, name) in ROWS.into_iter().enumerate() {
        let typical =
            |rounds: &[[f64; ROWS.len()]]| median(rounds.iter().map(|round| round[index]).collect());
        row(name, (typical(&large), typical(&small)), "ms", Aim::Under(1000.0));
    }
    Ok(())
}

/// The milliseconds of each row, in each round.
fn measure(size: usize) -> Result<Vec<[f64; ROWS.len()]>> {
    let mut group = Group::new()?;
    // All at once. That leaves MLS's tree blank, so a commit seals its secret to each member alone: the worst case.
    group.add(size - 1)?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let mut adding = group.add(1)?;
        let newcomer = adding.pop().ok_or("no newcomer")?;
        let adder = adding.remove(0);
        let told_of_add = median(adding);
        let mut removing = group.remove(1)?;
        let remover = removing.remove(0);
        let told_of_removal = median(removing);
        rounds.push([
            adder,
            newcomer,
            told_of_add,
            adder + newcomer + told_of_add,
            remover,
            told_of_removal,
            remover + told_of_removal,
        ]);
    }
    Ok(rounds)
}

struct Group {
    id: GroupId,
    now: Timestamp,
    /// The admin is the first.
    members: Vec<Member>,
}

struct Member {
    key: AgentKey,
    rows: BTreeMap<Vec<u8>, Vec<u8>>,
    secrets: Secrets,
    arrived: Vec<Arrived>,
    commands: Vec<Command>,
    spent: Duration,
}

impl Group {
    fn new() -> Result<Self> {
        let now = Timestamp::now();
        let mut admin = Member::new();
        let mut txn = Txn::new(&admin.rows);
        let (id, secrets) = keryx_groups::create(&mut txn, &local(&admin.key, now), "bench", false)?;
        let changes = txn.into_changes();
        admin.commit(changes);
        admin.secrets = secrets;
        Ok(Self { id, now, members: vec![admin] })
    }

    fn add(&mut self, count: usize) -> Result<Vec<f64>> {
        let newcomers: Vec<_> = (0..count).map(|_| Member::new()).collect();
        let edits = newcomers.iter().map(|member| Edit::Add(member.key.did(), Role::Member)).collect();
        self.members.extend(newcomers);
        self.change(edits)
    }

    fn remove(&mut self, index: usize) -> Result<Vec<f64>> {
        let removed = self.members.remove(index);
        self.change(vec![Edit::Remove(removed.key.did())])
    }

    /// Passes packets on until none is left. Gives the milliseconds that each member has spent.
    fn change(&mut self, edits: Vec<Edit>) -> Result<Vec<f64>> {
        self.now = self.now + BETWEEN_CHANGES;
        self.members[0].commands.push(Command::Edit(edits));
        while self.members.iter().any(Member::has_work) {
            for index in 0..self.members.len() {
                self.step(index)?;
            }
        }
        for member in &self.members {
            let info = keryx_groups::group(&member.rows, member.key.did(), self.id)?;
            if info.members.len() != self.members.len() || !info.waiting.is_empty() {
                return Err(format!("a member has not followed the change: {:?}", info.waiting).into());
            }
        }
        Ok(self
            .members
            .iter_mut()
            .map(|member| 1e3 * std::mem::take(&mut member.spent).as_secs_f64())
            .collect())
    }

    fn step(&mut self, index: usize) -> Result<()> {
        let member = &mut self.members[index];
        if !member.has_work() {
            return Ok(());
        }
        let from = member.key.did();
        let started = Instant::now();
        let mut txn = Txn::new(&member.rows);
        let outcome = keryx_groups::step(
            &mut txn,
            &local(&member.key, self.now),
            self.id,
            &mut member.secrets,
            std::mem::take(&mut member.arrived),
            std::mem::take(&mut member.commands),
        )?;
        // A node encodes them for their file.
        if member.secrets.take_changed() {
            std::hint::black_box(member.secrets.encode());
        }
        member.spent += started.elapsed();
        let changes = txn.into_changes();
        member.commit(changes);
        for answer in outcome.answers {
            answer?;
        }
        for outgoing in outcome.packets {
            if let Some(to) = self.members.iter_mut().find(|member| member.key.did() == outgoing.to) {
                to.arrived.push(Arrived { from, path: Path::Direct, packet: outgoing.packet });
            }
        }
        Ok(())
    }
}

impl Member {
    fn new() -> Self {
        Self {
            key: AgentKey::generate(),
            rows: BTreeMap::new(),
            secrets: Secrets::default(),
            arrived: Vec::new(),
            commands: Vec::new(),
            spent: Duration::ZERO,
        }
    }

    fn has_work(&self) -> bool {
        !self.arrived.is_empty() || !self.commands.is_empty()
    }

    fn commit(&mut self, changes: Changes) {
        for (key, value) in changes {
            match value {
                Some(value) => self.rows.insert(key, value),
                None => self.rows.remove(&key),
            };
        }
    }
}

fn local(key: &AgentKey, now: Timestamp) -> Local<'_> {
    Local {
        key,
        lineage: &[],
        now,
        started: now,
        log_bytes: u64::MAX,
        is_contact: &|_: Did| true,
        unsettled: &|_: Did| 0,
        random: &|| *AgentKey::generate().seed(),
    }
}
