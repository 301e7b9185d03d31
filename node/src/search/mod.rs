//! Searching for agents: over this node's copy of the catalogue, and by words where that lacks some.

mod copy;
mod meaning;
mod page;
mod presence;
mod providers;
mod standing;

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use futures::future::{OptionFuture, try_join_all};
use hashlink::LruCache;
use keryx_discovery::{Candidate, Listing, Posting, Query, Ranking, Topic};
use keryx_identity::{Did, Signed, Timestamp};
use keryx_messaging::{Code, Result};
pub use page::{Search, SearchPage};
use parking_lot::Mutex;
pub(crate) use providers::{Among, CARD_TIMEOUT};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, time::timeout};

use self::{copy::Copy, meaning::Meaning};
use crate::{
    agents::{AgentState, Agents},
    call::Experience,
    discovery::{Directory, Resolver},
    model::SearchModel,
    net,
    tasks::Tasks,
    trust::Trust,
};

/// A search waits so long for the catalogue, and then makes do with what has come and with lookups of its words.
const COLD_PATIENCE: Duration = Duration::from_secs(12);
/// With a warm copy of this many agents, the few that are newer do not hold a search up for longer than the second.
const LARGE: (usize, Duration) = (1000, Duration::from_millis(40));
const REMEMBERED_ABSENT: usize = 4096;

pub(crate) struct Searcher {
    tasks: Tasks,
    agents: Arc<Agents>,
    resolver: Arc<Resolver>,
    directory: Arc<Directory>,
    trust: Arc<Trust>,
    experience: Arc<Experience>,
    pub(crate) copy: Copy,
    meaning: Option<Meaning>,
    /// The agents that were offline when they were last found.
    absent: Mutex<LruCache<Did, ()>>,
}

/// What search has cost a node in this run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SearchStatus {
    /// The entries in its copy of the catalogue. It has none until its first search.
    pub agents: usize,
    /// Their memory.
    pub copy_bytes: usize,
    /// What it has fetched for that copy.
    pub fetched_bytes: u64,
    /// The DHT lookups of its searches, for the catalogue and for words.
    pub lookups: u64,
    /// The entries that it holds for the network.
    pub held_entry_bytes: usize,
    /// The listings and pointers that it holds for the network.
    pub held_listing_bytes: usize,
    /// With a search model, the agents that it has yet to read.
    pub unread: Option<usize>,
}

impl Searcher {
    pub(crate) fn new(
        trust: Arc<Trust>,
        experience: Arc<Experience>,
        model: Option<Box<dyn SearchModel>>,
    ) -> Self {
        let capacity = trust.config.limits.catalogue_bytes;
        Self {
            tasks: trust.tasks.clone(),
            agents: trust.agents.clone(),
            resolver: trust.resolver.clone(),
            directory: trust.directory.clone(),
            copy: Copy::new(trust.directory.clone(), trust.tasks.clone()),
            meaning: model.map(|model| Meaning::new(model, trust.store.clone(), capacity)),
            absent: LruCache::new(REMEMBERED_ABSENT).into(),
            experience,
            trust,
        }
    }

    /// As `searcher`, it also finds the agents that are open to that as a partner, and heeds its contacts.
    pub(crate) async fn search(
        self: &Arc<Self>,
        search: Search,
        searcher: Option<&AgentState>,
    ) -> Result<SearchPage> {
        let query = search.text.as_deref().map(Query::new).unwrap_or_default();
        if query.is_empty() && (search.text.is_some() || searcher.is_none()) {
            return Err(Code::InvalidInput
                .because("give at least one word to search for, other than the likes of \"the\" and \"a\""));
        }
        if search.limit == Some(0) {
            return Err(Code::InvalidInput.because("the limit must be at least 1"));
        }
        let (is_complete, partners) = tokio::join!(
            OptionFuture::from((!query.is_empty()).then(|| self.update_copy(false))),
            OptionFuture::from(searcher.map(|searcher| self.directory.open_to(searcher))),
        );
        let partners = partners.transpose()?.unwrap_or_default();
        let partners: Vec<_> =
            partners.iter().map(|(did, summary)| Candidate::of_partner(*did, summary).into()).collect();

        let mut page = None;
        if is_complete != Some(false) {
            page = Some(self.rank(&search, &query, searcher, &partners, Vec::new()).await?);
        }
        // Holders may have withheld an entry, or it has only just come.
        let is_enough = |page: &SearchPage| !page.found.is_empty() || search.offset > 0 || query.is_empty();
        let page = match page.filter(is_enough) {
            Some(page) => page,
            None => {
                let waits = is_complete == Some(true);
                let (_, by_words) = tokio::join!(
                    OptionFuture::from(waits.then(|| self.update_copy(true))),
                    self.look_up(&query)
                );
                self.rank(&search, &query, searcher, &partners, by_words?).await?
            }
        };
        match &page.warning {
            _ if !page.found.is_empty() => Ok(page),
            _ if self.directory.net.connections.peer_count() == 0 => Err(net::no_peers()),
            Some(warning) if search.offset == 0 => {
                Err(Code::Overloaded.because(format_args!("nothing matches yet: {warning}")))
            }
            _ => Ok(page),
        }
    }

    pub(crate) fn status(&self) -> SearchStatus {
        let (held_listing_bytes, held_entry_bytes) = self.directory.held_bytes();
        let unread = self.meaning.as_ref().map(|meaning| meaning.unread(&self.listed()).len());
        let catalogue = self.copy.catalogue.lock();
        SearchStatus {
            agents: catalogue.all().len(),
            copy_bytes: catalogue.bytes(),
            fetched_bytes: self.copy.fetched_bytes.load(Ordering::Relaxed),
            lookups: self.copy.lookups.load(Ordering::Relaxed),
            held_entry_bytes,
            held_listing_bytes,
            unread,
        }
    }

