//! Following one task for one webhook, until the task has ended.
//!
//! What the webhook has been told is stored after each post. So a restart loses nothing, and repeats at most one.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use keryx_node::{Agent, Did, Error};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    config::Config,
    slots::Slot,
    updates::{self, Told},
};
use crate::{
    a2a::{
        self, Entrance, Events, Method, Request, Service, Target,
        errors::NO_TASK,
        task::{is_settled, is_terminal, state},
    },
    tunnel::{self, Event, Fault},
};

/// Each task's webhooks.
pub(super) const WEBHOOKS: &str = "a2a.webhooks";
/// The webhooks that still have something to hear, by serial.
pub(super) const WATCHES: &str = "a2a.watches";
/// Since the last post. It is a day more than mail may take to arrive.
pub(super) const WATCHED: Duration = Duration::from_hours(8 * 24);
/// Between two looks at a task. It doubles, so a quick task is seen soon and a slow one costs little.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A task that waits for its caller seldom moves by itself, and the caller's message wakes its watchers.
const LONGEST_WAITING_PAUSE: Duration = Duration::from_mins(5);
/// After so long a silence the task is asked for again, as some servers miss a stream's last event.
const SILENCE: Duration = Duration::from_mins(1);
/// With pauses that double from a second, a webhook may be down for 34 minutes.
const MOST_MISSES: u32 = 12;
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// After these, a webhook is told only when its task has settled.
const MOST_POSTS: u32 = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Webhook {
    /// Another for each config, so that the watcher of a replaced one stops.
    pub(super) serial: u64,
    pub(super) config: Config,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Watch {
    pub(super) serial: u64,
    pub(super) entrance: Entrance,
    pub(super) to: Did,
    pub(super) task: String,
    /// The header `A2A-Extensions`, without which some servers answer nothing.
    pub(super) extensions: Option<String>,
    pub(super) told: Told,
    pub(super) posts: u32,
    /// Of the last posts, how many in a row were not taken.
    pub(super) misses: u32,
}

pub(super) struct Watcher {
    service: Arc<Service>,
    agent: Agent,
    watch: Watch,
    slot: Slot,
    /// False once the server has turned a subscription down.
    may_stream: bool,
}

enum End {
    /// The task has ended, or the webhook or its endpoint is gone.
    Done,
    GaveUp(String),
    /// The watch stays, and the next sweep resumes it.
    Interrupted(Error),
}

/// Whether a task is worth another look soon.
#[derive(PartialEq)]
enum Pace {
    Soon,
    Later,
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Interrupted(error)
    }
}

/// Where a task's webhooks are stored. Each way in has its own, as they hold secrets.
pub(super) fn key(entrance: &Entrance, task: &str) -> String {
    format!("{} {task}", entrance.name())
}

impl Watcher {
    pub(super) fn new(service: Arc<Service>, agent: Agent, watch: Watch, slot: Slot) -> Self {
        slot.set_task(watch.to, &watch.task);
        Self { service, agent: agent.traced(None), watch, slot, may_stream: true }
    }

