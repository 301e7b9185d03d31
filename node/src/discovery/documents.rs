//! Protocol Documents on the network: kept under their hash, pointed to, and fetched from whoever
//! [offers](super::offers) them.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream};
use keryx_discovery::{Posting, Topic};
use keryx_identity::{Blob, Did, Hash, Timestamp};
use keryx_messaging::{
    Code, Result,
    store::{Table, Txn},
};
use keryx_meta_protocol::Document;
use keryx_wire::{Request, Response, unexpected};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{directory::Directory, offers::IsAgreed, resolver::Resolver};
use crate::{
    address::Peer,
    agents::Agents,
    config::Config,
    hosts::Hosts,
    link::{Link, Links},
    net::Net,
    protocol::parse,
    store::Store,
    tasks::Backoff,
};

const REPOST: Duration = Duration::from_hours(1);
const AT_ONCE: usize = 4;
const MOST_HOLDERS: usize = 32;
/// Callers' documents that are offered to the network: at most 128 MiB.
const MOST_BORROWED: usize = 512;
/// What one document may import, directly or not. All of it goes into a model's prompt.
const MOST_IMPORTS: usize = 16;
pub(crate) const DOCUMENTS: Table<Hash, Blob> = Table::of_node(0x50);
/// The documents that only callers have brought, and when. The oldest make room for new ones.
const BORROWED: Table<Hash, Timestamp> = Table::of_node(0x56);

/// The Protocol Documents that the node keeps, offers and fetches.
pub(crate) struct Documents {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) net: Arc<Net>,
    pub(crate) links: Arc<Links>,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) resolver: Arc<Resolver>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) is_agreed: IsAgreed,
    pub(crate) posted: Posted,
}

/// The documents that other nodes point to this one for.
#[derive(Default)]
pub(crate) struct Posted {
    hashes: Mutex<HashSet<Hash>>,
    added: Notify,
}

impl Documents {
    /// Whether other nodes point to this one for the document.
    pub(crate) fn is_posted(&self, hash: &Hash) -> bool {
        self.posted.hashes.lock().contains(hash)
    }

    /// Has pointers posted for the documents that have become public.
    pub(crate) fn announce(&self) {
        self.posted.added.notify_one();
    }

    /// Stores a document, together with whatever `also` writes.
    pub(crate) async fn keep(
        self: &Arc<Self>,
        document: &Document,
        also: impl FnOnce(&mut Txn<'_>) + Send + 'static,
    ) -> Result<()> {
        let hash = document.hash();
        let text = document.text().as_bytes().into();
        let shared = self.clone();
        let rule = move |txn: &mut Txn<'_>| {
            let new = DOCUMENTS.get(txn, &hash)?.is_none();
            if new {
                DOCUMENTS.put(txn, &hash, &text);
            }
            if BORROWED.get(txn, &hash)?.is_some() {
                BORROWED.delete(txn, &hash);
            }
            also(txn);
            Ok(new)
        };
        let announce = move |new: &bool| {
            if *new {
                shared.announce();
            }
        };
        self.store.write_then(rule, announce).await.map(drop)
    }

