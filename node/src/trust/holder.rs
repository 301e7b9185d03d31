//! Notices on the network: publishing ours, holding others', and telling those who have asked.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use hashlink::LruCache;
use keryx_discovery::Topic;
use keryx_identity::{Blob, Did, Hash, Notice};
use keryx_messaging::{Result, store::Txn};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{members, standing};
use crate::{
    core::Core,
    discovery::directory,
    link::wire::{Request, Response},
    net::{self, Peer},
    store::tables::{HELD, HELD_COUNT, HELD_ORDER, PEERS, PUBLISHED},
    tasks::Backoff,
};

/// Longer than a node trusts what it was told.
const SUBSCRIPTION: Duration = Duration::from_secs(90);
const SUBSCRIPTIONS: usize = 65_536;
const REPUBLISH: Duration = Duration::from_hours(1);
const TOLD_AT_ONCE: usize = 64;

pub(crate) struct Holder {
    asked: Mutex<LruCache<(Topic, PeerId), Instant>>,
    unpublished: Notify,
    started: Instant,
    /// The peers that it remembered from its last run.
    earlier_peers: OnceLock<usize>,
}

impl Default for Holder {
    fn default() -> Self {
        Self {
            asked: Mutex::new(LruCache::new(SUBSCRIPTIONS)),
            unpublished: Notify::new(),
            started: Instant::now(),
            earlier_peers: OnceLock::new(),
        }
    }
}

/// Offers a notice now, and for as long as this node lives. Returns how many other nodes hold it.
pub(crate) async fn publish(core: &Arc<Core>, notice: Notice) -> Result<usize> {
    let (key, bytes) = ((notice.subject, notice.issuer), notice.bytes.clone());
    let save = core.store.write(move |txn| {
        PUBLISHED.put(txn, &key, &bytes);
        Ok(())
    });
    save.await?;
    take(core, notice.bytes.clone()).await?;
    let holders = post(core, notice.subject, &notice.bytes).await;
    if holders == 0 {
        core.holder.unpublished.notify_one();
    }
    Ok(holders)
}

pub(crate) async fn keep_published(core: Arc<Core>) {
    // Now, before this run's peers are saved.
    earlier_peers(&core).await;
    let (mut grew, mut backoff) = (core.net.grew.clone(), Backoff::new(Duration::from_mins(1)));
    loop {
        grew.mark_unchanged();
        let mut all_held = true;
        let published = core.store.read(|db| PUBLISHED.list(db, &(), &(), usize::MAX)).await;
        for ((subject, _), bytes) in published.unwrap_or_default() {
            all_held &= post(&core, subject, &bytes).await > 0;
        }
        if all_held {
            backoff.reset();
        }
        tokio::select! {
            () = tokio::time::sleep(if all_held { REPUBLISH } else { backoff.next() }) => {}
            _ = grew.changed() => {}
            () = core.holder.unpublished.notified() => {}
        }
    }
}

/// Takes a notice from its publisher, or from a holder that this node has asked.
pub(crate) async fn take(core: &Arc<Core>, bytes: Blob) -> Result<Response> {
    let notice = Notice::verify(bytes)?;
    let (topic, capacity) =
        (Topic::notices(&core.config.network, &notice.subject), core.config.limits.notices);
    let held = notice.clone();
    let hold = core.store.write(move |txn| hold(txn, topic, &held, capacity));
    let (learned, is_new) = tokio::join!(standing::learn(core, &notice), hold);
    let mut peers = members::expel(core, &notice).await?;
    if is_new? {
        let asked = core.holder.asked.lock();
        let waiting =
            asked.iter().filter(|((about, _), since)| *about == topic && since.elapsed() < SUBSCRIPTION);
        peers.extend(waiting.map(|((_, peer), _)| *peer));
    }
    let shared = core.clone();
    core.tasks.spawn(async move {
        let tell =
            async |id| drop(request(&shared, &Peer::from(id), Request::Notice(notice.bytes.clone())).await);
        stream::iter(peers).for_each_concurrent(TOLD_AT_ONCE, tell).await;
    });
    learned.map(|()| Response::Done)
}

