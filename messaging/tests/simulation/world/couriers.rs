//! A run in which Alice and Bob offer and deposit only when the node's own [`Schedule`] says so.

use std::time::{Duration, Instant};

use keryx_messaging::{
    Parcel, inbox, outbox,
    retry::{MailboxChecks, Schedule},
};
use rand::RngExt;

use super::{ALICE, BOB, DIDS, Disk, Fault, HOSTS, HOUR, World};

/// How long an offer waits for its answer.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// A brief message lasts up to 8 hours, by clocks that differ by up to 6.
const LONGEST_RECOVERY: Duration = Duration::from_hours(16);

/// What the node's courier has in memory.
#[derive(Default)]
pub(super) struct Courier {
    schedule: Schedule,
    /// When the offer that is on its way counts as failed.
    answer_by: Option<Instant>,
    retry_at: Option<Instant>,
    checks: [Option<MailboxChecks>; 2],
}

impl Courier {
    pub(super) fn answered(&mut self) {
        self.schedule.worked();
        self.answer_by = None;
        self.retry_at = None;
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
        let db = &self.machines[agent].synced;
        let from = DIDS[agent];
        let to = DIDS[1 - agent];
        let parcel = Parcel {
            messages: outbox::batch(db, from, to, 0).unwrap().0,
            receipts: inbox::owed(db, from, to, None).unwrap(),
            ..Parcel::default()
        };
        let has_work = !parcel.is_empty() || outbox::is_waiting(db, from).unwrap();
        let courier = &mut self.couriers[agent];
        if courier.answer_by.take_if(|due| *due <= now).is_some() {
            courier.retry_at = Some(now + courier.schedule.failed(now, self.rng.random()));
            if agent == ALICE {
                self.close_live();
            }
        } else if has_work && courier.answer_by.is_none() && courier.retry_at.is_none_or(|due| due <= now) {
            courier.schedule.offering(now, &parcel, meet);
            courier.answer_by = Some(now + DIAL_TIMEOUT);
            if meet {
                self.offer_live(agent);
            }
        }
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
