//! The database, behind one writer thread that turns all waiting writes into one synced batch.

mod bulk;
mod clock;
mod database;
mod json;
mod synced;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
};

pub(crate) use bulk::Bulk;
pub(crate) use clock::{Clock, LastKnown};
pub(crate) use database::Database;
pub(crate) use json::Json;
use keryx_messaging::{
    Code, Result,
    store::{Read, Txn},
};
use parking_lot::{Mutex, RwLock};
use rocksdb::ReadTier;
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::tasks::{Tasks, stopping};

/// Jobs that may wait for the writer before their senders do.
const QUEUE: usize = 4096;
/// Jobs in one batch. More would gain nothing, and delay the first.
const GROUP: usize = 512;
/// Each read has a thread, and a burst of thousands would start hundreds.
const READERS: usize = 8;

/// Runs a rule in the group's transaction, and returns what to do once the group is synced.
type Job = Box<dyn FnOnce(&mut Txn<'_>) -> Done + Send>;

type Done = Box<dyn FnOnce(Result<()>)>;

pub(crate) struct Store {
    pub(crate) clock: Clock,
    open: RwLock<Option<(Arc<Database>, mpsc::Sender<Job>)>>,
    writer: Mutex<Option<JoinHandle<()>>>,
    closing: Arc<AtomicBool>,
    path: PathBuf,
    reserve: u64,
    tasks: Tasks,
    readers: Semaphore,
}

impl Store {
    #[cfg(test)]
    pub(crate) fn open(path: &Path, reserve: u64, frugal: bool, tasks: Tasks) -> Result<Self> {
        Self::start(Database::open(path, frugal, None)?, path, reserve, tasks)
    }

    /// Starts the writer of the database in the folder `path`.
    pub(crate) fn start(db: Database, path: &Path, reserve: u64, tasks: Tasks) -> Result<Self> {
        let db = Arc::new(db);
        let (jobs, queue) = mpsc::channel(QUEUE);
        let closing = Arc::new(AtomicBool::new(false));
        let writing = db.clone();
        let last = closing.clone();
        let writer = std::thread::Builder::new()
            .name("keryx-writer".into())
            .spawn(move || write_groups(&writing, queue, &last));
        let writer =
            writer.map_err(|error| Code::Internal.because(format_args!("cannot start a thread: {error}")))?;
        Ok(Self {
            clock: Clock::new(),
            open: RwLock::new(Some((db, jobs))),
            writer: Mutex::new(Some(writer)),
            closing,
            path: path.into(),
            reserve,
            tasks,
            readers: Semaphore::new(READERS),
        })
    }

    /// Reads from one snapshot, which holds only what is synced.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.readers.acquire().await;
        let (db, _) = self.handles()?;
        self.tasks.blocking(move || read(&db.view(ReadTier::All))).await
    }

    /// Like [`Store::read`], for a few rows. If they are all in memory, it saves two switches of threads.
    pub(crate) async fn peek<T: Send + 'static>(
        &self,
        read: impl Fn(&dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (db, _) = self.handles()?;
        let in_memory = {
            let view = db.view(ReadTier::BlockCache);
            let result = read(&view);
            if view.needs_disk.get() { None } else { Some(result) }
        };
        drop(db);
        match in_memory {
            Some(result) => result,
            None => Box::pin(self.read(read)).await,
        }
    }

    /// Runs a rule, and returns its result once its writes are synced. Rules run one at a time.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        rule: impl FnOnce(&mut Txn<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_then(rule, |_| ()).await
    }

    /// Like [`Store::write`], and runs `then` after the sync even if the caller has gone away.
    /// It runs on the writer thread, so it may only wake things.
    pub(crate) async fn write_then<T: Send + 'static>(
        &self,
        rule: impl FnOnce(&mut Txn<'_>) -> Result<T> + Send + 'static,
        then: impl FnOnce(&T) + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        let (_, jobs) = self.handles()?;
        jobs.send(job(rule, move |result| drop(reply.send(result.inspect(then)))))
            .await
            .map_err(|_| stopping())?;
        drop(jobs);
        result.await.map_err(|_| stopping())?
    }

    /// Writes what the network can supply again, without waiting. A busy writer drops it.
    pub(crate) fn write_behind(&self, rule: impl FnOnce(&mut Txn<'_>) + Send + 'static) {
        let Ok((_, jobs)) = self.handles() else { return };
        let rule = |txn: &mut Txn<'_>| {
            rule(txn);
            Ok(())
        };
        if jobs.try_send(job(rule, drop)).is_err() {
            tracing::debug!("the writer is busy; a cached row was not saved");
        }
    }

    /// What the disk can take before it eats into the reserve.
    pub(crate) fn room(&self) -> u64 {
        let free = rustix::fs::statvfs(&self.path)
            .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        free.saturating_sub(self.reserve)
    }

    pub(crate) fn ensure_room(&self, bytes: u64) -> Result<()> {
        if bytes > self.room() {
            return Err(
                Code::StorageFull.because("the node's disk is nearly full (limits.disk_reserve_bytes)")
            );
        }
        Ok(())
    }

    /// Finishes the waiting writes and closes the database. Blocks.
    pub(crate) fn close(&self) {
        // The writer does not wait for every sender to go: one may be in a task that this call blocks.
        self.closing.store(true, Ordering::SeqCst);
        if let Some((_, jobs)) = self.open.write().take() {
            let _ = jobs.try_send(job(|_| Ok(()), drop));
        }
        let mut writer = self.writer.lock();
        if let Some(writer) = writer.take_if(|writer| writer.thread().id() != std::thread::current().id()) {
            let _ = writer.join();
        }
    }

    fn handles(&self) -> Result<(Arc<Database>, mpsc::Sender<Job>)> {
        self.open.read().clone().ok_or_else(stopping)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}

