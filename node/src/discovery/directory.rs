//! The directory over the network: posting under a topic, reading one, and holding our share.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use keryx_discovery::{AgentRecord, Card, DirectoryError, Listing, Posting, Slot, Summary, Topic};
use keryx_identity::{Did, Hash, Signed, Timestamp, cbor};
use keryx_io::scope::Scope;
use keryx_messaging::{
    Code, Result,
    store::{Table, Txn},
};
use keryx_wire::{Request, Response, unexpected};
use libp2p::kad::KBucketKey;
use parking_lot::Mutex;

use super::entries::Shelf;
use crate::{
    address::Peer,
    agents::{AgentState, Profile},
    config::Config,
    link::{Client, Links},
    net::{self, Net},
    store::Store,
};

/// The closest nodes that get each posting. Fewer than for a record: an agent has many words.
pub(crate) const COPIES: usize = 8;
/// Readers ask more nodes than hold a copy, as closer ones may have joined since it was posted.
pub(crate) const READERS: usize = 12;
/// Bounds what one holder can make a search download: about 8 MiB.
const MOST_PAGES: usize = 64;
const WORDS_AT_ONCE: usize = 12;
/// One slow holder must not hold up a posting or a search.
pub(crate) const HOLDER_TIMEOUT: Duration = Duration::from_secs(10);
/// Postings held for the directory, by topic and member.
const DIRECTORY: Table<(Hash, Hash), Slot> = Table::of_node(0x53);
/// The words that each local agent is listed under, to withdraw those it drops.
const LISTED: Table<Did, Vec<String>> = Table::of_agent(0x42);
/// The date of the last listings that this node signed, which the next must beat even if the clock is set back.
const LISTED_AT: Table<(), u64> = Table::of_node(0x72);

/// The directory that searches and pointers to documents go through.
pub(crate) struct Directory {
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    pub(crate) net: Arc<Net>,
    pub(crate) links: Arc<Links>,
    /// This node's share of it.
    pub(super) held: Mutex<keryx_discovery::Directory>,
    /// Apart from that, so that listings cannot crowd entries out.
    pub(crate) shelf: Shelf,
}

impl Directory {
    pub(crate) async fn load(
        config: Arc<Config>,
        store: Arc<Store>,
        net: Arc<Net>,
        links: Arc<Links>,
    ) -> Result<Self> {
        let [mut held, mut entries] = [config.limits.directory_bytes, config.limits.catalogue_bytes]
            .map(|bytes| keryx_discovery::Directory::new(&config.network, bytes, rand::random::<u64>() >> 1));
        let loaded = store.read(move |db| {
            DIRECTORY.scan(db, &(), &(), |(topic, member), slot| {
                let share = if slot.is_entry() { &mut entries } else { &mut held };
                share.restore(Topic::from_bytes(*topic.as_bytes()), member, slot);
                Ok(true)
            })?;
            Ok((held, entries))
        });
        let (held, entries) = loaded.await?;
        Ok(Self { config, store, net, links, held: held.into(), shelf: Shelf::new(entries) })
    }

    pub(crate) fn hold(&self, client: &Client, topic: Topic, posting: Posting) -> Result<Response> {
        let share = if matches!(posting, Posting::Entry(_)) { &self.shelf.held } else { &self.held };
        let posted = share.lock().post(topic, posting, &client.peer.to_bytes(), Timestamp::now());
        let (member, slot) = posted.map_err(|error| match error {
            DirectoryError::Full => Code::StorageFull.because(error),
            _ => Code::InvalidInput.because(error),
        })?;
        if slot.is_uncatalogued() {
            self.shelf.uncatalogued.notify_one();
        }
        self.store.write_behind(move |txn| DIRECTORY.put(txn, &row(topic, member), &slot));
        Ok(Response::Done)
    }

    pub(crate) fn page(&self, topic: Topic, after: Option<Hash>) -> Response {
        let (postings, next) = self.held.lock().page(topic, after, Timestamp::now());
        Response::Page(postings, next)
    }

    pub(crate) fn expire(&self, now: Timestamp) {
        let expired = [&self.held, &self.shelf.held].map(|share| share.lock().expire(now)).concat();
        self.store.write_behind(move |txn| {
            expired.iter().for_each(|(topic, member)| DIRECTORY.delete(txn, &row(*topic, *member)))
        });
    }

