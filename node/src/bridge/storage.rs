//! Small rows that a bridge keeps for one agent.

use std::{fmt, sync::Arc, time::Duration};

use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::{
    Code, Result,
    store::{Read, Table, Txn},
};
use minicbor::{Decode, Encode};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    limits::Limits,
    roster,
    store::{Clock, Store},
    tasks::stopping,
};

/// What a row costs besides its text.
const OVERHEAD: u64 = 256;
/// Expired rows that each write clears away.
const SWEPT: usize = 4;
/// What bridges keep: by local agent, space and key.
const KEPT: Table<(Did, Hash, Hash), Row> = Table::inherited(0x49);
const KEPT_UNTIL: Table<(Did, Timestamp, Hash, Hash), bool> = Table::inherited(0x4a);
const KEPT_BYTES: Table<Did, u64> = Table::inherited(0x4b);
/// The same for each caller that rows are charged to, and those rows by age.
const CHARGED_BYTES: Table<(Did, Did), u64> = Table::inherited(0x4c);
const CHARGED: Table<(Did, Did, Timestamp, Hash), (Hash, Hash)> = Table::inherited(0x4d);
/// When the home folder was last put back from a backup.
pub(crate) const RESTORED: Table<(), Timestamp> = Table::of_node(0x71);

type Key = (Did, Hash, Hash);

/// An agent's JSON rows, each named by a space and a key. They are synced, go with the agent into
/// backups and exports, and are deleted with it.
///
/// They take up to `limits.bridge_bytes`. See [`Storage::charged_to`] for those that callers cause.
#[derive(Clone)]
pub struct Storage {
    store: Arc<Store>,
    agent: Did,
    quota: u64,
    caller: Option<Did>,
}

/// An agent's rows, inside [`Storage::write`].
pub struct Rows<'a, 'b> {
    txn: &'a mut Txn<'b>,
    clock: &'a Clock,
    agent: Did,
    quota: u64,
    writer: Option<Did>,
}

#[derive(Encode, Decode)]
#[cbor(map)]
struct Row {
    #[n(0)]
    json: String,
    #[n(1)]
    until: Option<Timestamp>,
    #[n(2)]
    written: Timestamp,
    #[n(3)]
    caller: Option<Did>,
}

impl Storage {
    pub(crate) fn new(store: &Arc<Store>, limits: &Limits, agent: Did) -> Self {
        Self { store: store.clone(), agent, quota: limits.bridge_bytes, caller: None }
    }

    /// The same rows, with new ones counted against a caller. Once half of the room is used, a caller
    /// with over a sixteenth of it makes room from its own oldest rows. It never pushes out another's.
    #[must_use]
    pub fn charged_to(&self, caller: Did) -> Self {
        Self { caller: Some(caller), ..self.clone() }
    }

    /// When the node was last restored from a backup. Rows written until then may be missing.
    pub async fn restored_at(&self) -> Result<Option<Timestamp>> {
        self.store.read(|db| RESTORED.get(db, &())).await
    }

