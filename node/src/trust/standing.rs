//! Whether a key has been revoked or replaced.
//!
//! The nodes closest to a key hold the notices about it. Asking them also subscribes to later ones,
//! so those who deal with an agent hear at once, and nobody else is told.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use hashlink::LruCache;
use keryx_discovery::{AgentRecord, Topic};
use keryx_identity::{Did, Notice, Papers, Timestamp};
use keryx_messaging::{Code, Error, Result, store::Txn};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{FRESH, holder};
use crate::{
    core::Core,
    link::wire::{Request, Response},
    store::tables::{NOTICES, OWNERS},
};

/// How long a caller's first request waits for the holders. A later answer still ends that request.
pub(crate) const INBOUND: Duration = Duration::from_secs(2);
/// The same for a request to an agent.
pub(crate) const OUTBOUND: Duration = Duration::from_millis(500);
/// From this age a check runs again behind the requests, so that they need not wait.
pub(crate) const REFRESH: Duration = Duration::from_secs(25);
/// After a check that no other node answered.
const RETRY: Duration = Duration::from_secs(2);
pub(super) const MOST_OWNERS: usize = 4;
const CACHED: usize = 16_384;
/// With this many checks running, a stranger causes none.
const BUSY: usize = 6;

pub(crate) struct Standings {
    keys: Mutex<LruCache<Did, Standing>>,
    /// Marked at each notice that takes effect.
    pub(crate) changed: watch::Sender<()>,
    /// Each running check holds one.
    running: Arc<()>,
}

#[derive(Default)]
struct Standing {
    notice: Option<Notice>,
    /// Those whom the key itself has called its owner. Only they may revoke it.
    owners: Vec<Did>,
    /// Whether only [`glance`] has asked. Then its owners are not written down, or anyone could fill the disk.
    is_stranger: bool,
    check: Option<Check>,
}

#[derive(Clone)]
struct Check {
    started: Instant,
    again: Instant,
    stage: watch::Receiver<Stage>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Reading,
    Asking,
    Done,
}

impl Default for Standings {
    fn default() -> Self {
        Self {
            keys: Mutex::new(LruCache::new(CACHED)),
            changed: watch::Sender::new(()),
            running: Arc::default(),
        }
    }
}

impl Standings {
    /// What is known without asking: the key's successor, or that it is revoked.
    pub(crate) fn known(&self, key: Did) -> Result<Option<Did>> {
        match self.keys.lock().peek(&key).and_then(|standing| standing.notice.as_ref()) {
            Some(notice) if notice.successor.is_none() => Err(revoked(notice)),
            notice => Ok(notice.and_then(|notice| notice.successor)),
        }
    }

    /// Whether its owner has revoked it. That holds for its successors too.
    pub(crate) fn is_expelled(&self, key: Did) -> bool {
        self.keys
            .lock()
            .peek(&key)
            .and_then(|standing| standing.notice.as_ref())
            .is_some_and(|notice| notice.issuer != key)
    }

