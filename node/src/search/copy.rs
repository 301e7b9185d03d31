//! Keeping this node's copy of the catalogue current.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use keryx_discovery::{Candidate, Catalogue, Changes, Entry};
use keryx_identity::Timestamp;
use keryx_messaging::{Code, Result};
use keryx_wire::{Request, Response, unexpected};
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use tokio::time::timeout;

use crate::{
    address::Peer,
    discovery::{
        Directory,
        directory::{COPIES, HOLDER_TIMEOUT, READERS},
        entries::CLOSEST,
    },
    tasks::Tasks,
};

/// For so long a shard's holders are taken to be the same, and the copy counts as warm.
pub(super) const WARM: Duration = Duration::from_mins(5);
/// Asked for the changes to a warm shard. No one of them can hide an entry for long.
const ASKED: usize = 3;
/// How much longer the other holders may take once one has answered.
const STRAGGLERS: Duration = Duration::from_secs(2);
const FETCHED_AT_ONCE: usize = 512;

pub(crate) struct Copy {
    directory: Arc<Directory>,
    tasks: Tasks,
    pub(super) catalogue: Mutex<Catalogue>,
    shards: Vec<tokio::sync::Mutex<Shard>>,
    /// When all shards were last brought up to date, and whether the catalogue then had every agent.
    last: Mutex<Option<(Instant, bool)>>,
    pub(super) lookups: AtomicU64,
    pub(super) fetched_bytes: AtomicU64,
}

#[derive(Default)]
struct Shard {
    /// Nearest first, and without those that have failed.
    holders: Vec<Holder>,
    located: Option<(Instant, Neighbourhood)>,
    /// Whether one of the nearest is of `keryx 1`.
    has_old_holder: bool,
    /// Whether this node is the only holder, as a host is among nodes that only dial out.
    is_alone: bool,
    /// When the last reading began, and whether the shard then had all its agents.
    read: Option<(Instant, bool)>,
}

#[derive(Clone)]
struct Holder {
    peer: Peer,
    cursor: u64,
}

/// Changes when the holders may have: as the routing table grows in spurts, and with each peer while there are few.
#[derive(PartialEq)]
struct Neighbourhood(u32, usize);

impl Copy {
    pub(super) fn new(directory: Arc<Directory>, tasks: Tasks) -> Self {
        Self {
            catalogue: Catalogue::new(directory.config.limits.catalogue_bytes).into(),
            shards: (0..Entry::SHARDS).map(|_| Shard::default().into()).collect(),
            last: Mutex::default(),
            lookups: AtomicU64::new(0),
            fetched_bytes: AtomicU64::new(0),
            directory,
            tasks,
        }
    }

    /// Whether the catalogue had every agent, if it has been read lately.
    pub(super) fn was_complete(&self) -> Option<bool> {
        self.last.lock().filter(|(at, _)| at.elapsed() < WARM).map(|(_, is_complete)| is_complete)
    }

    /// Fetches what has come before `now`. Returns whether the catalogue has every agent, as far as anyone knows.
    pub(super) async fn update(&self, now: Instant) -> bool {
        let shards = join_all((0..Entry::SHARDS).map(|number| self.update_shard(number, now))).await;
        let is_complete =
            shards.iter().all(|shard| *shard == Ok(true)) && !self.catalogue.lock().has_overflowed();
        *self.last.lock() = Some((now, is_complete));
        is_complete
    }

    pub(crate) async fn expire(&self, now: Timestamp) {
        if self.catalogue.lock().expire(now) {
            for shard in &self.shards {
                *shard.lock().await = Shard::default();
            }
        }
    }

    async fn update_shard(&self, number: u8, now: Instant) -> Result<bool> {
        let mut shard = self.shards[usize::from(number)].lock().await;
        if let Some((_, is_complete)) = shard.read.filter(|(began, _)| *began >= now) {
            return Ok(is_complete);
        }
        let began = Instant::now();
        let net = &self.directory.net;
        let spurts = *net.grew.borrow();
        let neighbourhood = Neighbourhood(spurts, net.table_size().await?.min(CLOSEST));
        let mut outcome = None;
        if shard.located.as_ref().is_some_and(|(at, then)| at.elapsed() < WARM && *then == neighbourhood) {
            let (own, mut asked): (Vec<_>, Vec<_>) =
                shard.holders.iter().take(COPIES).cloned().partition(|holder| holder.peer.id == net.id);
            asked.get_mut(1..).unwrap_or_default().shuffle(&mut rand::rng());
            asked.truncate(ASKED);
            outcome = self.read(number, &mut shard, [own, asked].concat()).await;
        }
        if outcome.is_none() {
            self.lookups.fetch_add(1, Ordering::Relaxed);
            let peers = self.directory.holders(self.directory.shard(number), CLOSEST, true).await?;
            let holder = |peer: Peer| {
                let known = shard.holders.iter().find(|holder| holder.peer.id == peer.id);
                Holder { cursor: known.map_or(0, |holder| holder.cursor), peer }
            };
            let holders: Vec<_> = peers.into_iter().map(holder).collect();
            *shard = Shard {
                holders: holders.clone(),
                located: Some((began, neighbourhood)),
                is_alone: holders.len() == 1,
                ..Shard::default()
            };
            let (nearest, others) = holders.split_at(READERS.min(holders.len()));
            outcome = self.read(number, &mut shard, nearest.into()).await;
            if shard.has_old_holder {
                self.read(number, &mut shard, others.into()).await;
            }
        }
        let is_complete = outcome == Some(true) && !shard.has_old_holder;
        shard.read = Some((began, is_complete));
        Ok(is_complete)
    }

