//! Checks of the members of groups. There are too many to check each as a caller is checked, whenever it is written to.

use std::{sync::Arc, time::Duration};

use keryx_identity::{Did, Notice};
use keryx_messaging::{Result, retry::Pace};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{INBOUND, Interest, KeyStatus, KeyStatuses, OWNERS, add_owner};
use crate::trust::Trust;

/// How often packets cause a check of their own. It finds what no watcher does, such as a revoked agent that invites.
const PACKET_CHECKS: Pace = Pace::new(Duration::from_secs(60), 1);
/// Between two checks of watched members, in all of the node's groups. The largest group takes about one `REFRESH`.
const WATCH_PAUSE: Duration = Duration::from_millis(100);

/// With `REFRESH`, it is under the minute within which members stop writing to a revoked one.
const UNWATCHED_SLACK: Duration = Duration::from_secs(20);

pub(super) struct Checks {
    of_packets: Mutex<Pace>,
    watch_turn: tokio::sync::Mutex<()>,
}

impl Default for Checks {
    fn default() -> Self {
        Self { of_packets: Mutex::new(PACKET_CHECKS), watch_turn: tokio::sync::Mutex::default() }
    }
}

impl KeyStatus {
    fn is_due(&self, slack: Duration) -> bool {
        self.check.as_ref().is_none_or(|check| check.again + slack <= Instant::now())
    }

    fn note_owner(&mut self, owner: Option<Did>) {
        if owner.is_some_and(|owner| add_owner(&mut self.owners, owner)) {
            // The last check did not ask for this owner's notices.
            self.check = None;
        }
    }
}

impl KeyStatuses {
    /// The notice that is known to revoke a key, or by which its owner has revoked one of its `earlier` keys.
    pub(crate) fn revoking(&self, key: Did, earlier: &[Did]) -> Option<Notice> {
        let keys = self.keys.lock();
        let notices = [&key].into_iter().chain(earlier).filter_map(|key| keys.peek(key)?.notice.as_ref());
        let mut revocations = notices.filter(|notice| notice.successor.is_none());
        revocations.find(|notice| notice.subject == key || notice.issuer != notice.subject).cloned()
    }
}

impl Trust {
    /// Fails if the other end of a group's packets is known to be revoked. It asks the holders only now and then,
    /// and does not wait for them.
    pub(crate) async fn check_member(self: &Arc<Self>, key: Did, owner: Option<Did>) -> Result<()> {
        if self.statuses.keys.lock().peek(&key).is_none() {
            self.stored_notice(key).await?.map(|notice| self.statuses.enforce(&notice));
        }
        let is_due = self.statuses.change(key, |status| {
            status.note_owner(owner);
            status.is_due(Duration::ZERO)
        });
        if is_due && self.statuses.member_checks.of_packets.lock().take(Instant::now().into_std()) {
            self.key_status(key, owner, Duration::ZERO, Interest::Stranger).await?;
        }
        self.statuses.known(key).map(drop)
    }

    /// Starts a check of a member's key, or of an earlier `key` of it, if one has been due for `slack`.
    /// The holders then tell of a later notice at once.
    pub(crate) async fn watch_member(self: &Arc<Self>, member: Did, key: Did, slack: Duration) {
        let is_ownerless = self.agents.serving(&key).is_some_and(|own| own.profile().owner.is_none());
        if is_ownerless || !self.statuses.change(key, |status| status.is_due(slack)) {
            return;
        }
        let turn = self.statuses.member_checks.watch_turn.lock().await;
        // Another of the node's agents may have had the turn before, for the same key.
        if !self.statuses.change(key, |status| status.is_due(slack)) {
            return;
        }
        sleep(WATCH_PAUSE).await;
        drop(turn);
        let known = timeout(INBOUND, self.resolver.last_known(member)).await;
        let owner = known.ok().and_then(|known| known.ok()?.record.owner);
        let _ = self.key_status(key, owner, Duration::ZERO, Interest::Member).await;
    }

    /// Checks such a key now, unless that was done lately, and waits a moment for the holders.
    pub(crate) async fn await_member(self: &Arc<Self>, member: Did, key: Did) {
        if self.statuses.change(key, |status| status.is_due(UNWATCHED_SLACK)) {
            let known = timeout(INBOUND, self.resolver.last_known(member)).await;
            let owner = known.ok().and_then(|known| known.ok()?.record.owner);
            // An earlier check would be taken for an answer.
            self.statuses.change(key, |status| status.check = None);
            let _ = self.key_status(key, owner, INBOUND, Interest::Member).await;
        }
    }

    /// Puts a notice in force that a group has passed on, if its issuer is the key itself or the member's owner.
    pub(crate) async fn hear_of_member(self: &Arc<Self>, member: Did, notice: &Notice) -> Result<()> {
        let Notice { issuer, subject, .. } = *notice;
        let is_by_owner = issuer != subject;
        if is_by_owner && !self.has_named_owner(member, issuer).await? {
            return Ok(());
        }
        self.statuses.change(subject, |status| status.note_owner(is_by_owner.then_some(issuer)));
        self.learn_notice(notice).await
    }

    async fn has_named_owner(self: &Arc<Self>, key: Did, owner: Did) -> Result<bool> {
        let (_, stored) = self.store.read(move |db| OWNERS.get(db, &key)).await?.unwrap_or_default();
        Ok(stored.contains(&owner)
            || self.statuses.change(key, |status| status.owners.contains(&owner))
            || self.resolver.last_known(key).await?.record.owner == Some(owner)
            || self.resolver.resolve(key).await?.record.owner == Some(owner))
    }
}
