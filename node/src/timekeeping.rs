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
/// While the clock is in doubt: a host may have come to be sure of its own.
const ASK_EVERY: Duration = Duration::from_secs(30);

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
        if has_jumped && asked.elapsed() > ASK_EVERY {
            asked = Instant::now();
            for host in core.hosts.connected(&core) {
                if let Some(link) = core.links.current(&core, &host) {
                    ask_host(&core, &link).await;
                }
            }
        }
    }
}

/// Only hosts are asked: any stranger could agree with a wrong clock.
pub(crate) async fn ask_host(core: &Core, link: &Arc<Link>) {
    if core.store.clock.has_jumped()
        && let Ok(Response::Time(Some(time))) = link.request(Request::Time).await
    {
        core.store.clock.compare(time);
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
