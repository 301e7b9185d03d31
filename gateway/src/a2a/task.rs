//! Tasks: their states, their history and their ids.

use keryx_node::{Code, Error, Hash, Timestamp};
use serde_json::{Value, json};

use super::request::digest;
use crate::json::{set, take};

pub(super) const SUBMITTED: &str = "TASK_STATE_SUBMITTED";
pub(super) const WORKING: &str = "TASK_STATE_WORKING";
pub(super) const INPUT_REQUIRED: &str = "TASK_STATE_INPUT_REQUIRED";
pub(super) const COMPLETED: &str = "TASK_STATE_COMPLETED";
pub(super) const FAILED: &str = "TASK_STATE_FAILED";
pub(super) const CANCELED: &str = "TASK_STATE_CANCELED";
const REJECTED: &str = "TASK_STATE_REJECTED";
const AUTH_REQUIRED: &str = "TASK_STATE_AUTH_REQUIRED";
pub(super) const STATES: [&str; 8] =
    [SUBMITTED, WORKING, INPUT_REQUIRED, AUTH_REQUIRED, COMPLETED, FAILED, CANCELED, REJECTED];

/// Of a task, or of an update of its status.
pub(super) fn state(task: &Value) -> &str {
    task["status"]["state"].as_str().unwrap_or_default()
}

pub(super) fn is_terminal(state: &str) -> bool {
    [COMPLETED, FAILED, CANCELED, REJECTED].contains(&state)
}

/// Whether the result of a message, or an event of its stream, says that its task has come to nothing.
pub(super) fn has_failed(result: &Value) -> bool {
    ["task", "statusUpdate"].iter().any(|kind| [FAILED, CANCELED, REJECTED].contains(&state(&result[kind])))
}

/// Whether it will not move until its caller acts.
pub(super) fn is_settled(task: &Value) -> bool {
    is_terminal(state(task)) || [INPUT_REQUIRED, AUTH_REQUIRED].contains(&state(task))
}

/// The same for the same parts, so that a repeated message names the same task.
pub(super) fn derived_id(parts: &[&str]) -> String {
    let parts: Vec<_> = parts.iter().map(|part| part.as_bytes()).collect();
    data_encoding::HEXLOWER.encode(&Hash::tagged("keryx/a2a", &parts).short())
}

/// A task that holds its first message.
pub(super) fn submitted(id: &str, context: &str, message: &Value) -> Value {
    let mut task =
        json!({"id": id, "contextId": message["contextId"].as_str().unwrap_or(context), "history": []});
    hear(&mut task, message.clone());
    set_status(&mut task, SUBMITTED, None);
    task
}

pub(super) fn hear(task: &mut Value, mut message: Value) {
    set(&mut message, "taskId", task["id"].clone());
    set(&mut message, "contextId", task["contextId"].clone());
    task.get_mut("history")
        .and_then(Value::as_array_mut)
        .into_iter()
        .for_each(|history| history.push(message.clone()));
}

/// Whether a message repeats one of a task's history, which has been given that task's id.
pub(super) fn is_same(heard: &Value, message: &Value) -> bool {
    let mut message = message.clone();
    set(&mut message, "taskId", heard["taskId"].clone());
    digest(heard) == digest(&message)
}

pub(super) fn set_status(task: &mut Value, state: &str, text: Option<&str>) {
    let mut status = json!({"state": state, "timestamp": Timestamp::now()});
    if let Some(text) = text {
        let id = derived_id(&[
            &task["id"].to_string(),
            &task["history"].as_array().map_or(0, Vec::len).to_string(),
            state,
        ]);
        status["message"] = json!({
            "messageId": id, "taskId": task["id"], "contextId": task["contextId"], "role": "ROLE_AGENT", "parts": [{"text": text}],
        });
    }
    set(task, "status", status);
}

pub(super) fn fail(task: &mut Value, error: &Error) {
    let state = match error.code() {
        Code::Refused | Code::NotUnderstood | Code::SchemaViolation => REJECTED,
        Code::Cancelled => CANCELED,
        _ => FAILED,
    };
    set_status(task, state, Some(&error.to_string()));
}

/// With only the newest messages of its history.
pub(super) fn trimmed(mut task: Value, history_length: Option<usize>) -> Value {
    match (history_length, task.get_mut("history").and_then(Value::as_array_mut)) {
        (Some(0), _) => drop(take(&mut task, "history")),
        (Some(kept), Some(history)) => drop(history.drain(..history.len().saturating_sub(kept))),
        _ => {}
    }
    task
}

pub(super) fn status_update(task: &Value) -> Value {
    json!({"statusUpdate": {"taskId": task["id"], "contextId": task["contextId"], "status": task["status"]}})
}
