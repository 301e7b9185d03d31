//! Ordered keys and values, as the delivery rules see them: RocksDB in a node, a map in tests.

use std::{collections::BTreeMap, marker::PhantomData, ops::Bound};

use keryx_identity::{Did, Hash, Timestamp, cbor};
use minicbor::{Decode, Encode};

use crate::{Code, Error, GroupId, MessageId, Position, Result, StreamId};

/// Called with each key and value in turn, until it returns `false`.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<bool>;

/// What a transaction wrote. `None` deletes.
pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// A readable ordered map.
pub trait Read {
    /// The value under a key.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;
    /// Visits the keys in `from..to`, in order.
    fn scan(&self, from: &[u8], to: &[u8], visit: Visit<'_>) -> Result<()>;
}

impl Read for BTreeMap<Vec<u8>, Vec<u8>> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(BTreeMap::get(self, key).cloned())
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit<'_>) -> Result<()> {
        for (key, value) in self.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to))) {
            if !visit(key, value)? {
                break;
            }
        }
        Ok(())
    }
}

/// Writes laid over a [`Read`]. It reads its own writes, and touches nothing beneath.
pub struct Txn<'a> {
    base: &'a dyn Read,
    changes: Changes,
}

impl<'a> Txn<'a> {
    /// A transaction with no writes yet.
    pub fn new(base: &'a dyn Read) -> Self {
        Self { base, changes: Changes::new() }
    }

    /// Runs `rule`, and keeps its writes only if it succeeds.
    pub fn atomically<T>(&mut self, rule: impl FnOnce(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        let mut inner = Txn::new(self);
        let output = rule(&mut inner)?;
        let changes = inner.changes;
        self.apply(changes);
        Ok(output)
    }

    /// Writes what another transaction did.
    pub fn apply(&mut self, changes: Changes) {
        if self.changes.is_empty() {
            self.changes = changes;
        } else {
            self.changes.extend(changes);
        }
    }

    /// Writes or deletes a raw row, as [`rows_of`] gives them.
    pub fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.changes.insert(key, value);
    }

    /// What there is to commit.
    pub fn into_changes(self) -> Changes {
        self.changes
    }
}

impl Read for Txn<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.changes.get(key).map_or_else(|| self.base.get(key), |value| Ok(value.clone()))
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit<'_>) -> Result<()> {
        let mut written =
            self.changes.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to))).peekable();
        let mut more = true;
        self.base.scan(from, to, &mut |key, value| {
            let mut replaced = false;
            while more && let Some((new_key, new_value)) = written.next_if(|(new, _)| new.as_slice() <= key) {
                replaced = new_key == key;
                more = new_value.as_ref().map_or(Ok(true), |value| visit(new_key, value))?;
            }
            more = more && (replaced || visit(key, value)?);
            Ok(more)
        })?;
        while more && let Some((key, value)) = written.next() {
            more = value.as_ref().map_or(Ok(true), |value| visit(key, value))?;
        }
        Ok(())
    }
}

/// A key, or a part of one: fixed in width, and ordered as its bytes are.
pub trait Key: Sized {
    /// Appends its bytes.
    fn write(&self, out: &mut Vec<u8>);
    /// Takes its bytes off the front.
    fn read(input: &mut &[u8]) -> Option<Self>;
}

macro_rules! key_of_bytes {
    ($($type:ty: $to:expr, $from:expr;)*) => {$(
        impl Key for $type {
            fn write(&self, out: &mut Vec<u8>) {
                out.extend($to(self));
            }

            fn read(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some($from(*bytes))
            }
        }
    )*};
}

key_of_bytes! {
    Did: Did::as_bytes, Did::from_bytes;
    Hash: Hash::as_bytes, Hash::from_bytes;
    GroupId: GroupId::as_bytes, GroupId::from_bytes;
    MessageId: MessageId::as_bytes, MessageId::from_bytes;
    StreamId: StreamId::as_bytes, StreamId::from_bytes;
    u64: |n: &u64| n.to_be_bytes(), u64::from_be_bytes;
    u128: |n: &u128| n.to_be_bytes(), u128::from_be_bytes;
    Timestamp: |t: &Timestamp| t.as_millis().to_be_bytes(), |b| Timestamp::from_millis(u64::from_be_bytes(b));
}

impl Key for Position {
    fn write(&self, out: &mut Vec<u8>) {
        (self.stream, self.sequence).write(out);
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        Key::read(input).map(|(stream, sequence)| Self { stream, sequence })
    }
}

macro_rules! key_of_parts {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Key),*> Key for ($($part,)*) {
            fn write(&self, _out: &mut Vec<u8>) {
                $(self.$index.write(_out);)*
            }

            fn read(_input: &mut &[u8]) -> Option<Self> {
                Some(($($part::read(_input)?,)*))
            }
        }
    )*};
}

key_of_parts! { () (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) }

