//! A2A tasks for an agent that speaks no A2A. The endpoint's own node keeps them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use keryx_node::{Answer, Card, Code, ConversationId, MessageId, Result, State, bridge::Storage};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::{
    Events, Method, Request, Service, Target, deferred,
    errors::{NOT_CANCELABLE, UNSUPPORTED, invalid, no_task, reused_id},
    index::{Index, KEPT},
    plan::Job,
    task::{
        self, CANCELED, COMPLETED, INPUT_REQUIRED, SUBMITTED, WORKING, is_settled, is_terminal, set_status,
        state,
    },
};
use crate::{
    json::{items, set},
    tunnel::{self, Event, Fault},
};

const RUNS_AT_ONCE: usize = 1024;
/// Shorter than the time for which an agent keeps a conversation, so that no stale id is used.
const CONVERSATION_TTL: Duration = Duration::from_mins(25);

/// The tasks that are being worked on, by run.
#[derive(Default)]
pub(super) struct Running(Mutex<HashMap<u64, Run>>);

#[derive(Clone)]
struct Run {
    /// The task as it is now, or null until it has been stored.
    seen: watch::Receiver<Value>,
    cancel: CancellationToken,
}

#[derive(Clone, Serialize, Deserialize)]
struct Row {
    task: Value,
    run: u64,
    /// The message that carries it to an agent that was away.
    mailed: Option<(MessageId, Reply)>,
    /// Whether it failed before anything ran, so that its message may come again.
    may_retry: bool,
}

/// What comes back for a mailed task.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Reply {
    One,
    Many,
    Receipt,
}

/// One caller's tasks at one agent.
#[derive(Clone)]
pub(super) struct Tasks {
    service: Arc<Service>,
    target: Target,
    storage: Storage,
    space: String,
}

impl Tasks {
    pub(super) fn new(service: Arc<Service>, target: Target) -> Self {
        let (caller, agent) = target.pair();
        Self {
            service,
            storage: target.agent().storage().charged_to(caller),
            target,
            space: format!("a2a.tasks {caller} {agent}"),
        }
    }

    pub(super) async fn answer(self, card: &Card, away: bool, request: Request) -> Result<Events, Fault> {
        let id = request.task_id().unwrap_or_default().to_owned();
        let history = request.history_length()?;
        let result = match request.method {
            Method::SendMessage | Method::SendStreamingMessage => {
                let id = self.clone().start(Job::of(card, &request.params)?, away, request.clone()).await?;
                if request.method.streams() {
                    return Ok(self.follow(id));
                }
                if !request.returns_at_once() {
                    self.clone().follow(id.clone()).for_each(async |_| ()).await;
                }
                json!({"task": task::trimmed(self.load(&id).await?.task, history)})
            }
            Method::GetTask => task::trimmed(self.load(&id).await?.task, history),
            Method::CancelTask => self.cancel(&id).await?,
            Method::SubscribeToTask if is_terminal(state(&self.load(&id).await?.task)) => {
                return Err(Fault::new(UNSUPPORTED, "the task has ended"));
            }
            Method::SubscribeToTask => return Ok(self.follow(id)),
            Method::ListTasks => {
                let tasks = &self;
                let get = |id: String| async move { Ok(tasks.load(&id).await?.task) }.boxed();
                self.index().list(&request, self.service.limits.body_bytes, &get).await?
            }
            _ => return Err(Fault::new(UNSUPPORTED, "this agent has no extended card")),
        };
        Ok(tunnel::once(Ok(result)))
    }

