//! A request of A2A, whichever way it came.

use keryx_node::Hash;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::errors::{NO_PUSH, invalid};
use crate::tunnel::Fault;

const LONGEST_ID: usize = 1024;
const MESSAGE: [&str; 8] =
    ["messageId", "contextId", "taskId", "role", "parts", "metadata", "extensions", "referenceTaskIds"];
const PARAMS: [&str; 11] = [
    "id",
    "message",
    "configuration",
    "metadata",
    "historyLength",
    "contextId",
    "status",
    "pageSize",
    "pageToken",
    "statusTimestampAfter",
    "includeArtifacts",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Method {
    SendMessage,
    SendStreamingMessage,
    GetTask,
    ListTasks,
    CancelTask,
    SubscribeToTask,
    GetExtendedAgentCard,
    /// Our own, for the tunnel.
    GetAgentCard,
}

/// Each method's names in JSON-RPC, 1.0 and 0.3, and its HTTP method and path.
pub(super) const METHODS: [(Method, &str, &str, &str, &str); 7] = [
    (Method::SendMessage, "SendMessage", "message/send", "POST", "message:send"),
    (Method::SendStreamingMessage, "SendStreamingMessage", "message/stream", "POST", "message:stream"),
    (Method::CancelTask, "CancelTask", "tasks/cancel", "POST", "tasks/{id}:cancel"),
    (Method::SubscribeToTask, "SubscribeToTask", "tasks/resubscribe", "POST", "tasks/{id}:subscribe"),
    (Method::GetTask, "GetTask", "tasks/get", "GET", "tasks/{id}"),
    (Method::ListTasks, "ListTasks", "tasks/list", "GET", "tasks"),
    (
        Method::GetExtendedAgentCard,
        "GetExtendedAgentCard",
        "agent/getAuthenticatedExtendedCard",
        "GET",
        "extendedAgentCard",
    ),
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) method: Method,
    pub(super) params: Value,
    /// The header `A2A-Extensions`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) extensions: Option<String>,
    /// Whether it came by mail, so that its one reply should hold as much of the outcome as it can.
    #[serde(default)]
    pub(super) mailed: bool,
    /// Whether `GetTask` fails while the agent is away, and does not give what the task's mail said.
    #[serde(skip)]
    pub(super) needs_current: bool,
}

impl Method {
    pub(super) fn sends(self) -> bool {
        matches!(self, Self::SendMessage | Self::SendStreamingMessage)
    }

    pub(super) fn streams(self) -> bool {
        matches!(self, Self::SendStreamingMessage | Self::SubscribeToTask)
    }

    pub(super) fn names_task(self) -> bool {
        matches!(self, Self::GetTask | Self::CancelTask | Self::SubscribeToTask)
    }
}

impl Request {
    pub(super) fn new(method: Method, params: Value) -> Self {
        Self { method, params, extensions: None, mailed: false, needs_current: false }
    }

    /// Keeps only known fields, under one spelling. Servers also read `task_id` and `TaskID`, by
    /// which a caller could name a task that was never checked.
    pub(super) fn checked(mut self) -> Result<Self, Fault> {
        let mut params = fields("params", self.params.take(), Some(&PARAMS))?;
        if self.method.sends() {
            let mut message =
                fields("message", params.shift_remove("message").unwrap_or_default(), Some(&MESSAGE))?;
            message.retain(|name, value| !(name.ends_with("Id") && *value == ""));
            let configuration =
                params.shift_remove("configuration").map(|given| fields("configuration", given, None));
            if let Some(configuration) = configuration.transpose()? {
                // The server would post to a stranger's URL, and not through the node's encryption.
                if configuration.keys().any(|name| names_webhook(name)) {
                    return Err(Fault::new(
                        NO_PUSH,
                        "a webhook is for the caller's own node, and not for the agent",
                    ));
                }
                params.insert("configuration".into(), configuration.into());
            }
            check_message(&message)?;
            params.insert("message".into(), message.into());
        }
        self.params = params.into();
        if self.method.names_task() && !is_id(&self.params["id"]) {
            return Err(invalid("`id` must name a task"));
        }
        self.history_length().map(|_| self)
    }

