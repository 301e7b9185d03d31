//! The webhooks of one endpoint's callers: setting, reading and deleting them.

use std::sync::Arc;

use futures::{StreamExt, stream};
use keryx_node::{Code, bridge::Storage};
use serde_json::{Value, json};

use super::{
    config::{Config, Method, Named},
    slots::{PER_OUTSIDER, PER_SIDE, Slot},
    updates::Told,
    watcher::{WATCHED, WATCHES, WEBHOOKS, Watch, Watcher, Webhook, key},
};
use crate::{
    a2a::{
        self, Dialect, Entrance, Events, Request, Service, Target,
        errors::{NO_TASK, invalid},
        index::KEPT,
        request::{count, fields},
        task::{derived_id, is_terminal, state},
    },
    tunnel::{self, Event, Fault},
};

/// Each is served by itself, so this bounds what one task costs.
const PER_TASK: usize = 8;

/// For one request.
#[derive(Clone)]
pub(in crate::a2a) struct Webhooks {
    pub(in crate::a2a) service: Arc<Service>,
    pub(in crate::a2a) target: Target,
    pub(in crate::a2a) entrance: Entrance,
    pub(in crate::a2a) dialect: Dialect,
    pub(in crate::a2a) extensions: Option<String>,
}

/// A webhook that may be served, once its task is known.
struct Admitted {
    config: Config,
    slot: Slot,
}

impl Webhooks {
    /// The result is in the request's dialect.
    pub(in crate::a2a) async fn answer(&self, method: Method, params: Value) -> Result<Value, Fault> {
        let params = Value::from(fields("params", params, None)?);
        let Named { task, config: id } = method.named(self.dialect, &params)?;
        match method {
            Method::Create => {
                let admitted = self.admit(Config::read(self.dialect, params)?).await?;
                let now = self.task(&task).await?;
                // A task may end while its webhook is on the way, and its caller would wait for ever.
                let told = if is_terminal(state(&now)) { Told::default() } else { Told::of(&now) };
                Ok(self.set(admitted, &task, told, Some(now)).await?.write(self.dialect, &task))
            }
            Method::Get => {
                let configs = self.configs(&task).await?;
                let found = configs.iter().find(|config| id.as_ref().is_none_or(|id| config.id == *id));
                let missing = || Fault::new(NO_TASK, "the task has no such push notification config");
                Ok(found.ok_or_else(missing)?.write(self.dialect, &task))
            }
            Method::List => self.list(&task, &params).await,
            Method::Delete => {
                self.configs(&task).await?;
                let without = move |stored: Option<Vec<Webhook>>| {
                    let mut webhooks = stored?;
                    webhooks.retain(|webhook| Some(&webhook.config.id) != id.as_ref());
                    Some(webhooks)
                };
                self.storage().update(WEBHOOKS, &key(&self.entrance, &task), Some(KEPT), without).await?;
                self.wake(&task);
                Ok(if self.dialect == Dialect::OldRpc { Value::Null } else { json!({}) })
            }
        }
    }

    /// Answers any other request. A webhook that came with a message stays here.
    pub(in crate::a2a) async fn pass(self, mut request: Request) -> Result<Events, Fault> {
        let config = Config::take_from_send(self.dialect, &mut request.params)?;
        let request = request.checked()?;
        let sends = request.method.sends();
        match config {
            Some(config) if sends => {
                let admitted = self.admit(config).await?;
                // A caller with a webhook may well hang up before the agent has answered.
                let sent = tokio::spawn(self.send(request, admitted));
                sent.await.map_err(|error| Code::Internal.because(error))?
            }
            _ if sends || request.method == a2a::Method::CancelTask => self.move_task(request).await,
            _ => a2a::answer(self.service, self.target, request).await,
        }
    }

    async fn send(self, request: Request, admitted: Admitted) -> Result<Events, Fault> {
        let mut events = self.move_task(request).await?;
        let first = events.next().await;
        if let Some(Event::Result(result)) = &first {
            let ids = [
                &result["task"]["id"],
                &result["statusUpdate"]["taskId"],
                &result["artifactUpdate"]["taskId"],
            ];
            if let Some(task) = ids.into_iter().find_map(Value::as_str) {
                let known = result.get("task").cloned();
                self.set(admitted, task, Told::default(), known).await.map_err(|fault| Fault {
                    message: format!(
                        "the message led to the task {task}, but its webhook is not set: {}",
                        fault.message
                    ),
                    ..fault
                })?;
            }
        }
        Ok(stream::iter(first).chain(events).boxed())
    }

    /// Wakes the watchers of the request's task, both when it is made and when it is answered.
    async fn move_task(&self, request: Request) -> Result<Events, Fault> {
        let mut task = request.task_id().map(String::from);
        if let Some(task) = &task {
            self.wake(task);
        }
        let events = a2a::answer(self.service.clone(), self.target.clone(), request).await?;
        let webhooks = self.clone();
        let wake_once = move |_: &Event| {
            if let Some(task) = task.take() {
                webhooks.wake(&task);
            }
        };
        Ok(events.inspect(wake_once).boxed())
    }