/// Whose rows a table holds. It follows from the table's prefix, so removing, exporting or re-keying an
/// agent covers every table without a list of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TableScope {
    /// The node's own.
    Node,
    /// One local agent's, whose DID the keys start with. They are exported and removed with it.
    Agent,
    /// The same, and they move to the agent's next key.
    Inherited,
}

impl TableScope {
    /// The outbox has the prefixes from 0x10, the inbox from 0x20 and the mailbox from 0x30. The node has the rest.
    const fn of(prefix: u8) -> Self {
        match prefix {
            0x43..=0x4d | 0x80..=0xaf => Self::Inherited,
            0x10..=0x2f | 0x40..=0x4f | 0x60..=0x6f => Self::Agent,
            _ => Self::Node,
        }
    }

    /// The prefixes that tables of this scope may have.
    pub fn prefixes(self) -> impl Iterator<Item = u8> {
        (0..u8::MAX).filter(move |prefix| Self::of(*prefix) == self)
    }
}

/// Rows of CBOR values under keys that start with one byte, its prefix.
///
/// A table is declared with its [scope](TableScope), and one whose prefix has another scope does not compile:
///
/// ```compile_fail,E0080
/// use keryx_messaging::store::Table;
///
/// const NOTES: Table<keryx_identity::Did, String> = Table::of_agent(0x50);
/// let _ = NOTES;
/// ```
pub struct Table<K, V>(u8, PhantomData<fn() -> (K, V)>);

impl<K: Key, V: Encode<()> + for<'a> Decode<'a, ()>> Table<K, V> {
    /// A table of the node's own.
    pub const fn of_node(prefix: u8) -> Self {
        Self::new(prefix, TableScope::Node)
    }

    /// A table whose keys start with the DID of a local agent.
    pub const fn of_agent(prefix: u8) -> Self {
        Self::new(prefix, TableScope::Agent)
    }

    /// The same, for rows that move to the agent's next key.
    pub const fn inherited(prefix: u8) -> Self {
        Self::new(prefix, TableScope::Inherited)
    }

    const fn new(prefix: u8, scope: TableScope) -> Self {
        assert!(TableScope::of(prefix) as u8 == scope as u8, "this prefix is for tables of another scope");
        Self(prefix, PhantomData)
    }

    /// Whether there is a row under `key`, even one that cannot be read.
    pub fn contains(&self, db: &dyn Read, key: &K) -> Result<bool> {
        Ok(db.get(&self.key(key))?.is_some())
    }

    /// The row under `key`.
    pub fn get(&self, db: &dyn Read, key: &K) -> Result<Option<V>> {
        db.get(&self.key(key))?.map(|bytes| cbor::from_slice(&bytes).map_err(|_| self.damaged())).transpose()
    }

    /// The key that raw bytes stand for, if they are one of this table's.
    pub fn key_of(&self, raw: &[u8]) -> Option<K> {
        K::read(&mut raw.strip_prefix(&[self.0])?)
    }

    /// Writes a row.
    pub fn put(&self, txn: &mut Txn<'_>, key: &K, value: &V) {
        txn.changes.insert(self.key(key), Some(cbor::to_vec(value)));
    }

    /// Deletes a row.
    pub fn delete(&self, txn: &mut Txn<'_>, key: &K) {
        txn.changes.insert(self.key(key), None);
    }

    /// Visits rows in order until `visit` returns `false`: those whose keys start with `within`,
    /// from the one that goes on with `from`.
    pub fn scan(
        &self,
        db: &dyn Read,
        within: &impl Key,
        from: &impl Key,
        visit: impl FnMut(K, V) -> Result<bool>,
    ) -> Result<()> {
        let mut start = self.key(within);
        from.write(&mut start);
        self.between(db, &start, &self.past(within), visit)
    }

    /// The first `limit` rows that [`Table::scan`] would visit.
    pub fn list(
        &self,
        db: &dyn Read,
        within: &impl Key,
        from: &impl Key,
        limit: usize,
    ) -> Result<Vec<(K, V)>> {
        let mut rows = Vec::new();
        self.scan(db, within, from, collect(&mut rows, limit))?;
        Ok(rows)
    }

    /// The first key that [`Table::scan`] would visit, even if its row cannot be read.
    pub fn first_key(&self, db: &dyn Read, within: &impl Key, from: &impl Key) -> Result<Option<K>> {
        let mut start = self.key(within);
        from.write(&mut start);
        let mut first = None;
        db.scan(&start, &self.past(within), &mut |key, _| {
            first = self.key_of(key);
            Ok(first.is_none())
        })?;
        Ok(first)
    }

    /// The first `limit` rows of a table keyed by time whose time has come.
    pub fn due(&self, db: &dyn Read, now: Timestamp, limit: usize) -> Result<Vec<(K, V)>> {
        let mut rows = Vec::new();
        self.between(db, &[self.0], &self.past(&now), collect(&mut rows, limit))?;
        Ok(rows)
    }

