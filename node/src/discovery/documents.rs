//! Protocol Documents on the network: kept under their hash, pointed to, and fetched from whoever
//! [offers](super::offers) them.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use keryx_discovery::{Posting, Topic};
use keryx_identity::{Did, Hash, Timestamp};
use keryx_messaging::{Code, Error, Result, store::Txn};
use keryx_meta_protocol::{Document, DocumentError};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{directory, offers};
use crate::{
    core::Core,
    link::{
        Link,
        wire::{Request, Response, unexpected},
    },
    net::Peer,
    store::tables::{BORROWED, DOCUMENTS},
    tasks::Backoff,
};

const REPOST: Duration = Duration::from_hours(1);
const AT_ONCE: usize = 4;
const MOST_HOLDERS: usize = 32;
/// Callers' documents that are offered to the network: at most 128 MiB.
const MOST_BORROWED: usize = 512;
/// What one document may import, directly or not. All of it goes into a model's prompt.
const MOST_IMPORTS: usize = 16;

/// The documents that other nodes point to this one for.
#[derive(Default)]
pub(crate) struct Posted {
    hashes: Mutex<HashSet<Hash>>,
    added: Notify,
}

impl Posted {
    pub(crate) fn contains(&self, hash: &Hash) -> bool {
        self.hashes.lock().contains(hash)
    }

    /// Has pointers posted for the documents that have become public.
    pub(crate) fn announce(&self) {
        self.added.notify_one();
    }
}

/// Reads a Protocol Document.
pub fn parse(bytes: &[u8]) -> Result<Document> {
    Document::parse(bytes).map_err(invalid)
}

pub(crate) fn invalid(error: DocumentError) -> Error {
    if error == DocumentError::TooLarge { Code::TooLarge } else { Code::InvalidInput }.because(error)
}

/// Stores a document, together with whatever `also` writes.
pub(crate) async fn keep(
    core: &Arc<Core>,
    document: &Document,
    also: impl FnOnce(&mut Txn<'_>) + Send + 'static,
) -> Result<()> {
    let (hash, text, shared) = (document.hash(), document.text().as_bytes().into(), core.clone());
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
            shared.documents.announce();
        }
    };
    core.store.write_then(rule, announce).await.map(drop)
}

/// Stores a caller's document until newer ones need its place.
pub(crate) async fn borrow(core: &Arc<Core>, document: &Document) -> Result<()> {
    let (hash, text, shared) = (document.hash(), document.text().as_bytes().into(), core.clone());
    let rule = move |txn: &mut Txn<'_>| {
        if DOCUMENTS.get(txn, &hash)?.is_some() {
            return Ok(None);
        }
        let borrowed = BORROWED.list(txn, &(), &(), usize::MAX)?;
        let oldest =
            borrowed.iter().min_by_key(|(_, since)| *since).filter(|_| borrowed.len() >= MOST_BORROWED);
        if let Some((oldest, _)) = oldest {
            DOCUMENTS.delete(txn, oldest);
            BORROWED.delete(txn, oldest);
        }
        DOCUMENTS.put(txn, &hash, &text);
        BORROWED.put(txn, &hash, &Timestamp::now());
        Ok(oldest.map(|(oldest, _)| *oldest))
    };
    let announce = move |dropped: &Option<Hash>| {
        dropped.map(|dropped| shared.documents.hashes.lock().remove(&dropped));
        shared.documents.announce();
    };
    core.store.write_then(rule, announce).await.map(drop)
}

/// All that a document imports, directly or not.
pub(crate) async fn imports(
    core: &Arc<Core>,
    document: &Document,
    holder: Option<Did>,
) -> Result<Vec<Document>> {
    let (mut found, mut wanted) = (Vec::<Document>::new(), document.imports().to_vec());
    while let Some(hash) = wanted.pop() {
        if found.iter().any(|import| import.hash() == hash) {
            continue;
        }
        let import = Box::pin(find(core, hash, holder)).await.map_err(|error| {
            Code::NotFound.because(format_args!("an import is missing: {}", error.message()))
        })?;
        wanted.extend(import.imports());
        found.push(import);
        if found.len() > MOST_IMPORTS
            || found.iter().map(|import| import.text().len()).sum::<usize>() > Document::MAX_BYTES
        {
            return Err(
                Code::TooLarge.because("a Protocol Document imports at most 16 others, of 256 KiB in all")
            );
        }
    }
    Ok(found)
}

pub(crate) async fn stored(core: &Core) -> Result<Vec<Document>> {
    let rows = core.store.read(|db| DOCUMENTS.list(db, &(), &(), usize::MAX)).await?;
    rows.iter().map(|(_, text)| parse(text)).collect()
}