fn job<T: 'static>(
    rule: impl FnOnce(&mut Txn<'_>) -> Result<T> + Send + 'static,
    finish: impl FnOnce(Result<T>) + Send + 'static,
) -> Job {
    Box::new(move |txn| {
        let result = txn.atomically(rule);
        // A rule that wrote nothing may still have read the group's writes, so it shares their fate.
        Box::new(move |synced| finish(synced.and(result)))
    })
}

fn write_groups(db: &Database, mut queue: mpsc::Receiver<Job>, closing: &AtomicBool) {
    let mut jobs = Vec::new();
    while queue.blocking_recv_many(&mut jobs, GROUP) > 0 {
        let view = db.view(ReadTier::All);
        let mut txn = Txn::new(&view);
        let done: Vec<Done> = jobs.drain(..).map(|job| job(&mut txn)).collect();
        let synced = db.commit(txn.into_changes());
        done.into_iter().for_each(|done| done(synced.clone()));
        if closing.load(Ordering::SeqCst) && queue.is_empty() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use keryx_messaging::store::Table;

    use super::*;

    const ROWS: Table<u64, u64> = Table::of_node(1);

    fn wal_syncs(store: &Store) -> u64 {
        let stats = store.handles().unwrap().0.db.property_value("rocksdb.dbstats").unwrap().unwrap();
        let line = stats.lines().find(|line| line.starts_with("Cumulative WAL")).unwrap();
        line.split(", ").nth(1).unwrap().trim_end_matches(" syncs").parse().unwrap()
    }

    #[tokio::test]
    async fn a_peek_finds_rows_in_memory_and_on_disk() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), 0, false, Tasks::new()).unwrap();
        let put = |txn: &mut Txn<'_>| {
            ROWS.put(txn, &1, &2);
            Ok(())
        };
        store.write(put).await.unwrap();
        let peek = || store.peek(|db| Ok((ROWS.get(db, &1)?, ROWS.list(db, &(), &(), 9)?)));
        assert_eq!(futures::FutureExt::now_or_never(peek()), Some(Ok((Some(2), vec![(1, 2)]))));
        store.handles().unwrap().0.db.flush().unwrap();
        assert_eq!(peek().await, Ok((Some(2), vec![(1, 2)])));
    }

    #[tokio::test]
    async fn a_manifest_that_has_lost_its_last_table_file_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Store::open(folder.path(), 0, false, Tasks::new());
        let put = async |store: &Store, key| {
            let rule = move |txn: &mut Txn<'_>| {
                ROWS.put(txn, &key, &key);
                Ok(())
            };
            store.write(rule).await.unwrap();
        };
        let store = open().unwrap();
        put(&store, 1).await;
        let current = std::fs::read_to_string(folder.path().join("CURRENT")).unwrap();
        let manifest = folder.path().join(current.trim());
        let before = std::fs::read(&manifest).unwrap();
        store.handles().unwrap().0.db.flush().unwrap();
        put(&store, 2).await;
        drop(store);

        let whole = std::fs::read(&manifest).unwrap();
        std::fs::write(&manifest, before).unwrap();
        assert!(open().err().unwrap().message().contains("damaged"));
        std::fs::write(&manifest, whole).unwrap();
        assert_eq!(open().unwrap().read(|db| ROWS.list(db, &(), &(), 9)).await, Ok(vec![(1, 1), (2, 2)]));
    }

    /// Killing a process cannot show a missing sync, so this counts them.
    #[tokio::test]
    async fn every_write_is_synced_and_waiting_writes_share_one_sync() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), 0, false, Tasks::new()).unwrap();
        let put = |key: u64| {
            store.write(move |txn| {
                ROWS.put(txn, &key, &key);
                Ok(())
            })
        };
        for key in 0..3 {
            put(key).await.unwrap();
            assert_eq!(wal_syncs(&store), key + 1);
        }
        store.write(|txn| ROWS.get(txn, &0)).await.unwrap();
        assert_eq!(wal_syncs(&store), 3);

        let (started, has_started) = oneshot::channel();
        let (release, held) = std::sync::mpsc::channel();
        store.write_behind(move |_| started.send(()).map(|()| held.recv().unwrap()).unwrap());
        has_started.await.unwrap();
        let mut writes: Vec<_> =
            (10..110).map(|key| Box::pin(tokio::task::unconstrained(put(key)))).collect();
        for write in &mut writes {
            assert!(futures::poll!(write).is_pending());
        }
        release.send(()).unwrap();
        futures::future::try_join_all(writes).await.unwrap();
        assert_eq!(wal_syncs(&store), 4);
        assert_eq!(store.read(|db| ROWS.list(db, &(), &(), 1000)).await.unwrap().len(), 103);
    }
}
