//! Kademlia's record store: validated in `put`, held in memory, and written behind to disk.

use std::{borrow::Cow, iter, sync::Arc};

use keryx_discovery::{AgentRecord, RecordError, RecordStore, Stored, record_key};
use keryx_identity::{Blob, Hash, Signed, Timestamp};
use keryx_io::scope::Scope;
use keryx_messaging::{Result, store::Table};
use libp2p::{
    PeerId,
    kad::{ProviderRecord, Record, RecordKey, store},
};
use minicbor::{Decode, Encode};

use crate::{config::Config, store::Store};

/// Records held for the DHT, by key.
pub(crate) const DHT: Table<Hash, HeldRecord> = Table::of_node(0x52);

#[derive(Encode, Decode)]
#[cbor(map)]
pub(crate) struct HeldRecord {
    #[n(0)]
    pub(crate) bytes: Blob,
    /// Where the peer that supplied it was.
    #[n(1)]
    pub(crate) source: Scope,
    #[n(2)]
    pub(crate) expires: Timestamp,
    /// For the DHT, whether it has a place that no closer record can take.
    #[n(3)]
    pub(crate) settled: bool,
}

pub(super) struct Records {
    held: RecordStore<Scope>,
    network: String,
    store: Arc<Store>,
    /// In a testnet, it misbehaves: what it holds is never replaced.
    pub(super) is_stale: bool,
}

impl Records {
    pub(super) async fn load(config: &Config, peer: PeerId, store: Arc<Store>) -> Result<Self> {
        let network = config.network.clone();
        let capacity = config.limits.records;
        let mut held = RecordStore::new(&network, &peer.to_bytes(), capacity);
        let held = store.write(move |txn| {
            let mut dropped = Vec::new();
            for settled in [true, false] {
                DHT.scan(txn, &(), &(), |key, row| {
                    if row.settled != settled {
                        return Ok(true);
                    }
                    let record = Signed::<AgentRecord>::from_trusted(row.bytes).ok();
                    let record = record.filter(|record| record_key(&network, &record.signer()) == key);
                    match record.map(|record| held.insert(&record, row.source)) {
                        Some(Ok(Stored::New { evicted })) => dropped.extend(evicted),
                        _ => dropped.push(key),
                    }
                    Ok(true)
                })?;
            }
            dropped.iter().for_each(|key| DHT.delete(txn, key));
            Ok(held)
        });
        Ok(Self { held: held.await?, network: config.network.clone(), store, is_stale: false })
    }

    pub(super) fn find(&self, key: &[u8]) -> Option<(Blob, Scope)> {
        self.held.get(key, Timestamp::now()).map(|held| (held.bytes.clone(), held.note))
    }

    pub(super) fn is_valid(&self, key: &[u8], bytes: &[u8]) -> bool {
        let record = AgentRecord::validate(bytes.into(), &self.network, Timestamp::now());
        record.is_ok_and(|record| record_key(&self.network, &record.signer()).as_bytes() == key)
    }

    pub(super) fn keep(&mut self, key: &[u8], bytes: Blob, source: Scope) -> Result<(), RecordError> {
        let now = Timestamp::now();
        if self.is_stale && self.held.get(key, now).is_some() {
            return Ok(());
        }
        if let Stored::New { evicted } = self.held.put(key, bytes.clone(), source, now)?
            && let (Ok(key), Some(record)) = (<[u8; 32]>::try_from(key), self.held.get(key, now))
        {
            let row = HeldRecord {
                bytes,
                source,
                expires: record.expires,
                settled: self.held.is_settled(key.as_slice()),
            };
            self.store.write_behind(move |txn| {
                DHT.put(txn, &Hash::from_bytes(key), &row);
                evicted.iter().for_each(|key| DHT.delete(txn, key));
            });
        }
        Ok(())
    }

    pub(super) fn expire(&mut self) {
        let expired = self.held.expire(self.store.clock.earliest());
        self.store.write_behind(move |txn| expired.iter().for_each(|key| DHT.delete(txn, key)));
    }
}

/// Kademlia's own republishing and provider records are off, so it iterates over nothing.
impl store::RecordStore for Records {
    type RecordsIter<'a> = iter::Empty<Cow<'a, Record>>;
    type ProvidedIter<'a> = iter::Empty<Cow<'a, ProviderRecord>>;

    fn get(&self, key: &RecordKey) -> Option<Cow<'_, Record>> {
        self.find(key.as_ref()).map(|(bytes, _)| Cow::Owned(Record::new(key.clone(), bytes.to_vec())))
    }

    /// The wrapper around Kademlia has offered it already, with its true source.
    fn put(&mut self, record: Record) -> store::Result<()> {
        self.keep(record.key.as_ref(), record.value.into(), Scope::Public)
            .map_err(|_| store::Error::MaxRecords)
    }

    fn remove(&mut self, _: &RecordKey) {}

    fn records(&self) -> Self::RecordsIter<'_> {
        iter::empty()
    }

    fn add_provider(&mut self, _: ProviderRecord) -> store::Result<()> {
        Err(store::Error::MaxProvidedKeys)
    }

    fn providers(&self, _: &RecordKey) -> Vec<ProviderRecord> {
        Vec::new()
    }

    fn provided(&self) -> Self::ProvidedIter<'_> {
        iter::empty()
    }

    fn remove_provider(&mut self, _: &RecordKey, _: &PeerId) {}
}
