//! Whether a key has been revoked or replaced.
//!
//! The nodes closest to a key hold the notices about it. Asking them also subscribes to later ones,
//! so those who deal with an agent hear at once, and nobody else is told.

mod members;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{join_all, pending},
    stream::FuturesUnordered,
};
use hashlink::LruCache;
use keryx_discovery::{AgentRecord, Topic};
use keryx_identity::{Blob, Did, Notice, Presentation, Timestamp};
use keryx_messaging::{
    Code, Error, Result,
    store::{Table, Txn},
};
use keryx_wire::{Request, Response};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::Trust;
use crate::{address::Peer, agents::AgentState, discovery::directory::READERS, web::FRESH};

/// How long a caller's first request waits for the holders. A later answer still ends that request.
pub(crate) const INBOUND: Duration = Duration::from_secs(2);
/// The same for a request to an agent.
pub(crate) const OUTBOUND: Duration = Duration::from_millis(500);
/// From this age a check runs again behind the requests, so that they need not wait.
pub(crate) const REFRESH: Duration = Duration::from_secs(25);
/// How long a caller whose rights rest on a credential waits for any holder, as dead peers slow a lookup down.
const CONFIRMING: Duration = Duration::from_secs(8);
/// A credential counts for this long after a holder last answered. So a short outage stops no work,
/// and a long one lets in no agent that was revoked meanwhile.
const CONFIRMED: Duration = Duration::from_mins(10);
/// After a check that no other node answered.
const RETRY: Duration = Duration::from_secs(2);
pub(super) const MOST_OWNERS: usize = 4;
const CACHED: usize = 16_384;
/// With this many checks running, a stranger causes none.
const BUSY: usize = 6;
/// For this long after that, strangers wait for no check. A mailbox's letters are taken in turn, and would add their waits up.
const CROWDED: Duration = Duration::from_secs(5);
/// The notice in force about each key that this node has dealt with.
pub(crate) const NOTICES: Table<Did, Blob> = Table::of_node(0x58);
/// Until when they are remembered, and the owners that each such key has named.
pub(crate) const OWNERS: Table<Did, (Timestamp, Vec<Did>)> = Table::of_node(0x59);

pub(crate) struct KeyStatuses {
    keys: Mutex<LruCache<Did, KeyStatus>>,
    /// Marked at each notice that takes effect.
    pub(crate) changed: watch::Sender<()>,
    /// Each running check holds one.
    running: Arc<()>,
    last_busy: Mutex<Option<Instant>>,
    member_checks: members::Checks,
}

#[derive(Default)]
struct KeyStatus {
    notice: Option<Notice>,
    /// Those whom the key itself has called its owner. Only they may revoke it.
    owners: Vec<Did>,
    /// Whether only [`glance`] has asked. Then its owners are not written down, or anyone could fill the disk.
    is_stranger: bool,
    check: Option<Check>,
    /// For each of those owners, when a holder last answered for its notices.
    confirmed: HashMap<Did, Moment>,
}

/// A time by both clocks: the monotonic one stands still while the machine sleeps, and the other can be set back.
#[derive(Clone, Copy)]
struct Moment {
    instant: Instant,
    date: Timestamp,
}

#[derive(Clone)]
struct Check {
    started: Moment,
    again: Instant,
    stage: watch::Receiver<Stage>,
}

/// Why a key is checked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Interest {
    /// A rule names it, or it is being called.
    Named,
    Stranger,
    /// It is watched for a group. Those checks have a pace of their own, and do not make the node busy.
    Member,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Reading,
    Asking,
    /// By one holder, at least.
    Answered,
    Done,
}

impl Moment {
    fn now() -> Self {
        Self { instant: Instant::now(), date: Timestamp::now() }
    }

    fn age(self) -> Duration {
        self.instant.elapsed().max(Timestamp::now().since(self.date))
    }
}

impl Default for KeyStatuses {
    fn default() -> Self {
        Self {
            keys: Mutex::new(LruCache::new(CACHED)),
            changed: watch::Sender::new(()),
            running: Arc::default(),
            last_busy: Mutex::default(),
            member_checks: members::Checks::default(),
        }
    }
}

impl KeyStatuses {
    /// What is known without asking: the key's successor, or that it is revoked.
    pub(crate) fn known(&self, key: Did) -> Result<Option<Did>> {
        match self.keys.lock().peek(&key).and_then(|status| status.notice.as_ref()) {
            Some(notice) if notice.successor.is_none() => Err(revoked(notice)),
            notice => Ok(notice.and_then(|notice| notice.successor)),
        }
    }