    /// One row.
    pub async fn get<T: DeserializeOwned + Send + 'static>(
        &self,
        space: &str,
        key: &str,
    ) -> Result<Option<T>> {
        let key = key_of(self.agent, space, key);
        self.store.peek(move |db| read(db, &key)).await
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

    /// The rows of a space that are a `T`, expired ones too while they are still there.
    pub(crate) fn stored<T: DeserializeOwned>(db: &dyn Read, agent: Did, space: &str) -> Result<Vec<T>> {
        let rows = KEPT.list(db, &(agent, Hash::of(space.as_bytes())), &(), usize::MAX)?;
        Ok(rows.iter().filter_map(|(_, row)| serde_json::from_str(&row.json).ok()).collect())
    }

    /// Deletes the rows of a space.
    pub(crate) fn clear(txn: &mut Txn<'_>, agent: Did, space: &str) -> Result<()> {
        for (key, _) in KEPT.list(txn, &(agent, Hash::of(space.as_bytes())), &(), usize::MAX)? {
            remove(txn, &key)?;
        }
        Ok(())
    }

    /// Makes each row of a space as it is in another database, and so deletes those that are not there.
    pub(crate) fn narrow_to(txn: &mut Txn<'_>, other: &dyn Read, agent: Did, space: &str) -> Result<()> {
        for (key, _) in KEPT.list(txn, &(agent, Hash::of(space.as_bytes())), &(), usize::MAX)? {
            remove(txn, &key)?;
            if let Some(row) = KEPT.get(other, &key)? {
                insert(txn, &key, &row)?;
            }
        }
        Ok(())
    }

    /// Takes each row of a space from another database, unless its value here is at least as great.
    pub(crate) fn keep_greater<T: DeserializeOwned + Ord>(
        txn: &mut Txn<'_>,
        other: &dyn Read,
        agent: Did,
        space: &str,
    ) -> Result<()> {
        for (key, row) in KEPT.list(other, &(agent, Hash::of(space.as_bytes())), &(), usize::MAX)? {
            if row.is_live() && serde_json::from_str::<T>(&row.json).ok() > read::<T>(txn, &key)? {
                remove(txn, &key)?;
                insert(txn, &key, &row)?;
            }
        }
        Ok(())
    }

    /// Copies one agent's rows to another, in the place of its own. In the space `counts`, the greater value stays.
    pub(crate) fn take_over<T: DeserializeOwned + Ord>(
        txn: &mut Txn<'_>,
        from: Did,
        to: Did,
        counts: &str,
    ) -> Result<()> {
        let counts = Hash::of(counts.as_bytes());
        for ((_, space, name), row) in KEPT.list(txn, &from, &(), usize::MAX)? {
            let key = (to, space, name);
            if row.is_live()
                && (space != counts || serde_json::from_str::<T>(&row.json).ok() > read::<T>(txn, &key)?)
            {
                remove(txn, &key)?;
                insert(txn, &key, &row)?;
            }
        }
        Ok(())
    }

    /// The `most` rows of a space that were last written, from `since` on: each one's name, value and end.
    pub(crate) async fn written_since<T: DeserializeOwned + Send + 'static>(
        &self,
        space: &str,
        since: Timestamp,
        most: usize,
    ) -> Result<Vec<(Hash, T, Option<Timestamp>)>> {
        let within = (self.agent, Hash::of(space.as_bytes()));
        let list = move |db: &dyn Read| {
            let mut rows = KEPT.list(db, &within, &(), usize::MAX)?;
            rows.retain(|(_, row)| row.written >= since && row.is_live());
            rows.sort_by_key(|(_, row)| std::cmp::Reverse(row.written));
            let rows = rows.into_iter().take(most);
            Ok(rows
                .filter_map(|(key, row)| Some((key.2, serde_json::from_str(&row.json).ok()?, row.until)))
                .collect())
        };
        self.store.read(list).await
    }

    /// Writes what [`Self::written_since`] gave on another node.
    pub(crate) async fn mirror<T: Serialize + Send + 'static>(
        &self,
        space: &str,
        rows: Vec<(Hash, T, Option<Timestamp>)>,
    ) -> Result<()> {
        let space = Hash::of(space.as_bytes());
        let copy = self.write(move |own| {
            for (name, value, until) in rows {
                let json = serde_json::to_string(&value).map_err(|error| Code::Internal.because(error))?;
                let row = Row { json, until, written: own.clock.latest(), caller: None };
                let key = (own.agent, space, name);
                remove(own.txn, &key)?;
                make_room(own.txn, own.agent, None, row.bytes(), own.quota, own.clock.earliest())?;
                if used(own.txn, own.agent)? + row.bytes() <= own.quota {
                    insert(own.txn, &key, &row)?;
                }
            }
            Ok(())
        });
        copy.await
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
        let key = key_of(self.agent, space, key);
        self.store.write(move |txn| remove(txn, &key).map(drop)).await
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
        let space = space.to_owned();
        let key = key.to_owned();
        self.write(move |rows| rows.update(&space, &key, ttl, change)).await
    }

    /// Reads and changes several rows as one step, with one sync. If `change` fails, none is changed.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Rows<'_, '_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Self { agent, quota, caller, .. } = *self;
        let store = self.store.clone();
        let rule = move |txn: &mut Txn<'_>| {
            if !roster::has(txn, agent)? {
                return Err(stopping());
            }
            change(&mut Rows { txn, clock: &store.clock, agent, quota, writer: caller })
        };
        self.store.write(rule).await
    }
}

impl Rows<'_, '_> {
    /// As [`Storage::get`].
    pub fn get<T: DeserializeOwned>(&self, space: &str, key: &str) -> Result<Option<T>> {
        read(self.txn, &key_of(self.agent, space, key))
    }

    /// As [`Storage::put`].
    pub fn put<T>(&mut self, space: &str, key: &str, ttl: Option<Duration>, value: T) -> Result<()>
    where
        T: Serialize + DeserializeOwned,
    {
        self.update(space, key, ttl, |_| Some(value)).map(drop)
    }

    /// Makes the rows of a space last for good, also those that have expired and are still there.
    pub fn keep_for_good(&mut self, space: &str) -> Result<()> {
        let within = (self.agent, Hash::of(space.as_bytes()));
        for (key, row) in KEPT.list(self.txn, &within, &(), usize::MAX)? {
            remove(self.txn, &key)?;
            insert(self.txn, &key, &Row { until: None, ..row })?;
        }
        Ok(())
    }