    /// Stores a caller's document until newer ones need its place.
    pub(crate) async fn borrow(self: &Arc<Self>, document: &Document) -> Result<()> {
        let hash = document.hash();
        let text = document.text().as_bytes().into();
        let shared = self.clone();
        let rule = move |txn: &mut Txn<'_>| {
            if DOCUMENTS.get(txn, &hash)?.is_some() {
                return Ok(None);
            }
            let borrowed = BORROWED.list(txn, &(), &(), usize::MAX)?;
            let is_full = borrowed.len() >= MOST_BORROWED;
            let oldest = if is_full { borrowed.iter().min_by_key(|(_, since)| *since) } else { None };
            if let Some((oldest, _)) = oldest {
                DOCUMENTS.delete(txn, oldest);
                BORROWED.delete(txn, oldest);
            }
            DOCUMENTS.put(txn, &hash, &text);
            BORROWED.put(txn, &hash, &Timestamp::now());
            Ok(oldest.map(|(oldest, _)| *oldest))
        };
        let announce = move |dropped: &Option<Hash>| {
            dropped.map(|dropped| shared.posted.hashes.lock().remove(&dropped));
            shared.announce();
        };
        self.store.write_then(rule, announce).await.map(drop)
    }

    /// All that a document imports, directly or not.
    pub(crate) async fn imports(
        self: &Arc<Self>,
        document: &Document,
        holder: Option<Did>,
    ) -> Result<Vec<Document>> {
        let mut found = Vec::<Document>::new();
        let mut wanted = document.imports().to_vec();
        while let Some(hash) = wanted.pop() {
            if found.iter().any(|import| import.hash() == hash) {
                continue;
            }
            let import = Box::pin(self.find(hash, holder)).await.map_err(|error| {
                Code::NotFound.because(format_args!("an import is missing: {}", error.message()))
            })?;
            wanted.extend(import.imports());
            found.push(import);
            if found.len() > MOST_IMPORTS
                || found.iter().map(|import| import.text().len()).sum::<usize>() > Document::MAX_BYTES
            {
                return Err(Code::TooLarge
                    .because("a Protocol Document imports at most 16 others, of 256 KiB in all"));
            }
        }
        Ok(found)
    }

    pub(crate) async fn stored(&self) -> Result<Vec<Document>> {
        let rows = self.store.read(|db| DOCUMENTS.list(db, &(), &(), usize::MAX)).await?;
        rows.iter().map(|(_, text)| parse(text)).collect()
    }

    /// A document for this node's own use, which it keeps: from its store, or else as [`find`] does.
    pub(crate) async fn get(self: &Arc<Self>, hash: Hash, holder: Option<Did>) -> Result<Document> {
        let document = match self.store.read(move |db| DOCUMENTS.get(db, &hash)).await? {
            Some(text) => parse(&text)?,
            None => self.find(hash, holder).await?,
        };
        self.keep(&document, |_| ()).await.map(|()| document)
    }

    /// A document that the agent `holder` has named: from this node's store, from that agent's node, or
    /// from whoever points to it. Naming a hash gets another node's agent no private document of ours.
    pub(crate) fn find(self: &Arc<Self>, hash: Hash, holder: Option<Did>) -> BoxFuture<'_, Result<Document>> {
        Box::pin(async move {
            if let Some(text) = self.store.read(move |db| DOCUMENTS.get(db, &hash)).await?
                && (holder.is_none_or(|holder| self.agents.get(&holder).is_some())
                    || self.is_public(hash).await?)
            {
                return parse(&text);
            }
            let from_holder = async {
                let home = self.resolver.resolve(holder?).await.ok()?.home.clone();
                fetch(&self.links.get(&home).await.ok()?, hash).await.ok()
            };
            match from_holder.await {
                Some(document) => Ok(document),
                None => self.search(hash).await,
            }
        })
    }

    async fn search(self: &Arc<Self>, hash: Hash) -> Result<Document> {
        let postings = self.directory.read(Topic::protocol(&self.config.network, &hash)).await?;
        let holders = postings.into_iter().filter_map(|(posting, scope)| match posting {
            Posting::Pointer(contact) => Peer::from_contact(&contact, scope),
            _ => None,
        });
        let holders: Vec<Peer> = holders.take(MOST_HOLDERS).collect();
        let mut attempts = stream::iter(holders)
            .map(|peer| async move { fetch(&self.links.get(&peer).await?, hash).await })
            .buffer_unordered(AT_ONCE);
        while let Some(attempt) = attempts.next().await {
            if attempt.is_ok() {
                return attempt;
            }
        }
        Err(Code::NotFound.because(format_args!("no reachable node offers the Protocol Document {hash}; a closed agent gives its own only to the callers that it allows")))
    }

    /// Keeps a pointer to this node under each public document that it has.
    pub(crate) async fn keep_posted(self: Arc<Self>) {
        let mut reach = self.net.reach.clone();
        let mut grew = self.net.grew.clone();
        let mut backoff = Backoff::new(Duration::from_mins(1));
        let mut all = true;
        let mut edited = self.agents.edited.subscribe();
        let mut repost = tokio::time::interval_at(tokio::time::Instant::now() + REPOST, REPOST);
        loop {
            let failed = self.post_pointers(all).await.is_err();
            self.hosts.progress.send_replace(());
            if !failed {
                backoff.reset();
            }
            all = tokio::select! {
                        () = self.posted.added.notified() => all && failed,
            _ = edited.changed() => all && failed,
                        () = async { tokio::time::sleep(backoff.next()).await }, if failed => all,
                        _ = repost.tick() => true,
                        _ = grew.changed() => true,
                        _ = reach.changed() => {
                            self.posted.hashes.lock().clear();
                            true
                        }
                    };
        }
    }

    async fn post_pointers(self: &Arc<Self>, all: bool) -> Result<()> {
        let hashes = self.store.read(|db| {
            let mut hashes = Vec::new();
            DOCUMENTS.scan(db, &(), &(), |hash, _| {
                hashes.push(hash);
                Ok(true)
            })?;
            Ok(hashes)
        });
        let mut hashes = self.public(hashes.await?).await?;
        self.posted.hashes.lock().retain(|hash| hashes.contains(hash));
        hashes.retain(|hash| all || !self.is_posted(hash));
        let pointer = Posting::Pointer(
            Peer { id: self.net.id, addresses: self.net.reach.borrow().addresses() }.contact(),
        );
        let post = |hash: Hash| {
            let posted = self.directory.post(Topic::protocol(&self.config.network, &hash), pointer.clone());
            async move { posted.await.map(|()| self.posted.hashes.lock().insert(hash)) }
        };
        let results: Vec<_> = stream::iter(hashes).map(post).buffer_unordered(AT_ONCE).collect().await;
        results.into_iter().try_for_each(|result| result.map(drop))
    }
}

async fn fetch(link: &Arc<Link>, hash: Hash) -> Result<Document> {
    match link.request(Request::Document(hash)).await? {
        Response::Document(text) if Hash::of(&text) == hash => parse(&text),
        _ => Err(unexpected()),
    }
}
