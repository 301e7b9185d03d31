//! A modern server's requests for input, for a caller that can only be asked while it waits.

use std::{sync::Arc, time::Duration};

use keryx_node::Code;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{exchange::Exchange, tasks};
use crate::{
    http::new_secret,
    json::take,
    mcp::{
        Fault,
        client::{ANSWER_TIME, Connection, Options, Question, Said, unanswered},
        rpc::{self, CAPABILITIES, MISSING_CAPABILITY, Outcome, bad_response},
    },
};

/// Ends a server that asks for ever.
const ROUNDS: u32 = 32;
/// Times the round, before asking again when the server wanted no input.
const PAUSE: Duration = Duration::from_millis(50);

impl Exchange {
    /// Repeats the request with each round's answers, and waits for any task that it becomes.
    pub(super) async fn request_to_the_end(
        &self,
        connection: &Arc<Connection>,
        method: &str,
        mut params: Value,
        options: Options<'_>,
    ) -> Outcome {
        let mut offers_tasks = false;
        for round in 0..ROUNDS {
            let mut result = match connection.request(method, params.clone(), options).await {
                Err(fault) if !offers_tasks && wants_tasks(&fault) => {
                    offers_tasks = true;
                    let capabilities = &mut rpc::meta(&mut params)[CAPABILITIES];
                    if !capabilities.is_object() {
                        *capabilities = json!({});
                    }
                    capabilities["extensions"] = json!({tasks::EXTENSION: {}});
                    continue;
                }
                Err(fault) if round > 0 => return Err(tasks::after_start(fault)),
                outcome => outcome?,
            };
            match result["resultType"].as_str() {
                Some("input_required") => {}
                Some("task") => return self.follow_modern_task(connection, result, &params["_meta"]).await,
                _ => return Ok(result),
            }
            let responses = self.ask_all(&result["inputRequests"]).await?;
            take(&mut params, "inputResponses");
            if responses == json!({}) {
                tokio::time::sleep(PAUSE * round).await;
            } else {
                params["inputResponses"] = responses;
            }
            take(&mut params, "requestState");
            if let Some(state) = take(&mut result, "requestState") {
                params["requestState"] = state;
            }
        }
        Err(Code::SkillFailed
            .because(format_args!("the MCP server still wanted input after {ROUNDS} rounds"))
            .into())
    }

    /// The host's answers, under the keys of the requests.
    pub(super) async fn ask_all(&self, requests: &Value) -> Outcome {
        let mut responses = json!({});
        for (key, request) in requests.as_object().into_iter().flatten() {
            responses[key] = self.ask(request).await?;
        }
        Ok(responses)
    }

    async fn ask(&self, request: &Value) -> Outcome {
        let method =
            request["method"].as_str().ok_or_else(|| bad_response("a request for input has no method"))?;
        let Some(sink) = self.sink.as_ref().filter(|sink| sink.takes_questions) else {
            return Err(Code::SkillFailed
                .because("the tool asks for more input, which only an MCP host can give")
                .into());
        };
        let id = new_secret();
        let mut params =
            request.get("params").filter(|params| params.is_object()).cloned().unwrap_or_else(|| json!({}));
        // The older revision requires it.
        if params["mode"] == "url" && params["elicitationId"].is_null() {
            params["elicitationId"] = id.as_str().into();
        }
        let (answer, answered) = oneshot::channel();
        let _ =
            sink.sender.send(Said::Question(Question { id, method: method.into(), params, answer })).await;
        let answer = tokio::time::timeout(ANSWER_TIME, answered)
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(unanswered)?;
        answer.map_err(|fault| {
            Code::SkillFailed
                .because(format_args!("the host refused the server's {method}: {}", fault.message))
                .into()
        })
    }
}

fn wants_tasks(fault: &Fault) -> bool {
    let wanted =
        fault.data.as_ref().map(|data| &data["requiredCapabilities"]["extensions"][tasks::EXTENSION]);
    fault.code == MISSING_CAPABILITY && wanted.is_some_and(Value::is_object)
}
