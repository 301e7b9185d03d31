//! A subscription that outlasts the restarts of both nodes and of the server.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Front;
use crate::{
    json::items,
    mcp::{
        Event, Fault, Notification,
        event::{Events, cut_short},
        host::Host,
        rpc::{ACKNOWLEDGED, LISTEN, LISTS, RESOURCES, UPDATED},
    },
    tunnel::{self, NO_METHOD},
};

/// The pause before subscribing again doubles from the first to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What to do if the first attempt fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    Fail,
    Retry,
    /// The same, for a host that may have missed changes.
    AfterGap,
}

struct Subscription {
    front: Front,
    host: Host,
    params: Value,
    start: Start,
    events: Events,
    begun: Instant,
    pause: Duration,
    is_acknowledged: bool,
    has_gap: bool,
}

/// Its first event is the acknowledgement. Its only outcome is a failure that trying again would not mend.
pub(super) fn subscribe(front: &Front, host: Host, params: Value, start: Start) -> Events {
    let subscription = Subscription {
        events: front.events(&host, LISTEN, params.clone()),
        front: front.clone(),
        host,
        params,
        start,
        begun: Instant::now(),
        pause: SHORTEST_PAUSE,
        is_acknowledged: false,
        has_gap: start == Start::AfterGap,
    };
    let batches = stream::unfold(Some(subscription), async |subscription| {
        let mut subscription = subscription?;
        Some(match subscription.next().await {
            Ok(events) => (events, Some(subscription)),
            Err(fault) => (vec![Event::Failure(fault)], None),
        })
    });
    batches.flat_map(stream::iter).boxed()
}

impl Subscription {
    async fn next(&mut self) -> Result<Vec<Event>, Fault> {
        let fault = match self.events.next().await {
            Some(Event::Notification(told)) if told.method == ACKNOWLEDGED => {
                let missed =
                    if self.has_gap { all_changes(&told.params["notifications"]) } else { Vec::new() };
                let is_first = !std::mem::replace(&mut self.is_acknowledged, true);
                return Ok(is_first
                    .then_some(told)
                    .into_iter()
                    .chain(missed)
                    .map(Event::Notification)
                    .collect());
            }
            Some(Event::Failure(fault)) => fault,
            Some(Event::Result(_)) | None => cut_short(),
            Some(event) => return Ok(vec![event]),
        };
        let is_final = fault.code == NO_METHOD || fault.cause().is_some_and(tunnel::is_refusal);
        if is_final || !self.is_acknowledged && self.start == Start::Fail {
            return Err(fault);
        }
        self.events = stream::empty().boxed();
        if self.begun.elapsed() > LONGEST_PAUSE {
            self.pause = SHORTEST_PAUSE;
        }
        sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        self.has_gap = true;
        self.begun = Instant::now();
        self.events = self.front.events(&self.host, LISTEN, self.params.clone());
        Ok(Vec::new())
    }
}

/// Any of these may have changed while nobody listened.
fn all_changes(filter: &Value) -> Vec<Notification> {
    let lists = LISTS.into_iter().filter(|(field, _)| filter[field] == true);
    let lists = lists.map(|(_, method)| Notification { method: method.into(), params: json!({}) });
    let resources = items(&filter[RESOURCES]).iter();
    lists
        .chain(resources.map(|uri| Notification { method: UPDATED.into(), params: json!({"uri": uri}) }))
        .collect()
}
