//! The directory over the network: posting under a topic, reading one, and holding our share.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use keryx_discovery::{
    AgentRecord, Card, Directory, DirectoryError, Found, Listing, Posting, Summary, Topic, rank, words,
};
use keryx_identity::{Did, Hash, Signed, Timestamp, cbor};
use keryx_messaging::{Code, Result, store::Txn};
use libp2p::kad::KBucketKey;

use crate::{
    agent::AgentState,
    config::Config,
    core::Core,
    link::{
        Client,
        wire::{Request, Response, unexpected},
    },
    net::{self, Peer, Scope},
    store::{
        Store,
        tables::{DIRECTORY, LISTED, LISTED_AT},
    },
    trust::Claims,
};

/// The closest nodes that get each posting. Fewer than for a record: an agent has many words.
const COPIES: usize = 8;
/// Readers ask more nodes than hold a copy, as closer ones may have joined since it was posted.
pub(crate) const READERS: usize = 12;
/// Bounds what one holder can make a search download: about 8 MiB.
const MOST_PAGES: usize = 64;
const MOST_QUERY_WORDS: usize = 8;
/// Each of these costs a lookup, and up to two fetches.
const MOST_CONFIRMED: usize = 32;
const CONFIRMING: Duration = Duration::from_secs(3);
const WORDS_AT_ONCE: usize = 12;
/// One slow holder must not hold up a posting or a search.
pub(crate) const HOLDER_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn load(config: &Config, store: &Store) -> Result<Directory> {
    let mut directory = Directory::new(&config.network, config.limits.directory_bytes);
    let loaded = store.read(move |db| {
        DIRECTORY.scan(db, &(), &(), |(topic, member), slot| {
            directory.restore(Topic::from_bytes(*topic.as_bytes()), member, slot);
            Ok(true)
        })?;
        Ok(directory)
    });
    loaded.await
}

pub(crate) fn hold(core: &Core, client: &Client, topic: Topic, posting: Posting) -> Result<Response> {
    let posted = core.directory.lock().post(topic, posting, &client.peer.to_bytes(), Timestamp::now());
    let (member, slot) = posted.map_err(|error| match error {
        DirectoryError::Full => Code::StorageFull.because(error),
        _ => Code::InvalidInput.because(error),
    })?;
    core.store.write_behind(move |txn| DIRECTORY.put(txn, &row(topic, member), &slot));
    Ok(Response::Done)
}

pub(crate) fn page(core: &Core, topic: Topic, after: Option<Hash>) -> Response {
    let (postings, next) = core.directory.lock().page(topic, after, Timestamp::now());
    Response::Page(postings, next)
}

pub(crate) fn expire(core: &Core, now: Timestamp) {
    let expired = core.directory.lock().expire(now);
    core.store.write_behind(move |txn| {
        expired.iter().for_each(|(topic, member)| DIRECTORY.delete(txn, &row(*topic, *member)))
    });
}

/// Lists an agent under the words of `card`, and withdraws it from any others.
pub(crate) async fn list(core: &Arc<Core>, agent: &AgentState, card: Option<&Card>) -> Result<()> {
    let did = agent.did;
    let mut summaries = card.map(Summary::by_word).unwrap_or_default();
    let current: Vec<String> = summaries.keys().cloned().collect();
    let mut all = core.store.read(move |db| LISTED.get(db, &did)).await?.unwrap_or_default();
    all.extend(current.iter().cloned());
    all.sort();
    all.dedup();
    if all.is_empty() {
        return Ok(());
    }
    let words = all.clone();
    let issued = core.store.write(move |txn| {
        note_words(txn, did, &words)?;
        let issued = AgentRecord::next_sequence(LISTED_AT.get(txn, &())?, Timestamp::now());
        LISTED_AT.put(txn, &(), &issued);
        Ok(Timestamp::from_millis(issued))
    });
    let (issued, secrets, network) = (issued.await?, agent.secrets(), &core.config.network);
    let postings = all.into_iter().map(|word| {
        let topic = Topic::word(network, &word);
        let listing = Listing { network: network.clone(), summary: summaries.remove(&word), word, issued };
        Ok((topic, Posting::Listing(Signed::new(&secrets.key, listing).bytes().clone())))
    });
    stream::iter(postings)
        .try_for_each_concurrent(WORDS_AT_ONCE, |(topic, posting)| post(core, topic, posting))
        .await?;
    core.store.write(move |txn| note_words(txn, did, &current)).await
}

fn note_words(txn: &mut Txn<'_>, agent: Did, words: &[String]) -> Result<()> {
    if LISTED.get(txn, &agent)?.unwrap_or_default() != words {
        LISTED.put(txn, &agent, &words.to_vec());
    }
    Ok(())
}

