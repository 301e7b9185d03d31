//! A remote A2A server, and the messages that go to it by mail while it is away.
//!
//! Such a message gets a task at once, under ids of our own. They stand for the server's from then on.

use std::time::Duration;

use futures::{StreamExt, stream};
use keryx_node::{Agent, Code, Did, Message, MessageId, State};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Events, Method, Request, TUNNEL, Target,
    errors::{NOT_CANCELABLE, UNSUPPORTED, reused_id},
    target::PATIENCE,
    task::{self, CANCELED, COMPLETED, FAILED, SUBMITTED, is_settled, is_terminal, state},
};
use crate::{
    json::{items, items_mut, set, take},
    tunnel::{self, Event, Fault},
};

pub(super) const POLL: Duration = Duration::from_millis(250);
const PREFIX: &str = "keryx-";
const CONTEXT: &str = "-keryx-context";
/// As long as the node keeps the reply.
const KEPT: Duration = Duration::from_hours(37 * 24);

#[derive(Clone)]
pub(super) struct Remote {
    agent: Agent,
    to: Did,
    space: String,
}

#[derive(Serialize, Deserialize)]
struct Row {
    call: MessageId,
    /// As the caller was given it.
    task: Value,
    /// The server's ids, if the message goes on with a task.
    theirs: Option<Value>,
}

/// A mailed task as it is known here.
struct View {
    call: MessageId,
    /// Under our ids.
    task: Value,
    names: Names,
    answered: bool,
    has_their_id: bool,
    /// The message that was mailed.
    message: Value,
    /// Whether `task` is the server's own word.
    is_whole: bool,
}

/// Pairs of our id and the server's.
#[derive(Clone, Default)]
struct Names(Vec<(Value, Value)>);

/// Takes a message back, from its mailboxes too. It succeeds only once the message can never arrive.
pub(super) async fn withdraw(agent: &Agent, message: MessageId) -> Result<(), Fault> {
    let Err(error) = agent.cancel(message).await else { return Ok(()) };
    match agent.sent(message).await?.state {
        State::Cancelled => Ok(()),
        state if state.reached(State::Delivered) => Err(Fault::new(
            NOT_CANCELABLE,
            "the message has reached the agent; cancel the task once the agent has started it",
        )),
        _ if error.code() == Code::OutcomeUnknown => {
            let cause = "the message may have reached the agent. The node goes on taking it back, and the \
                         task becomes canceled if that succeeds; get the task again later";
            Err(Code::OutcomeUnknown.because(cause).into())
        }
        _ if error.code() == Code::InvalidInput => Err(Fault::new(NOT_CANCELABLE, "the task has ended")),
        _ => Err(error.into()),
    }
}

impl Remote {
    pub(super) fn new(agent: &Agent, to: Did) -> Self {
        Self { agent: agent.clone(), to, space: format!("a2a.mailed {to}") }
    }

    pub(super) async fn answer(self, away: bool, request: Request) -> Result<Events, Fault> {
        if request.method.sends() {
            return self.send(away, request).await;
        }
        if request.method == Method::ListTasks {
            return Ok(tunnel::once(self.list(request).await));
        }
        let id = request.task_id().unwrap_or_default().to_owned();
        let Some(view) = self.view(&id).await? else { return Ok(self.live(request, Names::default())) };
        let history = request.history_length()?;
        let is_theirs = view.answered && view.has_their_id;
        let may_use_mail = view.is_whole && !request.needs_current;
        let task = match request.method {
            // A task that has ended does not change, so the agent need not be there.
            Method::GetTask if is_theirs && !(is_terminal(state(&view.task)) && view.is_whole) => {
                match tunnel::briefly(PATIENCE * 2, tunnel::first(self.live(request, view.names))).await {
                    Err(fault) if may_use_mail && fault.cause().is_some_and(tunnel::is_away) => view.task,
                    now => now?,
                }
            }
            Method::GetTask => view.task,
            _ if is_theirs => return Ok(self.live(request, view.names)),
            Method::CancelTask if view.answered => {
                return Err(Fault::new(NOT_CANCELABLE, "the task has ended"));
            }
            // The server had the task before this message, so only the server can cancel it.
            Method::CancelTask if view.has_their_id => {
                let _ = withdraw(&self.agent, view.call).await;
                return Ok(self.live(request, view.names));
            }
            Method::CancelTask => {
                withdraw(&self.agent, view.call).await?;
                self.view(&id).await?.unwrap_or(view).task
            }
            _ if view.answered => return Err(Fault::new(UNSUPPORTED, "the task has ended")),
            _ => {
                return Ok(tunnel::once(Ok(json!({"task": view.task})))
                    .chain(tunnel::later(self.wait(id, request)))
                    .boxed());
            }
        };
        Ok(tunnel::once(Ok(task::trimmed(task, history))))
    }

