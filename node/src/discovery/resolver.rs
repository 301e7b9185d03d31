//! From a DID to the newest record known for it. Lookups are cached and merged.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use hashlink::LruCache;
use keryx_discovery::{AgentRecord, RecordError, record_key};
use keryx_identity::{Blob, Did, Signed, Timestamp};
use keryx_io::scope::Scope;
use keryx_messaging::{Code, Result, store::Table};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    address::Peer,
    agents::Agents,
    config::Config,
    net::{self, HeldRecord, KnownRecord, Lookup, LookupKind, Net},
    store::Store,
    tasks::Tasks,
};

const CACHED: usize = 4096;
/// An older record is still used at once, while a lookup runs behind it.
const FRESH: Duration = Duration::from_mins(1);
/// An agent can have its caller look it up this often.
const EXPECTED: Duration = Duration::from_secs(2);
/// The newest record seen of each agent that this node has dealt with.
pub(crate) const CONTACTS: Table<Did, HeldRecord> = Table::of_node(0x51);

struct Cached {
    known: Arc<KnownRecord>,
    looked_up: Option<Instant>,
}

/// Changes with each better record. Holds the number of peers that answered once the lookup ends.
type LookupProgress = watch::Receiver<Option<u32>>;

pub(crate) struct Resolver {
    config: Arc<Config>,
    store: Arc<Store>,
    tasks: Tasks,
    net: Arc<Net>,
    agents: Arc<Agents>,
    cache: Mutex<LruCache<Did, Cached>>,
    lookups: Mutex<HashMap<Did, LookupProgress>>,
}

impl Resolver {
    pub(crate) fn new(
        config: Arc<Config>,
        store: Arc<Store>,
        tasks: Tasks,
        net: Arc<Net>,
        agents: Arc<Agents>,
    ) -> Self {
        Self {
            config,
            store,
            tasks,
            net,
            agents,
            cache: Mutex::new(LruCache::new(CACHED)),
            lookups: Mutex::default(),
        }
    }

    /// The best record at hand, or else the first valid one that a lookup finds.
    pub(crate) async fn resolve(self: &Arc<Self>, did: Did) -> Result<Arc<KnownRecord>> {
        if let Some(agent) = self.agents.serving(&did) {
            return agent.known().await;
        }
        let cached = self.cache.lock().get(&did).map(|cached| (cached.known.clone(), cached.looked_up));
        match cached.filter(|(known, _)| known.record.expires > Timestamp::now()) {
            Some((known, Some(looked_up))) if looked_up.elapsed() < FRESH => Ok(known),
            _ => Box::pin(self.resolve_slowly(did)).await,
        }
    }

    /// The best record at hand, however old, or else the first that the network gives.
    pub(crate) async fn last_known(self: &Arc<Self>, did: Did) -> Result<Arc<KnownRecord>> {
        if let Some(agent) = self.agents.serving(&did) {
            return agent.known().await;
        }
        if self.cached(did).is_none() {
            self.recall(did).await?;
        }
        if let Some(known) = self.cached(did) {
            return Ok(known);
        }
        let mut peers = None;
        let report = |report| match report {
            Lookup::Copy { bytes, source, .. } => drop(self.learn_bytes(did, bytes, source)),
            Lookup::Done { answered, .. } => peers = Some(answered),
        };
        Box::pin(self.net.lookup(record_key(&self.config.network, &did), LookupKind::First, report)).await?;
        self.cached(did).ok_or_else(|| self.not_found(did, peers))
    }

