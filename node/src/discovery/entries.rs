//! The catalogue from the side of its writers and holders. Its readers are in [`crate::search`].

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use keryx_discovery::{Entry, Posting, Summary, Topic};
use keryx_identity::{Blob, Did, Signed, Timestamp};
use keryx_messaging::{Code, Result, store::Table};
use keryx_wire::{Request, Response};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::directory::{COPIES, Directory, READERS, next_date};
use crate::{
    agents::{AgentState, Profile},
    link::Client,
    net,
};

/// Where nodes of `keryx 1` are among the closest, the next ones stand in for them, up to so many.
pub(crate) const CLOSEST: usize = 20;
const RESIGN: Duration = Duration::from_hours(24);
/// How often a node says that it holds listings which the catalogue lacks.
const RETELL: Duration = Duration::from_mins(10);
/// How long a holder passes that on, or that it had no room. Either is repeated sooner.
const PARTIAL_FOR: Duration = Duration::from_mins(90);
/// The entry that each local agent last signed, until its withdrawal is held.
const ENTERED: Table<Did, Blob> = Table::of_agent(0x68);

/// The entries that this node holds for others.
pub(crate) struct Shelf {
    pub(super) held: Mutex<keryx_discovery::Directory>,
    /// When it last had cause to think that the catalogue lacks an agent.
    doubted: Mutex<Option<Instant>>,
    pub(super) uncatalogued: Notify,
}

impl Shelf {
    pub(super) fn new(held: keryx_discovery::Directory) -> Self {
        Self { held: held.into(), doubted: Mutex::default(), uncatalogued: Notify::new() }
    }

    pub(crate) fn doubt(&self) -> Response {
        *self.doubted.lock() = Some(Instant::now());
        Response::Done
    }
}

impl Directory {
    pub(crate) fn hold_entry(&self, client: &Client, shard: u8, entry: Blob) -> Result<Response> {
        let held = self.hold(client, self.shard(shard), Posting::Entry(entry));
        if held.as_ref().is_err_and(|error| error.code() == Code::StorageFull) {
            self.shelf.doubt();
        }
        held
    }

    pub(crate) fn changes(&self, shard: u8, after: u64) -> Response {
        let mut changes = self.shelf.held.lock().changes(self.shard(shard), after, Timestamp::now());
        changes.is_partial = self.held.lock().has_uncatalogued()
            || self.shelf.doubted.lock().is_some_and(|at| at.elapsed() < PARTIAL_FOR);
        Response::Changes(changes)
    }

    pub(crate) fn entries(&self, shard: u8, digests: &[u64]) -> Response {
        Response::Entries(self.shelf.held.lock().entries(self.shard(shard), digests, Timestamp::now()))
    }

    pub(crate) fn shard(&self, shard: u8) -> Topic {
        Topic::shard(&self.config.network, shard)
    }

    /// The bytes that this node holds for others: of listings, and of entries.
    pub(crate) fn held_bytes(&self) -> (usize, usize) {
        (self.held.lock().bytes(), self.shelf.held.lock().bytes())
    }

    /// Has searchers look up words too, while this node holds the listings of agents that have no entry.
    pub(crate) async fn keep_telling_of_uncatalogued(self: Arc<Self>) {
        let mut grew = self.net.grew.clone();
        loop {
            while !self.held.lock().has_uncatalogued() {
                self.shelf.uncatalogued.notified().await;
            }
            grew.mark_unchanged();
            let holders = self.holders(self.shard(0), READERS, false).await.unwrap_or_default();
            join_all(holders.iter().map(|peer| self.ask(peer, Request::Uncatalogued(())))).await;
            let _ = tokio::time::timeout(RETELL, grew.changed()).await;
        }
    }

    /// Puts an agent in the catalogue, or without a profile takes it out.
    pub(super) async fn enter(&self, agent: &AgentState, profile: Option<&Profile>) -> Result<()> {
        let did = agent.did;
        let mut draft = profile.map(|profile| self.draft(profile)).unwrap_or_default();
        draft.network.clone_from(&self.config.network);
        let last = self.store.read(move |db| ENTERED.get(db, &did)).await?;
        let last = last.and_then(|bytes| Signed::<Entry>::from_trusted(bytes).ok());
        let is_withdrawal = draft.is_withdrawal();
        if last.is_none() && is_withdrawal {
            return Ok(());
        }
        // Every searcher fetches an entry anew once it is signed again.
        let is_current = |last: &Signed<Entry>| {
            Timestamp::now() < last.issued + RESIGN
                && **last == (Entry { issued: last.issued, ..draft.clone() })
        };
        // After a restore, the holders may have a later one and refuse this.
        if let Some(last) = last.filter(is_current)
            && !is_withdrawal
            && self.post_entry(&last).await.is_ok()
        {
            return Ok(());
        }
        let secrets = agent.secrets();
        let sign = self.store.write(move |txn| {
            let entry = Signed::new(&secrets.key, Entry { issued: next_date(txn)?, ..draft });
            ENTERED.put(txn, &did, entry.bytes());
            Ok(entry)
        });
        self.post_entry(&sign.await?).await?;
        if is_withdrawal {
            self.store.write_behind(move |txn| ENTERED.delete(txn, &did));
        }
        Ok(())
    }

    fn draft(&self, profile: &Profile) -> Entry {
        let mut entry = Entry::default();
        if !profile.is_replica() {
            entry.vouches = profile.settings.vouches.iter().flatten().copied().collect();
        }
        if let Some(card) = profile.public_card() {
            let of_skills = card.skills.iter().filter(|skill| !skill.is_tunnel());
            let of_skills =
                of_skills.filter_map(|skill| Some(profile.skills.get(&skill.name)?.protocol.document.hash()));
            let added = card.protocols.iter().map(|protocol| protocol.hash);
            entry.protocols = added.chain(of_skills).take(Entry::MOST_PROTOCOLS).collect();
            entry.summary = Some(Summary::for_entry(&card));
            entry.home = Some(self.net.id.to_bytes().into());
        }
        entry
    }

    /// It is no failure if the holders are full, or all of `keryx 1`. Searchers then look up words.
    async fn post_entry(&self, entry: &Signed<Entry>) -> Result<()> {
        let shard = Entry::shard_of(&entry.signer());
        let mut next = self.holders(self.shard(shard), CLOSEST, false).await?.into_iter();
        let mut outcome = Err(net::no_peers());
        let mut wanted = COPIES;
        while wanted > 0 {
            let offer =
                async |peer| (self.ask(&peer, Request::Enter((shard, entry.bytes().clone()))).await, peer);
            for (answer, peer) in join_all(next.by_ref().take(std::mem::take(&mut wanted)).map(offer)).await {
                let code = answer.as_ref().err().map(|error| error.code());
                wanted += usize::from(code == Some(Code::NotUnderstood));
                if peer.id != self.net.id {
                    let is_settled = matches!(code, Some(Code::NotUnderstood | Code::StorageFull));
                    outcome = outcome.or(if is_settled { Ok(()) } else { answer.map(drop) });
                }
            }
        }
        outcome
    }
}