/// The open agents that match any word of `text`, best first.
pub(crate) async fn find(core: &Arc<Core>, text: &str) -> Result<Vec<Found>> {
    let mut query = words(text);
    query.truncate(MOST_QUERY_WORDS);
    if query.is_empty() {
        return Err(Code::InvalidInput
            .because("give at least one word to search for, other than the likes of \"the\" and \"a\""));
    }
    let network = core.config.network.clone();
    let topics: Vec<_> = query.iter().map(|word| Topic::word(&network, word)).collect();
    let pages = try_join_all(topics.iter().map(|topic| read(core, *topic))).await?;
    let ranked = core.tasks.blocking(move || {
        let now = Timestamp::now();
        let postings = topics
            .into_iter()
            .zip(pages)
            .flat_map(|(topic, page)| page.into_iter().map(move |(posting, _)| (topic, posting)));
        let listings = postings.filter_map(|(topic, posting)| match posting {
            Posting::Listing(bytes) => Listing::validate(bytes, &network, topic, now).ok(),
            Posting::Pointer(_) => None,
        });
        Ok(rank(&query, listings))
    });
    match ranked.await? {
        found if found.is_empty() && core.net.connections.peer_count() == 0 => Err(net::no_peers()),
        found => Ok(confirm(core, found).await),
    }
}

/// Checks the names and credentials of the best results, and drops the agents that are revoked.
async fn confirm(core: &Arc<Core>, all: Vec<Found>) -> Vec<Found> {
    let mut room = MOST_CONFIRMED;
    let check = |mut found: Found| {
        let papers = std::mem::take(&mut found.papers);
        let is_checked = (papers.name.is_some() || papers.credential.is_some()) && room > 0;
        room -= usize::from(is_checked);
        let core = core.clone();
        async move {
            core.standings.known(found.did).ok().filter(Option::is_none)?;
            if is_checked
                && let Ok(caller) =
                    tokio::time::timeout(CONFIRMING, Claims::new(found.did, papers).confirm(&core, false))
                        .await
            {
                let caller = caller.ok()?;
                (found.web_did, found.credential) = (caller.name.clone(), caller.credential.clone());
            }
            Some(found)
        }
    };
    futures::future::join_all(all.into_iter().map(check)).await.into_iter().flatten().collect()
}

/// An error means that no other node holds the posting.
pub(super) async fn post(core: &Arc<Core>, topic: Topic, posting: Posting) -> Result<()> {
    let offer = async |peer: Peer| {
        let link = core.links.get(core, &peer).await?;
        link.request(Request::Post(topic, posting.clone())).await.map(|_| peer.id != core.net.id)
    };
    let holders = holders(core, topic, COPIES, false).await?;
    let results = futures::future::join_all(
        holders.into_iter().map(|peer| tokio::time::timeout(HOLDER_TIMEOUT, offer(peer))),
    )
    .await;
    let results: Vec<_> = results.into_iter().flatten().collect();
    if results.contains(&Ok(true)) {
        return Ok(());
    }
    Err(results.into_iter().find_map(Result::err).unwrap_or_else(net::no_peers))
}

/// The distinct, unchecked postings under a topic, each with the scope of a holder.
pub(crate) async fn read(core: &Arc<Core>, topic: Topic) -> Result<Vec<(Posting, Scope)>> {
    let holders = holders(core, topic, READERS, true).await?;
    let mut pages = stream::select_all(holders.into_iter().map(|peer| {
        let next = move |(peer, after): (Peer, Option<Option<Hash>>)| async move {
            let asked = async {
                let link = core.links.get(core, &peer).await?;
                match link.request(Request::Page(topic, after.flatten())).await? {
                    Response::Page(postings, next) => Ok((postings, link.scope, next)),
                    _ => Err(unexpected()),
                }
            };
            after?;
            let (postings, scope, next) = tokio::time::timeout(HOLDER_TIMEOUT, asked).await.ok()?.ok()?;
            Some(((postings, scope), (peer, next.map(Some))))
        };
        stream::unfold((peer, Some(None)), next).take(MOST_PAGES).boxed()
    }));
    let (mut seen, mut found, mut bytes) = (HashSet::new(), Vec::new(), 0);
    while let Some((postings, scope)) =
        pages.next().await.filter(|_| bytes < core.config.limits.directory_bytes)
    {
        for posting in postings {
            let encoded = cbor::to_vec(&posting);
            if seen.insert(Hash::of(&encoded)) {
                bytes += encoded.len() + 128;
                found.push((posting, scope));
            }
        }
    }
    Ok(found)
}

/// The nodes closest to a topic, this one too if it is among them.
pub(crate) async fn holders(core: &Core, topic: Topic, count: usize, for_user: bool) -> Result<Vec<Peer>> {
    let mut peers = core.net.closest(topic.as_bytes(), count, for_user).await?;
    peers.push(Peer::from(core.net.id));
    let target = KBucketKey::new(topic.as_bytes().to_vec());
    peers.sort_by_cached_key(|peer| KBucketKey::from(peer.id).distance(&target));
    peers.truncate(count);
    Ok(peers)
}

fn row(topic: Topic, member: Hash) -> (Hash, Hash) {
    (Hash::from_bytes(*topic.as_bytes()), member)
}
