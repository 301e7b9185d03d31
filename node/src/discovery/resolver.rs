//! From a DID to the newest record known for it. Lookups are cached and merged.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use hashlink::LruCache;
use keryx_discovery::{AgentRecord, RecordError, record_key};
use keryx_identity::{Blob, Did, Hash, Signed, Timestamp};
use keryx_messaging::{Code, Result, channel::Remote};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    core::Core,
    net::{self, Lookup, Peer, Scope},
    store::tables::{CONTACTS, HeldRecord},
};

const CACHED: usize = 4096;
/// An older record is still used at once, while a lookup runs behind it.
const FRESH: Duration = Duration::from_mins(1);

/// A valid record, with the addresses in it that this node may dial.
#[derive(Debug)]
pub(crate) struct Known {
    pub(crate) record: Signed<AgentRecord>,
    pub(crate) home: Peer,
    pub(crate) mailboxes: Vec<Peer>,
    pub(crate) prekey: Hash,
    source: Scope,
}

impl Known {
    pub(crate) fn new(record: Signed<AgentRecord>, source: Scope) -> Result<Arc<Self>> {
        let home = Peer::from_contact(&record.home, source);
        let home =
            home.ok_or_else(|| Code::InvalidInput.because("the agent's record names no valid node"))?;
        let mailboxes =
            record.mailboxes.iter().filter_map(|contact| Peer::from_contact(contact, source)).collect();
        Ok(Arc::new(Self { prekey: Hash::of(&record.prekey.key), record, home, mailboxes, source }))
    }

    pub(crate) fn did(&self) -> Did {
        self.record.signer()
    }

    pub(crate) fn remote(&self) -> Remote<'_> {
        Remote { did: self.did(), epoch: self.record.prekey.epoch, prekey: &self.record.prekey.key }
    }

    pub(crate) fn row(&self) -> HeldRecord {
        let bytes = self.record.bytes().clone();
        HeldRecord { bytes, source: self.source, expires: self.record.expires, settled: false }
    }

    /// The same record from a nearer peer wins too, as more of its addresses may be dialled.
    fn beats(&self, other: &Self) -> bool {
        match self.record.bytes() == other.record.bytes() {
            true => self.source < other.source,
            false => AgentRecord::supersedes(&self.record, &other.record),
        }
    }
}

struct Cached {
    known: Arc<Known>,
    looked_up: Option<Instant>,
}

/// Changes with each better record. Holds the number of peers that answered once the lookup ends.
type Progress = watch::Receiver<Option<u32>>;

pub(crate) struct Resolver {
    cache: Mutex<LruCache<Did, Cached>>,
    lookups: Mutex<HashMap<Did, Progress>>,
}

impl Default for Resolver {
    fn default() -> Self {
        Self { cache: Mutex::new(LruCache::new(CACHED)), lookups: Mutex::default() }
    }
}

impl Resolver {
    /// The best record at hand, or else the first valid one that a lookup finds.
    pub(crate) async fn resolve(&self, core: &Arc<Core>, did: Did) -> Result<Arc<Known>> {
        if let Some(agent) = core.agents.serving(&did) {
            return agent.known().await;
        }
        let cached = self.cache.lock().get(&did).map(|cached| (cached.known.clone(), cached.looked_up));
        match cached.filter(|(known, _)| known.record.expires > Timestamp::now()) {
            Some((known, Some(looked_up))) if looked_up.elapsed() < FRESH => Ok(known),
            _ => Box::pin(self.resolve_slowly(core, did)).await,
        }
    }

    /// The newest record that a full lookup finds, or that was known before.
    pub(crate) async fn refresh(&self, core: &Arc<Core>, did: Did) -> Result<Arc<Known>> {
        if let Some(agent) = core.agents.serving(&did) {
            return agent.known().await;
        }
        self.recall(core, did).await?;
        let answered =
            self.look_up(core, did).wait_for(Option::is_some).await.ok().and_then(|answered| *answered);
        self.cached(did).ok_or_else(|| not_found(core, did, answered))
    }

    /// A better record than `known`, as soon as there is one; `None` if a full lookup finds none.
    pub(crate) async fn newer(&self, core: &Arc<Core>, known: &Known) -> Option<Arc<Known>> {
        let better = || self.cached(known.did()).filter(|cached| cached.beats(known));
        if better().is_none() {
            let _ =
                self.look_up(core, known.did()).wait_for(|ended| ended.is_some() || better().is_some()).await;
        }
        better()
    }

    /// Validates a record that a peer handed over, and keeps it if it is the best.
    pub(crate) fn learn_bytes(
        &self,
        core: &Core,
        did: Did,
        bytes: Blob,
        source: Scope,
    ) -> Result<Arc<Known>> {
        let known = self.validate(core, did, bytes, source)?;
        self.learn(core, known.clone());
        Ok(known)
    }