    /// The newest key that is known to have taken this one's place.
    pub(crate) fn newest(&self, mut key: Did) -> Result<Did> {
        for _ in 0..Papers::MAX_LINEAGE {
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

    fn change<T>(&self, key: Did, change: impl FnOnce(&mut Standing) -> T) -> T {
        let mut keys = self.keys.lock();
        if let Some(standing) = keys.get_mut(&key) {
            return change(standing);
        }
        let mut standing = Standing::default();
        let result = change(&mut standing);
        keys.insert(key, standing);
        result
    }

    /// Returns whether that changed anything.
    fn enforce(&self, notice: &Notice) -> bool {
        let is_new = self.change(notice.subject, |standing| {
            let is_new = beats(notice, standing.notice.as_ref());
            standing.notice = if is_new { Some(notice.clone()) } else { standing.notice.take() };
            is_new
        });
        self.changed.send_if_modified(|()| is_new)
    }
}

/// The key's successor, or an error if it is revoked. `owner` is whom the key says it belongs to.
pub(crate) async fn check(
    core: &Arc<Core>,
    key: Did,
    owner: Option<Did>,
    patience: Duration,
) -> Result<Option<Did>> {
    look(core, key, owner, patience, false).await
}

/// Fails if a caller that no rule names is revoked. It waits for the holders only if the caller shows an
/// owner, and asks them only while the node has little else to ask.
pub(crate) async fn glance(core: &Arc<Core>, key: Did, owner: Option<Did>) -> Result<()> {
    if Arc::strong_count(&core.standings.running) <= BUSY {
        return look(core, key, owner, owner.map_or(Duration::ZERO, |_| INBOUND), true).await.map(drop);
    }
    if core.standings.keys.lock().peek(&key).is_none() {
        stored(core, key).await?.map(|notice| core.standings.enforce(&notice));
    }
    core.standings.known(key).map(drop)
}

/// The notice about a key that this node has put in force, in this run or an earlier one.
pub(crate) async fn stored(core: &Core, key: Did) -> Result<Option<Notice>> {
    core.store.read(move |db| Ok(NOTICES.get(db, &key)?.and_then(|bytes| Notice::verify(bytes).ok()))).await
}

async fn look(
    core: &Arc<Core>,
    key: Did,
    owner: Option<Did>,
    patience: Duration,
    is_stranger: bool,
) -> Result<Option<Did>> {
    if let Some(agent) = core.agents.serving(&key).filter(|_| owner.is_none()) {
        return Ok(core.standings.known(key)?.or(agent.profile().settings.successor));
    }
    let now = Instant::now();
    let pending = core.standings.change(key, |standing| {
        standing.is_stranger = is_stranger && (standing.is_stranger || standing.check.is_none());
        let is_new = owner.is_some_and(|owner| add_owner(&mut standing.owners, owner));
        let last = standing.check.clone().filter(|check| !is_new && now < check.started + FRESH);
        if last.as_ref().is_none_or(|check| check.again <= now) {
            let ((progress, stage), shared) = (watch::channel(Stage::Reading), core.clone());
            let running = core.standings.running.clone();
            core.tasks.spawn(async move {
                run(&shared, key, progress).await;
                drop(running);
            });
            let stage = if last.is_some() { watch::channel(Stage::Done).1 } else { stage };
            standing.check = Some(Check { started: now, again: now + REFRESH, stage });
        }
        standing.check.clone().filter(|check| *check.stage.borrow() != Stage::Done)
    });
    if let Some(Check { started, mut stage, .. }) = pending {
        let _ = stage.wait_for(|stage| *stage != Stage::Reading).await;
        if Instant::now() < started + patience {
            let _ = timeout_at(started + patience, stage.wait_for(|stage| *stage == Stage::Done)).await;
        }
    }
    core.standings.known(key)
}

/// The keys that have replaced one, oldest first. `next` gives each key's successor.
pub(crate) async fn successors<F: Future<Output = Result<Option<Did>>>>(
    mut key: Did,
    next: impl Fn(Did) -> F,
) -> Result<Vec<Did>> {
    let mut later = Vec::new();
    while later.len() < Papers::MAX_LINEAGE
        && let Some(successor) = next(key).await?
    {
        key = successor;
        later.push(key);
    }
    Ok(later)
}

/// The key to call in place of this one.
pub(crate) async fn follow(core: &Arc<Core>, key: Did) -> Result<Did> {
    let next = |key| async move {
        // So that the two lookups run side by side.
        let find = async move {
            let _ = Box::pin(core.resolver.resolve(core, key)).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            next = check(core, key, None, OUTBOUND) => next,
            next = find => next,
        }
    };
    Ok(successors(key, next).await?.pop().unwrap_or(key))
}

/// Puts a notice in force, if it is about a key that this node deals with and its issuer may say so.
pub(super) async fn learn(core: &Core, notice: &Notice) -> Result<()> {
    let Notice { issuer, subject, .. } = *notice;
    let is_watched = |standing: &Standing| issuer == subject || standing.owners.contains(&issuer);
    let is_ours =
        |agent: Arc<crate::agent::AgentState>| issuer == subject || agent.profile().owner == Some(issuer);
    let counts = core.standings.keys.lock().peek(&subject).is_some_and(is_watched)
        || core.agents.get(&subject).is_some_and(is_ours)
        || core.net.members.as_ref().is_some_and(|members| members.owner == issuer);
    if !counts || !core.standings.enforce(notice) {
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
    core.store.write(save).await
}

/// A revocation beats a succession, and otherwise the first notice stays.
pub(super) fn beats(new: &Notice, held: Option<&Notice>) -> bool {
    held.is_none_or(|held| held.successor.is_some() && new.successor.is_none())
}

async fn run(core: &Arc<Core>, key: Did, progress: watch::Sender<Stage>) {
    let (until, before) =
        core.store.read(move |db| OWNERS.get(db, &key)).await.ok().flatten().unwrap_or_default();
    let (owners, is_stranger) = core.standings.change(key, |standing| {
        let shown = std::mem::replace(&mut standing.owners, before.clone());
        for owner in shown {
            add_owner(&mut standing.owners, owner);
        }
        (standing.owners.clone(), standing.is_stranger)
    });
    // On disk, so that an agent cannot escape its owner by no longer naming it.
    if !owners.is_empty()
        && !is_stranger
        && (owners != before || until < Timestamp::now() + AgentRecord::LIFETIME)
    {
        let row = (Timestamp::now() + 2 * AgentRecord::LIFETIME, owners.clone());
        core.store.write_behind(move |txn| OWNERS.put(txn, &key, &row));
    }
    stored(core, key).await.ok().flatten().map(|notice| core.standings.enforce(&notice));
    progress.send_replace(Stage::Asking);
    if core.standings.known(key).is_ok() && !ask(core, key, owners).await {
        let retry = Instant::now() + RETRY;
        core.standings
            .change(key, |standing| standing.check.iter_mut().for_each(|check| check.again = retry));
    }
    progress.send_replace(Stage::Done);
}

/// Returns whether any other node answered.
async fn ask(core: &Arc<Core>, key: Did, owners: Vec<Did>) -> bool {
    let topic = Topic::notices(&core.config.network, &key);
    let request = Request::Standing(topic, [key].into_iter().chain(owners).collect());
    let holders = holder::holders(core, topic, true).await;
    let mut answers: FuturesUnordered<_> = holders
        .iter()
        .map(async |peer| (peer.id, holder::request(core, peer, request.clone()).await))
        .collect();
    let mut answered = false;
    while let Some((peer, answer)) = answers.next().await {
        let Ok(Response::Notices(notices)) = answer else { continue };
        answered |= peer != core.net.id;
        let notices =
            notices.into_iter().take(MOST_OWNERS + 1).filter_map(|bytes| Notice::verify(bytes).ok());
        for notice in notices.filter(|notice| notice.subject == key) {
            let _ = learn(core, &notice).await;
        }
    }
    answered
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
