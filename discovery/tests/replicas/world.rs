//! The nodes, the network between them, and a ledger of what was really served.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use keryx_discovery::{AgentRecord, Contact, Prekey, Replicas, Tenure, Verdict, Version};
use keryx_identity::{Hash, Timestamp, cbor};
use keryx_policy::{Count, Lease, Limit, Loan};
use rand::{RngExt, SeedableRng, rngs::StdRng};

pub(crate) const QUOTA: u32 = 200;
const PERIOD_SECS: u64 = 60;
const NODES: usize = 4;
const STEPS: usize = 3000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    RepaysTwice,
    RepaysToAnyHome,
    LoansNeverEnd,
    HeedsAnyHome,
    PromotesWithoutClaim,
    ForgetsCounts,
}

/// What a home keeps on disk, and so what a backup has.
#[derive(Clone)]
struct Home {
    tenure: Tenure,
    revision: u64,
    count: Option<Count>,
    /// The count that it began with.
    inherited: Option<Count>,
    sequence: u64,
}

struct Replica {
    lease: Lease,
    /// The epoch of the home that lent what the lease has.
    lender: u64,
    version: Version,
    /// The home's count, as last heard.
    count: Option<Count>,
    /// The node that its cached record names.
    home: usize,
    is_halted: bool,
}

enum Role {
    Home(Home),
    Replica(Replica),
    Former,
}

struct Node {
    role: Role,
    is_up: bool,
    is_cut_off: bool,
    /// A restart ends its links, and so the answers that are on their way.
    run: u64,
}

enum Message {
    Borrow { wanted: u32, asked: Instant, run: u64 },
    Loan { loan: Loan, asked: Instant, run: u64 },
    Repay(Loan),
}

pub(crate) struct World {
    rng: StdRng,
    fault: Option<Fault>,
    quota: Limit,
    started: Instant,
    elapsed: Duration,
    nodes: Vec<Node>,
    /// From whom, to whom, and what.
    in_flight: Vec<(usize, usize, Message)>,
    /// The record with the highest sequence.
    published: AgentRecord,
    backup: Home,
    /// The node that was promoted last.
    rightful: usize,
    /// By period and the epoch of the home that counted them.
    served: HashMap<(u64, u64), u32>,
    /// By period, the calls that a replaced home has counted and its successor has not heard of.
    unheard: HashMap<u64, u32>,
}

impl World {
    pub(crate) fn new(seed: u64, fault: Option<Fault>) -> Self {
        let started = Instant::now();
        let tenure = Tenure::after(None, 0, Timestamp::default());
        let home = Home { tenure, revision: 1, count: None, inherited: None, sequence: 1 };
        let version = Version { claim: 0, revision: 1 };
        let role = |node| match node {
            0 => Role::Home(home.clone()),
            _ => {
                let lease = Lease::new(started);
                Role::Replica(Replica { lease, lender: 0, version, count: None, home: 0, is_halted: false })
            }
        };
        Self {
            rng: StdRng::seed_from_u64(seed),
            fault,
            quota: cbor::from_slice(&cbor::to_vec(&(QUOTA, Some(PERIOD_SECS)))).unwrap(),
            started,
            elapsed: Duration::from_secs(1),
            nodes: (0..NODES)
                .map(|node| Node { role: role(node), is_up: true, is_cut_off: false, run: 0 })
                .collect(),
            in_flight: Vec::new(),
            published: record(0, &home),
            backup: home,
            rightful: 0,
            served: HashMap::new(),
            unheard: HashMap::new(),
        }
    }

    pub(crate) fn run(mut self) {
        for _ in 0..STEPS {
            let node = self.rng.random_range(0..NODES);
            match self.rng.random_range(0..1000) {
                0..550 => self.call(node),
                550..750 => self.deliver(),
                750..830 => self.elapsed += Duration::from_millis(self.rng.random_range(1..1200)),
                830..890 => self.follow(node),
                890..930 => self.look_up(node),
                930..950 => self.repay(node),
                950..960 => drop(self.pick_message()),
                960..968 => self.edit(node),
                968..976 => self.nodes[node].is_cut_off = self.rng.random_bool(0.3),
                976..992 => self.restart(node),
                992..996 => self.nodes[node].is_up = false,
                996..998 => self.back_up(node),
                _ => self.promote(node),
            }
            self.check_counts();
        }
        self.heal();
    }

    /// Offers calls, each at one node after another as a caller would, and returns how many were served.
    pub(crate) fn spend_all(mut self) -> u32 {
        for _ in 0..2 * QUOTA {
            let first = self.rng.random_range(0..NODES);
            let before = self.served_in(self.window());
            for node in (first..first + NODES).flat_map(|node| [node % NODES; 2]) {
                if self.served_in(self.window()) == before {
                    self.call(node);
                }
                while !self.in_flight.is_empty() {
                    self.deliver();
                }
            }
        }
        self.served_in(self.window())
    }