    /// Returns the task's id once it is stored. The work goes on whether or not the caller stays.
    async fn start(self, job: Job, away: bool, request: Request) -> Result<String, Fault> {
        let run = rand::random();
        let (progress, seen) = watch::channel(Value::Null);
        let cancel = CancellationToken::new();
        {
            let mut running = self.service.running.0.lock();
            if running.len() >= RUNS_AT_ONCE {
                return Err(Code::Overloaded.because("the node has too many A2A tasks running").into());
            }
            running.insert(run, Run { seen, cancel: cancel.clone() });
        }
        let (send_id, task_id) = oneshot::channel();
        tokio::spawn(async move {
            let may_mail = request.returns_at_once();
            match self.open(run, &job, away, &request).await {
                Ok(row) if row.run == run && row.mailed.is_none() => {
                    drop(send_id.send(Ok(row.task["id"].clone())));
                    progress.send_replace(row.task.clone());
                    let worked = cancel.run_until_cancelled(self.work(&job, &progress)).await;
                    let mut row = Row { task: progress.borrow().clone(), ..row };
                    match worked.unwrap_or_else(|| Err(Code::Cancelled.because("its caller cancelled it"))) {
                        Ok(Some(answer)) => conclude(&mut row.task, answer),
                        Ok(None) => set_status(&mut row.task, COMPLETED, None),
                        Err(error)
                            if error.code() == Code::Unreachable
                                && may_mail
                                && self.mail(&job, &mut row).await.is_ok() => {}
                        Err(error) => {
                            row.may_retry = error.retry() && request.task_id().is_none();
                            task::fail(&mut row.task, &error);
                        }
                    }
                    drop(self.save(row).await);
                }
                other => drop(send_id.send(other.map(|row| row.task["id"].clone()))),
            }
            self.service.running.0.lock().remove(&run);
        });
        Ok(task_id.await.map_err(|error| Code::Internal.because(error))??.as_str().unwrap_or_default().into())
    }

    /// The row has this `run` only if the message is new.
    async fn open(&self, run: u64, job: &Job, away: bool, request: &Request) -> Result<Row, Fault> {
        let message = request.message().clone();
        let continues = request.task_id().is_some();
        let id = request
            .task_id()
            .map_or_else(|| task::derived_id(&[&self.space, &message["messageId"].to_string()]), Into::into);
        let mut fresh = Some(task::submitted(&id, &task::derived_id(&[&id]), &message));
        if continues {
            let task = self.load(&id).await?.task;
            if message.get("contextId").is_some_and(|context| *context != task["contextId"]) {
                return Err(invalid("the `contextId` is not that of the task"));
            }
            fresh = None;
        }
        let heard = |row: &Row, message: &Value| {
            items(&row.task["history"]).iter().find(|old| old["messageId"] == message["messageId"]).cloned()
        };
        let new = message.clone();
        let change = move |row: Option<Row>| match row {
            Some(mut row)
                if continues && state(&row.task) == INPUT_REQUIRED && heard(&row, &new).is_none() =>
            {
                let question = row.task["status"]["message"].clone();
                [question, new].into_iter().for_each(|message| task::hear(&mut row.task, message));
                set_status(&mut row.task, SUBMITTED, None);
                Some(Row { run, mailed: None, ..row })
            }
            row => row.filter(|row| continues || !row.may_retry).or(fresh.map(|task| Row {
                task,
                run,
                mailed: None,
                may_retry: false,
            })),
        };
        let mut row = self.storage.update(&self.space, &id, Some(KEPT), change).await?.ok_or_else(no_task)?;
        match heard(&row, &message) {
            None => return Err(Fault::new(UNSUPPORTED, "the task is not waiting for a message")),
            Some(old) if !task::is_same(&old, &message) => return Err(reused_id()),
            Some(_) if row.run != run => return Ok(row),
            Some(_) => {}
        }
        // Mail cannot go on with a conversation.
        if matches!(job, Job::Mail(_)) || (away && request.returns_at_once() && !continues) {
            self.mail(job, &mut row).await?;
        }
        Ok(self.save(row.clone()).await.map(|()| row)?)
    }

