//! Passing a message to an A2A server once, however often it is sent.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, stream};
use keryx_node::{Code, Hash};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};
use weak_table::WeakValueHashMap;

use super::{
    Events, Method, Request,
    caller::Caller,
    errors::{self, bad_response, reused_id},
    request::digest,
    task::{self, is_settled},
};
use crate::tunnel::{self, Event, Fault};

const SENT: &str = "a2a.sent";
/// As long as a message may take to arrive.
const REMEMBERED: Duration = Duration::from_hours(7 * 24);
const AT_ONCE: usize = 1024;
/// How long a mailed message waits for its task to settle. Later mail waits behind it.
const MAILED_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);

/// The messages in flight to one server.
pub(super) struct Sends {
    rerun_repeats: bool,
    room: Arc<Semaphore>,
    /// For each, what its repeats wait for.
    turns: Mutex<WeakValueHashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

/// A message that was passed on.
#[derive(Serialize, Deserialize)]
struct Sent {
    digest: Hash,
    /// None until the server has answered.
    outcome: Option<Event>,
}

impl Sends {
    pub(super) fn new(rerun_repeats: bool) -> Self {
        Self { rerun_repeats, room: Arc::new(Semaphore::new(AT_ONCE)), turns: Mutex::default() }
    }

    fn turn(&self, key: &str) -> Arc<tokio::sync::Mutex<()>> {
        if self.rerun_repeats {
            return Arc::default();
        }
        self.turns.lock().entry(key.into()).or_insert_with(Arc::default)
    }
}

impl Caller {
    /// On a task of its own: if the caller hangs up, its retry must still find what became of the message.
    pub(super) async fn send(self, request: Request) -> Result<Events, Fault> {
        let busy = |_| Code::Overloaded.because("the A2A server has too many messages in flight");
        let permit = self.bridge.sends.room.clone().try_acquire_owned().map_err(busy)?;
        let deadline = Instant::now() + self.bridge.timeout;
        let sent = tokio::spawn(async move {
            let _permit = permit;
            loop {
                match self.send_once(&request, deadline).await {
                    // Nobody is there to send it again.
                    Err(fault) if request.mailed && is_busy(&fault) && Instant::now() + RETRY < deadline => {
                        sleep(RETRY).await
                    }
                    sent => return sent,
                }
            }
        });
        sent.await.map_err(|error| Code::Internal.because(error))?
    }

    async fn send_once(&self, request: &Request, deadline: Instant) -> Result<Events, Fault> {
        let message = request.message();
        let sends = &self.bridge.sends;
        let key = format!("{} {}", self.did, message["messageId"]);
        let digest = digest(message);
        let turn = tokio::time::timeout_at(deadline + RETRY, sends.turn(&key).lock_owned()).await;
        let turn =
            turn.map_err(|_| Code::Timeout.because("the A2A server is still working on this message"))?;
        if let Some(sent) = self.storage.get::<Sent>(SENT, &key).await?
            && !sends.rerun_repeats
        {
            drop(turn);
            let unknown = || {
                Code::OutcomeUnknown
                    .because("the node stopped while this message ran, so it is not run again")
            };
            let first = (sent.digest == digest).then_some(sent.outcome).ok_or_else(reused_id)?;
            return self
                .follow(request, first.and_then(Event::outcome).ok_or_else(unknown)??, deadline)
                .await;
        }
        self.storage.put(SENT, &key, Some(REMEMBERED), Sent { digest, outcome: None }).await?;
        let mut events = self.pass(request.clone());
        let first =
            events.next().await.and_then(Event::outcome).unwrap_or_else(|| Err(bad_response("it is empty")));
        let caller = self.clone();
        let id = message["messageId"].clone();
        let noted = self.storage.write(move |rows| {
            let payload =
                first.as_ref().or_else(|fault| errors::withheld_result(fault).ok_or_else(|| fault.clone()));
            let adopted = payload.and_then(|payload| caller.adopt(rows, &id, payload));
            let nothing_ran =
                adopted.as_ref().is_err_and(|fault| is_busy(fault) || errors::is_rejection(fault.code));
            let sent = (!nothing_ran).then(|| Sent { digest, outcome: Some(adopted.clone().into()) });
            rows.update(SENT, &key, Some(REMEMBERED), |_| sent).map(|_| adopted.and(first))
        });
        let first = noted.await?.inspect_err(|_| self.bridge.doubt())?;
        drop(turn);
        match request.mailed {
            true => {
                self.follow(request, first.clone(), deadline).await.or_else(|_| Ok(tunnel::once(Ok(first))))
            }
            false => Ok(stream::iter([Event::Result(first)]).chain(events).boxed()),
        }
    }

    /// Answers a message that has been passed on, with its task as it is now.
    async fn follow(&self, request: &Request, first: Value, deadline: Instant) -> Result<Events, Fault> {
        let Some(id) = first["task"]["id"].as_str() else { return Ok(tunnel::once(Ok(first))) };
        let until = match request.method {
            _ if request.mailed => {
                Instant::now() + MAILED_WAIT.min(deadline.saturating_duration_since(Instant::now()) / 2)
            }
            Method::SendMessage if !request.returns_at_once() => deadline + RETRY,
            _ => Instant::now(),
        };
        let task = loop {
            match self.get(id.into()).await? {
                task if is_settled(&task) || Instant::now() >= until => break task,
                _ => sleep(POLL).await,
            }
        };
        Ok(match request.method.streams() && !is_settled(&task) {
            true => self.pass(Request::new(Method::SubscribeToTask, json!({"id": id}))),
            false => tunnel::once(Ok(json!({"task": task::trimmed(task, request.history_length()?)}))),
        })
    }
}

fn is_busy(fault: &Fault) -> bool {
    fault.cause() == Some(Code::Overloaded)
}
