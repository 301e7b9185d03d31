//! A host of one of the revisions that begin with `initialize`.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use keryx_node::bridge::Storage;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{
    Front, LOG_LEVELS, Messages, Running, TELLING, notification, respond,
    subscription::{Start, subscribe},
    with_instructions,
};
use crate::{
    json::{items, take},
    mcp::{
        Event, Fault, Notification,
        event::{Events, cut_short},
        host::Host,
        no_method,
        rpc::{self, CALL, LEGACY, LISTEN, LISTS, MISSING_CAPABILITY, Outcome, RESOURCES, SET_LEVEL},
    },
    tunnel::{self, INVALID_PARAMS},
};

/// For a server to start, and to take a subscription.
const SUBSCRIBING: Duration = Duration::from_mins(1);

const SESSIONS: &str = "mcp.sessions";
/// A host that has gone need not say so.
const SAVED_FOR: Duration = Duration::from_hours(30 * 24);

pub(super) struct Session {
    host: Mutex<Host>,
    running: Running,
    resources: tokio::sync::Mutex<BTreeSet<String>>,
    saved: Option<Saved>,
    /// Whether the host may have missed changes by the time that it opens a stream.
    has_listened: AtomicBool,
    /// Gives the host's open stream a subscription in place of its own.
    listener: Mutex<Option<mpsc::Sender<Events>>>,
}

#[derive(Serialize, Deserialize)]
struct Choices {
    resources: BTreeSet<String>,
    log_level: Option<String>,
}

/// Where a host's choices outlast a restart of its node.
pub(super) struct Saved {
    pub(super) storage: Storage,
    pub(super) key: String,
}

/// The result of `initialize`.
pub(super) async fn greet(front: &Front, params: &Value) -> Value {
    let revision =
        LEGACY.into_iter().find(|revision| params["protocolVersion"] == *revision).unwrap_or(LEGACY[0]);
    let hello = front.hello(true).await;
    let result =
        json!({"protocolVersion": revision, "capabilities": hello.capabilities, "serverInfo": hello.server});
    with_instructions(result, hello.instructions)
}

impl Session {
    pub(super) fn new(id: Option<String>, capabilities: Value, saved: Option<Saved>) -> Arc<Self> {
        Arc::new(Self {
            host: Host { is_legacy: true, id, capabilities, log_level: None }.into(),
            running: Running::default(),
            resources: Default::default(),
            saved,
            has_listened: false.into(),
            listener: Mutex::default(),
        })
    }

    /// Takes up what was saved of it.
    pub(super) async fn resume(&self) {
        self.has_listened.store(true, Ordering::Relaxed);
        let mut resources = self.resources.lock().await;
        if let Some(Saved { storage, key }) = &self.saved
            && let Ok(Some(saved)) = storage.get::<Choices>(SESSIONS, key).await
        {
            *resources = saved.resources;
            self.host.lock().log_level = saved.log_level;
        }
    }

    async fn save(&self, resources: &BTreeSet<String>) -> Result<(), Fault> {
        let Some(Saved { storage, key }) = &self.saved else { return Ok(()) };
        let choices = Choices { resources: resources.clone(), log_level: self.host().log_level };
        Ok(storage.put(SESSIONS, key, Some(SAVED_FOR), choices).await?)
    }

    fn host(&self) -> Host {
        self.host.lock().clone()
    }

    /// The response is the last message.
    pub(super) fn request(
        self: &Arc<Self>,
        front: &Front,
        id: Value,
        method: String,
        params: Value,
    ) -> Messages {
        let session = self.clone();
        let front = front.clone();
        let messages = match method.as_str() {
            "ping" => respond(id.clone(), async { Ok(json!({})) }),
            LISTEN => respond(id.clone(), async { Err(no_method(LISTEN)) }),
            "tools/list" => respond(id.clone(), async move { session.list_tools(&front).await }),
            SET_LEVEL => respond(id.clone(), async move { session.set_level(&front, &params).await }),
            "resources/subscribe" | "resources/unsubscribe" => respond(id.clone(), async move {
                let uri = params["uri"]
                    .as_str()
                    .ok_or_else(|| Fault::new(INVALID_PARAMS, "`uri` must be a string"))?;
                session.set_subscribed(&front, uri, method == "resources/subscribe").await
            }),
            _ => session.pass(&front, id.clone(), method, params),
        };
        self.running.track(&id, messages)
    }

    pub(super) async fn notify(&self, front: &Front, Notification { method, params }: Notification) {
        match method.as_str() {
            rpc::CANCELLED => self.running.cancel(&params["requestId"]),
            rpc::ROOTS_CHANGED => {
                drop(tunnel::briefly(TELLING, front.request(&self.host(), &method, params)).await)
            }
            _ => {}
        }
    }

    /// Takes the host's response to a question, which it was asked under the question's own id.
    pub(super) async fn answer(&self, front: &Front, id: &Value, outcome: Outcome) {
        let _ = front.answer(&self.host(), id, outcome).await;
    }