    /// It leaves the task unsettled, as an outcome is told only once it is stored.
    async fn work(&self, job: &Job, task: &watch::Sender<Value>) -> Result<Option<Answer>> {
        task.send_modify(|task| set_status(task, WORKING, None));
        match job {
            Job::Skill { name, request, .. } => {
                let mut replies = self.target.call(name, request.clone());
                let mut bytes = 0;
                while let Some(reply) = replies.try_next().await? {
                    bytes += reply.to_string().len() + 16;
                    if bytes > self.service.limits.body_bytes {
                        return Err(Code::TooLarge
                            .because("the replies are more than a task may hold (limits.body_bytes)"));
                    }
                    task.send_modify(|task| add_reply(task, reply));
                }
                Ok(None)
            }
            Job::Words(text) | Job::Mail(text) => {
                let context = task.borrow()["contextId"].to_string();
                let conversation =
                    self.storage.get::<ConversationId>(&self.conversation_space(), &context).await?;
                let answer = self.target.ask(text, conversation).await;
                self.save_conversation(&context, answer.as_ref().ok()).await?;
                answer.map(Some)
            }
        }
    }

    async fn save_conversation(&self, context: &str, answer: Option<&Answer>) -> Result<()> {
        let conversation = answer.and_then(|answer| answer.conversation);
        self.storage
            .update(&self.conversation_space(), context, Some(CONVERSATION_TTL), move |_| conversation)
            .await
            .map(drop)
    }

    async fn mail(&self, job: &Job, row: &mut Row) -> Result<()> {
        let Target::Peer(agent, to) = &self.target else {
            return Err(Code::NotUnderstood
                .because("this agent has no skill, and takes no messages from outside its network"));
        };
        let reply = match job {
            Job::Mail(_) => Reply::Receipt,
            Job::Skill { streams: true, .. } => Reply::Many,
            _ => Reply::One,
        };
        row.mailed = Some((agent.send(*to, job.as_message()).await?.id, reply));
        set_status(&mut row.task, SUBMITTED, None);
        Ok(())
    }

    /// A task as it is now.
    async fn load(&self, id: &str) -> Result<Row, Fault> {
        let read = async || self.storage.get::<Row>(&self.space, id).await?.ok_or_else(no_task);
        let mut row = read().await?;
        while !is_settled(&row.task) && row.mailed.is_none() {
            if let Some(Run { seen, .. }) = self.run(row.run) {
                let now = Some(seen.borrow().clone()).filter(|task| !task.is_null());
                return Ok(Row { task: now.unwrap_or(row.task), ..row });
            }
            let run = std::mem::replace(&mut row, read().await?).run;
            if row.run == run && !is_settled(&row.task) && row.mailed.is_none() {
                task::fail(
                    &mut row.task,
                    &Code::OutcomeUnknown.because("the node stopped while the task ran"),
                );
                self.save(row.clone()).await?;
            }
        }
        if let Some((message, reply)) = row.mailed
            && !is_settled(&row.task)
            && self.collect(&mut row.task, message, reply).await?
        {
            self.save(row.clone()).await?;
        }
        Ok(row)
    }

    /// Returns whether the mail's outcome has come.
    async fn collect(&self, task: &mut Value, message: MessageId, reply: Reply) -> Result<bool> {
        let agent = self.target.agent();
        match (agent.reply(self.target.pair().1, message).await?, reply) {
            (Some(Err(error)), _) => task::fail(task, &error),
            (Some(Ok(answer)), Reply::Many) => {
                items(&answer.result).iter().for_each(|reply| add_reply(task, reply.clone()));
                set_status(task, COMPLETED, None);
            }
            (Some(Ok(answer)), _) => {
                self.save_conversation(&task["contextId"].to_string(), Some(&answer)).await?;
                conclude(task, answer);
            }
            (None, Reply::Receipt) if agent.sent(message).await?.state.reached(State::Delivered) => {
                set_status(task, COMPLETED, Some("The message is in the agent's inbox."));
            }
            (None, _) => return Ok(false),
        }
        Ok(true)
    }

