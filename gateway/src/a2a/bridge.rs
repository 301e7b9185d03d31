//! An agent that stands for an A2A server. That server sees one client, so this keeps callers apart.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_node::{
    Code, Context, Did, Document, Hash, Result, Skill, SkillError,
    bridge::{Bridge, Forwarded, Server, Site},
    support,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{net::TcpStream, sync::Semaphore, time::Instant};

use super::{
    Events, Method, Request, TUNNEL,
    client::Client,
    errors::{BAD_RESPONSE, invalid, no_task},
    index::{Index, KEPT},
    task::{self, is_settled, items},
    text,
};
use crate::{
    backend::{Backend, Web},
    tunnel::{self, Event, Fault, INTERNAL, NO_METHOD},
};

const TASKS: &str = "a2a.task-owners";
const CONTEXTS: &str = "a2a.context-owners";
const SENT: &str = "a2a.sent";
/// As long as a message may take to arrive.
const REMEMBERED: Duration = Duration::from_hours(7 * 24);
const SENDS_AT_ONCE: usize = 1024;
/// How long a mailed message waits for its task to settle. Later mail waits behind it.
const MAILED_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);
const KNOCK: Duration = Duration::from_secs(3);

pub(crate) struct A2aBridge;

/// For a dry run, which reads no card.
struct Unread;

pub(super) struct A2a {
    pub(super) client: Arc<Client>,
    site: Site,
    rerun_repeats: bool,
    sends: Arc<Semaphore>,
    /// For each message in flight, what its repeats wait for.
    turns: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    /// When the server last took a connection, unless it has refused one since.
    up: Mutex<Result<Option<Instant>, String>>,
}

/// A message that was passed on.
#[derive(Serialize, Deserialize)]
struct Sent {
    digest: Hash,
    /// None until the server has answered.
    outcome: Option<Event>,
}

struct Tunnel(Arc<A2a>);

impl Bridge for A2aBridge {
    fn open(&self, settings: &str, site: Site) -> Result<Arc<dyn Server>> {
        let backend = Backend::read(settings)?;
        let web = Web::new(&backend)?;
        let Ok(pinned) = serde_json::from_value(backend.pinned) else { return Ok(Arc::new(Unread)) };
        Ok(Arc::new(Opened(Arc::new(A2a {
            client: Client::new(web, pinned, site.limits.clone()),
            site,
            rerun_repeats: backend.rerun_repeats,
            sends: Arc::new(Semaphore::new(SENDS_AT_ONCE)),
            turns: Mutex::default(),
            up: Mutex::new(Ok(None)),
        }))))
    }
}

impl Server for Unread {}

struct Opened(Arc<A2a>);

impl Server for Opened {
    fn skills(self: Arc<Self>) -> Vec<Skill> {
        let tunnel = Skill::with_backend(TUNNEL, "A2A", Tunnel(self.0.clone()))
            .input(tunnel::request_schema())
            .streams(true);
        text::skills(&self.0).into_iter().chain([tunnel]).collect()
    }

    fn description(&self) -> Option<String> {
        let card = &self.0.client.pinned.card;
        Some(
            ["name", "description"]
                .iter()
                .filter_map(|field| card[field].as_str())
                .collect::<Vec<_>>()
                .join(": "),
        )
    }

    fn understands(&self) -> bool {
        true
    }

    fn forward<'a>(
        &'a self,
        document: Option<&'a Document>,
        request: Forwarded,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Forwarded>> {
        text::forward(&self.0, context.caller(), document, request).boxed()
    }

    fn warning(&self) -> Option<String> {
        self.0.up.lock().as_ref().err().map(|cause| format!("cannot reach its A2A server: {cause}"))
    }
}

impl keryx_node::Backend for Tunnel {
    fn call(&self, request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>> {
        let events = match serde_json::from_value(request) {
            Ok(request) => self.0.answer(context.caller(), request),
            Err(_) => tunnel::once(Err(Fault::new(NO_METHOD, "Method not found"))),
        };
        events.map(|event| Ok(json!(event))).boxed()
    }

    fn ready(&self) -> Option<BoxFuture<'_, Result<(), SkillError>>> {
        Some(self.0.ready().boxed())
    }
}