    /// Sends a message that cannot go by mail, without first asking whether the agent is there. `None`
    /// if it can, or if the agent may no longer stand for a server.
    pub(super) async fn try_live(self, request: &Request) -> Result<Option<Events>, Fault> {
        if request.returns_at_once() {
            return Ok(None);
        }
        let mut events = self.send(false, request.clone()).await?;
        let first = events.next().await;
        let is_gone = |fault: &Fault| matches!(fault.cause(), Some(Code::NotFound | Code::NotUnderstood));
        let is_gone = matches!(&first, Some(Event::Failure(fault)) if is_gone(fault));
        Ok((!is_gone).then(|| stream::iter(first).chain(events).boxed()))
    }

    async fn send(self, away: bool, request: Request) -> Result<Events, Fault> {
        let message = request.message().clone();
        let key = format!("{PREFIX}{}", task::derived_id(&[&self.space, &message["messageId"].to_string()]));
        let mut names = Names::default();
        if let Some(view) = self.view(&key).await? {
            if view.message["messageId"] == message["messageId"] && !task::is_same(&view.message, &message) {
                return Err(reused_id());
            }
            // The server has never heard of a withdrawn message, and would run its repeat.
            let is_withdrawn = !view.has_their_id && state(&view.task) == CANCELED;
            if is_withdrawn || (request.returns_at_once() && (away || !view.answered)) {
                return Ok(tunnel::once(Ok(json!({"task": view.task}))));
            }
            names = view.names;
        }
        for id in
            [&message["taskId"], &message["contextId"]].into_iter().chain(items(&message["referenceTaskIds"]))
        {
            names.0.extend(self.names(id).await?.0);
        }
        if !request.returns_at_once() {
            return Ok(self.live(request, names));
        }
        if !away {
            match tunnel::first(self.live(request.clone(), names.clone())).await {
                Err(fault) if matches!(fault.cause(), Some(Code::Unreachable | Code::Overloaded)) => {}
                answered => return Ok(tunnel::once(answered)),
            }
        }
        let id = request.task_id().unwrap_or(&key).to_owned();
        let earlier = self.view(&id).await?;
        if earlier.as_ref().is_some_and(|view| view.is_whole && is_terminal(state(&view.task))) {
            return Err(Fault::new(UNSUPPORTED, "the task has ended"));
        }
        let context = earlier.and_then(|view| view.task["contextId"].as_str().map(Into::into));
        let mut mailed = Request { mailed: true, ..request };
        names.rename(&mut mailed.params, true);
        let task = task::submitted(&id, &context.unwrap_or_else(|| format!("{id}{CONTEXT}")), &message);
        let mut theirs = mailed.task_id().map(|id| json!({"id": id, "contextId": task["contextId"]}));
        theirs.iter_mut().for_each(|ids| names.rename(ids, true));
        let call =
            self.agent.send(self.to, Message::call(TUNNEL, &json!(mailed)).key(&key).keep_reply()).await?.id;
        self.agent
            .storage()
            .charged_to(self.agent.did())
            .put(&self.space, &id, Some(KEPT), Row { call, task: task.clone(), theirs })
            .await?;
        Ok(tunnel::once(Ok(json!({"task": task}))))
    }

    /// The server's list, after the tasks that it has not heard of yet.
    async fn list(&self, request: Request) -> Result<Value, Fault> {
        let mut names = Names::default();
        let mut waiting = Vec::new();
        let params = &request.params;
        let passes = |name: &str, value: &Value| {
            params[name].as_str().is_none_or(|wanted| wanted.is_empty() || value == wanted)
        };
        for row in self.agent.storage().list::<Row>(&self.space).await? {
            let view = self.resolve(row).await?;
            let shown = passes("pageToken", &"".into())
                && passes("status", &SUBMITTED.into())
                && passes("contextId", &view.task["contextId"]);
            waiting.extend((shown && !view.answered && !view.has_their_id).then_some(view.task));
            names.0.extend(view.names.0);
        }
        let mut page = tunnel::first(self.live(request, names)).await?;
        let total = page["totalSize"].as_u64().unwrap_or(0).saturating_add(waiting.len() as u64);
        waiting.extend(items(&page["tasks"]).iter().cloned());
        set(&mut page, "tasks", waiting);
        set(&mut page, "totalSize", total);
        Ok(page)
    }

