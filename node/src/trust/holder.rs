//! Notices on the network: publishing ours, holding others', and telling those who have asked.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use futures::{
    StreamExt,
    future::{BoxFuture, join_all},
    stream,
};
use hashlink::LruCache;
use keryx_discovery::Topic;
use keryx_identity::{Blob, Did, Hash, Notice};
use keryx_messaging::{
    Result,
    store::{Table, Txn},
};
use keryx_wire::{Request, Response};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Trust, key_status};
use crate::{
    address::Peer,
    discovery::directory,
    net::{self, PEERS},
    tasks::Backoff,
};

/// Longer than a node trusts what it was told.
const SUBSCRIPTION: Duration = Duration::from_secs(90);
const SUBSCRIPTIONS: usize = 65_536;
const REPUBLISH: Duration = Duration::from_hours(1);
const TOLD_AT_ONCE: usize = 64;
/// The notices that this node keeps offering to the network, by subject and issuer.
pub(crate) const PUBLISHED: Table<(Did, Did), Blob> = Table::of_node(0x5a);
/// Notices held for others, by topic and issuer, and the order in which they came.
const HELD: Table<(Hash, Did), Blob> = Table::of_node(0x5b);
const HELD_ORDER: Table<u64, (Hash, Did)> = Table::of_node(0x5c);
const HELD_COUNT: Table<(), u64> = Table::of_node(0x5d);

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

impl Trust {
    /// Offers a notice now, and for as long as this node lives. Returns how many other nodes hold it.
    pub(crate) fn publish_notice(self: &Arc<Self>, notice: Notice) -> BoxFuture<'_, Result<usize>> {
        Box::pin(async move {
            let key = (notice.subject, notice.issuer);
            let bytes = notice.bytes.clone();
            let save = self.store.write(move |txn| {
                PUBLISHED.put(txn, &key, &bytes);
                Ok(())
            });
            save.await?;
            self.take_notice(notice.bytes.clone()).await?;
            let holders = self.post_notice(notice.subject, &notice.bytes).await;
            if holders == 0 {
                self.holder.unpublished.notify_one();
            }
            Ok(holders)
        })
    }

    pub(crate) async fn keep_notices_published(self: Arc<Self>) {
        // Now, before this run's peers are saved.
        self.earlier_peers().await;
        let mut grew = self.net.grew.clone();
        let mut backoff = Backoff::new(Duration::from_mins(1));
        loop {
            grew.mark_unchanged();
            let mut all_held = true;
            let published = self.store.read(|db| PUBLISHED.list(db, &(), &(), usize::MAX)).await;
            for ((subject, _), bytes) in published.unwrap_or_default() {
                all_held &= self.post_notice(subject, &bytes).await > 0;
            }
            if all_held {
                backoff.reset();
            }
            tokio::select! {
                () = tokio::time::sleep(if all_held { REPUBLISH } else { backoff.next() }) => {}
                _ = grew.changed() => {}
                () = self.holder.unpublished.notified() => {}
            }
        }
    }

    /// Takes a notice from its publisher, or from a holder that this node has asked.
    pub(crate) async fn take_notice(self: &Arc<Self>, bytes: Blob) -> Result<Response> {
        let notice = Notice::verify(bytes)?;
        let topic = Topic::notices(&self.config.network, &notice.subject);
        let capacity = self.config.limits.notices;
        let held = notice.clone();
        let hold = self.store.write(move |txn| hold(txn, topic, &held, capacity));
        let (learned, is_new) = tokio::join!(self.learn_notice(&notice), hold);
        let mut peers = self.expel(&notice).await?;
        if is_new? {
            let asked = self.holder.asked.lock();
            let waiting =
                asked.iter().filter(|((about, _), since)| *about == topic && since.elapsed() < SUBSCRIPTION);
            peers.extend(waiting.map(|((_, peer), _)| *peer));
        }
        let shared = self.clone();
        self.tasks.spawn(async move {
            let tell = async |id| {
                drop(shared.ask_holder(&Peer::from(id), Request::Notice(notice.bytes.clone())).await)
            };
            stream::iter(peers).for_each_concurrent(TOLD_AT_ONCE, tell).await;
        });
        learned.map(|()| Response::Done)
    }

    /// The notices by these issuers. The peer is told of later ones.
    pub(crate) async fn give_notices(
        &self,
        peer: PeerId,
        topic: Topic,
        issuers: Vec<Did>,
    ) -> Result<Response> {
        self.holder.asked.lock().insert((topic, peer), Instant::now());
        let topic = Hash::from_bytes(*topic.as_bytes());
        let notices = self.store.read(move |db| {
            let issuers = issuers.into_iter().take(key_status::MOST_OWNERS + 1);
            issuers.filter_map(|issuer| HELD.get(db, &(topic, issuer)).transpose()).collect()
        });
        notices.await.map(Response::Notices)
    }

    /// Whether this node has every notice of its network, so that its own answer is enough.
    ///
    /// That takes a network so small that each node holds them all. A node whose hosts are silent may be the one
    /// that is cut off. And one that was off while others ran may have missed a notice, until it is offered again.
    pub(super) async fn is_informed(&self) -> bool {
        if self.hosts.states().keys().any(|host| *host != self.net.id) {
            return false;
        }
        let earlier = self.earlier_peers().await;
        let peers = self.net.table_size().await.unwrap_or(usize::MAX).max(earlier);
        peers < directory::READERS && (earlier == 0 || self.holder.started.elapsed() > REPUBLISH)
    }

    async fn earlier_peers(&self) -> usize {
        if let Some(count) = self.holder.earlier_peers.get() {
            return *count;
        }
        let network = Hash::of(self.config.network.as_bytes());
        let saved = self.store.read(move |db| PEERS.get(db, &network)).await;
        *self
            .holder
            .earlier_peers
            .get_or_init(|| saved.map_or(usize::MAX, |peers| peers.unwrap_or_default().len()))
    }

    /// The nodes closest to a topic, and this node's hosts, which it can reach before any lookup works.
    pub(super) async fn holders(&self, topic: Topic, for_user: bool) -> Vec<Peer> {
        let mut peers = self.directory.holders(topic, directory::READERS, for_user).await.unwrap_or_default();
        for id in self.hosts.connected() {
            if peers.iter().all(|peer| peer.id != id) {
                peers.push(Peer::from(id));
            }
        }
        peers
    }

    pub(super) async fn ask_holder(self: &Arc<Self>, peer: &Peer, request: Request) -> Result<Response> {
        let asked = self.links.ask(peer, request);
        tokio::time::timeout(directory::HOLDER_TIMEOUT, asked).await.map_err(|_| net::no_peers())?
    }

    async fn post_notice(self: &Arc<Self>, subject: Did, bytes: &Blob) -> usize {
        let holders = self.holders(Topic::notices(&self.config.network, &subject), true).await;
        let others = holders.iter().filter(|peer| peer.id != self.net.id);
        let answers =
            join_all(others.map(|peer| self.ask_holder(peer, Request::Notice(bytes.clone())))).await;
        answers.iter().filter(|answer| answer.is_ok()).count()
    }
}

/// Returns whether it is new. The oldest makes room, and its publisher offers it again.
fn hold(txn: &mut Txn<'_>, topic: Topic, notice: &Notice, capacity: u64) -> Result<bool> {
    let key = (Hash::from_bytes(*topic.as_bytes()), notice.issuer);
    match HELD.get(txn, &key)? {
        Some(held)
            if held == notice.bytes
                || !key_status::beats(notice, Notice::verify(held.clone()).ok().as_ref()) =>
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
