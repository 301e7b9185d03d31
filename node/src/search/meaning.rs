//! Having the search model read what agents say of themselves, once for each sentence.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use keryx_discovery::{Candidate, Query, Ranking, Scale, Vector};
use keryx_identity::Hash;
use keryx_messaging::{Code, Result, store::Table};
use parking_lot::RwLock;
use tokio::sync::{Notify, OnceCell};

use crate::{model::SearchModel, store::Store};

/// By the hash of the model's id, and that of the sentence.
const VECTORS: Table<(Hash, Hash), Vector> = Table::of_node(0x7c);
/// A search waits for so many unread sentences. Of more, it has only the best matches by words read.
const MOST_AWAITED: usize = 1024;
const BEST_BY_WORDS: usize = 16;
/// Which also ends that wait.
const PATIENCE: Duration = Duration::from_secs(20);
/// Of the vectors that are kept, to the bytes of the catalogue. Each takes about as much memory as an entry.
const BYTES_FOR_EACH: usize = 512;

pub(super) struct Meaning {
    model: Box<dyn SearchModel>,
    id: Hash,
    store: Arc<Store>,
    most_vectors: usize,
    scale: OnceCell<Scale>,
    vectors: RwLock<HashMap<Hash, Vector>>,
    /// Held for each batch, so that no sentence is read twice.
    turn: tokio::sync::Mutex<()>,
    /// The searches that are using the model, which the backlog makes way for.
    searches: AtomicUsize,
    pub(super) has_backlog: Notify,
}

struct Searching<'a>(&'a AtomicUsize);

impl Meaning {
    pub(super) fn new(model: Box<dyn SearchModel>, store: Arc<Store>, catalogue_bytes: usize) -> Self {
        Self {
            id: Hash::of(model.id().as_bytes()),
            model,
            store,
            most_vectors: catalogue_bytes / BYTES_FOR_EACH,
            scale: OnceCell::new(),
            vectors: RwLock::default(),
            turn: tokio::sync::Mutex::default(),
            searches: AtomicUsize::new(0),
            has_backlog: Notify::new(),
        }
    }

    /// Gives the ranking its similarities. Returns the number of agents that the model has yet to read.
    pub(super) async fn compare(&self, query: &Query, ranking: &mut Ranking) -> Result<usize> {
        self.searches.fetch_add(1, Ordering::Relaxed);
        let _searching = Searching(&self.searches);
        let scale = self.scale().await?;
        let mut unread = self.unread(ranking.candidates());
        if unread.iter().map(|candidate| candidate.sentence_hashes().count()).sum::<usize>() > MOST_AWAITED {
            let best: Vec<_> =
                ranking.rank().into_iter().take(BEST_BY_WORDS).map(|ranked| ranked.candidate).collect();
            unread = self.unread(&best);
        }
        let started = Instant::now();
        self.read(&unread, || started.elapsed() < PATIENCE).await?;
        let query = self.embed(vec![query.text().into()]).await?;
        let query = scale.keep(&query[0]);

        let left = self.unread(ranking.candidates()).len();
        let vectors = self.vectors.read();
        ranking.add_meaning(|hash| Some(scale.similarity(&query, vectors.get(hash)?)));
        if left > 0 {
            self.has_backlog.notify_one();
        }
        Ok(left)
    }

    /// Reads all of these that are new. With `is_whole`, it forgets every other sentence first.
    pub(super) async fn catch_up(&self, all: &[Arc<Candidate>], is_whole: bool) -> Result<()> {
        self.scale().await?;
        if is_whole || self.is_full() {
            let current: HashSet<_> = all.iter().flat_map(|candidate| candidate.sentence_hashes()).collect();
            let stale: Vec<_> = self.vectors.write().extract_if(|hash, _| !current.contains(hash)).collect();
            let id = self.id;
            self.store.write_behind(move |txn| {
                stale.iter().for_each(|(hash, _)| VECTORS.delete(txn, &(id, *hash)))
            });
        }
        for some in self.unread(all).chunks(self.model.batch()) {
            while self.searches.load(Ordering::Relaxed) > 0 {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            self.read(some, || true).await?;
        }
        Ok(())
    }

    pub(super) fn unread(&self, all: &[Arc<Candidate>]) -> Vec<Arc<Candidate>> {
        let vectors = self.vectors.read();
        let is_unread = |candidate: &&Arc<Candidate>| {
            candidate.sentence_hashes().any(|hash| !vectors.contains_key(&hash))
        };
        all.iter().filter(is_unread).cloned().collect()
    }

    async fn read(&self, candidates: &[Arc<Candidate>], goes_on: impl Fn() -> bool) -> Result<()> {
        let scale = self.scale().await?;
        let sentences: HashMap<_, _> =
            candidates.iter().flat_map(|candidate| candidate.sentences()).collect();
        let mut sentences = sentences.into_iter();
        while sentences.len() > 0 && goes_on() && !self.is_full() {
            let _turn = self.turn.lock().await;
            let is_new = |(hash, _): &(Hash, String)| !self.vectors.read().contains_key(hash);
            let (hashes, texts): (Vec<_>, Vec<_>) =
                sentences.by_ref().filter(is_new).take(self.model.batch()).unzip();
            let vectors = self.embed(texts).await?;
            let rows: Vec<_> =
                hashes.into_iter().zip(vectors.iter().map(|vector| scale.keep(vector))).collect();
            self.vectors.write().extend(rows.clone());
            let id = self.id;
            self.store.write_behind(move |txn| {
                rows.iter().for_each(|(hash, vector)| VECTORS.put(txn, &(id, *hash), vector))
            });
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.vectors.read().len() >= self.most_vectors
    }

    /// At its first use, it also recalls what this model has read, and deletes what any other has.
    async fn scale(&self) -> Result<&Scale> {
        let prepare = async || {
            let scale = Scale::new(&self.embed(Scale::texts()).await?);
            let rows = self.store.read(|db| VECTORS.list(db, &(), &(), usize::MAX)).await?;
            let (own, others): (Vec<_>, Vec<_>) =
                rows.into_iter().partition(|((model, _), _)| *model == self.id);
            self.vectors.write().extend(own.into_iter().map(|((_, hash), vector)| (hash, vector)));
            self.store.write_behind(move |txn| others.iter().for_each(|(key, _)| VECTORS.delete(txn, key)));
            Ok(scale)
        };
        self.scale.get_or_try_init(prepare).await
    }

    async fn embed(&self, texts: Vec<String>) -> Result<Vec<Vec<f32>>> {
        let count = texts.len();
        let vectors = if count == 0 { Vec::new() } else { self.model.embed(texts).await? };
        if vectors.len() != count || vectors.iter().any(|vector| !(1..=8192).contains(&vector.len())) {
            return Err(
                Code::Internal.because("it did not give one vector of up to 8,192 numbers for each text")
            );
        }
        Ok(vectors)
    }
}

impl Drop for Searching<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
