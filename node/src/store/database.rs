//! RocksDB itself: its settings, opening it without covering damage up, and what its errors mean.

use std::{
    cell::Cell,
    fmt::Display,
    fs,
    path::Path,
    sync::LazyLock,
    time::{Duration, Instant},
};

use keryx_messaging::{
    Code, Error, Result,
    store::{Changes, Read, Visit},
};
use parking_lot::Mutex;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, ErrorKind, LogLevel, Options, ReadOptions, ReadTier,
    Snapshot, WriteBatch, WriteOptions,
};

use super::synced::{Mark, Synced};

const MIB: usize = 1024 * 1024;
const REMEDY: &str =
    "check the disk, then use `keryx restore` with a backup, or start anew in another home folder";
/// A failing database fails every request.
const LOG_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Database {
    pub(super) db: DB,
    synced: Mutex<Synced>,
    logged: Mutex<Option<Instant>>,
}

impl Database {
    /// One that has lost anything is left as it is.
    pub(super) fn open(path: &Path, frugal: bool) -> Result<Self> {
        let mut options = options(frugal);
        let is_new = !exists_whole(path, &options)?;
        options.create_if_missing(is_new);
        let db = DB::open(&options, path).map_err(|error| unopened(path, error))?;
        Ok(Self { synced: Mutex::new(Synced::open(&db, path)?), db, logged: Mutex::default() })
    }

    pub(super) fn commit(&self, changes: Changes) -> Result<()> {
        if changes.is_empty() {
            self.synced.lock().note(&self.db, false);
            return Ok(());
        }
        let mut batch = WriteBatch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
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

/// Fails as [`Database::open`] would for damage, and changes nothing.
pub(super) fn inspect(path: &Path) -> Result<()> {
    exists_whole(path, &options(true)).map(drop)
}

/// False if there is no database yet, and an error if it has lost anything.
fn exists_whole(path: &Path, options: &Options) -> Result<bool> {
    let mark = Mark::read(path);
    if mark.is_none() && !has_rows(path) {
        return Ok(false);
    }
    let found = DB::open_for_read_only(options, path, false).map_err(|error| unopened(path, error))?;
    mark.and_then(|mark| mark.loss(&found, path)).map_or(Ok(true), |loss| Err(damaged(path, loss)))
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
    // Most lookups ask whether something is new, and find nothing.
    table.set_bloom_filter(10.0, false);

    let mut options = Options::default();
    options.set_track_and_verify_wals_in_manifest(true);
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size(if frugal { MIB } else { 8 * MIB });
    options.set_target_file_size_base(8 * MIB as u64);
    options.set_max_bytes_for_level_base(64 * MIB as u64);
    options.set_manifest_preallocation_size(64 * 1024);
    // The same files must open in a build of RocksDB that has no compressors.
    options.set_compression_type(DBCompressionType::None);
    options.set_max_open_files(256);
    options.set_max_file_opening_threads(2);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    // Queues leave runs of tombstones, which every scan would have to step over.
    options.add_compact_on_deletion_collector_factory(10_000, 5_000, 0.5);
    options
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
        self.snapshot.get_opt(key, self.options()).map_err(|error| self.failed(error))
    }

    fn scan(&self, from: &[u8], to: &[u8], visit: Visit<'_>) -> Result<()> {
        let mut options = self.options();
        options.set_iterate_upper_bound(to);
        let mut rows = self.snapshot.raw_iterator_opt(options);
        rows.seek(from);
        while let Some((key, value)) = rows.item()
            && visit(key, value)?
        {
            rows.next();
        }
        rows.status().map_err(|error| self.failed(error))
    }
}
