//! Small rows that a bridge keeps for one agent.

use std::{fmt, sync::Arc, time::Duration};

use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::{
    Code, Result,
    store::{Read, Txn},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    core::Core,
    store::{
        Store,
        tables::{AGENTS, KEPT, KEPT_BYTES, KEPT_UNTIL},
    },
    tasks::stopping,
};

/// What a row costs besides its text.
const OVERHEAD: u64 = 256;
/// Expired rows that each write clears away.
const SWEPT: usize = 4;

type Key = (Did, Hash, Hash);

/// An agent's JSON rows, each named by a space and a key. They are synced, go with the agent into
/// backups and exports, and are deleted with it.
///
/// Beyond `limits.bridge_bytes`, the rows that would expire soonest make room.
#[derive(Clone)]
pub struct Storage {
    store: Arc<Store>,
    agent: Did,
    quota: u64,
}

impl Storage {
    pub(crate) fn new(core: &Core, agent: Did) -> Self {
        Self { store: core.store.clone(), agent, quota: core.config.limits.bridge_bytes }
    }

    /// One row.
    pub async fn get<T: DeserializeOwned + Send + 'static>(
        &self,
        space: &str,
        key: &str,
    ) -> Result<Option<T>> {
        let key = self.key(space, key);
        self.store.read(move |db| read(db, &key)).await
    }

    /// The rows of a space, in no particular order.
    pub async fn list<T: DeserializeOwned + Send + 'static>(&self, space: &str) -> Result<Vec<T>> {
        let within = (self.agent, Hash::of(space.as_bytes()));
        let list = move |db: &dyn Read| {
            let rows = KEPT.list(db, &within, &(), usize::MAX)?;
            rows.into_iter().filter_map(|(_, row)| decode(row).transpose()).collect()
        };
        self.store.read(list).await
    }

    /// Writes a row, to last for `ttl` or else for good.
    pub async fn put<T>(&self, space: &str, key: &str, ttl: Option<Duration>, value: T) -> Result<()>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        self.update(space, key, ttl, |_| Some(value)).await.map(drop)
    }

    /// Deletes a row.
    pub async fn remove(&self, space: &str, key: &str) -> Result<()> {
        let key = self.key(space, key);
        self.store.write(move |txn| remove(txn, &key)).await
    }

    /// Replaces a row with what `change` makes of it, as one step, and returns that. `None` deletes.
    pub async fn update<T>(
        &self,
        space: &str,
        key: &str,
        ttl: Option<Duration>,
        change: impl FnOnce(Option<T>) -> Option<T> + Send + 'static,
    ) -> Result<Option<T>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let (key, quota) = (self.key(space, key), self.quota);
        let rule = move |txn: &mut Txn<'_>| {
            AGENTS.get(txn, &key.0)?.ok_or_else(stopping)?;
            let value = change(read(txn, &key)?);
            remove(txn, &key)?;
            if let Some(value) = &value {
                let text = serde_json::to_string(value).map_err(|error| Code::Internal.because(error))?;
                insert(txn, &key, (text, ttl.map(|ttl| Timestamp::now() + ttl)), quota)?;
            }
            Ok(value)
        };
        self.store.write(rule).await
    }

    fn key(&self, space: &str, key: &str) -> Key {
        (self.agent, Hash::of(space.as_bytes()), Hash::of(key.as_bytes()))
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").field("agent", &self.agent).finish_non_exhaustive()
    }
}

fn read<T: DeserializeOwned>(db: &dyn Read, key: &Key) -> Result<Option<T>> {
    KEPT.get(db, key)?.map_or(Ok(None), decode)
}

fn decode<T: DeserializeOwned>((text, until): (String, Option<Timestamp>)) -> Result<Option<T>> {
    let live = until.is_none_or(|until| until > Timestamp::now());
    let value = live.then(|| serde_json::from_str(&text)).transpose();
    value.map_err(|error| Code::Internal.because(format_args!("a bridge's row is damaged: {error}")))
}

fn used(db: &dyn Read, agent: Did) -> Result<u64> {
    KEPT_BYTES.get(db, &agent).map(Option::unwrap_or_default)
}

fn remove(txn: &mut Txn<'_>, key @ &(agent, space, name): &Key) -> Result<()> {
    if let Some((text, until)) = KEPT.get(txn, key)? {
        KEPT.delete(txn, key);
        until.inspect(|until| KEPT_UNTIL.delete(txn, &(agent, *until, space, name)));
        KEPT_BYTES.put(txn, &agent, &used(txn, agent)?.saturating_sub(text.len() as u64 + OVERHEAD));
    }
    Ok(())
}

fn insert(
    txn: &mut Txn<'_>,
    key @ &(agent, space, name): &Key,
    row: (String, Option<Timestamp>),
    quota: u64,
) -> Result<()> {
    let (bytes, now) = (row.0.len() as u64 + OVERHEAD, Timestamp::now());
    for swept in 0.. {
        let full = used(txn, agent)? + bytes > quota;
        match KEPT_UNTIL.list(txn, &agent, &(), 1)?.pop() {
            Some(((_, until, space, name), _)) if full || (until <= now && swept < SWEPT) => {
                KEPT_UNTIL.delete(txn, &(agent, until, space, name));
                remove(txn, &(agent, space, name))?;
            }
            _ if full => {
                return Err(Code::StorageFull.because("the agent's storage is full (limits.bridge_bytes)"));
            }
            _ => break,
        }
    }
    row.1.inspect(|until| KEPT_UNTIL.put(txn, &(agent, *until, space, name), &true));
    KEPT.put(txn, key, &row);
    KEPT_BYTES.put(txn, &agent, &(used(txn, agent)? + bytes));
    Ok(())
}
