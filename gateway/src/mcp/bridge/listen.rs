//! Subscriptions to a server's changes, whichever era it is of.

use std::sync::Arc;

use keryx_node::Context;
use serde_json::{Value, json};

use super::{Mcp, exchange::Exchange, params};
use crate::{
    backend::CallerInfo,
    json::items,
    mcp::{
        Fault, Notification, TUNNEL,
        client::{Connection, Options, Said},
        no_method,
        rpc::{ACKNOWLEDGED, LISTEN, LISTS, Outcome, RESOURCES, TOOLS_CHANGED, UPDATED},
    },
    tunnel::INVALID_PARAMS,
};

/// Of one subscription. A legacy server is told of each by a request of its own.
const MOST_SUBJECTS: usize = 1024;
const TASKS: &str = "taskIds";

/// What a subscription has asked for, and may have.
#[derive(Clone, Default)]
pub(super) struct Wanted {
    /// The fields of the filter, and their notifications.
    lists: Vec<(&'static str, &'static str)>,
    resources: Vec<String>,
}

/// A legacy server's subscription to one resource, which the hosts of a session share.
struct Subscription {
    connection: Arc<Connection>,
    uri: String,
}

impl Wanted {
    pub(super) fn new(mcp: &Mcp, context: &Context, params: &Value) -> Self {
        let filter = &params["notifications"];
        let may_read = context.may_call(TUNNEL);
        let lists = LISTS
            .into_iter()
            .filter(|(field, told)| filter[field] == true && (may_read || *told == TOOLS_CHANGED));
        let resources = items(&filter[RESOURCES]).iter().take(MOST_SUBJECTS);
        let resources = resources.filter(|uri| may_read && mcp.exposure.has_resource(uri));
        Self {
            lists: lists.collect(),
            resources: resources.filter_map(Value::as_str).map(Into::into).collect(),
        }
    }

    pub(super) fn lets_through(&self, mcp: &Mcp, notification: &Notification) -> bool {
        let method = notification.method.as_str();
        if method == UPDATED {
            let uri = &notification.params["uri"];
            // It may be about a part of the resource. In a shared session, that part could be another caller's.
            let text = uri.as_str().unwrap_or_default();
            let is_wanted =
                |wanted: &String| text == wanted || !mcp.sessions.is_shared && text.starts_with(wanted);
            return self.resources.iter().any(is_wanted) && mcp.exposure.has_resource(uri);
        }
        let is_in = |lists: &[(&str, &str)]| lists.iter().any(|(_, told)| *told == method);
        !is_in(&LISTS) || is_in(&self.lists)
    }

    fn filter(&self) -> Value {
        let mut filter = json!({});
        for (field, _) in &self.lists {
            filter[field] = true.into();
        }
        if !self.resources.is_empty() {
            filter[RESOURCES] = json!(self.resources);
        }
        filter
    }
}

impl Exchange {
    /// It ends with the connection, and when the agent's settings change. The host's node then subscribes again.
    pub(super) async fn listen(&self, wanted: Wanted, params: Value) -> Outcome {
        if [RESOURCES, TASKS].iter().any(|field| items(&params["notifications"][field]).len() > MOST_SUBJECTS)
        {
            return Err(Fault::new(
                INVALID_PARAMS,
                format_args!("a subscription names at most {MOST_SUBJECTS} things"),
            ));
        }
        let superseded = self.context.superseded();
        let listening = async {
            let mcp = &self.mcp;
            if !wanted.resources.is_empty() {
                self.context.clear(TUNNEL, &wanted.filter()).await?;
            }
            let session =
                mcp.sessions.for_listening(&self.context, mcp.kind_for(self.host.as_ref()).await?).await?;
            let connection = mcp.connection(&session).await?;
            let _listening = session.into_listener();
            if connection.is_modern {
                self.listen_to_modern(&connection, &wanted, params).await
            } else {
                self.listen_to_legacy(&connection, wanted).await
            }
        };
        tokio::select! {
            () = superseded => Ok(json!({})),
            outcome = listening => outcome,
        }
    }

    async fn listen_to_modern(&self, connection: &Connection, wanted: &Wanted, mut params: Value) -> Outcome {
        let mut filter = wanted.filter();
        let mut tasks = Vec::new();
        for id in items(&params["notifications"][TASKS]) {
            if self.check_task(id).await.is_ok() {
                tasks.push(id.clone());
            }
        }
        if !tasks.is_empty() {
            filter[TASKS] = tasks.into();
        }
        params["notifications"] = filter;
        params::sign(&mut params, CallerInfo::from(&self.context));
        connection.request(LISTEN, params, Options { sink: self.sink.as_ref(), tool: None }).await
    }

    async fn listen_to_legacy(&self, connection: &Arc<Connection>, mut wanted: Wanted) -> Outcome {
        let sink = self.sink.as_ref().ok_or_else(|| no_method(LISTEN))?;
        let capabilities = &connection.hello.capabilities;
        wanted.lists.retain(|(field, _)| capabilities[field.trim_end_matches("ListChanged")].is_object());
        let mut subscriptions = Vec::new();
        for uri in std::mem::take(&mut wanted.resources) {
            if let Ok(subscription) =
                Subscription::new(connection, &uri, CallerInfo::from(&self.context)).await
            {
                subscriptions.push(subscription);
                wanted.resources.push(uri);
            }
        }
        let params = json!({"notifications": wanted.filter()});
        let _ =
            sink.sender.try_send(Said::Notification(Notification { method: ACKNOWLEDGED.into(), params }));
        self.attend(connection).await;
        connection.closed().await;
        Ok(json!({}))
    }
}

impl Subscription {
    /// The server hears of each, so that it can refuse one caller what it has given another.
    async fn new(connection: &Arc<Connection>, uri: &str, caller: CallerInfo) -> Result<Self, Fault> {
        let mut params = json!({"uri": uri});
        params::sign(&mut params, caller);
        let mut counts = connection.subscribed.lock().await;
        connection.request("resources/subscribe", params, Options::default()).await?;
        *counts.entry(uri.into()).or_default() += 1;
        Ok(Self { connection: connection.clone(), uri: uri.into() })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let connection = self.connection.clone();
        let uri = std::mem::take(&mut self.uri);
        runtime.spawn(async move {
            let mut counts = connection.subscribed.lock().await;
            match counts.get_mut(&uri) {
                Some(count @ 2..) => *count -= 1,
                _ => {
                    counts.remove(&uri);
                    let _ = connection
                        .request("resources/unsubscribe", json!({"uri": uri}), Options::default())
                        .await;
                }
            }
        });
    }
}