    async fn admit(&self, config: Config) -> Result<Admitted, Fault> {
        let push = &self.service.push;
        let slot = push.slots.take(rand::random(), &self.entrance).ok_or_else(|| {
            Code::Overloaded.because(format_args!(
                "too many webhooks wait for unfinished tasks: at most {PER_SIDE}, and {PER_OUTSIDER} for one outsider"
            ))
        })?;
        push.poster.check(&self.entrance, &config).await?;
        Ok(Admitted { config, slot })
    }

    /// Stores a webhook and starts to serve it, unless the very same is being served.
    async fn set(
        &self,
        admitted: Admitted,
        task: &str,
        told: Told,
        known: Option<Value>,
    ) -> Result<Config, Fault> {
        let Admitted { mut config, slot } = admitted;
        let watch = Watch {
            serial: slot.serial,
            entrance: self.entrance.clone(),
            to: self.target.pair().1,
            task: task.into(),
            extensions: self.extensions.clone(),
            told,
            posts: 0,
            misses: 0,
        };
        let new = watch.clone();
        let stored = self
            .storage()
            .write(move |rows| {
                let key = key(&new.entrance, &new.task);
                let mut webhooks = rows.get::<Vec<Webhook>>(WEBHOOKS, &key)?.unwrap_or_default();
                if config.id.is_empty() {
                    config.id = default_id(&config, &new.task, &webhooks);
                }
                if let Some(same) = webhooks.iter().find(|webhook| webhook.config == config)
                    && rows
                        .update::<Watch>(WATCHES, &same.serial.to_string(), Some(WATCHED), |watch| watch)?
                        .is_some()
                {
                    return Ok(Some(same.clone()));
                }
                webhooks.retain(|webhook| webhook.config.id != config.id);
                if webhooks.len() >= PER_TASK {
                    return Ok(None);
                }
                let webhook = Webhook { serial: new.serial, config };
                webhooks.push(webhook.clone());
                rows.put(WEBHOOKS, &key, Some(KEPT), webhooks)?;
                rows.put(WATCHES, &new.serial.to_string(), Some(WATCHED), new)?;
                Ok(Some(webhook))
            })
            .await?;
        let webhook =
            stored.ok_or_else(|| invalid(format_args!("a task has at most {PER_TASK} webhooks")))?;
        if webhook.serial == watch.serial {
            // For the watcher of a config that this one replaces.
            self.wake(task);
            Watcher::new(self.service.clone(), self.target.agent().clone(), watch, slot).spawn(known);
        }
        Ok(webhook.config)
    }

    async fn list(&self, task: &str, params: &Value) -> Result<Value, Fault> {
        let configs = self.configs(task).await?;
        let written = configs.iter().map(|config| config.write(self.dialect, task));
        if self.dialect == Dialect::OldRpc {
            return Ok(written.collect());
        }
        let start = if params["pageToken"] == "" { 0 } else { count(params, "pageToken")?.unwrap_or(0) };
        let size = match count(params, "pageSize")? {
            None | Some(0) => PER_TASK,
            Some(size) => size,
        };
        let token = if start + size < configs.len() { (start + size).to_string() } else { String::new() };
        Ok(json!({"configs": written.skip(start).take(size).collect::<Value>(), "nextPageToken": token}))
    }

    /// The agent is asked only to tell a task with no webhook from one that is not the caller's.
    async fn configs(&self, task: &str) -> Result<Vec<Config>, Fault> {
        match self.storage().get::<Vec<Webhook>>(WEBHOOKS, &key(&self.entrance, task)).await? {
            Some(webhooks) => Ok(webhooks.into_iter().map(|webhook| webhook.config).collect()),
            None => self.task(task).await.map(|_| Vec::new()),
        }
    }

    async fn task(&self, id: &str) -> Result<Value, Fault> {
        let mut request = Request::new(a2a::Method::GetTask, json!({"id": id}));
        request.extensions = self.extensions.clone();
        tunnel::first(a2a::answer(self.service.clone(), self.target.clone(), request).await?).await
    }

    fn wake(&self, task: &str) {
        self.service.push.slots.wake(self.target.pair().1, task);
    }

    fn storage(&self) -> Storage {
        self.target.agent().storage().charged_to(self.target.pair().0)
    }
}

/// The task's own id, as the SDKs have it. In 1.0, a second URL without an id does not replace the first.
fn default_id(config: &Config, task: &str, webhooks: &[Webhook]) -> String {
    let is_taken =
        webhooks.iter().any(|webhook| webhook.config.id == task && webhook.config.url != config.url);
    if is_taken && !config.is_old { derived_id(&[task, &config.url]) } else { task.into() }
}