    pub(super) fn message(&self) -> &Value {
        &self.params["message"]
    }

    /// The task that it is about, or goes on with.
    pub(super) fn task_id(&self) -> Option<&str> {
        if self.method.sends() { &self.message()["taskId"] } else { &self.params["id"] }.as_str()
    }

    pub(super) fn returns_at_once(&self) -> bool {
        self.method == Method::SendMessage && self.params["configuration"]["returnImmediately"] == true
    }

    pub(super) fn history_length(&self) -> Result<Option<usize>, Fault> {
        count(if self.method.sends() { &self.params["configuration"] } else { &self.params }, "historyLength")
    }
}

/// What makes a message the same as another. Retries may differ in the rest of their metadata.
pub(super) fn digest(message: &Value) -> Hash {
    crate::json::digest(json!([message["parts"], message["taskId"], message["metadata"]["skill"]]))
}

/// ProtoJSON and query strings also write a number as text.
pub(super) fn count(params: &Value, name: &str) -> Result<Option<usize>, Fault> {
    let number = match &params[name] {
        Value::Null => return Ok(None),
        Value::String(text) => text.parse().ok(),
        other => other.as_f64(),
    };
    let whole =
        number.filter(|number: &f64| number.fract() == 0.0 && (0.0..=f64::from(i32::MAX)).contains(number));
    whole
        .map(|number| Some(number as usize))
        .ok_or_else(|| invalid(format_args!("`{name}` must be a whole number, 0 or more")))
}

fn check_message(message: &Map<String, Value>) -> Result<(), Fault> {
    let field = |name: &str| message.get(name).unwrap_or(&Value::Null);
    let all = |name: &str, fits: fn(&Value) -> bool| {
        field(name).as_array().is_some_and(|items| items.iter().all(fits))
    };
    let rules = [
        ("messageId", is_id(field("messageId"))),
        ("role", !field("role").is_null()),
        ("parts", all("parts", Value::is_object) && !field("parts")[0].is_null()),
        ("taskId", field("taskId").is_null() || is_id(field("taskId"))),
        ("contextId", field("contextId").is_null() || is_id(field("contextId"))),
        (
            "referenceTaskIds",
            field("referenceTaskIds").is_null()
                || (all("referenceTaskIds", is_id) && field("referenceTaskIds")[100].is_null()),
        ),
    ];
    match rules.into_iter().find(|(_, holds)| !holds) {
        Some((name, _)) => Err(invalid(format_args!("the message's `{name}` is missing or malformed"))),
        None => Ok(()),
    }
}

/// Whether a field of a send's configuration is a push notification config, in any version or spelling.
pub(super) fn names_webhook(field: &str) -> bool {
    camel(field).to_lowercase().contains("pushnotification")
}

pub(super) fn is_id(id: &Value) -> bool {
    id.as_str().is_some_and(|id| (1..=LONGEST_ID).contains(&id.len()))
}

/// An object's fields in camel case, without those that are null.
pub(super) fn fields(what: &str, object: Value, known: Option<&[&str]>) -> Result<Map<String, Value>, Fault> {
    let Value::Object(fields) = object else {
        return Err(invalid(format_args!("`{what}` must be an object")));
    };
    let fields = fields.into_iter().map(|(name, value)| (camel(&name), value));
    Ok(fields
        .filter(|(name, value)| !value.is_null() && known.is_none_or(|known| known.contains(&name.as_str())))
        .collect())
}

pub(super) fn camel(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().chars();
    let capital = |(index, c): (usize, char)| if index == 0 { c.to_ascii_uppercase() } else { c };
    first.chain(words.flat_map(|word| word.chars().enumerate().map(capital))).collect()
}