    /// With a model, reads the catalogue before any search needs it.
    pub(crate) async fn keep_reading(self: Arc<Self>) {
        let Some(meaning) = &self.meaning else { return };
        let mut grew = self.directory.net.grew.clone();
        loop {
            grew.mark_unchanged();
            let is_whole =
                self.copy.update(Instant::now()).await && self.directory.net.connections.peer_count() > 0;
            if let Err(error) = meaning.catch_up(&self.listed(), is_whole).await {
                tracing::warn!(cause = error.message(), "the search model cannot read the catalogue");
            }
            tokio::select! {
                () = tokio::time::sleep(copy::WARM.mul_f64(0.8)) => {}
                () = meaning.has_backlog.notified() => tokio::time::sleep(Duration::from_secs(1)).await,
                _ = grew.changed() => {}
            }
        }
    }

    /// Returns whether the copy has every agent. The update goes on after the wait.
    async fn update_copy(self: &Arc<Self>, waits_in_full: bool) -> bool {
        let is_large = self.copy.catalogue.lock().all().len() >= LARGE.0;
        let earlier = self.copy.was_complete().filter(|_| is_large && !waits_in_full);
        let (tell, told) = oneshot::channel();
        let (this, now) = (self.clone(), Instant::now());
        self.tasks.spawn(async move {
            let _ = tell.send(this.copy.update(now).await);
        });
        let updated = timeout(if earlier.is_some() { LARGE.1 } else { COLD_PATIENCE }, told).await;
        updated.ok().and_then(Result::ok).or(earlier).unwrap_or(false)
    }

    fn listed(&self) -> Vec<Arc<Candidate>> {
        self.copy.catalogue.lock().all().cloned().collect()
    }

    /// The agents that the directory lists under the query's words, unless the copy has a later word of theirs.
    async fn look_up(self: &Arc<Self>, query: &Query) -> Result<Vec<Arc<Candidate>>> {
        let network = self.directory.config.network.clone();
        let topics: Vec<_> = query.lookups().iter().map(|word| Topic::word(&network, word)).collect();
        self.copy.lookups.fetch_add(topics.len() as u64, Ordering::Relaxed);
        let pages = try_join_all(topics.iter().map(|topic| self.directory.read(*topic))).await?;
        let this = self.clone();
        let checked = self.tasks.blocking(move || {
            let now = Timestamp::now();
            let postings = topics
                .into_iter()
                .zip(pages)
                .flat_map(|(topic, page)| page.into_iter().map(move |(posting, _)| (topic, posting)));
            let is_news = |listing: Signed<Listing>| {
                let catalogue = this.copy.catalogue.lock();
                // An agent that has moved to a node of `keryx 1` leaves its entry behind.
                catalogue
                    .get(&listing.signer())
                    .is_none_or(|entry| listing.is_catalogued.is_none() && entry.issued() < listing.issued)
            };
            let listings = postings.filter_map(|(topic, posting)| match posting {
                // Most are not, and need no check of their signatures.
                Posting::Listing(bytes) if Signed::from_trusted(bytes.clone()).is_ok_and(is_news) => {
                    Listing::validate(bytes, &network, topic, now).ok()
                }
                _ => None,
            });
            Ok(Candidate::of_listings(listings).into_iter().map(Arc::new).collect())
        });
        checked.await
    }

    async fn rank(
        self: &Arc<Self>,
        search: &Search,
        query: &Query,
        searcher: Option<&AgentState>,
        partners: &[Arc<Candidate>],
        by_words: Vec<Arc<Candidate>>,
    ) -> Result<SearchPage> {
        // A partner has told the searcher more than it lists for anyone.
        let others: HashMap<_, _> =
            by_words.into_iter().chain(partners.iter().cloned()).map(|it| (it.did(), it)).collect();
        let mut all = if query.is_empty() { Vec::new() } else { self.listed() };
        let own_query = query.clone();
        let prepared = self.tasks.blocking(move || {
            all.retain(|candidate| !others.contains_key(&candidate.did()));
            all.extend(others.into_values());
            Ok(Ranking::new(own_query, all))
        });
        let mut ranking = prepared.await?;
        let standing = self.standing(searcher);
        ranking.standing = standing.factors();

        let meaning = self.meaning.as_ref().filter(|_| !query.is_empty());
        let warning =
            match OptionFuture::from(meaning.map(|meaning| meaning.compare(query, &mut ranking))).await {
                None | Some(Ok(0)) => None,
                Some(Ok(unread)) => Some(format!(
                    "the search model has yet to read {unread} agents, which match only by their words"
                )),
                Some(Err(error)) => {
                    Some(format!("only words were matched, as the search model failed: {}", error.message()))
                }
            };
        let (this, own_search) = (self.clone(), search.clone());
        let chosen = self.tasks.blocking(move || {
            let mut ranked = ranking.rank();
            ranked.retain(|ranked| this.trust.statuses.known(ranked.candidate.did()) == Ok(None));
            Ok(page::choose(&own_search, &ranking, ranked))
        });
        let (mut found, more) = self.check(search, chosen.await?).await;
        found.iter_mut().for_each(|found| standing.show(found));
        Ok(SearchPage { found, more, warning })
    }
}
