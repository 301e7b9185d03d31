//! Between version 1.0 and the two forms of 0.3: its JSON for JSON-RPC, and its ProtoJSON for HTTP.

use serde_json::{Value, json};

use super::{
    Dialect, Method,
    request::camel,
    task::{CANCELED, is_settled},
};
use crate::json::{items_mut, set, take};

/// The Python SDK's mark on data that 0.3 can hold only inside an object.
const WRAPPED: &str = "data_part_compat";
const PROTO_CANCELED: &str = "TASK_STATE_CANCELLED";
/// What a stream may hold: its field in 1.0, and its `kind` in 0.3.
const PAYLOADS: [(&str, &str); 4] = [
    ("task", "task"),
    ("message", "message"),
    ("statusUpdate", "status-update"),
    ("artifactUpdate", "artifact-update"),
];

/// One direction of the conversion. With a dialect of 1.0 it changes nothing.
#[derive(Clone, Copy)]
pub(super) struct Convert {
    dialect: Dialect,
    /// To 0.3, rather than from it.
    down: bool,
}

impl Convert {
    pub(super) fn to(dialect: Dialect) -> Self {
        Self { dialect, down: true }
    }

    pub(super) fn from(dialect: Dialect) -> Self {
        Self { dialect, down: false }
    }

    pub(super) fn params(self, method: Method, mut params: Value) -> Value {
        if !self.dialect.is_old() || !method.sends() {
            return params;
        }
        rename(&mut params, "request", "message");
        params.get_mut("message").into_iter().for_each(|message| self.message(message));
        let mut configuration = take(&mut params, "configuration");
        if self.down {
            let configuration = configuration.get_or_insert_with(|| json!({}));
            let at_once = take(configuration, "returnImmediately").is_some_and(|flag| flag == true);
            set(configuration, "blocking", !at_once);
        } else if let Some(configuration) = &mut configuration {
            // ProtoJSON leaves a false out.
            let blocking = take(configuration, "blocking").map_or(!self.is_proto(), |flag| flag == true);
            set(configuration, "returnImmediately", !blocking);
        }
        configuration.into_iter().for_each(|configuration| set(&mut params, "configuration", configuration));
        params
    }

    pub(super) fn result(self, method: Method, mut result: Value) -> Value {
        match method {
            _ if !self.dialect.is_old() => {}
            Method::GetTask | Method::CancelTask => self.task(&mut result),
            Method::ListTasks => items_mut(&mut result, "tasks").for_each(|task| self.task(task)),
            Method::GetAgentCard | Method::GetExtendedAgentCard => {}
            _ => return self.payload(result),
        }
        result
    }

    fn is_proto(self) -> bool {
        self.dialect == Dialect::OldRest
    }

    fn payload(self, mut payload: Value) -> Value {
        self.spell(&mut payload);
        rename(&mut payload, "msg", "message");
        let bare = !self.down && payload["kind"].is_string();
        let found = PAYLOADS
            .into_iter()
            .find(|(field, kind)| if bare { payload["kind"] == *kind } else { !payload[field].is_null() });
        let Some((field, kind)) = found else { return payload };
        let mut inner = if bare { payload } else { take(&mut payload, field).unwrap_or_default() };
        match field {
            "task" => self.task(&mut inner),
            "message" => self.message(&mut inner),
            _ => self.update(&mut inner, kind),
        }
        if self.down && !self.is_proto() { inner } else { json!({field: inner}) }
    }

    fn task(self, task: &mut Value) {
        self.tag(task, "task");
        self.status(task);
        items_mut(task, "history").for_each(|message| self.message(message));
        items_mut(task, "artifacts").for_each(|artifact| self.parts(artifact));
    }

    fn update(self, update: &mut Value, kind: &str) {
        self.tag(update, kind);
        take(update, "final");
        if self.down && !update["status"].is_null() {
            set(update, "final", is_settled(update));
        }
        self.status(update);
        update.get_mut("artifact").into_iter().for_each(|artifact| self.parts(artifact));
    }