    /// Whether its owner has revoked it. That holds for its successors too.
    pub(crate) fn is_expelled(&self, key: Did) -> bool {
        self.keys
            .lock()
            .peek(&key)
            .and_then(|status| status.notice.as_ref())
            .is_some_and(|notice| notice.issuer != key)
    }

    /// Whether a holder has lately said what this owner has published about the key.
    pub(crate) fn is_confirmed(&self, key: Did, owner: Did) -> bool {
        let keys = self.keys.lock();
        let last = keys.peek(&key).and_then(|status| status.confirmed.get(&owner));
        last.is_some_and(|last| last.age() < CONFIRMED)
    }

    /// Waits for the check that is running, until a holder has answered it.
    pub(crate) async fn await_confirmation(&self, key: Did, owner: Did) {
        let check = self.keys.lock().peek(&key).and_then(|status| status.check.clone());
        if let Some(Check { started, mut stage, .. }) = check
            && !self.is_confirmed(key, owner)
        {
            let answered = stage.wait_for(|stage| matches!(stage, Stage::Answered | Stage::Done));
            let _ = timeout_at(started.instant + CONFIRMING, answered).await;
        }
    }

    /// Makes all that it has heard so much older.
    #[cfg(test)]
    pub(crate) fn age_by(&self, time: Duration) {
        for (_, status) in self.keys.lock().iter_mut() {
            let started = status.check.iter_mut().map(|check| &mut check.started);
            for moment in started.chain(status.confirmed.values_mut()) {
                moment.date = moment.date - time;
            }
        }
    }

    /// The newest key that is known to have taken this one's place.
    pub(crate) fn newest(&self, mut key: Did) -> Result<Did> {
        for _ in 0..Presentation::MAX_LINEAGE {
            let Some(successor) = self.known(key)? else { break };
            key = successor;
        }
        Ok(key)
    }

    /// Ends once the key is known to be revoked.
    pub(crate) async fn revocation(&self, key: Did) -> Error {
        let mut changed = self.changed.subscribe();
        loop {
            if let Err(error) = self.known(key) {
                return error;
            }
            let _ = changed.changed().await;
        }
    }

    fn change<T>(&self, key: Did, change: impl FnOnce(&mut KeyStatus) -> T) -> T {
        let mut keys = self.keys.lock();
        if let Some(status) = keys.get_mut(&key) {
            return change(status);
        }
        let mut status = KeyStatus::default();
        let result = change(&mut status);
        keys.insert(key, status);
        result
    }

    /// Returns whether that changed anything.
    fn enforce(&self, notice: &Notice) -> bool {
        let is_new = self.change(notice.subject, |status| {
            let is_new = beats(notice, status.notice.as_ref());
            status.notice = if is_new { Some(notice.clone()) } else { status.notice.take() };
            is_new
        });
        self.changed.send_if_modified(|()| is_new)
    }
}

impl Trust {
    /// The key's successor, or an error if it is revoked. `owner` is whom the key says it belongs to.
    pub(crate) async fn check_key(
        self: &Arc<Self>,
        key: Did,
        owner: Option<Did>,
        patience: Duration,
    ) -> Result<Option<Did>> {
        self.key_status(key, owner, patience, Interest::Named).await
    }

    /// Fails if a caller that no rule names is revoked. It asks the holders only while the node has little else
    /// to ask, and waits for them with this `patience`.
    pub(crate) async fn check_stranger(
        self: &Arc<Self>,
        key: Did,
        owner: Option<Did>,
        patience: Duration,
    ) -> Result<()> {
        if Arc::strong_count(&self.statuses.running) <= BUSY {
            let is_crowded = self.statuses.last_busy.lock().is_some_and(|busy| busy.elapsed() < CROWDED);
            let patience = if is_crowded && owner.is_none() { Duration::ZERO } else { patience };
            return self.key_status(key, owner, patience, Interest::Stranger).await.map(drop);
        }
        *self.statuses.last_busy.lock() = Some(Instant::now());
        if self.statuses.keys.lock().peek(&key).is_none() {
            self.stored_notice(key).await?.map(|notice| self.statuses.enforce(&notice));
        }
        self.statuses.known(key).map(drop)
    }