    /// Whether those that answered know of no agent that the catalogue lacks. `None` if no other holder did.
    async fn read(&self, number: u8, shard: &mut Shard, mut waiting: Vec<Holder>) -> Option<bool> {
        let ask = async |holder: Holder| (self.changes(number, &holder).await, holder);
        let mut answers: FuturesUnordered<_> = waiting.iter().cloned().map(ask).collect();
        let (mut is_answered, mut is_complete) = (false, true);
        while let Ok(Some((answer, mut holder))) =
            timeout(if is_answered { STRAGGLERS } else { HOLDER_TIMEOUT }, answers.next()).await
        {
            shard.has_old_holder |= answer.as_ref().is_err_and(|error| error.code() == Code::NotUnderstood);
            let Ok(changes) = answer else { continue };
            is_complete &= !changes.is_partial;
            // One holder at a time, so that each entry is fetched once.
            if let Ok(Ok(())) = timeout(HOLDER_TIMEOUT, self.fetch_all(number, &mut holder, changes)).await {
                let id = holder.peer.id;
                is_answered |= id != self.directory.net.id || shard.is_alone;
                waiting.retain(|other| other.peer.id != id);
                shard
                    .holders
                    .iter_mut()
                    .filter(|known| known.peer.id == id)
                    .for_each(|known| known.cursor = holder.cursor);
            }
        }
        shard.holders.retain(|holder| waiting.iter().all(|failed| failed.peer.id != holder.peer.id));
        is_answered.then_some(is_complete)
    }

    async fn changes(&self, number: u8, holder: &Holder) -> Result<Changes> {
        match self.directory.ask(&holder.peer, Request::Changes((number, holder.cursor))).await? {
            Response::Changes(changes) if changes.digests.len() <= Changes::MOST => {
                self.count(holder, 9 * changes.digests.len());
                Ok(changes)
            }
            _ => Err(unexpected()),
        }
    }

    async fn fetch_all(&self, number: u8, holder: &mut Holder, mut changes: Changes) -> Result<()> {
        let is_first = holder.cursor == 0;
        // A full copy still follows later changes, as one may withdraw an entry that it has.
        let has_room = || !is_first || !self.catalogue.lock().has_overflowed();
        loop {
            let mut missing = changes.digests;
            missing.retain(|digest| !self.catalogue.lock().has(*digest));
            while !missing.is_empty() && has_room() {
                let asked = missing.split_off(missing.len().saturating_sub(FETCHED_AT_ONCE));
                let count = asked.len();
                let rest = self.fetch(number, holder, asked).await?;
                // If none came, they have been replaced meanwhile.
                if rest.len() < count {
                    missing.extend(rest);
                }
            }
            holder.cursor = changes.cursor;
            if !changes.has_more {
                return Ok(());
            }
            changes = self.changes(number, holder).await?;
        }
    }

    /// Returns the digests of those that did not come.
    async fn fetch(&self, number: u8, holder: &Holder, mut digests: Vec<u64>) -> Result<Vec<u64>> {
        let request = Request::Entries((number, digests.clone()));
        let Response::Entries(mut entries) = self.directory.ask(&holder.peer, request).await? else {
            return Err(unexpected());
        };
        self.count(holder, entries.iter().map(|entry| entry.len()).sum());
        let network = self.directory.config.network.clone();
        let topic = self.directory.shard(number);
        let checked = self.tasks.blocking(move || {
            entries.retain(|entry| {
                let digest = Changes::digest(entry);
                digests.iter().position(|asked| *asked == digest).map(|at| digests.swap_remove(at)).is_some()
            });
            let valid = entries
                .into_iter()
                .filter_map(|bytes| Entry::validate(bytes, &network, topic, Timestamp::now()).ok());
            Ok((valid.map(|entry| Candidate::of_entry(&entry)).collect::<Vec<_>>(), digests))
        });
        let (candidates, rest) = checked.await?;
        let mut catalogue = self.catalogue.lock();
        for candidate in candidates {
            catalogue.insert(candidate);
        }
        Ok(rest)
    }

    fn count(&self, holder: &Holder, bytes: usize) {
        if holder.peer.id != self.directory.net.id {
            self.fetched_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        }
    }
}