/// A document for this node's own use, which it keeps: from its store, or else as [`find`] does.
pub(crate) async fn get(core: &Arc<Core>, hash: Hash, holder: Option<Did>) -> Result<Document> {
    let document = match core.store.read(move |db| DOCUMENTS.get(db, &hash)).await? {
        Some(text) => parse(&text)?,
        None => find(core, hash, holder).await?,
    };
    keep(core, &document, |_| ()).await.map(|()| document)
}

/// A document that the agent `holder` has named: from this node's store, from that agent's node, or
/// from whoever points to it. Naming a hash gets another node's agent no private document of ours.
pub(crate) async fn find(core: &Arc<Core>, hash: Hash, holder: Option<Did>) -> Result<Document> {
    if let Some(text) = core.store.read(move |db| DOCUMENTS.get(db, &hash)).await?
        && (holder.is_none_or(|holder| core.agents.get(&holder).is_some())
            || offers::is_public(core, hash).await?)
    {
        return parse(&text);
    }
    let from_holder = async {
        let home = core.resolver.resolve(core, holder?).await.ok()?.home.clone();
        fetch(&core.links.get(core, &home).await.ok()?, hash).await.ok()
    };
    match from_holder.await {
        Some(document) => Ok(document),
        None => search(core, hash).await,
    }
}

async fn search(core: &Arc<Core>, hash: Hash) -> Result<Document> {
    let postings = directory::read(core, Topic::protocol(&core.config.network, &hash)).await?;
    let holders = postings.into_iter().filter_map(|(posting, scope)| match posting {
        Posting::Pointer(contact) => Peer::from_contact(&contact, scope),
        Posting::Listing(_) => None,
    });
    let holders: Vec<Peer> = holders.take(MOST_HOLDERS).collect();
    let mut attempts = stream::iter(holders)
        .map(|peer| async move { fetch(&core.links.get(core, &peer).await?, hash).await })
        .buffer_unordered(AT_ONCE);
    while let Some(attempt) = attempts.next().await {
        if attempt.is_ok() {
            return attempt;
        }
    }
    Err(Code::NotFound.because(format_args!("no reachable node offers the Protocol Document {hash}; a closed agent gives its own only to the callers that it allows")))
}

async fn fetch(link: &Arc<Link>, hash: Hash) -> Result<Document> {
    match link.request(Request::Document(hash)).await? {
        Response::Document(text) if Hash::of(&text) == hash => parse(&text),
        _ => Err(unexpected()),
    }
}

/// Keeps a pointer to this node under each public document that it has.
pub(crate) async fn keep_posted(core: Arc<Core>) {
    let (mut reach, mut grew) = (core.net.reach.clone(), core.net.grew.clone());
    let (mut backoff, mut all) = (Backoff::new(Duration::from_mins(1)), true);
    let mut repost = tokio::time::interval_at(tokio::time::Instant::now() + REPOST, REPOST);
    loop {
        let failed = post_pointers(&core, all).await.is_err();
        core.progress.send_replace(());
        if !failed {
            backoff.reset();
        }
        all = tokio::select! {
            () = core.documents.added.notified() => all && failed,
            () = async { tokio::time::sleep(backoff.next()).await }, if failed => all,
            _ = repost.tick() => true,
            _ = grew.changed() => true,
            _ = reach.changed() => {
                core.documents.hashes.lock().clear();
                true
            }
        };
    }
}

async fn post_pointers(core: &Arc<Core>, all: bool) -> Result<()> {
    let hashes = core.store.read(|db| {
        let mut hashes = Vec::new();
        DOCUMENTS.scan(db, &(), &(), |hash, _| {
            hashes.push(hash);
            Ok(true)
        })?;
        Ok(hashes)
    });
    let mut hashes = offers::public(core, hashes.await?).await?;
    core.documents.hashes.lock().retain(|hash| hashes.contains(hash));
    hashes.retain(|hash| all || !core.documents.contains(hash));
    let pointer =
        Posting::Pointer(Peer { id: core.net.id, addresses: core.net.reach.borrow().addresses() }.contact());
    let post = |hash: Hash| {
        let posted = directory::post(core, Topic::protocol(&core.config.network, &hash), pointer.clone());
        async move { posted.await.map(|()| core.documents.hashes.lock().insert(hash)) }
    };
    let results: Vec<_> = stream::iter(hashes).map(post).buffer_unordered(AT_ONCE).collect().await;
    results.into_iter().try_for_each(|result| result.map(drop))
}