    async fn cancel(&self, id: &str) -> Result<Value, Fault> {
        let mut row = self.load(id).await?;
        match (self.run(row.run), row.mailed) {
            _ if is_terminal(state(&row.task)) => {
                return Err(Fault::new(NOT_CANCELABLE, "the task has ended"));
            }
            _ if is_settled(&row.task) => {
                set_status(&mut row.task, CANCELED, None);
                self.save(row).await?;
            }
            (_, Some((message, _))) => deferred::withdraw(self.target.agent(), message).await?,
            (Some(Run { mut seen, cancel }), None) => {
                cancel.cancel();
                while seen.changed().await.is_ok() {}
            }
            (None, None) => {}
        }
        Ok(self.load(id).await?.task)
    }

    /// The task, and then each change of it until it has settled.
    fn follow(self, id: String) -> Events {
        let next = async |(tasks, id, before): (Self, String, Option<Row>)| {
            if before.as_ref().is_some_and(|row| is_settled(&row.task)) {
                return Ok(None);
            }
            if let Some(row) = &before {
                let changed = async {
                    let Some(Run { mut seen, .. }) = tasks.run(row.run) else { return row.mailed.is_none() };
                    drop(seen.wait_for(|now| !now.is_null() && *now != row.task).await);
                    true
                };
                if !changed.await {
                    tokio::time::sleep(deferred::POLL).await;
                }
            }
            let now = tasks.load(&id).await?;
            let events = before
                .map_or_else(|| vec![json!({"task": now.task})], |before| changes(&before.task, &now.task));
            Ok::<_, Fault>(Some((stream::iter(events).map(Ok), (tasks, id, Some(now)))))
        };
        stream::try_unfold((self, id, None), next).try_flatten().map(Event::from).boxed()
    }

    async fn save(&self, row: Row) -> Result<()> {
        let index = self.index();
        let space = self.space.clone();
        let save = self.storage.write(move |rows| {
            let id = row.task["id"].as_str().unwrap_or_default().to_owned();
            index.note(rows, &row.task)?;
            rows.put(&space, &id, Some(KEPT), row)
        });
        save.await
    }

    fn run(&self, run: u64) -> Option<Run> {
        self.service.running.0.lock().get(&run).cloned()
    }

    fn index(&self) -> Index {
        let (caller, agent) = self.target.pair();
        Index::new(self.storage.clone(), caller, agent)
    }

    fn conversation_space(&self) -> String {
        format!("{} talks", self.space)
    }
}

fn conclude(task: &mut Value, answer: Answer) {
    match answer.question {
        Some(question) => set_status(
            task,
            INPUT_REQUIRED,
            Some([question.text, question.options.join(" | ")].join("\n").trim_end()),
        ),
        None => {
            add_reply(task, answer.result);
            set_status(task, COMPLETED, None);
        }
    }
}

fn add_reply(task: &mut Value, reply: Value) {
    let part = if reply.is_string() { json!({"text": reply}) } else { json!({"data": reply}) };
    match task.pointer_mut("/artifacts/0/parts").and_then(Value::as_array_mut) {
        Some(parts) => parts.push(part),
        None => set(task, "artifacts", json!([{"artifactId": "result", "parts": [part]}])),
    }
}

fn changes(before: &Value, now: &Value) -> Vec<Value> {
    let told = items(&before["artifacts"][0]["parts"]).len();
    let parts = items(&now["artifacts"][0]["parts"]).iter().enumerate().skip(told).map(|(index, part)| {
        let artifact = json!({"artifactId": "result", "parts": [part]});
        json!({"artifactUpdate": {"taskId": now["id"], "contextId": now["contextId"], "artifact": artifact, "append": index > 0}})
    });
    parts.chain((state(before) != state(now)).then(|| task::status_update(now))).collect()
}