/// The notices by these issuers. The peer is told of later ones.
pub(crate) async fn give(core: &Core, peer: PeerId, topic: Topic, issuers: Vec<Did>) -> Result<Response> {
    core.holder.asked.lock().insert((topic, peer), Instant::now());
    let topic = Hash::from_bytes(*topic.as_bytes());
    let notices = core.store.read(move |db| {
        let issuers = issuers.into_iter().take(standing::MOST_OWNERS + 1);
        issuers.filter_map(|issuer| HELD.get(db, &(topic, issuer)).transpose()).collect()
    });
    notices.await.map(Response::Notices)
}

/// Whether this node has every notice of its network, so that its own answer is enough.
///
/// That takes a network so small that each node holds them all. A node whose hosts are silent may be the one
/// that is cut off. And one that was off while others ran may have missed a notice, until it is offered again.
pub(super) async fn is_informed(core: &Core) -> bool {
    if core.hosts.states().keys().any(|host| *host != core.net.id) {
        return false;
    }
    let earlier = earlier_peers(core).await;
    let peers = core.net.table_size().await.unwrap_or(usize::MAX).max(earlier);
    peers < directory::READERS && (earlier == 0 || core.holder.started.elapsed() > REPUBLISH)
}

async fn earlier_peers(core: &Core) -> usize {
    if let Some(count) = core.holder.earlier_peers.get() {
        return *count;
    }
    let network = Hash::of(core.config.network.as_bytes());
    let saved = core.store.read(move |db| PEERS.get(db, &network)).await;
    *core
        .holder
        .earlier_peers
        .get_or_init(|| saved.map_or(usize::MAX, |peers| peers.unwrap_or_default().len()))
}

/// The nodes closest to a topic, and this node's hosts, which it can reach before any lookup works.
pub(super) async fn holders(core: &Core, topic: Topic, for_user: bool) -> Vec<Peer> {
    let mut peers = directory::holders(core, topic, directory::READERS, for_user).await.unwrap_or_default();
    for id in core.hosts.connected(core) {
        if peers.iter().all(|peer| peer.id != id) {
            peers.push(Peer::from(id));
        }
    }
    peers
}

pub(super) async fn request(core: &Arc<Core>, peer: &Peer, request: Request) -> Result<Response> {
    let asked = async { core.links.get(core, peer).await?.request(request).await };
    tokio::time::timeout(directory::HOLDER_TIMEOUT, asked).await.map_err(|_| net::no_peers())?
}

async fn post(core: &Arc<Core>, subject: Did, bytes: &Blob) -> usize {
    let holders = holders(core, Topic::notices(&core.config.network, &subject), true).await;
    let others = holders.iter().filter(|peer| peer.id != core.net.id);
    let answers = join_all(others.map(|peer| request(core, peer, Request::Notice(bytes.clone())))).await;
    answers.iter().filter(|answer| answer.is_ok()).count()
}

/// Returns whether it is new. The oldest makes room, and its publisher offers it again.
fn hold(txn: &mut Txn<'_>, topic: Topic, notice: &Notice, capacity: u64) -> Result<bool> {
    let key = (Hash::from_bytes(*topic.as_bytes()), notice.issuer);
    match HELD.get(txn, &key)? {
        Some(held)
            if held == notice.bytes
                || !standing::beats(notice, Notice::verify(held.clone()).ok().as_ref()) =>
        {
            return Ok(false);
        }
        Some(_) => {}
        None => {
            let count = HELD_COUNT.get(txn, &())?.unwrap_or(0);
            HELD_COUNT.put(txn, &(), &(count + 1));
            HELD_ORDER.put(txn, &count, &key);
            if let Some(order) = count.checked_sub(capacity)
                && let Some(oldest) = HELD_ORDER.get(txn, &order)?
            {
                HELD_ORDER.delete(txn, &order);
                HELD.delete(txn, &oldest);
            }
        }
    }
    HELD.put(txn, &key, &notice.bytes);
    Ok(true)
}