    fn now(&self) -> Timestamp {
        Timestamp::default() + self.elapsed
    }

    fn instant(&self) -> Instant {
        self.started + self.elapsed
    }

    fn window(&self) -> u64 {
        self.quota.window(self.now()).0
    }

    fn served_in(&self, window: u64) -> u32 {
        self.served.iter().filter(|((then, _), _)| *then == window).map(|(_, calls)| calls).sum()
    }

    fn is_connected(&self, node: usize) -> bool {
        self.nodes[node].is_up && !self.nodes[node].is_cut_off
    }

    fn call(&mut self, node: usize) {
        let instant = self.instant();
        let Node { role, is_up: true, run, .. } = &mut self.nodes[node] else { return };
        let counted_by = match role {
            Role::Home(_) => self.lend(node, 1).filter(|loan| loan.calls > 0).map(|loan| loan.epoch),
            Role::Replica(replica) if !replica.is_halted => {
                let is_served = replica.lease.take(instant);
                if !is_served || replica.lease.is_low() {
                    let borrow =
                        Message::Borrow { wanted: replica.lease.wanted(), asked: instant, run: *run };
                    self.in_flight.push((node, replica.home, borrow));
                }
                is_served.then_some(replica.lender)
            }
            Role::Replica(_) | Role::Former => None,
        };
        if let Some(epoch) = counted_by {
            let window = self.window();
            *self.served.entry((window, epoch)).or_default() += 1;
        }
    }

    fn lend(&mut self, node: usize, wanted: u32) -> Option<Loan> {
        let now = self.now();
        let Role::Home(home) = &mut self.nodes[node].role else { return None };
        let (count, loan) = self.quota.lend(home.count, now, wanted, NODES as u32, home.tenure.claim);
        home.count = Some(count);
        if node != self.rightful {
            *self.unheard.entry(loan.window).or_default() += loan.calls;
        }
        Some(loan)
    }

    fn pick_message(&mut self) -> Option<(usize, usize, Message)> {
        let at = self.rng.random_range(0..self.in_flight.len().max(1));
        (at < self.in_flight.len()).then(|| self.in_flight.swap_remove(at))
    }

    fn deliver(&mut self) {
        let Some((from, to, message)) = self.pick_message() else { return };
        if !self.is_connected(to) || self.nodes[from].is_cut_off {
            return;
        }
        let fault = self.fault;
        let current_run = self.nodes[to].run;
        match (message, &mut self.nodes[to].role) {
            (Message::Borrow { wanted, asked, run }, _) => {
                let loan = self.lend(to, wanted);
                self.in_flight.extend(loan.map(|loan| (to, from, Message::Loan { loan, asked, run })));
            }
            (Message::Loan { mut loan, asked, run }, Role::Replica(replica)) if run == current_run => {
                if fault == Some(Fault::LoansNeverEnd) {
                    loan.lasts_ms = None;
                }
                replica.lease.add(loan, asked);
                replica.lender = loan.epoch;
            }
            (Message::Repay(loan), Role::Home(home)) => {
                let epoch =
                    if fault == Some(Fault::RepaysToAnyHome) { loan.epoch } else { home.tenure.claim };
                home.count = home.count.map(|count| loan.repaid(count, epoch));
            }
            _ => {}
        }
    }

    fn repay(&mut self, node: usize) {
        let Node { role: Role::Replica(replica), is_up: true, .. } = &mut self.nodes[node] else { return };
        let loan = replica.lease.give_back();
        for _ in 0..if self.fault == Some(Fault::RepaysTwice) { 2 } else { 1 } {
            self.in_flight.push((node, replica.home, Message::Repay(loan)));
        }
    }

    /// One round of a replica's asking. The answer is immediate, since a replica has only one question out.
    fn follow(&mut self, node: usize) {
        let Role::Replica(Replica { home: at, .. }) = self.nodes[node].role else { return };
        let Role::Home(home) = &self.nodes[at].role else { return };
        let version = Version { claim: home.tenure.claim, revision: home.revision };
        let count = home.count;
        let is_connected = self.is_connected(node) && self.is_connected(at);
        if let Role::Replica(replica) = &mut self.nodes[node].role
            && is_connected
            && (replica.version.heeds(version.claim) || self.fault == Some(Fault::HeedsAnyHome))
        {
            assert!(version >= replica.version, "a replica went back to a former home's settings");
            replica.version = version;
            replica.count = count;
            replica.is_halted = false;
        }
    }

