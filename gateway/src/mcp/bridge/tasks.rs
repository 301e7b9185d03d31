//! MCP's tasks: whose each one is, and waiting for one on behalf of a caller that does not know them.

use std::{collections::HashSet, sync::Arc, time::Duration};

use keryx_node::Code;
use serde_json::{Value, json};

use super::exchange::Exchange;
use crate::{
    backend::skill_name,
    json::{set, take},
    mcp::{
        Fault,
        client::{Connection, Options},
        rpc::{self, CALL, Outcome, bad_response},
    },
    tunnel::INVALID_PARAMS,
};

pub(super) const EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// The tool of each task, by its caller and its id. A server may let any client read a task whose id it has.
const OWNERS: &str = "mcp.tasks";
const OWNED: Duration = Duration::from_hours(30 * 24);
/// The bounds on how often a server may have its task polled.
const FASTEST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(10);

/// A task that only the node knows of. Dropping it before its end cancels it.
struct Followed {
    connection: Arc<Connection>,
    /// Of every request about it.
    params: Value,
    has_ended: bool,
}

impl Exchange {
    fn task_key(&self, id: &Value) -> String {
        format!("{} {id}", self.context.caller())
    }

    pub(super) async fn note_task(&self, tool: &Value, result: &Value) -> Result<(), Fault> {
        let id = if result["resultType"] == "task" { &result["taskId"] } else { &result["task"]["taskId"] };
        if let (true, Some(tool)) = (id.is_string(), tool.as_str()) {
            let storage = self.mcp.storage.charged_to(self.context.caller());
            storage.put(OWNERS, &self.task_key(id), Some(OWNED), tool.to_owned()).await?;
        }
        Ok(())
    }

    /// Another caller's task is answered as one that does not exist.
    pub(super) async fn check_task(&self, id: &Value) -> Result<(), Fault> {
        match self.mcp.storage.get::<String>(OWNERS, &self.task_key(id)).await? {
            Some(tool)
                if self.context.may_call(&skill_name(&tool)) && self.mcp.accepted.tool(&tool).is_some() =>
            {
                Ok(())
            }
            _ => Err(Fault::new(INVALID_PARAMS, format_args!("there is no task {id}"))),
        }
    }

    pub(super) async fn keep_own_tasks(&self, page: &mut Value) {
        let Some(Value::Array(tasks)) = take(page, "tasks") else { return };
        let mut own = Vec::new();
        for task in tasks {
            if self.check_task(&task["taskId"]).await.is_ok() {
                own.push(task);
            }
        }
        set(page, "tasks", own);
    }

    pub(super) async fn call_as_legacy_task(
        &self,
        connection: &Arc<Connection>,
        mut params: Value,
        options: Options<'_>,
    ) -> Outcome {
        params["task"] = json!({});
        let meta = params["_meta"].clone();
        let mut result = connection.request(CALL, params, options).await?;
        let Some(mut task) = take(&mut result, "task") else { return Ok(result) };
        let mut followed = Followed::new(connection, &task, &meta);
        while task["status"] == "working" {
            pause(&task["pollInterval"]).await;
            task = followed.request("tasks/get", None, options).await?;
        }
        // The server asks for any input while this waits.
        let result = followed.request("tasks/result", None, options).await?;
        followed.has_ended = true;
        Ok(result)
    }

    pub(super) async fn follow_modern_task(
        &self,
        connection: &Arc<Connection>,
        mut task: Value,
        meta: &Value,
    ) -> Outcome {
        let options = Options { sink: self.sink.as_ref(), tool: None };
        let mut followed = Followed::new(connection, &task, meta);
        let mut answered = HashSet::new();
        loop {
            pause(&task["pollIntervalMs"]).await;
            task = followed.request("tasks/get", None, options).await?;
            let outcome = match task["status"].as_str() {
                Some("working") => continue,
                Some("input_required") => {
                    // A request stays listed until the server has taken its answer in.
                    if let Some(Value::Object(requests)) = task.get_mut("inputRequests") {
                        requests.retain(|key, _| answered.insert(key.clone()));
                    }
                    let responses = self.ask_all(&task["inputRequests"]).await?;
                    if responses != json!({}) {
                        followed.request("tasks/update", Some(responses), options).await?;
                    }
                    continue;
                }
                Some("completed") => {
                    take(&mut task, "result").ok_or_else(|| bad_response("its task has no result"))
                }
                Some("failed") => Err(after_start(rpc::read_fault(task["error"].take()))),
                Some("cancelled") => Err(Code::Cancelled.because("the MCP server cancelled its task").into()),
                _ => Err(bad_response("its task has no known status")),
            };
            followed.has_ended = true;
            return outcome;
        }
    }
}

impl Followed {
    fn new(connection: &Arc<Connection>, task: &Value, meta: &Value) -> Self {
        let mut params = json!({"taskId": task["taskId"], "_meta": meta});
        take(&mut params["_meta"], "progressToken");
        Self { connection: connection.clone(), params, has_ended: false }
    }

    async fn request(&self, method: &str, responses: Option<Value>, options: Options<'_>) -> Outcome {
        let mut params = self.params.clone();
        if let Some(responses) = responses {
            params["inputResponses"] = responses;
        }
        self.connection.request(method, params, Options { tool: None, ..options }).await.map_err(after_start)
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.has_ended, tokio::runtime::Handle::try_current()) {
            let connection = self.connection.clone();
            let params = self.params.take();
            runtime
                .spawn(async move { connection.request("tasks/cancel", params, Options::default()).await });
        }
    }
}

/// Once the work has begun, no failure may say that nothing ran.
pub(super) fn after_start(fault: Fault) -> Fault {
    match fault.cause() {
        Some(Code::Unreachable | Code::Overloaded) => {
            Code::OutcomeUnknown.because(fault.into_error().message()).into()
        }
        _ => fault,
    }
}

async fn pause(milliseconds: &Value) {
    let asked = milliseconds.as_u64().map_or(Duration::from_millis(500), Duration::from_millis);
    tokio::time::sleep(asked.clamp(FASTEST_POLL, SLOWEST_POLL)).await;
}
