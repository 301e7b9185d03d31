//! RocksDB itself: its settings, opening it without covering damage up, and what its errors mean.

use std::{
    borrow::Cow,
    cell::Cell,
    fmt::Display,
    fs,
    path::Path,
    sync::LazyLock,
    time::{Duration, Instant},
};

use keryx_io::passphrase::Sealing;
use keryx_messaging::{
    Code, Error, Result,
    store::{Changes, Read, Txn, Visit},
};
use parking_lot::Mutex;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DB, DBCompressionType, ErrorKind, InfoLogger, LogLevel,
    Options, ReadOptions, ReadTier, Snapshot, WriteBatch, WriteOptions,
};

use super::synced::{Mark, Synced};

const MIB: usize = 1024 * 1024;
const REMEDY: &str =
    "check the disk, then use `keryx restore` with a backup, or start anew in another home folder";
/// What a row adds to a batch besides its key and value, at most: two lengths, and a seal.
const ROW_BYTES: usize = 64;
/// A failing database fails every request.
const LOG_PAUSE: Duration = Duration::from_secs(10);
/// The key of an empty row that an encrypted database has from its start. It follows every table.
const SEALED: &[u8] = &[u8::MAX];

/// A running node uses it through a [`Store`](super::Store). Its methods block.
pub(crate) struct Database {
    pub(super) db: DB,
    /// What each row's value is sealed with, bound to its key.
    sealing: Option<Sealing>,
    synced: Mutex<Synced>,
    logged: Mutex<Option<Instant>>,
}

impl Database {
    /// One that has lost anything is left as it is. With `sealing`, a new one is encrypted; one that was
    /// made without stays as it is.
    pub(crate) fn open(path: &Path, frugal: bool, sealing: Option<&Sealing>) -> Result<Self> {
        let mut options = options(frugal);
        let is_new = open_whole(path, &options)?.is_none();
        options.create_if_missing(is_new);
        let db = DB::open(&options, path).map_err(|error| unopened(path, error))?;
        let proof = db.get(SEALED).map_err(|error| unopened(path, error))?;
        let sealing = if is_new || proof.is_some() { sealing.cloned() } else { None };
        if proof.is_some_and(|proof| sealing.as_ref().and_then(|key| key.open(SEALED, proof)).is_none()) {
            return Err(damaged(path, "it is encrypted, and not with the key in keys/passphrase.json"));
        }
        let database =
            Self { synced: Mutex::new(Synced::open(&db, path)?), db, sealing, logged: Mutex::default() };
        if is_new && database.is_sealed() {
            database.commit([(SEALED.to_vec(), Some(Vec::new()))].into())?;
        }
        Ok(database)
    }

    /// Fails as [`Database::open`] would for damage, and changes nothing. Returns the keys that start with `prefix`.
    pub(crate) fn inspect(path: &Path, prefix: u8) -> Result<Vec<Vec<u8>>> {
        let Some(db) = open_whole(path, &options(true))? else { return Ok(Vec::new()) };
        let mut rows = db.raw_iterator();
        let mut keys = Vec::new();
        rows.seek([prefix]);
        while let Some(key) = rows.key().filter(|key| key.first() == Some(&prefix)) {
            keys.push(key.to_vec());
            rows.next();
        }
        rows.status().map(|()| keys).map_err(|error| unopened(path, error))
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.sealing.is_some()
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&dyn Read) -> Result<T>) -> Result<T> {
        read(&self.view(ReadTier::All))
    }

    /// Runs a rule, and syncs its writes if it succeeds.
    pub(crate) fn write<T>(&self, rule: impl FnOnce(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        let view = self.view(ReadTier::All);
        let mut txn = Txn::new(&view);
        let output = rule(&mut txn)?;
        self.commit(txn.into_changes()).map(|()| output)
    }

    pub(crate) fn commit(&self, changes: Changes) -> Result<()> {
        if changes.is_empty() {
            self.synced.lock().note(&self.db, false);
            return Ok(());
        }
        let bytes =
            changes.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len) + ROW_BYTES);
        let mut batch = WriteBatch::with_capacity_bytes(bytes.sum());
        for (key, value) in changes {
            match (value, &self.sealing) {
                (Some(value), Some(sealing)) => batch.put(&key, sealing.seal(&key, &value)?),
                (Some(value), None) => batch.put(key, value),
                (None, _) => batch.delete(key),
            }
        }
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.db.write_opt(batch, &options).map_err(|error| self.failed(&error))?;
        self.synced.lock().note(&self.db, true);
        Ok(())
    }

    pub(super) fn view(&self, tier: ReadTier) -> View<'_> {
        View { database: self, snapshot: self.db.snapshot(), tier, needs_disk: Cell::new(false) }
    }

    /// The error may go to a peer, so only the log gets RocksDB's text, which names files.
    fn failed(&self, error: &rocksdb::Error) -> Error {
        let mut logged = self.logged.lock();
        if logged.is_none_or(|when| when.elapsed() > LOG_PAUSE) {
            tracing::error!(%error, "the database failed");
            *logged = Some(Instant::now());
        }
        match error.kind() {
            _ if is_full(error) => Code::StorageFull.because("the node's disk is full"),
            ErrorKind::Corruption => Code::Internal
                .because(format_args!("the node's database is damaged, and its log says where; {REMEDY}")),
            _ => Code::Internal.because("the node's database failed, and its log says why"),
        }
    }
}