    fn between(
        &self,
        db: &dyn Read,
        from: &[u8],
        to: &[u8],
        mut visit: impl FnMut(K, V) -> Result<bool>,
    ) -> Result<()> {
        db.scan(from, to, &mut |key, value| {
            let key = self.key_of(key).ok_or_else(|| self.damaged())?;
            visit(key, cbor::from_slice(value).map_err(|_| self.damaged())?)
        })
    }

    fn key(&self, key: &impl Key) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(96);
        bytes.push(self.0);
        key.write(&mut bytes);
        bytes
    }

    /// The first key after all those that start with `within`.
    fn past(&self, within: &impl Key) -> Vec<u8> {
        let mut bytes = self.key(within);
        while bytes.pop_if(|last| *last == u8::MAX).is_some() {}
        if let Some(last) = bytes.last_mut() {
            *last += 1;
        }
        bytes
    }

    fn damaged(&self) -> Error {
        Code::Internal.because(format_args!("a row in table {:#04x} of the database is damaged", self.0))
    }
}

/// The tables of a local agent's outbox and inbox.
const MAIL_TABLES: std::ops::Range<u8> = 0x10..0x30;
/// Those among them whose keys have a time before the DID.
const TIMER_TABLES: [u8; 2] = [0x16, 0x25];

/// Whether a raw key is one local agent's.
pub fn belongs_to(key: &[u8], agent: Did) -> bool {
    key.split_first().is_some_and(|(table, rest)| {
        let rest = rest.get(if TIMER_TABLES.contains(table) { 8 } else { 0 }..).unwrap_or_default();
        TableScope::of(*table) != TableScope::Node && rest.starts_with(agent.as_bytes())
    })
}

/// Visits every raw row that [`belongs_to`] an agent.
pub fn rows_of(db: &dyn Read, agent: Did, visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    let tables = (0..u8::MAX).filter(|prefix| TableScope::of(*prefix) != TableScope::Node);
    rows_in(db, agent, tables, visit)
}

/// The same for only its outbox and its inbox.
pub(crate) fn mail_rows_of(
    db: &dyn Read,
    agent: Did,
    visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    rows_in(db, agent, MAIL_TABLES, visit)
}

fn rows_in(
    db: &dyn Read,
    agent: Did,
    tables: impl Iterator<Item = u8>,
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    for prefix in tables {
        let table = Table::<(), ()>(prefix, PhantomData);
        let (from, to) = match TIMER_TABLES.contains(&prefix) {
            true => (table.key(&()), table.past(&())),
            false => (table.key(&agent), table.past(&agent)),
        };
        db.scan(&from, &to, &mut |key, value| {
            if belongs_to(key, agent) { visit(key, value).map(|()| true) } else { Ok(true) }
        })?;
    }
    Ok(())
}

fn collect<K, V>(rows: &mut Vec<(K, V)>, limit: usize) -> impl FnMut(K, V) -> Result<bool> {
    move |key, value| {
        rows.push((key, value));
        Ok(rows.len() < limit)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const ROWS: Table<(u64, u64), u8> = Table::of_node(1);

    fn writes() -> impl Strategy<Value = Vec<((u64, u64), Option<u8>)>> {
        let group = prop_oneof![Just(0), Just(255), Just(u64::MAX)];
        prop::collection::vec(((group, 0..6u64), any::<Option<u8>>()), 0..20)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nested_transactions_read_like_one_map(outer in writes(), inner in writes(), limit in 1..8usize) {
            let mut model = BTreeMap::new();
            let mut apply = |txn: &mut Txn<'_>, writes: &[((u64, u64), Option<u8>)]| {
                for (key, value) in writes {
                    match value {
                        Some(value) => (ROWS.put(txn, key, value), model.insert(*key, *value)),
                        None => (ROWS.delete(txn, key), model.remove(key)),
                    };
                }
            };
            let disk = BTreeMap::new();
            let mut group = Txn::new(&disk);
            apply(&mut group, &outer);
            let mut txn = Txn::new(&group);
            apply(&mut txn, &inner);
            for within in [0, 255, u64::MAX] {
                let expected = model.range((within, 2)..=(within, u64::MAX)).take(limit).map(|(k, v)| (*k, *v));
                prop_assert_eq!(ROWS.list(&txn, &within, &2u64, limit).unwrap(), expected.collect::<Vec<_>>());
            }
        }
    }

    #[test]
    fn a_failed_rule_leaves_no_writes() {
        let disk = BTreeMap::new();
        let mut txn = Txn::new(&disk);
        let failed = txn.atomically::<()>(|txn| {
            ROWS.put(txn, &(0, 0), &1);
            Err(Code::Refused.because("no"))
        });
        assert!(failed.is_err() && txn.into_changes().is_empty());
    }
}