    /// The rest of a subscription, from when the agent has answered.
    async fn wait(self, id: String, request: Request) -> Result<Events, Fault> {
        let mut view = loop {
            match self.view(&id).await?.filter(|view| view.answered) {
                Some(view) => break view,
                None => tokio::time::sleep(POLL).await,
            }
        };
        if !is_settled(&view.task) {
            return Ok(self.live(request, view.names));
        }
        let last = task::status_update(&view.task);
        let context = view.task["contextId"].clone();
        let artifact = |artifact: &mut Value| json!({"artifactUpdate": {"taskId": id, "contextId": context, "artifact": artifact.take()}});
        let events: Vec<_> = items_mut(&mut view.task, "artifacts").map(artifact).chain([last]).collect();
        Ok(stream::iter(events).map(Event::Result).boxed())
    }

    fn live(&self, mut request: Request, names: Names) -> Events {
        names.rename(&mut request.params, true);
        // Mail that was turned down has not told us the server's context, and its task implies that.
        if request.task_id().is_some()
            && request.message()["contextId"].as_str().is_some_and(|id| id.ends_with(CONTEXT))
        {
            take(&mut request.params["message"], "contextId");
        }
        let events = Target::Peer(self.agent.clone(), self.to).tunnel(&request).map(move |mut event| {
            if let Event::Result(result) = &mut event {
                names.rename(result, false);
            }
            event
        });
        events.boxed()
    }

    /// For an id that may be one of ours.
    async fn names(&self, id: &Value) -> Result<Names, Fault> {
        let Some(id) = id.as_str().filter(|id| is_ours(id)) else { return Ok(Names::default()) };
        match self.view(id.trim_end_matches(CONTEXT)).await? {
            Some(view) if !view.answered && !view.has_their_id => Err(Fault::new(
                UNSUPPORTED,
                "the agent has not started that task yet, so no message can follow it",
            )),
            view => Ok(view.map(|view| view.names).unwrap_or_default()),
        }
    }

    async fn view(&self, id: &str) -> Result<Option<View>, Fault> {
        match self.agent.storage().get(&self.space, id).await? {
            Some(row) => self.resolve(row).await.map(Some),
            None => Ok(None),
        }
    }

    async fn resolve(&self, Row { call, mut task, theirs }: Row) -> Result<View, Fault> {
        let reply = self.agent.reply(self.to, call).await?;
        let outcome = reply.map(|reply| reply.map(|answer| Event::read(Ok(answer.result[0].clone()))));
        let about = match &outcome {
            Some(Ok(Event::Result(result))) if result["task"].is_object() => result["task"].clone(),
            Some(Ok(Event::Result(result))) if theirs.is_none() => {
                json!({"contextId": result["message"]["contextId"]})
            }
            _ => theirs.unwrap_or_default(),
        };
        let has_their_id = about["id"].is_string();
        let message = task["history"][0].clone();
        let ours = |field: &&str| {
            task[field].as_str().is_some_and(|id| *field == "id" || is_ours(id)) && about[field].is_string()
        };
        let names = Names(
            ["id", "contextId"]
                .iter()
                .filter(|field| ours(field))
                .map(|field| (task[field].clone(), about[field].clone()))
                .collect(),
        );
        let is_whole = about["status"].is_object();
        match &outcome {
            None => {}
            // A task that the server already has outlives a withdrawn message.
            Some(Err(error)) if has_their_id && error.code() == Code::Cancelled => {}
            Some(Err(error)) => task::fail(&mut task, error),
            Some(Ok(Event::Failure(fault))) => task::set_status(&mut task, FAILED, Some(&fault.message)),
            Some(Ok(Event::Result(result) | Event::Progress(result))) if !result["task"].is_object() => {
                task::set_status(&mut task, COMPLETED, None);
                set(&mut task["status"], "message", result["message"].clone());
            }
            Some(Ok(_)) => {
                task = about;
                names.rename(&mut task, false);
            }
        }
        Ok(View { call, task, names, answered: outcome.is_some(), has_their_id, message, is_whole })
    }
}

fn is_ours(id: &str) -> bool {
    id.starts_with(PREFIX) || id.ends_with(CONTEXT)
}

impl Names {
    fn rename(&self, value: &mut Value, to_theirs: bool) {
        match value {
            _ if self.0.is_empty() => {}
            Value::Array(list) => list.iter_mut().for_each(|item| self.rename(item, to_theirs)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    let is_id = ["id", "taskId", "contextId", "referenceTaskIds"].contains(&name.as_str());
                    if is_id
                        || !(field.is_string()
                            || ["metadata", "parts", "extensions"].contains(&name.as_str()))
                    {
                        self.rename(field, to_theirs);
                    }
                }
            }
            _ => {
                let mut pairs = self
                    .0
                    .iter()
                    .map(|(ours, theirs)| if to_theirs { (ours, theirs) } else { (theirs, ours) });
                pairs.find(|(from, _)| *from == value).into_iter().for_each(|(_, to)| *value = to.clone());
            }
        }
    }
}