impl A2a {
    /// After a reboot the node may be up before the server, and mail must wait for both.
    pub(super) async fn ready(&self) -> Result<(), SkillError> {
        if matches!(*self.up.lock(), Ok(Some(seen)) if seen.elapsed() < KNOCK) {
            return Ok(());
        }
        let url = support::parse_url("its URL", &self.client.pinned.url)?;
        let address =
            (url.host_str().unwrap_or("").trim_matches(['[', ']']), url.port_or_known_default().unwrap_or(0));
        let knocked = tokio::time::timeout(KNOCK, TcpStream::connect(address))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        *self.up.lock() = knocked.as_ref().map(|_| Some(Instant::now())).map_err(ToString::to_string);
        knocked.map(drop).map_err(|_| "the A2A server is down".into())
    }

    pub(super) fn answer(self: &Arc<Self>, caller: Did, request: Request) -> Events {
        let bridge = self.clone();
        tunnel::later(async move {
            let request = request.checked()?;
            bridge.check(caller, &request).await?;
            Ok(match request.method {
                Method::GetAgentCard => tunnel::once(Ok(bridge.client.card().await)),
                Method::ListTasks => {
                    let (get, largest) =
                        (|id: String| bridge.get(caller, id).boxed(), bridge.site.limits.body_bytes);
                    tunnel::once(bridge.index(caller).list(&request, largest, &get).await)
                }
                Method::SendMessage | Method::SendStreamingMessage => {
                    let busy = |_| Code::Overloaded.because("the A2A server has too many messages in flight");
                    let permit = bridge.sends.clone().try_acquire_owned().map_err(busy)?;
                    // On a task of its own: if the caller hangs up, its retry must still find the task.
                    let sent = tokio::spawn(async move { (bridge.send(caller, request).await, permit).0 });
                    sent.await.map_err(|error| Code::Internal.because(error))??
                }
                _ => bridge.client.request(caller, request),
            })
        })
    }

    async fn check(&self, caller: Did, request: &Request) -> Result<(), Fault> {
        if let Some(id) = request.task_id()
            && self.owner(TASKS, id).await? != Some(caller)
        {
            return Err(no_task());
        }
        for id in items(&request.message()["referenceTaskIds"]) {
            if self.owner(TASKS, id.as_str().unwrap_or_default()).await?.is_some_and(|owner| owner != caller)
            {
                return Err(no_task());
            }
        }
        let Some(context) = request.message()["contextId"].as_str().filter(|_| request.method.sends()) else {
            return Ok(());
        };
        // Some servers put every task into one context.
        let is_own =
            async |id: &str| self.get(caller, id.into()).await.is_ok_and(|task| task["contextId"] == context);
        match request.task_id() {
            _ if self.claim(context, caller).await? => Ok(()),
            Some(id) if is_own(id).await => Ok(()),
            _ => Err(invalid("this `contextId` is taken; leave it out, or choose one at random")),
        }
    }

    async fn send(self: &Arc<Self>, caller: Did, request: Request) -> Result<Events, Fault> {
        let (message, storage) = (request.message(), &self.site.storage);
        let key = format!("{caller} {}", message["messageId"]);
        let digest = Hash::of(&serde_json_canonicalizer::to_vec(&message["parts"]).unwrap_or_default());
        let turn = self.turn(&key).lock_owned().await;
        if let Some(sent) = storage.get::<Sent>(SENT, &key).await?.filter(|_| !self.rerun_repeats) {
            drop(turn);
            if sent.digest != digest {
                return Err(invalid("this `messageId` was used for another message"));
            }
            let unknown = || {
                Code::OutcomeUnknown
                    .because("the node stopped while this message ran, so it is not run again")
            };
            return self
                .follow(caller, &request, sent.outcome.and_then(Event::outcome).ok_or_else(unknown)??, true)
                .await;
        }
        storage.put(SENT, &key, Some(REMEMBERED), Sent { digest, outcome: None }).await?;
        let mut events = self.client.request(caller, request.clone());
        let first = events
            .next()
            .await
            .and_then(Event::outcome)
            .unwrap_or_else(|| Err(Fault::new(BAD_RESPONSE, "no answer")));
        let outcome = match &first {
            Ok(payload) => Some(Event::Result(self.adopt(caller, payload).await?)),
            Err(fault) if fault.cause() == Some(Code::Overloaded) => {
                *self.up.lock() = Ok(None);
                None
            }
            // Any other error says that the server turned the message down.
            Err(fault) => {
                [INTERNAL, BAD_RESPONSE].contains(&fault.code).then(|| Event::Failure(fault.clone()))
            }
        };
        storage
            .update(SENT, &key, Some(REMEMBERED), move |_| {
                outcome.map(|outcome| Sent { digest, outcome: Some(outcome) })
            })
            .await?;
        drop(turn);
        match first? {
            first if request.mailed => self.follow(caller, &request, first, false).await,
            first => Ok(stream::iter([Event::Result(first)]).chain(events).boxed()),
        }
    }