/// Opens it for reading. `None` if there is no database yet, and an error if it has lost anything.
fn open_whole(path: &Path, options: &Options) -> Result<Option<DB>> {
    let mark = Mark::read(path);
    if mark.is_none() && !has_rows(path) {
        return Ok(None);
    }
    let found = DB::open_for_read_only(options, path, false).map_err(|error| unopened(path, error))?;
    match mark.and_then(|mark| mark.loss(&found, path)) {
        Some(loss) => Err(damaged(path, loss)),
        None => Ok(Some(found)),
    }
}

fn unopened(path: &Path, error: rocksdb::Error) -> Error {
    match error.kind() {
        _ if is_full(&error) => Code::StorageFull
            .because(format_args!("the disk of {} is full; free some space ({error})", path.display())),
        ErrorKind::IOError if !error.as_ref().contains("No such file") => {
            Code::Internal.because(format_args!("cannot open the database in {}: {error}", path.display()))
        }
        _ => damaged(path, error),
    }
}

/// A crash during the very first start leaves other files, but none of these.
fn has_rows(path: &Path) -> bool {
    let mut files = fs::read_dir(path).into_iter().flatten().flatten();
    files.any(|file| file.path().extension().is_some_and(|kind| kind == "log" || kind == "sst"))
}

fn is_full(error: &rocksdb::Error) -> bool {
    ["No space left", "Disk quota exceeded"].iter().any(|sign| error.as_ref().contains(sign))
}

fn damaged(path: &Path, cause: impl Display) -> Error {
    Code::Internal.because(format_args!("the database in {} is damaged ({cause}); {REMEDY}", path.display()))
}

/// The defaults would take 70 MB of disk and up to 160 MB of memory for an empty node.
/// `frugal` is for a thousand stores in one process.
fn options(frugal: bool) -> Options {
    static SHARED: LazyLock<Cache> = LazyLock::new(|| Cache::new_lru_cache(64 * MIB));
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&if frugal { SHARED.clone() } else { Cache::new_lru_cache(8 * MIB) });
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    // In parts of 4 KiB. Whole, a large database's would push each other out of the cache at every read.
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    table.set_pin_top_level_index_and_filter(true);
    // Most lookups ask whether something is new, and find nothing.
    table.set_bloom_filter(10.0, false);

    let mut options = Options::default();
    options.set_track_and_verify_wals_in_manifest(true);
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size(if frugal { MIB } else { 16 * MIB });
    options.set_memtable_whole_key_filtering(true);
    options.set_memtable_prefix_bloom_ratio(0.01);
    options.set_target_file_size_base(8 * MIB as u64);
    options.set_max_bytes_for_level_base(64 * MIB as u64);
    options.set_manifest_preallocation_size(64 * 1024);
    // The same files must open in a build of RocksDB that has no compressors.
    options.set_compression_type(DBCompressionType::None);
    options.set_max_open_files(256);
    options.set_max_file_opening_threads(2);
    options.set_info_logger(InfoLogger::new_callback_logger(LogLevel::Warn, log));
    options.set_stats_dump_period_sec(0);
    // Queues leave runs of tombstones, which every scan would have to step over.
    options.add_compact_on_deletion_collector_factory(10_000, 5_000, 0.5);
    options
}

/// RocksDB's warnings are about its own tuning, and its headers list every option at each start.
fn log(level: LogLevel, text: &str) {
    match level {
        LogLevel::Error | LogLevel::Fatal => tracing::error!(text, "RocksDB reports a failure"),
        LogLevel::Warn => tracing::debug!(text, "RocksDB warns"),
        LogLevel::Debug | LogLevel::Info | LogLevel::Header => {}
    }
}

pub(super) struct View<'a> {
    database: &'a Database,
    snapshot: Snapshot<'a>,
    tier: ReadTier,
    /// Whether a read has failed because its tier leaves the disk out.
    pub(super) needs_disk: Cell<bool>,
}

impl View<'_> {
    fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        options.set_read_tier(self.tier);
        options
    }

    fn unsealed<'v>(&self, key: &[u8], value: Cow<'v, [u8]>) -> Result<Cow<'v, [u8]>> {
        let Some(sealing) = &self.database.sealing else { return Ok(value) };
        let forged = || Code::Internal.because(format_args!("a row of the database is damaged; {REMEDY}"));
        let mut value = sealing.open(key, value.into_owned()).ok_or_else(forged)?;
        Ok(std::mem::take(&mut *value).into())
    }

    fn failed(&self, error: rocksdb::Error) -> Error {
        if error.kind() != ErrorKind::Incomplete {
            return self.database.failed(&error);
        }
        self.needs_disk.set(true);
        Code::Internal.because("the row is not in memory")
    }
}

impl Read for View<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let value = self.snapshot.get_opt(key, self.options()).map_err(|error| self.failed(error))?;
        value.map(|value| self.unsealed(key, value.into()).map(Cow::into_owned)).transpose()
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit<'_>) -> Result<()> {
        let mut options = self.options();
        options.set_iterate_upper_bound(to);
        let mut rows = self.snapshot.raw_iterator_opt(options);
        rows.seek(from);
        while let Some((key, value)) = rows.item()
            && visit(key, &self.unsealed(key, value.into())?)?
        {
            rows.next();
        }
        rows.status().map_err(|error| self.failed(error))
    }
}