    /// `known` is the task, if it has just been seen.
    pub(super) fn spawn(self, known: Option<Value>) {
        let agent = self.agent.clone();
        let closed = self.service.push.closed.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = closed.cancelled() => {}
                () = agent.closed() => {}
                () = self.run(known) => {}
            }
        });
    }

    async fn run(mut self, known: Option<Value>) {
        let Err(end) = self.follow(known).await;
        let agent = self.agent.name();
        let task = &self.watch.task;
        match end {
            End::Done => {}
            End::GaveUp(cause) => tracing::warn!(agent, ?task, ?cause, "gave up an A2A webhook"),
            End::Interrupted(error) => {
                tracing::warn!(agent, ?task, %error, "an A2A webhook must wait");
                return;
            }
        }
        // If this fails, the next sweep comes to the same end.
        drop(self.agent.storage().remove(WATCHES, &self.watch.serial.to_string()).await);
    }

    async fn follow(&mut self, mut known: Option<Value>) -> Result<Infallible, End> {
        let mut pause = FIRST_PAUSE;
        loop {
            let task = match known.take() {
                Some(task) => Some(task),
                None => self.look().await?,
            };
            let mut longest = LONGEST_PAUSE;
            if let Some(task) = task {
                let posts = self.watch.posts;
                self.tell(&task, &Value::Null).await?;
                if is_terminal(state(&task)) {
                    return Err(End::Done);
                }
                if is_settled(&task) {
                    longest = LONGEST_WAITING_PAUSE;
                } else if self.listen(task).await? == Pace::Soon || self.watch.posts > posts {
                    pause = FIRST_PAUSE;
                }
            }
            pause = match timeout(pause, self.slot.woken()).await {
                Ok(()) => FIRST_PAUSE,
                Err(_) => (2 * pause).min(longest),
            };
        }
    }

    /// The task as it is now, or `None` if it cannot be had for the moment.
    async fn look(&self) -> Result<Option<Value>, End> {
        let (target, _) = self.standing().await?;
        match tunnel::briefly(SILENCE, tunnel::first(self.ask(target, Method::GetTask))).await {
            Ok(task) => Ok(Some(task)),
            Err(fault) if is_final(&fault) => Err(End::GaveUp(fault.message)),
            Err(_) => Ok(None),
        }
    }

    /// Posts a stream's events. That the task has settled is left to the next look, as a stream may
    /// lack artifacts.
    async fn listen(&mut self, mut task: Value) -> Result<Pace, End> {
        let wants_events = self.may_stream && self.watch.posts < MOST_POSTS;
        let Some(_permit) = wants_events.then(|| self.slot.stream_permit()).flatten() else {
            return Ok(Pace::Later);
        };
        let (target, _) = self.standing().await?;
        let mut events = self.ask(target, Method::SubscribeToTask);
        let mut bytes = 0;
        while bytes <= self.service.limits.body_bytes && self.watch.posts < MOST_POSTS {
            let event = tokio::select! {
                event = events.next() => event,
                () = sleep(SILENCE) => break,
                () = self.slot.woken() => break,
            };
            let event = match event {
                Some(Event::Result(event)) => event,
                Some(Event::Failure(fault)) if bytes == 0 && fault.cause().is_none() => {
                    self.may_stream = false;
                    return Ok(Pace::Later);
                }
                _ => return Ok(Pace::Later),
            };
            bytes += event.to_string().len();
            updates::apply(&mut task, &event);
            if is_settled(&task) {
                break;
            }
            self.tell(&task, &event).await?;
        }
        Ok(Pace::Soon)
    }

    fn ask(&self, target: Target, method: Method) -> Events {
        let mut request = Request::new(method, json!({"id": self.watch.task}));
        request.extensions = self.watch.extensions.clone();
        // What the task's mail said may be older than what the webhook has been told.
        request.needs_current = self.watch.told.has_started;
        tunnel::later(a2a::answer(self.service.clone(), target, request))
    }

    /// Returns once the webhook knows all of this task.
    async fn tell(&mut self, task: &Value, event: &Value) -> Result<(), End> {
        while self.watch.posts < MOST_POSTS || is_settled(task) {
            let (_, config) = self.standing().await?;
            let Some(update) = self.watch.told.next(task, event, config.is_old) else { break };
            let missed =
                self.service.push.poster.post(&self.watch.entrance, &config, &update.body).await.err();
            let retries = missed.as_ref().is_some_and(|missed| missed.may_retry);
            self.watch.misses = if missed.is_some() { self.watch.misses + 1 } else { 0 };
            if let Some(missed) = missed {
                if self.watch.misses >= MOST_MISSES {
                    return Err(End::GaveUp(missed.cause));
                }
                if self.watch.misses == 1 {
                    tracing::warn!(task = ?self.watch.task, cause = ?missed.cause, "an A2A webhook did not take an update");
                }
            }
            if !retries {
                self.watch.told = update.told;
                self.watch.posts = self.watch.posts.saturating_add(1);
            }
            self.save().await?;
            if retries {
                self.back_off().await?;
            }
        }
        Ok(())
    }

    /// Only the webhook's removal cuts it short.
    async fn back_off(&self) -> Result<(), End> {
        let until = Instant::now() + FIRST_RETRY * 2u32.pow(self.watch.misses - 1);
        while timeout_at(until, self.slot.woken()).await.is_ok() {
            self.standing().await?;
        }
        Ok(())
    }

    /// The agent and the webhook, unless the watch has expired or the webhook or its endpoint is gone.
    async fn standing(&self) -> Result<(Target, Config), End> {
        let Watch { serial, entrance, to, task, .. } = &self.watch;
        let storage = self.agent.storage();
        let webhooks = storage.get::<Vec<Webhook>>(WEBHOOKS, &key(entrance, task)).await?.unwrap_or_default();
        let webhook = webhooks.into_iter().find(|webhook| webhook.serial == *serial).ok_or(End::Done)?;
        let target = entrance.target(&self.agent, *to).await?.ok_or(End::Done)?;
        if storage.get::<Watch>(WATCHES, &serial.to_string()).await?.is_none() {
            return Err(End::GaveUp("its task has not moved for too long".into()));
        }
        Ok((target, webhook.config))
    }

    async fn save(&self) -> Result<(), Error> {
        let watch = self.watch.clone();
        let key = watch.serial.to_string();
        self.agent
            .storage()
            .update(WATCHES, &key, Some(WATCHED), |stored| stored.and(Some(watch)))
            .await
            .map(drop)
    }
}

fn is_final(fault: &Fault) -> bool {
    fault.code == NO_TASK || fault.cause().is_some_and(tunnel::is_refusal)
}