    /// The newest record that a full lookup finds, or that was known before.
    pub(crate) fn refresh(self: &Arc<Self>, did: Did) -> BoxFuture<'_, Result<Arc<KnownRecord>>> {
        Box::pin(async move {
            if let Some(agent) = self.agents.serving(&did) {
                return agent.known().await;
            }
            self.recall(did).await?;
            let answered =
                self.look_up(did).wait_for(Option::is_some).await.ok().and_then(|answered| *answered);
            self.cached(did).ok_or_else(|| self.not_found(did, answered))
        })
    }

    /// A better record than `known`, as soon as there is one; `None` if a full lookup finds none.
    pub(crate) async fn newer(self: &Arc<Self>, known: &KnownRecord) -> Option<Arc<KnownRecord>> {
        let better = || self.cached(known.did()).filter(|cached| cached.beats(known));
        if better().is_none() {
            let _ = self.look_up(known.did()).wait_for(|ended| ended.is_some() || better().is_some()).await;
        }
        better()
    }

    /// Looks an agent up in the background, if it has said that its record is newer than the one at hand.
    pub(crate) fn expect(self: &Arc<Self>, did: Did, sequence: u64) {
        let is_behind = |cached: &Cached| {
            cached.known.record.sequence < sequence
                && cached.looked_up.is_none_or(|at| at.elapsed() >= EXPECTED)
        };
        if self.cache.lock().peek(&did).is_some_and(is_behind) && self.agents.serving(&did).is_none() {
            self.look_up(did);
        }
    }

    /// Validates a record that a peer handed over, and keeps it if it is the best.
    pub(crate) fn learn_bytes(&self, did: Did, bytes: Blob, source: Scope) -> Result<Arc<KnownRecord>> {
        let known = self.validate(did, bytes, source)?;
        self.learn(known.clone());
        Ok(known)
    }

    pub(crate) fn validate(&self, did: Did, bytes: Blob, source: Scope) -> Result<Arc<KnownRecord>> {
        if let Some(known) =
            self.cached(did).filter(|known| *known.record.bytes() == bytes && known.source <= source)
        {
            return Ok(known);
        }
        let record = AgentRecord::validate(bytes, &self.config.network, Timestamp::now());
        let record = record
            .and_then(|record| if record.signer() == did { Ok(record) } else { Err(RecordError::WrongKey) });
        KnownRecord::new(record.map_err(|error| Code::InvalidInput.because(error))?, source)
    }

    /// Returns whether it is better than what was cached.
    pub(crate) fn learn(&self, known: Arc<KnownRecord>) -> bool {
        if !self.remember(known.clone()) {
            return false;
        }
        // On disk, so that no restart lets an old record be replayed at this node.
        self.store.write_behind(move |txn| {
            let held = CONTACTS.get(txn, &known.did()).ok().flatten().and_then(from_row);
            if held.is_none_or(|held| known.beats(&held)) {
                CONTACTS.put(txn, &known.did(), &known.row());
            }
        });
        true
    }

    pub(crate) fn by_home(&self) -> HashMap<libp2p::PeerId, Vec<Did>> {
        let mut homes = HashMap::<_, Vec<_>>::new();
        self.cache
            .lock()
            .iter()
            .for_each(|(did, cached)| homes.entry(cached.known.home.id).or_default().push(*did));
        homes.values_mut().for_each(|agents| agents.sort());
        homes
    }

    pub(crate) fn is_looking_up(&self, did: &Did) -> bool {
        self.lookups.lock().contains_key(did)
    }

    pub(crate) fn cached(&self, did: Did) -> Option<Arc<KnownRecord>> {
        let known = self.cache.lock().get(&did)?.known.clone();
        (known.record.expires > Timestamp::now()).then_some(known)
    }

    async fn resolve_slowly(self: &Arc<Self>, did: Did) -> Result<Arc<KnownRecord>> {
        self.recall(did).await?;
        let mut lookup = self.look_up(did);
        let answered = lookup
            .wait_for(|ended| ended.is_some() || self.cached(did).is_some())
            .await
            .ok()
            .and_then(|ended| *ended);
        self.cached(did).ok_or_else(|| self.not_found(did, answered))
    }

    async fn recall(&self, did: Did) -> Result<()> {
        let held = self.store.read(move |db| CONTACTS.get(db, &did)).await?.and_then(from_row);
        held.filter(|known| known.record.network == self.config.network).map(|known| self.remember(known));
        Ok(())
    }

    fn remember(&self, known: Arc<KnownRecord>) -> bool {
        let mut cache = self.cache.lock();
        match cache.get_mut(&known.did()) {
            Some(cached) if !known.beats(&cached.known) => return false,
            Some(cached) => cached.known = known,
            None => drop(cache.insert(known.did(), Cached { known, looked_up: None })),
        }
        true
    }

    fn look_up(self: &Arc<Self>, did: Did) -> LookupProgress {
        self.mark_fresh(did);
        let mut lookups = self.lookups.lock();
        let running = lookups.entry(did).or_insert_with(|| {
            let (progress, running) = watch::channel(None);
            let shared = self.clone();
            self.tasks.spawn(async move { shared.run_lookup(did, progress).await });
            running
        });
        running.clone()
    }

    async fn run_lookup(&self, did: Did, progress: watch::Sender<Option<u32>>) {
        let key = record_key(&self.config.network, &did);
        let mut peers = 0;
        let mut holders = Vec::new();
        let report = |report| match report {
            Lookup::Done { asked, answered } => {
                tracing::debug!(%did, asked, answered, "looked an agent up");
                peers = answered;
            }
            Lookup::Copy { bytes, holder, source, .. } => {
                let Ok(known) = self.validate(did, bytes, source) else { return };
                holders.extend(holder.map(|holder| (holder, known.record.sequence)));
                if self.learn(known) {
                    self.mark_fresh(did);
                    progress.send_replace(None);
                }
            }
        };
        let _ = self.net.lookup(key, LookupKind::Newest, report).await;
        self.lookups.lock().remove(&did);
        progress.send_replace(Some(peers));

        let Some(best) = self.cached(did) else { return };
        let behind: Vec<_> = holders
            .iter()
            .filter(|(_, sequence)| *sequence < best.record.sequence)
            .map(|(peer, _)| Peer::from(*peer))
            .collect();
        if !behind.is_empty() {
            let _ = self.net.put(key, best.record.bytes().clone(), best.source, behind).await;
        }
    }

    fn mark_fresh(&self, did: Did) {
        if let Some(cached) = self.cache.lock().get_mut(&did) {
            cached.looked_up = Some(Instant::now());
        }
    }

    fn not_found(&self, did: Did, answered: Option<u32>) -> keryx_messaging::Error {
        if answered.unwrap_or(0) == 0 && self.net.connections.peer_count() == 0 {
            return net::no_peers().about(format_args!("cannot look up {did}"));
        }
        if self.store.clock.cuts_node_off()
            && let Some(warning) = self.store.clock.warning()
        {
            return Code::Unreachable.because(format_args!("cannot look up {did}: {warning}"));
        }
        Code::NotFound.because(format_args!(
            "the network has no record of {did}; check the DID, and that its node has joined this network"
        ))
    }
}

fn from_row(row: HeldRecord) -> Option<Arc<KnownRecord>> {
    KnownRecord::new(Signed::from_trusted(row.bytes).ok()?, row.source).ok()
}