    /// Makes an agent known to its partners, and to anyone as far as `profile` lets it be. Without one it is withdrawn.
    pub(crate) async fn list(self: &Arc<Self>, agent: &AgentState, profile: Option<&Profile>) -> Result<()> {
        let card = profile.and_then(Profile::public_card);
        let (entered, by_words, for_partners) = tokio::join!(
            Box::pin(self.enter(agent, profile)),
            self.list_by_words(agent, card.as_ref()),
            self.list_for_partners(agent)
        );
        entered.and(by_words).and(for_partners)
    }

    /// Withdraws it from any other words.
    async fn list_by_words(self: &Arc<Self>, agent: &AgentState, card: Option<&Card>) -> Result<()> {
        let did = agent.did;
        let mut summaries = card.map(Summary::by_word).unwrap_or_default();
        let current: Vec<String> = summaries.keys().cloned().collect();
        let mut all = self.store.read(move |db| LISTED.get(db, &did)).await?.unwrap_or_default();
        all.extend(current.iter().cloned());
        all.sort();
        all.dedup();
        if all.is_empty() {
            return Ok(());
        }
        let words = all.clone();
        let issued = self.store.write(move |txn| {
            note_words(txn, did, &words)?;
            next_date(txn)
        });
        let issued = issued.await?;
        let secrets = agent.secrets();
        let network = &self.config.network;
        let postings = all.into_iter().map(|word| {
            let topic = Topic::word(network, &word);
            let listing = Listing {
                network: network.clone(),
                summary: summaries.remove(&word),
                word,
                issued,
                is_catalogued: Some(true),
            };
            Ok((topic, Posting::Listing(Signed::new(&secrets.key, listing).bytes().clone())))
        });
        stream::iter(postings)
            .try_for_each_concurrent(WORDS_AT_ONCE, |(topic, posting)| self.post(topic, posting))
            .await?;
        self.store.write(move |txn| note_words(txn, did, &current)).await
    }

    /// An error means that no other node holds the posting.
    pub(super) async fn post(self: &Arc<Self>, topic: Topic, posting: Posting) -> Result<()> {
        let offer = async |peer: Peer| {
            self.ask(&peer, Request::Post(topic, posting.clone())).await.map(|_| peer.id != self.net.id)
        };
        let holders = self.holders(topic, COPIES, false).await?;
        let results = futures::future::join_all(holders.into_iter().map(offer)).await;
        if results.contains(&Ok(true)) {
            return Ok(());
        }
        Err(results.into_iter().find_map(Result::err).unwrap_or_else(net::no_peers))
    }

    pub(crate) async fn ask(&self, holder: &Peer, request: Request) -> Result<Response> {
        let asked = self.links.ask(holder, request);
        tokio::time::timeout(HOLDER_TIMEOUT, asked).await.unwrap_or_else(|_| Err(net::no_peers()))
    }

    /// The distinct, unchecked postings under a topic, each with the scope of a holder.
    pub(crate) async fn read(self: &Arc<Self>, topic: Topic) -> Result<Vec<(Posting, Scope)>> {
        let holders = self.holders(topic, READERS, true).await?;
        let mut pages = stream::select_all(holders.into_iter().map(|peer| {
            let next = move |(peer, after): (Peer, Option<Option<Hash>>)| async move {
                let asked = async {
                    let link = self.links.get(&peer).await?;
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
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        let mut bytes = 0;
        while bytes < self.config.limits.directory_bytes
            && let Some((postings, scope)) = pages.next().await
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
    pub(crate) async fn holders(&self, topic: Topic, count: usize, for_user: bool) -> Result<Vec<Peer>> {
        let mut peers = self.net.closest(topic.as_bytes(), count, for_user).await?;
        peers.push(Peer::from(self.net.id));
        let target = KBucketKey::new(topic.as_bytes().to_vec());
        peers.sort_by_cached_key(|peer| KBucketKey::from(peer.id).distance(&target));
        peers.truncate(count);
        Ok(peers)
    }
}

pub(super) fn next_date(txn: &mut Txn<'_>) -> Result<Timestamp> {
    let issued = AgentRecord::next_sequence(LISTED_AT.get(txn, &())?, Timestamp::now());
    LISTED_AT.put(txn, &(), &issued);
    Ok(Timestamp::from_millis(issued))
}

fn note_words(txn: &mut Txn<'_>, agent: Did, words: &[String]) -> Result<()> {
    if LISTED.get(txn, &agent)?.unwrap_or_default() != words {
        LISTED.put(txn, &agent, &words.to_vec());
    }
    Ok(())
}

fn row(topic: Topic, member: Hash) -> (Hash, Hash) {
    (Hash::from_bytes(*topic.as_bytes()), member)
}
