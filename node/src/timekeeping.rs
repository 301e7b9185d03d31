//! Keeping the node's [clock](crate::store::Clock) across restarts, and checking it against its hosts'.

use std::{sync::Arc, time::Duration};

use keryx_discovery::AgentRecord;
use keryx_identity::{Signed, Timestamp};
use keryx_messaging::{
    Result,
    store::{Read, Table},
};
use keryx_wire::{Request, Response};
use tokio::time::Instant;

use crate::{
    agents::OWN_RECORDS,
    hosts::Hosts,
    link::{Link, Links},
    store::{LastKnown, Store},
    tasks::Tasks,
};

/// Far below the day by which a start may differ from what was saved.
const SAVE_EVERY: Duration = Duration::from_mins(10);
/// How soon the end of a doubt is saved.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// While the clock is in doubt or differs from the hosts': one of theirs may have been set.
const ASK_EVERY: Duration = Duration::from_secs(30);
/// How long something with a time limit waits for the hosts to end a doubt. A dial gives up sooner.
const PATIENCE: Duration = Duration::from_secs(15);
/// The time as the node last knew it, by which its next start tells a wrong clock.
const LAST_KNOWN: Table<(), LastKnown> = Table::of_node(0x78);

/// Checks the node's clock against its hosts'.
pub(crate) struct Timekeeper {
    pub(crate) store: Arc<Store>,
    pub(crate) tasks: Tasks,
    pub(crate) links: Arc<Links>,
    pub(crate) hosts: Arc<Hosts>,
}

/// Call it before anything can expire.
pub(crate) async fn resume(store: &Store, trust_clock: bool) -> Result<()> {
    if !trust_clock && let Some(last) = store.read(last_known).await? {
        store.clock.resume(last);
    }
    save(store).await.or_else(|error| {
        tracing::warn!(%error, "the time could not be saved");
        Ok(())
    })
}

impl Timekeeper {
    pub(crate) async fn keep_time(self: Arc<Self>) {
        self.await_hosts().await;
        let mut saved = Instant::now();
        let mut asked = Instant::now();
        let mut had_jumped = self.store.clock.has_jumped();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let has_jumped = self.store.clock.has_jumped();
            if (has_jumped != had_jumped || saved.elapsed() > SAVE_EVERY) && save(&self.store).await.is_ok() {
                saved = Instant::now();
                had_jumped = has_jumped;
            }
            if (has_jumped || self.store.clock.hosts_disagree()) && asked.elapsed() > ASK_EVERY {
                asked = Instant::now();
                self.ask_hosts().await;
            }
        }
    }

    /// Fails if the node does not know the time well enough to end something after `ttl`.
    pub(crate) async fn ensure_can_time(&self, ttl: Duration) -> Result<()> {
        if self.store.clock.ensure_can_time(ttl).is_err() {
            self.await_hosts().await;
            let _ = tokio::time::timeout(PATIENCE, self.ask_hosts()).await;
        }
        self.store.clock.ensure_can_time(ttl)
    }

    /// Only hosts are asked: any stranger could agree with a wrong clock. A node in doubt waits for the answer.
    pub(crate) async fn greet_host(self: &Arc<Self>, link: &Arc<Link>) {
        if self.store.clock.has_jumped() {
            return self.ask_host(link).await;
        }
        let shared = self.clone();
        let link = link.clone();
        self.tasks.spawn(async move { shared.ask_host(&link).await });
    }

    /// Waits until each host has been tried. If none of them has judged the pause since the last run, it is believed.
    async fn await_hosts(&self) {
        let _ = tokio::time::timeout(PATIENCE, self.hosts.all_tried()).await;
        self.store.clock.accept_pause();
    }

    async fn ask_hosts(&self) {
        for host in self.hosts.connected() {
            if let Some(link) = self.links.current(&host) {
                self.ask_host(&link).await;
            }
        }
    }

    async fn ask_host(&self, link: &Arc<Link>) {
        match link.request(Request::Time(())).await {
            Ok(Response::Time(Some(time))) => self.store.clock.compare(time),
            // Its mail is about to be read, and must be judged by the time now.
            _ => self.store.clock.accept_pause(),
        }
    }

    /// The answer to [`Request::Time`].
    pub(crate) fn tell(&self) -> Response {
        Response::Time((!self.store.clock.has_jumped()).then(Timestamp::now))
    }
}

pub(crate) async fn save(store: &Store) -> Result<()> {
    let last = store.clock.last_known();
    let saved = store.write(move |txn| {
        LAST_KNOWN.put(txn, &(), &last);
        Ok(())
    });
    saved.await
}

/// A home of format 1 has no such row, but its agents' records were signed within a day of its last run.
fn last_known(db: &dyn Read) -> Result<Option<LastKnown>> {
    if let Some(last) = LAST_KNOWN.get(db, &())? {
        return Ok(Some(last));
    }
    let records = OWN_RECORDS.list(db, &(), &(), usize::MAX)?.into_iter();
    let records = records.filter_map(|(_, bytes)| Signed::<AgentRecord>::from_trusted(bytes).ok());
    Ok(records.map(|record| record.expires - AgentRecord::LIFETIME).max().map(LastKnown::at))
}