    pub(crate) fn validate(&self, core: &Core, did: Did, bytes: Blob, source: Scope) -> Result<Arc<Known>> {
        if let Some(known) =
            self.cached(did).filter(|known| *known.record.bytes() == bytes && known.source <= source)
        {
            return Ok(known);
        }
        let record = AgentRecord::validate(bytes, &core.config.network, Timestamp::now());
        let record = record
            .and_then(|record| if record.signer() == did { Ok(record) } else { Err(RecordError::WrongKey) });
        Known::new(record.map_err(|error| Code::InvalidInput.because(error))?, source)
    }

    /// Returns whether it is better than what was cached.
    pub(crate) fn learn(&self, core: &Core, known: Arc<Known>) -> bool {
        if !self.remember(known.clone()) {
            return false;
        }
        // On disk, so that no restart lets an old record be replayed at this node.
        core.store.write_behind(move |txn| {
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

    pub(crate) fn cached(&self, did: Did) -> Option<Arc<Known>> {
        let known = self.cache.lock().get(&did)?.known.clone();
        (known.record.expires > Timestamp::now()).then_some(known)
    }

    async fn resolve_slowly(&self, core: &Arc<Core>, did: Did) -> Result<Arc<Known>> {
        self.recall(core, did).await?;
        let mut lookup = self.look_up(core, did);
        let answered = lookup
            .wait_for(|ended| ended.is_some() || self.cached(did).is_some())
            .await
            .ok()
            .and_then(|ended| *ended);
        self.cached(did).ok_or_else(|| not_found(core, did, answered))
    }

    async fn recall(&self, core: &Core, did: Did) -> Result<()> {
        let held = core.store.read(move |db| CONTACTS.get(db, &did)).await?.and_then(from_row);
        held.filter(|known| known.record.network == core.config.network).map(|known| self.remember(known));
        Ok(())
    }

    fn remember(&self, known: Arc<Known>) -> bool {
        let mut cache = self.cache.lock();
        match cache.get_mut(&known.did()) {
            Some(cached) if !known.beats(&cached.known) => return false,
            Some(cached) => cached.known = known,
            None => drop(cache.insert(known.did(), Cached { known, looked_up: None })),
        }
        true
    }

    fn look_up(&self, core: &Arc<Core>, did: Did) -> Progress {
        self.mark_fresh(did);
        let mut lookups = self.lookups.lock();
        let running = lookups.entry(did).or_insert_with(|| {
            let ((progress, running), shared) = (watch::channel(None), core.clone());
            core.tasks.spawn(async move { shared.resolver.run_lookup(&shared, did, progress).await });
            running
        });
        running.clone()
    }

    async fn run_lookup(&self, core: &Core, did: Did, progress: watch::Sender<Option<u32>>) {
        let key = record_key(&core.config.network, &did);
        let (mut peers, mut holders) = (0, Vec::new());
        let report = |report| match report {
            Lookup::Done { asked, answered } => {
                tracing::debug!(%did, asked, answered, "looked an agent up");
                peers = answered;
            }
            Lookup::Copy { bytes, holder, source, .. } => {
                let Ok(known) = self.validate(core, did, bytes, source) else { return };
                holders.extend(holder.map(|holder| (holder, known.record.sequence)));
                if self.learn(core, known) {
                    self.mark_fresh(did);
                    progress.send_replace(None);
                }
            }
        };
        let _ = core.net.lookup(key, true, report).await;
        self.lookups.lock().remove(&did);
        progress.send_replace(Some(peers));

        let Some(best) = self.cached(did) else { return };
        let behind: Vec<_> = holders
            .iter()
            .filter(|(_, sequence)| *sequence < best.record.sequence)
            .map(|(peer, _)| Peer::from(*peer))
            .collect();
        if !behind.is_empty() {
            let _ = core.net.put(key, best.record.bytes().clone(), best.source, behind).await;
        }
    }

    fn mark_fresh(&self, did: Did) {
        if let Some(cached) = self.cache.lock().get_mut(&did) {
            cached.looked_up = Some(Instant::now());
        }
    }
}

fn from_row(row: HeldRecord) -> Option<Arc<Known>> {
    Known::new(Signed::from_trusted(row.bytes).ok()?, row.source).ok()
}

fn not_found(core: &Core, did: Did, answered: Option<u32>) -> keryx_messaging::Error {
    if answered.unwrap_or(0) == 0 && core.net.connections.peer_count() == 0 {
        return net::no_peers().about(format_args!("cannot look up {did}"));
    }
    if core.store.clock.cuts_node_off()
        && let Some(warning) = core.store.clock.warning()
    {
        return Code::Unreachable.because(format_args!("cannot look up {did}: {warning}"));
    }
    Code::NotFound.because(format_args!(
        "the network has no record of {did}; check the DID, and that its node has joined this network"
    ))
}