    /// The notice about a key that this node has put in force, in this run or an earlier one.
    pub(crate) async fn stored_notice(&self, key: Did) -> Result<Option<Notice>> {
        self.store
            .read(move |db| Ok(NOTICES.get(db, &key)?.and_then(|bytes| Notice::verify(bytes).ok())))
            .await
    }

    async fn key_status(
        self: &Arc<Self>,
        key: Did,
        owner: Option<Did>,
        patience: Duration,
        interest: Interest,
    ) -> Result<Option<Did>> {
        if owner.is_none()
            && let Some(agent) = self.agents.serving(&key)
        {
            return Ok(self.statuses.known(key)?.or(agent.profile().settings.successor));
        }
        let now = Instant::now();
        let pending = self.statuses.change(key, |status| {
            status.is_stranger =
                interest == Interest::Stranger && (status.is_stranger || status.check.is_none());
            let is_new = owner.is_some_and(|owner| add_owner(&mut status.owners, owner));
            let last = status.check.clone().filter(|check| !is_new && check.started.age() < FRESH);
            if last.as_ref().is_none_or(|check| check.again <= now) {
                let (progress, stage) = watch::channel(Stage::Reading);
                let shared = self.clone();
                let running = (interest != Interest::Member).then(|| self.statuses.running.clone());
                self.tasks.spawn(async move {
                    shared.refresh_status(key, progress).await;
                    drop(running);
                });
                let stage = if last.is_some() { watch::channel(Stage::Done).1 } else { stage };
                status.check = Some(Check { started: Moment::now(), again: now + REFRESH, stage });
            }
            status.check.clone().filter(|check| *check.stage.borrow() != Stage::Done)
        });
        if let Some(Check { started, mut stage, .. }) = pending {
            let _ = stage.wait_for(|stage| *stage != Stage::Reading).await;
            if Instant::now() < started.instant + patience {
                let _ = timeout_at(started.instant + patience, stage.wait_for(|stage| *stage == Stage::Done))
                    .await;
            }
        }
        self.statuses.known(key)
    }

    /// The key to call in place of this one.
    pub(crate) async fn current_key(self: &Arc<Self>, key: Did) -> Result<Did> {
        Ok(successors(key, |key| self.check_key(key, None, OUTBOUND)).await?.pop().unwrap_or(key))
    }