    /// A home settles with the published record and publishes its own. A replica learns where the home is.
    fn look_up(&mut self, node: usize) {
        if !self.is_connected(node) {
            return;
        }
        let now = self.now();
        let published = self.published.clone();
        // A lookup can miss the record, and then a former home publishes over it.
        let is_found = self.rng.random_bool(0.8);
        match &mut self.nodes[node].role {
            Role::Replica(replica) if is_found => {
                replica.home = usize::from(published.home.peer[0]);
                replica.is_halted |= published.outdates(replica.version);
            }
            Role::Home(home) => {
                let verdict =
                    home.tenure.judge(&[node as u8], &published, published.sequence > home.sequence);
                if is_found && verdict == Verdict::Moved {
                    self.nodes[node].role = Role::Former;
                    return;
                }
                home.sequence = AgentRecord::next_sequence(Some(published.sequence), now);
                self.published = record(node, home);
            }
            Role::Replica(_) | Role::Former => {}
        }
    }

    fn edit(&mut self, node: usize) {
        if let Node { role: Role::Home(home), is_up: true, .. } = &mut self.nodes[node] {
            home.revision += 1;
        }
    }

    fn restart(&mut self, node: usize) {
        let instant = self.instant();
        let node = &mut self.nodes[node];
        node.is_up = true;
        node.run += 1;
        if let Role::Replica(replica) = &mut node.role {
            replica.lease = Lease::new(instant);
        }
    }

    fn back_up(&mut self, node: usize) {
        if let Node { role: Role::Home(home), is_up: true, .. } = &self.nodes[node] {
            self.backup = home.clone();
        }
    }

    /// The operator may do this whether the home is down, cut off, or well.
    fn promote(&mut self, node: usize) {
        self.elapsed += Duration::from_millis(1);
        let now = self.now();
        let Node { role: Role::Replica(replica), is_up: true, .. } = &self.nodes[node] else { return };
        let heard = self.backup.count.max(replica.count);
        let count = if self.fault == Some(Fault::ForgetsCounts) { self.backup.count } else { heard };
        let mut tenure = Tenure::after(Some(&self.backup.tenure), node as u64, now);
        if self.fault != Some(Fault::PromotesWithoutClaim) {
            tenure.take_over(now);
        }
        let revision = replica.version.revision.max(self.backup.revision) + 1;
        let home = Home { tenure, revision, count, inherited: heard, sequence: self.backup.sequence };

        if let Role::Home(old) = &self.nodes[self.rightful].role {
            let lost = self.quota.used(old.count, now).saturating_sub(self.quota.used(heard, now));
            *self.unheard.entry(self.quota.window(now).0).or_default() += lost;
        }
        self.nodes[node].role = Role::Home(home);
        self.rightful = node;
    }

    fn check_counts(&self) {
        let window = self.window();
        let unheard = self.unheard.get(&window).copied().unwrap_or(0);
        assert!(self.served_in(window) <= QUOTA + unheard, "the quota was exceeded");
        let Role::Home(home) = &self.nodes[self.rightful].role else { panic!("the last home has given way") };
        let own = self.served.get(&(window, home.tenure.claim)).copied().unwrap_or(0);
        let inherited = self.quota.used(home.inherited, self.now());
        assert!(
            self.quota.used(home.count, self.now()) >= inherited + own,
            "a call was served and not counted"
        );
    }

    /// Once every node is up and connected, there is one home, and every replica serves by its settings.
    fn heal(&mut self) {
        for node in &mut self.nodes {
            node.is_up = true;
            node.is_cut_off = false;
        }
        for step in 0..200 {
            self.elapsed += Duration::from_millis(10);
            let node = if step % 2 == 0 { self.rightful } else { step / 2 % NODES };
            self.look_up(node);
            self.follow(node);
        }
        let Role::Home(home) = &self.nodes[self.rightful].role else { panic!("the last home has given way") };
        let version = Version { claim: home.tenure.claim, revision: home.revision };
        for (at, node) in self.nodes.iter().enumerate() {
            match &node.role {
                Role::Home(_) => assert_eq!(at, self.rightful, "there are two homes"),
                Role::Replica(replica) => assert!(replica.version == version && !replica.is_halted),
                Role::Former => {}
            }
        }
    }
}

fn record(node: usize, home: &Home) -> AgentRecord {
    AgentRecord {
        network: "main".into(),
        sequence: home.sequence,
        expires: Timestamp::default(),
        home: Contact { peer: vec![node as u8].into(), addresses: Vec::new() },
        mailboxes: Vec::new(),
        prekey: Prekey { epoch: 0, key: Vec::new().into() },
        card: Hash::of(b""),
        name: None,
        owner: None,
        tenure: Some(home.tenure.clone()),
        replicas: Some(Replicas { revision: home.revision, ..Replicas::default() }),
        replica_of: None,
    }
}
