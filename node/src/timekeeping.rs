//! Keeping the node's [clock](crate::store::Clock) across restarts, and checking it against its hosts'.

use std::{sync::Arc, time::Duration};

use keryx_discovery::AgentRecord;
use keryx_identity::{Signed, Timestamp};
use keryx_messaging::{Result, store::Read};
use tokio::time::Instant;

use crate::{
    core::Core,
    link::{
        Link,
        wire::{Request, Response},
    },
    store::{
        LastKnown, Store,
        tables::{LAST_KNOWN, OWN_RECORDS},
    },
};

/// Far below the day by which a start may differ from what was saved.
const SAVE_EVERY: Duration = Duration::from_mins(10);
/// How soon the end of a doubt is saved.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// While the clock is in doubt or differs from the hosts': one of theirs may have been set.
const ASK_EVERY: Duration = Duration::from_secs(30);
/// How long something with a time limit waits for the hosts to end a doubt. A dial gives up sooner.
const PATIENCE: Duration = Duration::from_secs(15);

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

pub(crate) async fn run(core: Arc<Core>) {
    await_hosts(&core).await;
    let mut saved = Instant::now();
    let mut asked = Instant::now();
    let mut had_jumped = core.store.clock.has_jumped();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let has_jumped = core.store.clock.has_jumped();
        if (has_jumped != had_jumped || saved.elapsed() > SAVE_EVERY) && save(&core.store).await.is_ok() {
            saved = Instant::now();
            had_jumped = has_jumped;
        }
        if (has_jumped || core.store.clock.hosts_disagree()) && asked.elapsed() > ASK_EVERY {
            asked = Instant::now();
            ask_hosts(&core).await;
        }
    }
}

/// Fails if the node does not know the time well enough to end something after `ttl`.
pub(crate) async fn ensure_can_time(core: &Core, ttl: Duration) -> Result<()> {
    if core.store.clock.ensure_can_time(ttl).is_err() {
        await_hosts(core).await;
        let _ = tokio::time::timeout(PATIENCE, ask_hosts(core)).await;
    }
    core.store.clock.ensure_can_time(ttl)
}

/// Only hosts are asked: any stranger could agree with a wrong clock. A node in doubt waits for the answer.
pub(crate) async fn greet_host(core: &Arc<Core>, link: &Arc<Link>) {
    if core.store.clock.has_jumped() {
        return ask_host(core, link).await;
    }
    let shared = core.clone();
    let link = link.clone();
    core.tasks.spawn(async move { ask_host(&shared, &link).await });
}

/// Waits until each host has been tried. If none of them has judged the pause since the last run, it is believed.
async fn await_hosts(core: &Core) {
    let _ = tokio::time::timeout(PATIENCE, core.hosts.all_tried(core)).await;
    core.store.clock.accept_pause();
}

async fn ask_hosts(core: &Core) {
    for host in core.hosts.connected(core) {
        if let Some(link) = core.links.current(core, &host) {
            ask_host(core, &link).await;
        }
    }
}

async fn ask_host(core: &Core, link: &Arc<Link>) {
    match link.request(Request::Time).await {
        Ok(Response::Time(Some(time))) => core.store.clock.compare(time),
        // Its mail is about to be read, and must be judged by the time now.
        _ => core.store.clock.accept_pause(),
    }
}

/// The answer to [`Request::Time`].
pub(crate) fn tell(core: &Core) -> Response {
    Response::Time((!core.store.clock.has_jumped()).then(Timestamp::now))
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
