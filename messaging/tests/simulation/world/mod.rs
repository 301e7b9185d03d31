//! Alice, Bob, two mailbox hosts, and a network that does its worst.

mod cancelling;
mod couriers;
mod traffic;

use std::time::Duration;

use keryx_identity::{Blob, Did, Hash, Timestamp};
use keryx_messaging::{
    Content, Manifest, MessageId, Parcel,
    courier::Answer,
    inbox::{self, Room},
    mailbox::{self, Quota, Swap},
    outbox::{self, Draft, Entry, File, Lane, Sealed},
    store::Txn,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    machine::{Disk, Machine},
    model::Model,
};

const ALICE: usize = 0;
const BOB: usize = 1;
const HOSTS: [usize; 2] = [2, 3];
const DIDS: [Did; 2] = [Did::from_bytes([1; 32]), Did::from_bytes([2; 32])];
const ROUNDS: usize = 500;
const HOUR: Duration = Duration::from_hours(1);
const MOST_SKEW: Duration = Duration::from_hours(6);
const WEEK: Duration = Duration::from_hours(7 * 24);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    RecipientAnswersBeforeSync,
    HostAnswersBeforeSync,
    OrderIsIgnored,
    StreamsAreReused,
    HostDeniesAFetch,
    LiveOffersAreForgotten,
    MailboxesAreNeverChecked,
    CourierForgetsItsOffers,
}

/// What Alice notes when a host has synced a deposit. It is in memory, so a crash forgets it.
#[derive(Clone)]
enum Note {
    Messages(Lane),
    Chunk(Lane, Box<File>),
    Receipts(Parcel),
}

#[derive(Clone)]
enum Packet {
    /// From the real courier. The attempt's number stands for the request on a link.
    Offer {
        parcel: Parcel,
        attempt: u64,
    },
    Answer {
        answer: Answer,
        attempt: u64,
    },
    /// From a courier that acts at random, and the receipts for that.
    Live(Parcel),
    /// Alice has synced these receipts.
    Paid(Parcel),
    Deposit {
        envelope: Blob,
        expires: Timestamp,
        note: Note,
        run: u64,
    },
    Deposited {
        digest: Hash,
        note: Note,
        run: u64,
    },
    Mail(Vec<Blob>),
    Acknowledge(Vec<Hash>),
    Replace {
        envelope: Blob,
        old: Sealed,
        new: Sealed,
    },
    Replaced {
        old: Sealed,
        new: Sealed,
        swap: Swap,
    },
}

enum Effect {
    Send(usize, Box<Packet>),
    Queued(MessageId, u64, bool, bool),
    Shown(Vec<Entry>),
    Acknowledged(MessageId),
}

pub(crate) struct World {
    rng: StdRng,
    fault: Option<Fault>,
    now: Timestamp,
    machines: [Machine<Effect>; 4],
    /// Each start of each machine.
    runs: [u64; 4],
    lanes: [Lane; 2],
    /// Alice's and Bob's.
    couriers: [couriers::Courier; 2],
    /// The order after the last message that Alice has offered live in this run.
    offered: u64,
    /// From, to, and what.
    network: Vec<(usize, usize, Packet)>,
    cut_off: [bool; 4],
    backup: Option<Disk>,
    /// Only the first host can be lost for good.
    lost: bool,
    room: Room,
    quota: Quota,
    numbered: u64,
    model: Model,
}

