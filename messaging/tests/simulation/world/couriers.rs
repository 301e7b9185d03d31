//! A run in which Alice and Bob do only what the node's own courier decides: [`Schedule`] says when, and
//! [`LiveLane`] what to offer and what an answer means.

use std::time::{Duration, Instant};

use keryx_messaging::{
    Parcel, Path,
    courier::{Answer, LiveLane, Next, Sent},
    outbox,
    retry::{MailboxChecks, Schedule},
};
use rand::RngExt;

use super::{ALICE, BOB, DIDS, Disk, Effect, Fault, HOSTS, HOUR, Packet, World, traffic::chunk};

/// How long an offer waits for its answer.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// A brief message lasts up to 8 hours, by clocks that differ by up to 6.
const LONGEST_RECOVERY: Duration = Duration::from_hours(16);

/// What the node's courier has in memory.
pub(super) struct Courier {
    schedule: Schedule,
    lane: LiveLane,
    attempt: Option<Attempt>,
    retry_at: Option<Instant>,
    checks: [Option<MailboxChecks>; 2],
}

/// A try of the live channel that has had no answer yet.
struct Attempt {
    number: u64,
    /// `None` while the dial hangs.
    sent: Option<Sent>,
    /// When it counts as failed.
    deadline: Instant,
}

impl Courier {
    pub(super) fn new(agent: usize) -> Self {
        Self {
            schedule: Schedule::default(),
            lane: LiveLane::new(DIDS[agent], DIDS[1 - agent]),
            attempt: None,
            retry_at: None,
            checks: [None; 2],
        }
    }
}

impl World {
    pub(crate) fn run_on_schedule(mut self) {
        let meet = self.rng.random_bool(0.5);
        let mut now = Instant::now();
        for _ in 0..self.rng.random_range(30..120) {
            let span = Duration::from_millis(self.rng.random_range(10..1500));
            now += span;
            self.advance(span);
            self.mishap();
            self.run_couriers(now, meet);
            (0..4).for_each(|machine| self.sync(machine));
            (0..self.network.len()).for_each(|_| self.carry_one());
        }

        self.cut_off = [false; 4];
        self.quota.bytes_per_agent = 1 << 30;
        self.settle();
        let calm_since = now;
        while outbox::is_waiting(&self.machines[ALICE].synced, DIDS[ALICE]).unwrap() {
            assert!(now - calm_since < LONGEST_RECOVERY, "the outbox never settles");
            let span = ((now - calm_since) / 10).clamp(Duration::from_millis(500), HOUR / 6);
            now += span;
            self.advance(span);
            self.run_couriers(now, meet);
            self.acknowledge_one();
            self.settle();
        }
        self.model.check_all_arrived();
        self.model.check_order();
    }

    fn mishap(&mut self) {
        let machine = self.rng.random_range(0..4);
        match self.rng.random_range(0..100) {
            0..25 => self.send(),
            25..35 => self.acknowledge_one(),
            35..40 => self.crash(machine),
            40..46 => self.cut_off[machine] ^= true,
            46..49 => self.cancel_one(),
            49..51 => {
                for host in HOSTS {
                    self.machines[host].restore(Disk::new());
                    self.open_mailboxes(host);
                }
            }
            _ => {}
        }
    }

    fn run_couriers(&mut self, now: Instant, meet: bool) {
        for agent in [ALICE, BOB] {
            self.try_live(agent, now, meet);
            for host in HOSTS {
                if self.couriers[agent].schedule.uses_mailboxes(now) {
                    self.try_mailbox(agent, host, now);
                }
                self.fetch(agent, host);
            }
        }
    }

    fn try_live(&mut self, agent: usize, now: Instant, meet: bool) {
        let courier = &mut self.couriers[agent];
        if courier.attempt.take_if(|attempt| attempt.deadline <= now).is_some() {
            courier.retry_at = Some(now + courier.schedule.failed(now, self.rng.random()));
            return self.close_lane(agent);
        }
        if courier.attempt.is_some() || courier.retry_at.is_some_and(|due| now < due) {
            return;
        }
        let db = &self.machines[agent].synced;
        let mut offer = courier.lane.next_offer(db).unwrap();
        if offer.parcel.is_empty() {
            courier.lane.rewind();
            if !outbox::is_waiting(db, DIDS[agent]).unwrap() {
                return;
            }
        }
        courier.schedule.offering(now, &offer.parcel, meet);
        let number = self.rng.random();
        let mut attempt = Attempt { number, sent: None, deadline: now + DIAL_TIMEOUT };
        if meet {
            let lane = courier.lane;
            if lane.must_open_for(&offer) {
                self.machines[agent].write(|txn| lane.open(txn)).unwrap();
                self.sync(agent);
                offer = lane.next_offer(&self.machines[agent].synced).unwrap();
            }
            attempt.sent = Some(self.couriers[agent].lane.sending(&offer));
            self.network.push((agent, 1 - agent, Packet::Offer { parcel: offer.parcel, attempt: number }));
            self.send_file(agent);
        }
        self.couriers[agent].attempt = Some(attempt);
    }

    fn send_file(&mut self, agent: usize) {
        let file = outbox::next_file(&self.machines[agent].synced, DIDS[agent], DIDS[1 - agent], 0).unwrap();
        if let Some(file) = file.filter(|file| file.accepted) {
            let parcel =
                Parcel { chunks: vec![chunk(&file)], messages: vec![file.message], ..Parcel::default() };
            self.network.push((agent, 1 - agent, Packet::Live(parcel)));
        }
    }

    /// A link drops an answer that comes twice, late, or for an earlier run.
    pub(super) fn on_answer(&mut self, agent: usize, answer: Answer, number: u64) {
        let courier = &mut self.couriers[agent];
        let Some(attempt) = courier.attempt.take_if(|attempt| attempt.number == number) else { return };
        let (settlement, next) = courier.lane.answered(attempt.sent.unwrap(), Ok(answer)).unwrap();
        let changed = self.machines[agent].write(|txn| settlement.apply(txn, Path::Direct)).unwrap();
        self.machines[agent].after_sync(Effect::Shown(changed));
        if let Next::Wait(_) = next {
            // It fails at the courier's next turn.
            courier.attempt =
                Some(Attempt { number: !number, sent: None, deadline: attempt.deadline - DIAL_TIMEOUT });
        } else {
            courier.schedule.worked();
            courier.retry_at = None;
        }
        if !matches!(next, Next::OfferNow) {
            self.sync(agent);
        }
    }

    fn close_lane(&mut self, agent: usize) {
        let lane = &mut self.couriers[agent].lane;
        if self.fault == Some(Fault::CourierForgetsItsOffers) {
            lane.closed();
        }
        let changed = self.machines[agent].write(|txn| lane.close(txn)).unwrap();
        lane.closed();
        lane.rewind();
        self.machines[agent].after_sync(Effect::Shown(changed));
        self.sync(agent);
    }

    fn try_mailbox(&mut self, agent: usize, host: usize, now: Instant) {
        if agent == ALICE {
            self.replace(host);
            let checks = self.couriers[ALICE].checks[host - HOSTS[0]].get_or_insert(MailboxChecks::new(now));
            let can_ask = !self.cut_off[ALICE] && !self.cut_off[host];
            if checks.is_due(now) && can_ask && self.fault != Some(Fault::MailboxesAreNeverChecked) {
                checks.done(now);
                self.check_deposits(host);
            }
        }
        self.deposit(agent, host);
    }
}