    /// Records the task and the context that a send has led to. Returns what a repeat needs to know.
    async fn adopt(&self, caller: Did, payload: &Value) -> Result<Value> {
        let mut all = ["task", "statusUpdate", "artifactUpdate"].iter().map(|field| &payload[field]);
        let Some(about) = all.find(|about| about.is_object()) else {
            let context = payload["message"]["contextId"].as_str().unwrap_or_default();
            return self.claim(context, caller).await.map(|_| payload.clone());
        };
        let id = about["taskId"].as_str().or(about["id"].as_str()).unwrap_or_default();
        let (task, index) = (
            json!({"id": id, "contextId": about["contextId"], "status": about["status"]}),
            self.index(caller),
        );
        tokio::try_join!(
            self.site.storage.put(TASKS, id, Some(KEPT), caller),
            self.claim(about["contextId"].as_str().unwrap_or_default(), caller),
            index.note(&task),
        )?;
        Ok(json!({"task": {"id": id}}))
    }

    /// Answers a message that has been passed on, with its task as it is now.
    async fn follow(
        &self,
        caller: Did,
        request: &Request,
        first: Value,
        is_repeat: bool,
    ) -> Result<Events, Fault> {
        let Some(id) = first["task"]["id"].as_str() else { return Ok(tunnel::once(Ok(first))) };
        let wait = match request.method {
            _ if request.mailed => MAILED_WAIT,
            Method::SendMessage if !request.returns_at_once() => self.client.web.timeout,
            _ => Duration::ZERO,
        };
        let deadline = Instant::now() + wait;
        let task = loop {
            match self.get(caller, id.into()).await {
                Ok(task) if is_settled(&task) || Instant::now() >= deadline => break task,
                Ok(_) => tokio::time::sleep(POLL).await,
                Err(fault) if is_repeat => return Err(fault),
                Err(_) => break first["task"].clone(),
            }
        };
        Ok(match request.method.streams() && !is_settled(&task) {
            true => self.client.request(caller, Request::new(Method::SubscribeToTask, json!({"id": id}))),
            false => tunnel::once(Ok(json!({"task": task::trimmed(task, request.history_length()?)}))),
        })
    }

    async fn get(&self, caller: Did, id: String) -> Result<Value, Fault> {
        if self.owner(TASKS, &id).await? != Some(caller) {
            return Err(no_task());
        }
        tunnel::first(self.client.request(caller, Request::new(Method::GetTask, json!({"id": id})))).await
    }

    async fn owner(&self, space: &str, id: &str) -> Result<Option<Did>> {
        self.site.storage.get(space, id).await
    }

    /// Returns whether the context is the caller's: it is, if nobody had it before.
    async fn claim(&self, context: &str, caller: Did) -> Result<bool> {
        Ok(self
            .site
            .storage
            .update(CONTEXTS, context, Some(KEPT), move |owner| owner.or(Some(caller)))
            .await?
            == Some(caller))
    }

    fn index(&self, caller: Did) -> Index {
        Index::new(self.site.storage.clone(), caller, self.site.agent)
    }

    fn turn(&self, key: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(key).and_then(Weak::upgrade).unwrap_or_default();
        turns.extend((!self.rerun_repeats).then(|| (key.into(), Arc::downgrade(&turn))));
        turn
    }
}