    fn status(self, holder: &mut Value) {
        let Some(status) = holder.get_mut("status") else { return };
        rename(status, "update", "message");
        status.get_mut("message").into_iter().for_each(|message| self.message(message));
        let state = match (status["state"].as_str().unwrap_or("TASK_STATE_UNSPECIFIED"), self.is_proto()) {
            (CANCELED, true) if self.down => PROTO_CANCELED.into(),
            (PROTO_CANCELED, _) => CANCELED.into(),
            ("TASK_STATE_UNSPECIFIED", false) if self.down => "unknown".into(),
            ("unknown", _) => "TASK_STATE_UNSPECIFIED".into(),
            (state, _) => self.name("TASK_STATE_", state),
        };
        set(status, "state", state);
    }

    fn message(self, message: &mut Value) {
        self.tag(message, "message");
        if let Some(role) = message["role"].as_str() {
            set(message, "role", self.name("ROLE_", role));
        }
        rename(message, "content", "parts");
        self.parts(message);
        if self.down && self.is_proto() {
            rename(message, "parts", "content");
        }
    }

    fn parts(self, holder: &mut Value) {
        self.spell(holder);
        items_mut(holder, "parts")
            .for_each(|part| if self.down { self.old_part(part) } else { self.new_part(part) });
    }

    /// A file's fields in 1.0, and in this form of 0.3.
    fn file_fields(self) -> [(&'static str, &'static str); 4] {
        let (bytes, uri) = if self.is_proto() { ("fileWithBytes", "fileWithUri") } else { ("bytes", "uri") };
        [("raw", bytes), ("url", uri), ("mediaType", "mimeType"), ("filename", "name")]
    }

    fn old_part(self, part: &mut Value) {
        let kind = ["text", "data"].into_iter().find(|kind| part.get(kind).is_some()).unwrap_or("file");
        let file = self.file_fields().into_iter().filter_map(|(new, old)| Some((old, take(part, new)?)));
        let file: Value = file.collect();
        if kind == "file" {
            set(part, "file", file);
        } else if kind == "data" {
            let mut data = take(part, "data").unwrap_or_default();
            if !data.is_object() {
                let mut metadata = take(part, "metadata").unwrap_or_else(|| json!({}));
                set(&mut metadata, WRAPPED, true);
                set(part, "metadata", metadata);
                data = json!({"value": data});
            }
            set(part, "data", if self.is_proto() { json!({"data": data}) } else { data });
        }
        self.tag(part, kind);
    }

    fn new_part(self, part: &mut Value) {
        take(part, "kind");
        if let Some(mut file) = take(part, "file") {
            self.spell(&mut file);
            // Some clients of HTTP+JSON write a file as JSON-RPC has it.
            if self.is_proto() {
                rename(&mut file, "bytes", "fileWithBytes");
                rename(&mut file, "uri", "fileWithUri");
            }
            for (new, old) in self.file_fields() {
                take(&mut file, old).into_iter().for_each(|value| set(part, new, value));
            }
        }
        if let Some(data) = take(part, "data") {
            let data =
                if self.is_proto() { data.get("data").cloned().unwrap_or_else(|| json!({})) } else { data };
            let wrapped = part
                .get_mut("metadata")
                .and_then(|metadata| take(metadata, WRAPPED))
                .is_some_and(|mark| mark == true);
            if wrapped && part["metadata"] == json!({}) {
                take(part, "metadata");
            }
            set(part, "data", if wrapped { data["value"].clone() } else { data });
        }
    }

    fn tag(self, object: &mut Value, kind: &str) {
        self.spell(object);
        if self.down && !self.is_proto() { set(object, "kind", kind) } else { drop(take(object, "kind")) }
    }

    /// An enum's value: `input-required` in JSON, and `TASK_STATE_INPUT_REQUIRED` in ProtoJSON.
    fn name(self, prefix: &str, name: &str) -> String {
        let bare = name.strip_prefix(prefix).unwrap_or(name);
        if self.down && !self.is_proto() {
            bare.to_lowercase().replace('_', "-")
        } else {
            format!("{prefix}{}", bare.to_uppercase().replace('-', "_"))
        }
    }

    /// ProtoJSON may spell its fields as the .proto file does.
    fn spell(self, object: &mut Value) {
        if let Some(fields) = object.as_object_mut().filter(|_| self.is_proto() && !self.down) {
            *fields = std::mem::take(fields).into_iter().map(|(name, value)| (camel(&name), value)).collect();
        }
    }
}

fn rename(object: &mut Value, from: &str, to: &str) {
    take(object, from).into_iter().for_each(|value| set(object, to, value));
}
