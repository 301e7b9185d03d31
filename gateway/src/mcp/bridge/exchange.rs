//! One request that the policy has let in, from its session to its result.

use std::{sync::Arc, time::Duration};

use keryx_node::{Code, Context};
use serde_json::{Value, json};

use super::{Mcp, params, sessions::Session};
use crate::{
    backend::CallerInfo,
    json::take,
    mcp::{
        client::{Connection, Options, Sink},
        host::Host,
        rpc::{self, CALL, LOG_LEVEL, Outcome, bad_response},
    },
};

/// Not every server says when its tools change, so a call lists them again after this long.
const FRESH: Duration = Duration::from_secs(10);

pub(super) struct Exchange {
    pub(super) mcp: Arc<Mcp>,
    pub(super) context: Context,
    /// `None` for a call of a skill.
    pub(super) host: Option<Host>,
    pub(super) sink: Option<Sink>,
}

impl Exchange {
    pub(super) async fn pass(&self, method: &str, mut params: Value) -> Outcome {
        let mcp = &self.mcp;
        mcp.exposure.check(method, &params)?;
        let listing = mcp.exposure.listing(method);
        if let Some(listing) = listing.as_ref().filter(|listing| listing.is_closed()) {
            return Ok(json!({listing.field: []}));
        }
        params::sign(&mut params, CallerInfo::from(&self.context));
        if let Some(Value::Object(responses)) = params.get_mut("inputResponses") {
            responses.values_mut().for_each(|response| mcp.roots.narrow(response));
        }
        let session = mcp.sessions.own(&self.context, mcp.kind_for(self.host.as_ref()).await?).await?;
        let mut has_retried = false;
        let mut result = loop {
            let connection = mcp.connection(&session).await?;
            // Only a request shows that a server has gone away or hangs.
            let (outcome, has_not_run) = match self.prepare(&session, &connection, method, &params).await {
                Ok(tool) => {
                    let outcome = self.run(&connection, method, params.clone(), tool.as_ref()).await;
                    let is_turned_away =
                        matches!(&outcome, Err(fault) if fault.cause() == Some(Code::Unreachable));
                    (outcome, is_turned_away)
                }
                Err(fault) => (Err(fault), true),
            };
            if has_retried || !has_not_run || !connection.is_closed() {
                break outcome?;
            }
            has_retried = true;
        };
        if let Some(listing) = listing {
            listing.narrow(&mut result);
        }
        match method {
            CALL if !(result["content"].is_array() || result["content"].is_null()) => {
                return Err(bad_response("its content is not a list"));
            }
            CALL => self.note_task(&params["name"], &result).await?,
            "tasks/list" => self.keep_own_tasks(&mut result).await,
            _ => {}
        }
        Ok(result)
    }

    /// Gives the tool that is to be called, if any. Nothing runs.
    async fn prepare(
        &self,
        session: &Session,
        connection: &Connection,
        method: &str,
        params: &Value,
    ) -> Result<Option<Value>, crate::mcp::Fault> {
        self.attend(connection).await;
        if method != CALL {
            return Ok(None);
        }
        self.mcp.compare(session, connection, FRESH).await?;
        session.pinned.lock().check(&params["name"]).cloned().map(Some)
    }

    /// Has the host get what the server says from now on.
    pub(super) async fn attend(&self, connection: &Connection) {
        let (Some(host), Some(sink)) = (&self.host, &self.sink) else { return };
        connection.attend(sink);
        if let Some(level) = &host.log_level {
            // The host's own node filters by level too.
            let _ = connection.set_level(level).await;
        }
    }

    /// Where the caller and the server are of different eras, it does the part that the caller cannot.
    async fn run(
        &self,
        connection: &Arc<Connection>,
        method: &str,
        mut params: Value,
        tool: Option<&Value>,
    ) -> Outcome {
        let options = Options { sink: self.sink.as_ref(), tool };
        if !connection.is_modern {
            let needs_task = tool.is_some_and(|tool| tool["execution"]["taskSupport"] == "required");
            return if needs_task && params["task"].is_null() {
                self.call_as_legacy_task(connection, params, options).await
            } else {
                connection.request(method, params, options).await
            };
        }
        if self.host.as_ref().is_some_and(|host| host.is_legacy) {
            take(&mut params, "task");
            // A legacy host gets logs unless it says otherwise, and a modern server sends none unless asked.
            let level = &mut rpc::meta(&mut params)[LOG_LEVEL];
            if level.is_null() {
                *level = "info".into();
            }
        } else if self.sink.is_some() {
            return connection.request(method, params, options).await;
        }
        self.request_to_the_end(connection, method, params, options).await
    }
}