impl World {
    pub(crate) fn new(seed: u64, fault: Option<Fault>) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        // Tight quotas in some runs, so that mail has to wait for room.
        let inbox = if rng.random_bool(0.3) { 1200 } else { 1 << 30 };
        let mailbox = if rng.random_bool(0.3) { 800 } else { 1 << 30 };
        let mut world = Self {
            machines: std::array::from_fn(|_| Machine::new(rng.random_range(Duration::ZERO..MOST_SKEW))),
            rng,
            fault,
            now: Timestamp::from_millis(1_800_000_000_000),
            runs: [0; 4],
            lanes: HOSTS.map(lane),
            couriers: [ALICE, BOB].map(couriers::Courier::new),
            offered: 0,
            network: Vec::new(),
            cut_off: [false; 4],
            backup: None,
            lost: false,
            room: Room { allowed: inbox, strangers: 0, body: 64, file: 64, files: 1 << 30, disk: 1 << 30 },
            quota: Quota { agents: 2, bytes_per_agent: mailbox, bytes: 1 << 30, retention: WEEK },
            numbered: 0,
            model: Model::default(),
        };
        HOSTS.into_iter().for_each(|host| world.open_mailboxes(host));
        world
    }

    pub(crate) fn run(mut self) {
        // Runs differ in kind: without a fast network few get far, and with a live path few need a mailbox.
        let haste = self.rng.random_range(0.0..0.4);
        let meet = self.rng.random_bool(0.5);
        for _ in 0..self.rng.random_range(50..300) {
            self.step(meet);
            if self.rng.random_bool(haste) {
                (0..4).for_each(|machine| self.sync(machine));
                (0..self.network.len()).for_each(|_| self.carry_one());
            }
        }
        self.network.clear();
        (0..4).for_each(|machine| self.crash(machine));
        self.cut_off = [true, false, false, false];
        if !self.lost {
            self.heal(&[BOB]);
            // A host whose clock is ahead has dropped a brief message for which Bob still waits by his own.
            self.advance(MOST_SKEW);
            self.heal(&[BOB]);
            self.model.check_stored_arrived();
        }
        // Half the runs end by mailbox alone: Alice and Bob never meet.
        self.cut_off = [false; 4];
        self.quota.bytes_per_agent = 1 << 30;
        let live = self.rng.random_bool(0.5);
        for round in 0..40 {
            if !outbox::is_waiting(&self.machines[ALICE].synced, DIDS[ALICE]).unwrap() {
                break;
            }
            // A brief file that Bob has given up by his clock settles when Alice's agrees.
            if round > 20 {
                self.pass_time();
            }
            if live {
                self.offer_live(ALICE);
            }
            HOSTS.into_iter().for_each(|host| self.check_deposits(host));
            self.settle();
            self.heal(&[ALICE, BOB]);
        }
        assert!(
            !outbox::is_waiting(&self.machines[ALICE].synced, DIDS[ALICE]).unwrap(),
            "the outbox never settles"
        );
        self.model.check_all_arrived();
        self.model.check_order();
    }

    fn step(&mut self, meet: bool) {
        let machine = self.rng.random_range(0..4);
        let agent = self.rng.random_range(0..2);
        let host = HOSTS[self.rng.random_range(0..2)];
        match self.rng.random_range(0..200) {
            0..22 => self.send(),
            22..36 if meet => self.offer_live(agent),
            22..54 => self.deposit(agent, host),
            54..61 => self.fetch(agent, host),
            61..68 => self.fetch_some(agent, host),
            68..74 => self.replace(host),
            74..76 => self.close_live(),
            76..120 => self.carry_one(),
            120..168 => self.sync(machine),
            168..176 => self.acknowledge_one(),
            176..184 => self.crash(machine),
            184..187 => self.cut_off[machine] ^= true,
            187..190 => self.check_deposits(host),
            190..193 => self.cancel_one(),
            193..197 => self.pass_time(),
            197 => self.back_up_or_restore(),
            198 if host == HOSTS[0] && self.rng.random_bool(0.3) => {
                self.machines[host].restore(Disk::new());
                self.open_mailboxes(host);
                self.lost = true;
            }
            _ => {}
        }
    }

    /// A working network, until these agents have nothing more to fetch or deposit.
    fn heal(&mut self, agents: &[usize]) {
        for _ in 0..ROUNDS {
            let before = self.machines.each_ref().map(|machine| machine.synced.clone());
            for (agent, host) in agents.iter().flat_map(|agent| HOSTS.map(|host| (*agent, host))) {
                self.deposit(agent, host);
                self.fetch(agent, host);
                self.settle();
            }
            self.acknowledge_one();
            self.settle();
            if before.iter().zip(&self.machines).all(|(before, machine)| *before == machine.synced) {
                return;
            }
        }
        panic!("the disks never stop changing");
    }

    fn settle(&mut self) {
        for _ in 0..ROUNDS {
            (0..4).for_each(|machine| self.sync(machine));
            if self.network.is_empty() {
                return;
            }
            std::mem::take(&mut self.network)
                .into_iter()
                .for_each(|(from, to, packet)| self.receive(from, to, packet));
        }
        panic!("the network never falls silent");
    }

    fn send(&mut self) {
        self.numbered += 1;
        let number = self.numbered;
        let brief = self.rng.random_bool(0.12);
        let is_file = self.rng.random_bool(0.15);
        let manifest =
            Manifest { name: number.to_string(), size: 1, hashes: Hash::of(b"f").as_bytes()[..].into() };
        let oversized = self.rng.random_bool(0.08);
        let content = Content {
            body: vec![0; if oversized { self.room.body + 1 } else { 0 }].into(),
            content_type: number.to_string(),
            file: is_file.then_some(manifest),
            ..Content::default()
        };
        let ttl = if brief { self.rng.random_range(HOUR..8 * HOUR) } else { WEEK };
        let draft = Draft {
            to: DIDS[BOB],
            to_name: None,
            content,
            ttl,
            key: None,
            spool: is_file.then(|| Hash::of(b"")),
        };
        let run = Hash::of(
            &if self.fault == Some(Fault::StreamsAreReused) { 0 } else { self.runs[ALICE] }.to_be_bytes(),
        );
        let now = self.machines[ALICE].clock(self.now);
        let entry = self.machines[ALICE]
            .write(|txn| outbox::enqueue(txn, DIDS[ALICE], draft, &run, u64::MAX, now))
            .unwrap();
        self.machines[ALICE].after_sync(Effect::Queued(entry.id, number, brief, oversized));
    }

    fn acknowledge_one(&mut self) {
        let bob = &mut self.machines[BOB];
        let now = self.now;
        let unread = inbox::unacknowledged(&bob.synced, DIDS[BOB], 0, 1000).unwrap();
        let now = bob.clock(now);
        let whole = |id: &MessageId| !inbox::is_arriving(&bob.synced, DIDS[BOB], *id).unwrap();
        if let Some(id) = unread.iter().map(|(_, mail)| mail.id(DIDS[BOB])).find(whole)
            && bob.write(|txn| inbox::acknowledge(txn, DIDS[BOB], id, now)).is_ok()
        {
            bob.after_sync(Effect::Acknowledged(id));
        }
    }

    fn sync(&mut self, machine: usize) {
        for effect in self.machines[machine].sync() {
            match effect {
                Effect::Send(to, packet) => self.network.push((machine, to, *packet)),
                Effect::Queued(id, number, brief, oversized) => {
                    self.model.queued(id, number, brief, oversized)
                }
                Effect::Shown(entries) => {
                    entries.iter().for_each(|entry| self.model.shown(entry.id, entry.state))
                }
                Effect::Acknowledged(id) => self.model.acknowledged(id),
            }
        }
        let db = &self.machines[BOB].synced;
        for (order, mail) in
            if machine == BOB { inbox::unacknowledged(db, DIDS[BOB], 0, 1000).unwrap() } else { Vec::new() }
        {
            if !inbox::is_arriving(db, DIDS[BOB], mail.id(DIDS[BOB])).unwrap() {
                self.model.in_inbox(
                    order,
                    mail.id(DIDS[BOB]),
                    mail.message.content.content_type.parse().unwrap(),
                );
            }
        }
    }

    fn crash(&mut self, machine: usize) {
        self.machines[machine].crash();
        self.runs[machine] += 1;
        if let Some(courier) = self.couriers.get_mut(machine) {
            *courier = couriers::Courier::new(machine);
        }
        if machine == ALICE {
            self.lanes = HOSTS.map(lane);
            self.offered = 0;
            self.machines[ALICE].write(outbox::resume).unwrap();
        }
    }

    fn back_up_or_restore(&mut self) {
        let Some(backup) = self.backup.take() else {
            return self.backup = Some(self.machines[ALICE].synced.clone());
        };
        self.model.excuse_what_is_on_its_way();
        self.machines[ALICE].restore(backup);
        self.machines[ALICE].write(|txn| outbox::distrust(txn, DIDS[ALICE])).unwrap();
        self.sync(ALICE);
        self.crash(ALICE);
    }

    /// A few days in all, so only brief messages can expire.
    fn pass_time(&mut self) {
        let span = self.rng.random_range(Duration::ZERO..3 * HOUR);
        self.advance(span);
    }

    fn advance(&mut self, span: Duration) {
        self.now = self.now + span;
        for machine in &mut self.machines {
            let now = machine.clock(self.now);
            let sweep = |txn: &mut Txn<'_>| {
                inbox::sweep(txn, now, 1000)?;
                mailbox::sweep(txn, now, 1000)?;
                outbox::sweep(txn, now, 1000)
            };
            let (_, expired) = machine.write(sweep).unwrap();
            machine.after_sync(Effect::Shown(expired.into_iter().map(|(_, entry)| entry).collect()));
        }
    }

    fn open_mailboxes(&mut self, host: usize) {
        let expires = self.now + 4 * WEEK;
        let quota = self.quota;
        self.machines[host]
            .write(|txn| {
                DIDS.iter().try_for_each(|did| mailbox::register(txn, *did, &Blob::default(), expires, quota))
            })
            .unwrap();
        self.sync(host);
    }
}

fn lane(host: usize) -> Lane {
    Lane::new(DIDS[ALICE], DIDS[BOB], Hash::of(&[host as u8]))
}