    /// What the server says outside any request. It ends when the host opens another such stream.
    pub(super) fn listen(self: &Arc<Self>, front: &Front) -> Messages {
        let (listener, replacements) = mpsc::channel(1);
        *self.listener.lock() = Some(listener);
        let session = self.clone();
        let front = front.clone();
        let first = stream::once(async move {
            let params = filter(&*session.resources.lock().await);
            let has_listened = session.has_listened.swap(true, Ordering::Relaxed);
            subscribe(
                &front,
                session.host(),
                params,
                if has_listened { Start::AfterGap } else { Start::Retry },
            )
        });
        let first: Events = first.flatten().boxed();
        let events = stream::unfold((first, replacements), async |(mut events, mut replacements)| {
            loop {
                tokio::select! {
                    biased;
                    replacement = replacements.recv() => events = replacement?,
                    event = events.next() => match event {
                        Some(event) => return Some((event, (events, replacements))),
                        None => events = stream::pending().boxed(),
                    },
                }
            }
        });
        let session = self.clone();
        events.filter_map(move |event| std::future::ready(session.message(event, &Value::Null))).boxed()
    }

    pub(super) async fn close(&self, front: &Front) {
        self.listener.lock().take();
        front.close(&self.host()).await;
    }

    fn pass(self: Arc<Self>, front: &Front, id: Value, method: String, params: Value) -> Messages {
        let token = params["_meta"]["progressToken"].clone();
        let events =
            front.events(&self.host(), &method, params).chain(stream::iter([Event::Failure(cut_short())]));
        let messages = events.scan(false, move |has_ended, event| {
            let message = match event {
                _ if *has_ended => return std::future::ready(None),
                Event::Result(result) => Some(rpc::response(&id, legacy_result(&method, result))),
                Event::Failure(fault) => Some(rpc::response(&id, Err(fault))),
                event => self.message(event, &token),
            };
            *has_ended = message.as_ref().is_some_and(|message| message.get("method").is_none());
            std::future::ready(Some(message))
        });
        messages.filter_map(std::future::ready).boxed()
    }

    fn message(&self, event: Event, progress_token: &Value) -> Option<Value> {
        match event {
            Event::Question { id, method, params } => Some(rpc::request(id, &method, params)),
            Event::Notification(told) if told.method == rpc::ACKNOWLEDGED => None,
            event => notification(
                event,
                progress_token,
                Some(self.host().log_level.as_deref().unwrap_or(LOG_LEVELS[0])),
            ),
        }
    }

    async fn list_tools(&self, front: &Front) -> Outcome {
        let mut tools = front.catalog(&self.host()).await?.tools;
        // Only the modern revision allows another type, and a legacy host would drop the whole list for it.
        for tool in tools.iter_mut().filter(|tool| tool["outputSchema"]["type"] != "object") {
            take(tool, "outputSchema");
        }
        Ok(json!({"tools": tools}))
    }

    async fn set_level(&self, front: &Front, params: &Value) -> Outcome {
        let level = LOG_LEVELS.into_iter().find(|level| params["level"] == *level);
        let unknown =
            || Fault::new(INVALID_PARAMS, format_args!("`level` must be one of {}", LOG_LEVELS.join(", ")));
        self.host.lock().log_level = Some(level.ok_or_else(unknown)?.into());
        self.save(&*self.resources.lock().await).await?;
        // Every later request has the level too.
        let _ = tunnel::briefly(TELLING, front.request(&self.host(), SET_LEVEL, json!({}))).await;
        Ok(json!({}))
    }

    /// The new subscription is in place before the old one ends, so no change is missed.
    async fn set_subscribed(&self, front: &Front, uri: &str, is_subscribed: bool) -> Outcome {
        let mut resources = self.resources.lock().await;
        if !is_subscribed {
            resources.remove(uri);
        }
        let mut wanted = resources.clone();
        wanted.extend(is_subscribed.then(|| uri.into()));
        let mut events = subscribe(front, self.host(), filter(&wanted), Start::Fail);
        let acknowledged = tunnel::briefly(SUBSCRIBING, async {
            match events.next().await {
                Some(Event::Notification(told)) => Ok(told.params),
                Some(Event::Failure(fault)) => Err(fault),
                _ => Err(cut_short()),
            }
        });
        match acknowledged.await {
            Ok(taken)
                if is_subscribed && !items(&taken["notifications"][RESOURCES]).contains(&uri.into()) =>
            {
                return Err(Fault::new(
                    INVALID_PARAMS,
                    format_args!("the server takes no subscription to {uri:?}"),
                ));
            }
            Ok(_) => *resources = wanted,
            Err(fault) if is_subscribed => return Err(fault),
            Err(_) => events = subscribe(front, self.host(), filter(&wanted), Start::Retry),
        }
        self.save(&resources).await?;
        let listener = self.listener.lock().clone();
        drop(resources);
        if let Some(listener) = listener {
            let _ = listener.send(events).await;
        }
        Ok(json!({}))
    }
}

/// The parameters of a subscription to every list, and to these resources.
fn filter(resources: &BTreeSet<String>) -> Value {
    let mut filter = json!({RESOURCES: resources});
    for (field, _) in LISTS {
        filter[field] = true.into();
    }
    json!({"notifications": filter})
}

fn legacy_result(method: &str, mut result: Value) -> Outcome {
    if take(&mut result, "resultType").is_some_and(|kind| kind != "complete") {
        let cause = "the server asks for input, and its node is too old to ask a host of this revision";
        return Err(Fault::new(MISSING_CAPABILITY, cause));
    }
    if method == CALL && result.is_object() && result["task"].is_null() {
        let has_content = !items(&result["content"]).is_empty();
        if !result["structuredContent"].is_object()
            && let Some(value) = take(&mut result, "structuredContent")
            && !has_content
        {
            result["content"] = json!([{"type": "text", "text": value.to_string()}]);
        } else if !has_content {
            result["content"] = json!([]);
        }
    }
    Ok(result)
}