    /// Puts a notice in force, if it is about a key that this node deals with and its issuer may say so.
    pub(super) async fn learn_notice(&self, notice: &Notice) -> Result<()> {
        let Notice { issuer, subject, .. } = *notice;
        let is_watched = |status: &KeyStatus| issuer == subject || status.owners.contains(&issuer);
        let is_ours = |agent: Arc<AgentState>| issuer == subject || agent.profile().owner == Some(issuer);
        let counts = self.statuses.keys.lock().peek(&subject).is_some_and(is_watched)
            || self.agents.get(&subject).is_some_and(is_ours)
            || self.net.members.as_ref().is_some_and(|members| members.owner == issuer);
        if !counts || !self.statuses.enforce(notice) {
            return Ok(());
        }
        tracing::info!(key = %subject, by = %issuer, successor = notice.successor.map(tracing::field::display), "a key is no longer in use");
        let notice = notice.clone();
        let save = move |txn: &mut Txn<'_>| {
            let held = NOTICES.get(txn, &subject)?.and_then(|bytes| Notice::verify(bytes).ok());
            if beats(&notice, held.as_ref()) {
                NOTICES.put(txn, &subject, &notice.bytes);
            }
            Ok(())
        };
        self.store.write(save).await
    }

    async fn refresh_status(self: &Arc<Self>, key: Did, progress: watch::Sender<Stage>) {
        let (until, before) =
            self.store.read(move |db| OWNERS.get(db, &key)).await.ok().flatten().unwrap_or_default();
        let (owners, is_stranger) = self.statuses.change(key, |status| {
            let shown = std::mem::replace(&mut status.owners, before.clone());
            for owner in shown {
                add_owner(&mut status.owners, owner);
            }
            (status.owners.clone(), status.is_stranger)
        });
        // On disk, so that an agent cannot escape its owner by no longer naming it.
        if !owners.is_empty()
            && !is_stranger
            && (owners != before || until < Timestamp::now() + AgentRecord::LIFETIME)
        {
            let row = (Timestamp::now() + 2 * AgentRecord::LIFETIME, owners.clone());
            self.store.write_behind(move |txn| OWNERS.put(txn, &key, &row));
        }
        self.stored_notice(key).await.ok().flatten().map(|notice| self.statuses.enforce(&notice));
        progress.send_replace(Stage::Asking);
        if self.statuses.known(key).is_ok() && !self.ask_holders(key, owners, &progress).await {
            let retry = Instant::now() + RETRY;
            self.statuses.change(key, |status| status.check.iter_mut().for_each(|check| check.again = retry));
        }
        progress.send_replace(Stage::Done);
    }

    /// Returns whether any other node answered.
    async fn ask_holders(
        self: &Arc<Self>,
        key: Did,
        owners: Vec<Did>,
        progress: &watch::Sender<Stage>,
    ) -> bool {
        let asked_at = Moment::now();
        let confirm = || {
            self.statuses.change(key, |status| {
                status.confirmed.extend(owners.iter().map(|owner| (*owner, asked_at)));
                status.confirmed.retain(|owner, _| status.owners.contains(owner));
            });
            progress.send_replace(Stage::Answered);
        };
        let itself = Peer::from(self.net.id);
        // Before the lookup, which waits for peers that have left.
        if !owners.is_empty() && self.is_informed().await && self.hear_holder(&itself, key, &owners).await {
            confirm();
        }
        let hear = async |peer: Peer| self.hear_holder(&peer, key, &owners).await && peer.id != itself.id;
        // In a small network every peer is a holder, so they are asked while the lookup makes sure of that.
        let mut likely = self.net.peers_if_fewer_than(READERS).await.unwrap_or_default();
        likely.retain(|peer| self.net.connections.best(peer).is_some());
        let mut early: HashMap<_, _> =
            likely.into_iter().map(|id| (id, hear(id.into()).boxed().shared())).collect();
        let holders = tokio::select! {
            holders = self.holders(Topic::notices(&self.config.network, &key), true) => holders,
            never = join_all(early.values().cloned()).then(|_| pending()) => never,
        };
        let mut answers: FuturesUnordered<_> = holders
            .into_iter()
            .map(|peer| early.remove(&peer.id).unwrap_or_else(|| hear(peer).boxed().shared()))
            .collect();
        let mut answered = false;
        while let Some(has_answered) = answers.next().await {
            if has_answered {
                answered = true;
                confirm();
            }
        }
        answered
    }

    /// Puts one holder's notices about a key in force. Returns whether it answered.
    async fn hear_holder(self: &Arc<Self>, holder: &Peer, key: Did, owners: &[Did]) -> bool {
        let topic = Topic::notices(&self.config.network, &key);
        let request = Request::Standing(topic, [key].iter().chain(owners).copied().collect());
        let Ok(Response::Notices(notices)) = self.ask_holder(holder, request).await else { return false };
        let notices =
            notices.into_iter().take(MOST_OWNERS + 1).filter_map(|bytes| Notice::verify(bytes).ok());
        for notice in notices.filter(|notice| notice.subject == key) {
            let _ = self.learn_notice(&notice).await;
        }
        true
    }
}

/// The keys that have replaced one, oldest first. `next` gives each key's successor.
pub(crate) async fn successors<F: Future<Output = Result<Option<Did>>>>(
    mut key: Did,
    next: impl Fn(Did) -> F,
) -> Result<Vec<Did>> {
    let mut later = Vec::new();
    while later.len() < Presentation::MAX_LINEAGE
        && let Some(successor) = next(key).await?
    {
        key = successor;
        later.push(key);
    }
    Ok(later)
}

/// A revocation beats a succession, and otherwise the first notice stays.
pub(super) fn beats(new: &Notice, held: Option<&Notice>) -> bool {
    held.is_none_or(|held| held.successor.is_some() && new.successor.is_none())
}

/// Returns whether it is new. The first stay, so that made-up owners cannot push the true one out.
fn add_owner(owners: &mut Vec<Did>, owner: Did) -> bool {
    let is_new = !owners.contains(&owner);
    if is_new {
        owners.truncate(MOST_OWNERS - 1);
        owners.push(owner);
    }
    is_new
}

fn revoked(Notice { issuer, subject, .. }: &Notice) -> Error {
    let by = if issuer == subject { "its own key".into() } else { format!("its owner {issuer}") };
    Code::Revoked.because(format_args!("{subject} was revoked by {by}"))
}