    /// As [`Storage::update`].
    pub fn update<T: Serialize + DeserializeOwned>(
        &mut self,
        space: &str,
        key: &str,
        ttl: Option<Duration>,
        change: impl FnOnce(Option<T>) -> Option<T>,
    ) -> Result<Option<T>> {
        let key = key_of(self.agent, space, key);
        let quota = self.quota;
        let writer = self.writer;
        let clock = self.clock;
        self.txn.atomically(|txn| {
            let mut old = remove(txn, &key)?;
            let lapsed = old.take_if(|row| !row.is_live());
            let (is_new, caller) = old.as_ref().map_or((true, writer), |old| (false, old.caller));
            let Some(value) = change(old.map_or(Ok(None), decode)?) else {
                // It is left for the sweep, which does not go by a clock that is in doubt.
                return lapsed.map_or(Ok(()), |row| insert(txn, &key, &row)).map(|()| None);
            };
            let json = serde_json::to_string(&value).map_err(|error| Code::Internal.because(error))?;
            let now = clock.latest();
            let row = Row { json, until: ttl.map(|ttl| now + ttl), written: now, caller };
            make_room(txn, key.0, writer, row.bytes(), quota, clock.earliest())?;
            // The extra quarter lets the operator's own rows in, and lets what has begun be finished.
            let room = if is_new && caller.is_some() { quota } else { quota.saturating_add(quota / 4) };
            if used(txn, key.0)? + row.bytes() > room {
                return Err(Code::StorageFull.because("the agent's storage is full (limits.bridge_bytes)"));
            }
            insert(txn, &key, &row).map(|()| Some(value))
        })
    }
}

fn key_of(agent: Did, space: &str, key: &str) -> Key {
    (agent, Hash::of(space.as_bytes()), Hash::of(key.as_bytes()))
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").field("agent", &self.agent).finish_non_exhaustive()
    }
}

impl fmt::Debug for Rows<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("agent", &self.agent).finish_non_exhaustive()
    }
}

fn read<T: DeserializeOwned>(db: &dyn Read, key: &Key) -> Result<Option<T>> {
    KEPT.get(db, key)?.map_or(Ok(None), decode)
}

impl Row {
    fn is_live(&self) -> bool {
        self.until.is_none_or(|until| until > Timestamp::now())
    }

    fn bytes(&self) -> u64 {
        self.json.len() as u64 + OVERHEAD
    }
}

fn decode<T: DeserializeOwned>(row: Row) -> Result<Option<T>> {
    let value = row.is_live().then(|| serde_json::from_str(&row.json)).transpose();
    value.map_err(|error| Code::Internal.because(format_args!("a bridge's row is damaged: {error}")))
}

fn used(db: &dyn Read, agent: Did) -> Result<u64> {
    KEPT_BYTES.get(db, &agent).map(Option::unwrap_or_default)
}

fn charged(db: &dyn Read, agent: Did, caller: Did) -> Result<u64> {
    CHARGED_BYTES.get(db, &(agent, caller)).map(Option::unwrap_or_default)
}

fn by_age(&(agent, space, name): &Key, caller: Did, row: &Row) -> (Did, Did, Timestamp, Hash) {
    (agent, caller, row.written, Hash::tagged("keryx/row", &[space.as_bytes(), name.as_bytes()]))
}

fn remove(txn: &mut Txn<'_>, key @ &(agent, space, name): &Key) -> Result<Option<Row>> {
    let Some(row) = KEPT.get(txn, key)? else { return Ok(None) };
    KEPT.delete(txn, key);
    row.until.inspect(|until| KEPT_UNTIL.delete(txn, &(agent, *until, space, name)));
    KEPT_BYTES.put(txn, &agent, &used(txn, agent)?.saturating_sub(row.bytes()));
    if let Some(caller) = row.caller {
        CHARGED.delete(txn, &by_age(key, caller, &row));
        match charged(txn, agent, caller)?.saturating_sub(row.bytes()) {
            0 => CHARGED_BYTES.delete(txn, &(agent, caller)),
            left => CHARGED_BYTES.put(txn, &(agent, caller), &left),
        }
    }
    Ok(Some(row))
}

fn insert(txn: &mut Txn<'_>, key @ &(agent, space, name): &Key, row: &Row) -> Result<()> {
    KEPT.put(txn, key, row);
    row.until.inspect(|until| KEPT_UNTIL.put(txn, &(agent, *until, space, name), &true));
    KEPT_BYTES.put(txn, &agent, &(used(txn, agent)? + row.bytes()));
    if let Some(caller) = row.caller {
        CHARGED.put(txn, &by_age(key, caller, row), &(space, name));
        CHARGED_BYTES.put(txn, &(agent, caller), &(charged(txn, agent, caller)? + row.bytes()));
    }
    Ok(())
}

fn make_room(
    txn: &mut Txn<'_>,
    agent: Did,
    writer: Option<Did>,
    bytes: u64,
    quota: u64,
    now: Timestamp,
) -> Result<()> {
    let mut swept = 0;
    while (swept < SWEPT || used(txn, agent)? + bytes > quota)
        && let Some((due @ (_, until, space, name), _)) = KEPT_UNTIL.list(txn, &agent, &(), 1)?.pop()
        && until <= now
    {
        KEPT_UNTIL.delete(txn, &due);
        remove(txn, &(agent, space, name))?;
        swept += 1;
    }
    while let Some(writer) = writer
        && used(txn, agent)? + bytes > quota / 2
        && charged(txn, agent, writer)? > quota / 16
        && let Some((oldest, (space, name))) = CHARGED.list(txn, &(agent, writer), &(), 1)?.pop()
    {
        CHARGED.delete(txn, &oldest);
        remove(txn, &(agent, space, name))?;
    }
    Ok(())
}
