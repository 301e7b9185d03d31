//! An A2A server for callers that speak no A2A: its card's skills take text, and so does `ask`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_node::{Backend, Code, Context, Document, Result, Skill, SkillError, bridge::Forwarded};
use serde_json::{Value, json};

use super::{
    Method, Request,
    bridge::A2a,
    task::{COMPLETED, STATES, is_settled, is_terminal, state},
};
use crate::{
    backend::{CallerInfo, skill_name},
    http::new_secret,
    json::{items, take},
    tunnel,
};

/// Between two looks at a task that is not settled. It doubles, so a quick task is seen soon and a slow one costs little.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

struct Runner {
    bridge: Arc<A2a>,
    id: String,
}

/// What a send came to.
struct Said {
    text: String,
    data: Vec<Value>,
    /// The ids by which the next message goes on from it.
    next: Value,
}

pub(super) fn skills(bridge: &Arc<A2a>) -> Vec<Skill> {
    let skill = |listed: &Value| {
        let id = listed["id"].as_str()?;
        let about = [&listed["name"], &listed["description"]].into_iter().chain(items(&listed["tags"]));
        let about = about.filter_map(Value::as_str).collect::<Vec<_>>().join("; ");
        let skill = Skill::with_backend(&skill_name(id), &about, Runner { bridge: bridge.clone(), id: id.into() })
            .input(json!({"type": "object", "properties": {"text": {"type": "string"}, "data": {}}, "minProperties": 1, "additionalProperties": false}))
            .output(json!({"type": "object", "properties": {"text": {"type": "string"}, "data": {"type": "array"}}, "required": ["text", "data"]}));
        Some((skill_name(id), skill))
    };
    items(&bridge.client.pinned.card["skills"])
        .iter()
        .filter_map(skill)
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

pub(super) async fn forward(
    bridge: &Arc<A2a>,
    caller: CallerInfo,
    document: Option<&Document>,
    request: Forwarded,
) -> Result<Forwarded> {
    if document.is_some() {
        return Err(Code::NotUnderstood
            .because("an A2A server takes no Protocol Document; ask it, or call one of its skills"));
    }
    bridge.ready().await.map_err(|cause| Code::Unreachable.because(cause))?;
    let ids =
        request.conversation.and_then(|ids| serde_json::from_str(&ids).ok()).unwrap_or_else(|| json!({}));
    let said = say(bridge, caller, ids, vec![json!({"text": request.text})]).await?;
    let mut reply = Forwarded::default();
    reply.text = said.data.iter().fold(said.text, |text, data| format!("{text}\n{data}")).trim_start().into();
    reply.conversation = Some(said.next.to_string());
    Ok(reply)
}

impl Backend for Runner {
    fn call(&self, request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>> {
        // A2A has no way to name a skill, so this is only a hint.
        let bridge = self.bridge.clone();
        let message = json!({"metadata": {"skill": self.id}});
        let parts =
            ["text", "data"].iter().filter_map(|kind| Some(json!({*kind: request.get(kind)?}))).collect();
        let name = skill_name(&self.id);
        stream::once(async move {
            // The server chooses the skill, whichever was called.
            context.clear_others(&name, &request).await.map_err(|error| error.message().to_owned())?;
            let said = say(&bridge, CallerInfo::from(&context), message, parts)
                .await
                .map_err(|error| error.message().to_owned())?;
            match said.next["taskId"].is_null() {
                true => Ok(json!({"text": said.text, "data": said.data})),
                false => Err(format!("it needs more than one message, so use `ask`: {}", said.text).into()),
            }
        })
        .boxed()
    }

    fn ready(&self) -> Option<BoxFuture<'_, Result<(), SkillError>>> {
        Some(self.bridge.ready().boxed())
    }
}

async fn say(bridge: &Arc<A2a>, caller: CallerInfo, mut message: Value, parts: Vec<Value>) -> Result<Said> {
    message["messageId"] = new_secret().into();
    message["role"] = "ROLE_USER".into();
    message["parts"] = parts.into();
    let request = async |method, params| {
        let answer = tunnel::first(bridge.answer(caller, Request::new(method, params))).await;
        answer.map_err(|fault| Code::SkillFailed.because(fault.message))
    };
    let mut answer = request(Method::SendMessage, json!({"message": message})).await?;
    let Some(mut task) = take(&mut answer, "task").filter(Value::is_object) else {
        let message = &answer["message"];
        return Ok(Said::of(&[message], json!({"contextId": message["contextId"], "taskId": null})));
    };
    // Some servers answer every send at once. The call's deadline ends this wait.
    let mut pause = FIRST_PAUSE;
    while !is_settled(&task) {
        if !STATES.contains(&state(&task)) {
            return Err(Code::SkillFailed.because(format_args!(
                "its task is in the unknown state {:.40}",
                task["status"]["state"].to_string()
            )));
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
        task = request(Method::GetTask, json!({"id": task["id"]})).await?;
    }
    read_task(&task)
}

/// The answer is in the artifacts, or else the status, or else the history since the caller's last message.
fn read_task(task: &Value) -> Result<Said> {
    let is_complete = state(task) == COMPLETED;
    let next = json!({"contextId": task["contextId"], "taskId": (!is_complete).then(|| &task["id"])});
    let history = items(&task["history"]);
    let since = history.iter().rposition(|message| message["role"] == "ROLE_USER").map_or(0, |last| last + 1);
    let mut places = vec![vec![&task["status"]["message"]]];
    places.extend(history[since..].iter().rev().map(|message| vec![message]));
    // Those of an unfinished task may be from an earlier turn, so a question is looked for there last.
    places.insert(if is_complete { 0 } else { places.len() }, items(&task["artifacts"]).iter().collect());
    let found = places
        .into_iter()
        .map(|holders| Said::of(&holders, next.clone()))
        .find(|said| !said.text.is_empty() || !said.data.is_empty());
    let said = found.unwrap_or_else(|| Said::of(&[], next));
    if !is_complete && is_terminal(state(task)) {
        return Err(Code::SkillFailed.because(format_args!(
            "its task ended as {}: {}",
            state(task),
            said.text
        )));
    }
    Ok(said)
}

impl Said {
    /// From the parts of messages or artifacts.
    fn of(holders: &[&Value], next: Value) -> Self {
        let text = |holder: &&Value| {
            answering_parts(holder).filter_map(|part| part["text"].as_str()).collect::<String>()
        };
        let others =
            holders.iter().flat_map(|holder| answering_parts(holder)).filter(|part| part["text"].is_null());
        Self {
            text: holders.iter().map(text).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n"),
            data: others.map(|part| part.get("data").unwrap_or(part).clone()).collect(),
            next,
        }
    }
}

/// Without a model's reasoning, as Google's ADK marks it.
fn answering_parts(holder: &Value) -> impl Iterator<Item = &Value> {
    items(&holder["parts"]).iter().filter(|part| part["metadata"]["adk_thought"] != true)
}
