//! One caller of an A2A server. That server sees a single client, so this keeps callers apart.

use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use keryx_node::{
    Did, Result,
    bridge::{Rows, Storage},
};
use serde_json::{Value, json};

use super::{
    Events, Method, Request,
    bridge::A2a,
    contexts::{self, Contexts},
    errors::{invalid, no_task},
    index::{Index, KEPT},
};
use crate::{
    backend::CallerInfo,
    json::{items, set},
    tunnel::{self, Event, Fault},
};

const TASKS: &str = "a2a.task-owners";
const REPLIES: &str = "a2a.reply-owners";

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) bridge: Arc<A2a>,
    pub(super) did: Did,
    trace: Option<keryx_node::Trace>,
    pub(super) storage: Storage,
}

impl Caller {
    pub(super) fn new(bridge: &Arc<A2a>, CallerInfo { did, trace }: CallerInfo) -> Self {
        Self { bridge: bridge.clone(), did, trace, storage: bridge.site.storage.charged_to(did) }
    }

    /// The request and its results have the caller's context ids. All other methods have the server's.
    pub(super) async fn answer(self, mut request: Request) -> Result<Events, Fault> {
        self.check(&request).await?;
        if matches!(request.method, Method::GetAgentCard | Method::GetExtendedAgentCard) {
            return self.dispatch(request).await;
        }
        let secret =
            self.bridge.context_secret.get_or_try_init(|| contexts::secret(&self.bridge.site.storage));
        let contexts = Contexts::new(secret.await?.clone(), self.did, self.storage.clone());
        self.translate_context(&contexts, &mut request).await?;
        let events = self.dispatch(request).await?;
        Ok(events.then(move |event| for_caller(contexts.clone(), event)).boxed())
    }

    async fn dispatch(self, request: Request) -> Result<Events, Fault> {
        Ok(match request.method {
            Method::GetAgentCard => tunnel::once(Ok(self.bridge.client.card().await)),
            Method::ListTasks => {
                let get = |id: String| self.get(id).boxed();
                tunnel::once(self.index().list(&request, self.bridge.site.limits.body_bytes, &get).await)
            }
            Method::SendMessage | Method::SendStreamingMessage => self.send(request).await?,
            _ => self.pass(request),
        })
    }

    pub(super) fn pass(&self, request: Request) -> Events {
        self.bridge.client.request(CallerInfo { did: self.did, trace: self.trace }, request)
    }

    pub(super) async fn get(&self, id: String) -> Result<Value, Fault> {
        if self.owner(&id).await? != Some(self.did) {
            return Err(no_task());
        }
        tunnel::first(self.pass(Request::new(Method::GetTask, json!({"id": id})))).await
    }

    /// Records what the message with this id has led to. Returns what a repeat needs to know.
    pub(super) fn adopt(
        &self,
        rows: &mut Rows<'_, '_>,
        message: &Value,
        payload: &Value,
    ) -> Result<Value, Fault> {
        let mut all = ["task", "statusUpdate", "artifactUpdate"].iter().map(|field| &payload[field]);
        let (about, is_task) =
            all.find(|about| about.is_object()).map_or((&payload["message"], false), |about| (about, true));
        let id = about["taskId"].as_str().or(about["id"].as_str()).unwrap_or_default();
        let reply = format!("{message} {}", about["messageId"]);
        // A server that knows repeats by their id answers with what it told whoever used that id first.
        if !if is_task { claim(rows, TASKS, id, self.did) } else { claim(rows, REPLIES, &reply, self.did) }? {
            return Err(invalid("this `messageId` is taken; choose one at random"));
        }
        if !is_task {
            return Ok(payload.clone());
        }
        self.index()
            .note(rows, &json!({"id": id, "contextId": about["contextId"], "status": about["status"]}))?;
        Ok(json!({"task": {"id": id}}))
    }

    async fn check(&self, request: &Request) -> Result<(), Fault> {
        if let Some(id) = request.task_id()
            && self.owner(id).await? != Some(self.did)
        {
            return Err(no_task());
        }
        for id in items(&request.message()["referenceTaskIds"]) {
            if self.owner(id.as_str().unwrap_or_default()).await? != Some(self.did) {
                return Err(no_task());
            }
        }
        Ok(())
    }

    async fn translate_context(&self, contexts: &Contexts, request: &mut Request) -> Result<()> {
        if let Some(id) = request.params["contextId"].as_str().filter(|id| !id.is_empty()) {
            let theirs = contexts.inward(id).await?;
            set(&mut request.params, "contextId", theirs);
        }
        let id = match request.message()["contextId"].as_str() {
            Some(id) if request.method.sends() => id,
            _ => return Ok(()),
        };
        // Some servers put every task into one context, whose bare id `keryx 1` gave to every caller.
        if let Some(task) = request.task_id()
            && contexts.earlier_owner(id).await?.is_some_and(|owner| owner != self.did)
            && self.get(task.into()).await.is_ok_and(|task| task["contextId"] == id)
        {
            return Ok(());
        }
        let theirs = contexts.enter(id).await?;
        set(&mut request.params["message"], "contextId", theirs);
        Ok(())
    }

    async fn owner(&self, task: &str) -> Result<Option<Did>> {
        self.storage.get(TASKS, task).await
    }

    fn index(&self) -> Index {
        Index::new(self.storage.clone(), self.did, self.bridge.site.agent)
    }
}

async fn for_caller(contexts: Contexts, mut event: Event) -> Event {
    if let Event::Result(result) = &mut event
        && let Err(error) = contexts.outward(result).await
    {
        return Event::Failure(error.into());
    }
    event
}

/// Returns whether it is the caller's: it is, if nobody had it before.
fn claim(rows: &mut Rows<'_, '_>, space: &str, id: &str, caller: Did) -> Result<bool> {
    Ok(rows.update(space, id, Some(KEPT), |owner| owner.or(Some(caller)))? == Some(caller))
}
