//! When prekeys advance, and when old ones are erased.
//!
//! Age is counted in epochs that were really published, never read off the clock, so a clock jump
//! moves one epoch and erases no more than any day does.

use std::time::Duration;

use keryx_identity::{Blob, Timestamp};

use super::PrekeyChain;

const EPOCH: Duration = Duration::from_hours(24);
/// Mail is kept for 7 days.
const KEPT_EPOCHS: u32 = 7;
/// How long erasing waits for a mailbox that cannot be drained.
const LONGEST_WAIT_EPOCHS: u32 = 30;

/// All of an agent's decryption keys, and which one it publishes.
#[derive(Debug, Clone)]
pub struct Prekeys {
    /// Oldest first, and never empty. The published key is on the last.
    chains: Vec<PrekeyChain>,
    epoch: u32,
    since: Timestamp,
    /// The epoch that it last jumped to. The days that it skipped do not count towards erasing.
    caught_up: u32,
}

impl Prekeys {
    /// The keys of a new agent.
    pub fn generate(now: Timestamp) -> Self {
        Self { chains: vec![PrekeyChain::generate(0)], epoch: 0, since: now, caught_up: 0 }
    }

    /// Keys as [`Prekeys::chains`] and [`Prekeys::schedule`] gave them, unless they make no sense.
    pub fn from_parts(
        chains: Vec<PrekeyChain>,
        (epoch, since, caught_up): (u32, Timestamp, u32),
    ) -> Option<Self> {
        chains.last()?.at(epoch).map(|_| Self { chains, epoch, since, caught_up })
    }

    /// Every chain that can still open mail.
    pub fn chains(&self) -> &[PrekeyChain] {
        &self.chains
    }

    /// The epoch to publish.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// What the key file must keep besides the chains.
    pub fn schedule(&self) -> (u32, Timestamp, u32) {
        (self.epoch, self.since, self.caught_up)
    }

    /// The key to publish.
    pub fn public_key(&self) -> Blob {
        self.key_at(self.epoch).unwrap_or_default()
    }

    /// Moves to the next epoch if a day has passed, and returns whether anything changed. Call it
    /// only while the current epoch is published.
    pub fn advance(&mut self, now: Timestamp) -> bool {
        let due = now >= self.since + EPOCH;
        let clock_went_back = now + EPOCH < self.since;
        if due || clock_went_back {
            self.epoch = self.epoch.saturating_add(due.into());
            self.since = now;
        }
        due || clock_went_back
    }

    /// Starts a new chain, which nobody who holds the old secrets can derive.
    pub fn rekey(&mut self, now: Timestamp) {
        self.epoch = self.epoch.saturating_add(1);
        self.since = now;
        self.chains.push(PrekeyChain::generate(self.epoch));
    }

    /// Catches up with a newer record of the agent's own, as after a restore. If that record's
    /// prekey is on a chain that was lost, it starts another.
    pub fn follow(&mut self, epoch: u32, key: &[u8], now: Timestamp) {
        let on_our_chain = self.key_at(epoch).is_some_and(|ours| *ours == *key);
        if epoch > self.epoch {
            self.epoch = epoch;
            self.caught_up = epoch;
        }
        if !on_our_chain {
            self.rekey(now);
        }
    }

    /// Whether there are epochs that [`Prekeys::erase`] would erase once the mailboxes are drained.
    pub fn has_spent_epochs(&self) -> bool {
        self.chains.first().is_some_and(|oldest| oldest.epoch() < self.epoch.saturating_sub(KEPT_EPOCHS))
    }

    /// Erases the epochs that no mail can be waiting for. `drained` says that every mailbox has the
    /// current record and is empty. Call it only while the current epoch is published.
    pub fn erase(&mut self, drained: bool) {
        let keep_from = self.epoch.saturating_sub(if drained { KEPT_EPOCHS } else { LONGEST_WAIT_EPOCHS });
        if keep_from < self.caught_up {
            return;
        }
        while self.chains.get(1).is_some_and(|successor| successor.epoch() <= keep_from) {
            self.chains.remove(0);
        }
        if let Some(oldest) = self.chains.first_mut()
            && let Some(advanced) = oldest.at(keep_from)
        {
            *oldest = advanced;
        }
    }

    fn key_at(&self, epoch: u32) -> Option<Blob> {
        Some(self.chains.last()?.at(epoch)?.public_key())
    }
}

#[cfg(test)]
mod tests {
    use keryx_identity::Hash;

    use super::*;

    const START: Timestamp = Timestamp::from_millis(1_800_000_000_000);

    fn published(keys: &Prekeys) -> (u32, Blob) {
        (keys.epoch, keys.public_key())
    }

    fn opens(keys: &Prekeys, (epoch, key): &(u32, Blob)) -> bool {
        keys.chains.iter().any(|chain| chain.private_key(*epoch, &Hash::of(key)).is_ok())
    }

    fn live(keys: &mut Prekeys, days: std::ops::RangeInclusive<u32>, drained: bool) {
        for day in days {
            assert!(keys.advance(START + day * EPOCH) && !keys.advance(START + day * EPOCH + EPOCH / 2));
            keys.erase(drained);
        }
    }

    #[test]
    fn a_key_is_erased_after_a_week_or_a_month_if_a_mailbox_is_dead() {
        for (drained, last_day) in [(true, 7), (false, 30)] {
            let mut keys = Prekeys::generate(START);
            let first = published(&keys);
            live(&mut keys, 1..=last_day, drained);
            assert!(opens(&keys, &first));
            live(&mut keys, last_day + 1..=last_day + 1, drained);
            assert!(!opens(&keys, &first) && opens(&keys, &published(&keys)));
        }
    }

    #[test]
    fn a_clock_jump_erases_nothing_and_rotation_goes_on_after_it() {
        let mut keys = Prekeys::generate(START);
        let first = published(&keys);
        for now in [START + 3650 * EPOCH, START] {
            keys.advance(now);
            keys.erase(true);
        }
        assert!(opens(&keys, &first) && keys.epoch == 1);
        assert!(keys.advance(START + EPOCH) && keys.epoch == 2);
    }

    #[test]
    fn a_restored_backup_keeps_the_keys_that_waiting_mail_is_sealed_to() {
        let mut keys = Prekeys::generate(START);
        let mut restored = keys.clone();
        live(&mut keys, 1..=50, true);
        restored.rekey(START + 50 * EPOCH);
        restored.follow(keys.epoch, &keys.public_key(), START + 50 * EPOCH);
        live(&mut restored, 51..=55, true);
        assert!(opens(&restored, &published(&keys)));
        live(&mut restored, 56..=58, true);
        assert!(!opens(&restored, &published(&keys)));
    }

    #[test]
    fn a_backup_follows_its_chain_and_a_rekey_shuts_it_out() {
        let mut keys = Prekeys::generate(START);
        let mut backup = keys.clone();
        live(&mut keys, 1..=20, true);
        let before = published(&keys);
        backup.follow(before.0, &before.1, START);
        assert_eq!(published(&backup), before);

        keys.rekey(START + 20 * EPOCH);
        let after = published(&keys);
        assert!(opens(&keys, &before) && !opens(&backup, &after));
        backup.follow(after.0, &after.1, START);
        assert!(backup.epoch > after.0 && !opens(&keys, &published(&backup)));

        live(&mut keys, 21..=27, true);
        assert!(keys.chains.len() == 1 && !opens(&keys, &before) && opens(&keys, &after));
    }
}
