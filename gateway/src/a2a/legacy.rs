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
pub(super) const PAYLOADS: [(&str, &str); 4] = [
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
    to_old: bool,
}

impl Convert {
    pub(super) fn to(dialect: Dialect) -> Self {
        Self { dialect, to_old: true }
    }

    pub(super) fn from(dialect: Dialect) -> Self {
        Self { dialect, to_old: false }
    }

    pub(super) fn params(self, method: Method, mut params: Value) -> Value {
        if !self.dialect.is_old() || !method.sends() {
            return params;
        }
        rename(&mut params, "request", "message");
        if let Some(message) = params.get_mut("message") {
            self.message(message);
        }
        let mut configuration = take(&mut params, "configuration");
        if self.to_old {
            let configuration = configuration.get_or_insert_with(|| json!({}));
            let at_once = take(configuration, "returnImmediately").is_some_and(|flag| flag == true);
            set(configuration, "blocking", !at_once);
            // fasta2a fails on a configuration without it. An empty list accepts every mode.
            if configuration["acceptedOutputModes"].is_null() {
                set(configuration, "acceptedOutputModes", json!([]));
            }
        } else if let Some(configuration) = &mut configuration {
            // ProtoJSON leaves a false out.
            let blocking = take(configuration, "blocking").map_or(!self.is_proto(), |flag| flag == true);
            set(configuration, "returnImmediately", !blocking);
        }
        if let Some(configuration) = configuration {
            set(&mut params, "configuration", configuration);
        }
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
        self.camel_case_fields(&mut payload);
        rename(&mut payload, "msg", "message");
        let bare = !self.to_old && payload["kind"].is_string();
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
        if self.to_old && !self.is_proto() { inner } else { json!({field: inner}) }
    }

    fn task(self, task: &mut Value) {
        self.set_kind(task, "task");
        self.status(task);
        items_mut(task, "history").for_each(|message| self.message(message));
        items_mut(task, "artifacts").for_each(|artifact| self.parts(artifact));
    }

    fn update(self, update: &mut Value, kind: &str) {
        self.set_kind(update, kind);
        take(update, "final");
        if self.to_old && !update["status"].is_null() {
            set(update, "final", is_settled(update));
        }
        self.status(update);
        if let Some(artifact) = update.get_mut("artifact") {
            self.parts(artifact);
        }
    }

    fn status(self, holder: &mut Value) {
        let Some(status) = holder.get_mut("status") else { return };
        rename(status, "update", "message");
        if let Some(message) = status.get_mut("message") {
            self.message(message);
        }
        let state = match (status["state"].as_str().unwrap_or("TASK_STATE_UNSPECIFIED"), self.is_proto()) {
            (CANCELED, true) if self.to_old => PROTO_CANCELED.into(),
            (PROTO_CANCELED, _) => CANCELED.into(),
            ("TASK_STATE_UNSPECIFIED", false) if self.to_old => "unknown".into(),
            ("unknown", _) => "TASK_STATE_UNSPECIFIED".into(),
            (state, _) => self.enum_name("TASK_STATE_", state),
        };
        set(status, "state", state);
    }

    fn message(self, message: &mut Value) {
        self.set_kind(message, "message");
        if let Some(role) = message["role"].as_str() {
            set(message, "role", self.enum_name("ROLE_", role));
        }
        rename(message, "content", "parts");
        self.parts(message);
        if self.to_old && self.is_proto() {
            rename(message, "parts", "content");
        }
    }

    fn parts(self, holder: &mut Value) {
        self.camel_case_fields(holder);
        items_mut(holder, "parts")
            .for_each(|part| if self.to_old { self.old_part(part) } else { self.new_part(part) });
    }

    /// A file's fields in 1.0, and in this form of 0.3.
    pub(super) fn file_fields(self) -> [(&'static str, &'static str); 4] {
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
        self.set_kind(part, kind);
    }

    fn new_part(self, part: &mut Value) {
        take(part, "kind");
        if let Some(mut file) = take(part, "file") {
            self.camel_case_fields(&mut file);
            // Some clients of HTTP+JSON write a file as JSON-RPC has it.
            if self.is_proto() {
                rename(&mut file, "bytes", "fileWithBytes");
                rename(&mut file, "uri", "fileWithUri");
            }
            for (new, old) in self.file_fields() {
                if let Some(value) = take(&mut file, old) {
                    set(part, new, value);
                }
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

    fn set_kind(self, object: &mut Value, kind: &str) {
        self.camel_case_fields(object);
        if self.to_old && !self.is_proto() { set(object, "kind", kind) } else { drop(take(object, "kind")) }
    }

    /// An enum's value: `input-required` in JSON, and `TASK_STATE_INPUT_REQUIRED` in ProtoJSON.
    fn enum_name(self, prefix: &str, name: &str) -> String {
        let bare = name.strip_prefix(prefix).unwrap_or(name);
        if self.to_old && !self.is_proto() {
            bare.to_lowercase().replace('_', "-")
        } else {
            format!("{prefix}{}", bare.to_uppercase().replace('-', "_"))
        }
    }

    /// ProtoJSON may spell its fields as the .proto file does.
    fn camel_case_fields(self, object: &mut Value) {
        if self.is_proto()
            && !self.to_old
            && let Some(fields) = object.as_object_mut()
        {
            *fields = std::mem::take(fields).into_iter().map(|(name, value)| (camel(&name), value)).collect();
        }
    }
}

fn rename(object: &mut Value, from: &str, to: &str) {
    if let Some(value) = take(object, from) {
        set(object, to, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{EXACT_NUMBERS, parse};

    /// Checks both directions of a result's conversion.
    #[track_caller]
    fn assert_converts(dialect: Dialect, method: Method, new: &Value, old: &Value) {
        assert_eq!(&Convert::to(dialect).result(method, new.clone()), old);
        assert_eq!(&Convert::from(dialect).result(method, old.clone()), new);
    }

    #[track_caller]
    fn assert_part_converts(new: Value, rpc: Value, rest: Value) {
        let new = json!({"message": {"role": "ROLE_AGENT", "parts": [new]}});
        let rpc = json!({"kind": "message", "role": "agent", "parts": [rpc]});
        let rest = json!({"message": {"role": "ROLE_AGENT", "content": [rest]}});
        assert_converts(Dialect::OldRpc, Method::SendMessage, &new, &rpc);
        assert_converts(Dialect::OldRest, Method::SendMessage, &new, &rest);
    }

    #[test]
    fn a_text_part_keeps_its_metadata() {
        assert_part_converts(
            json!({"text": "hi", "metadata": {"my_key": 1}}),
            json!({"kind": "text", "text": "hi", "metadata": {"my_key": 1}}),
            json!({"text": "hi", "metadata": {"my_key": 1}}),
        );
    }

    #[test]
    fn a_file_part_has_bytes_or_a_url() {
        assert_part_converts(
            json!({"raw": "dGVzdA==", "mediaType": "text/plain", "filename": "a.txt"}),
            json!({"kind": "file", "file": {"bytes": "dGVzdA==", "mimeType": "text/plain", "name": "a.txt"}}),
            json!({"file": {"fileWithBytes": "dGVzdA==", "mimeType": "text/plain", "name": "a.txt"}}),
        );
        assert_part_converts(
            json!({"url": "https://shop.example/a"}),
            json!({"kind": "file", "file": {"uri": "https://shop.example/a"}}),
            json!({"file": {"fileWithUri": "https://shop.example/a"}}),
        );
    }

    #[test]
    fn a_data_part_keeps_its_keys_and_digits() {
        let data = json!({"snake_case": parse(EXACT_NUMBERS), "kind": "mine", "content": null});
        assert_part_converts(
            json!({"data": data}),
            json!({"kind": "data", "data": data}),
            json!({"data": {"data": data}}),
        );
    }

    #[test]
    fn data_that_is_no_object_is_wrapped_as_the_python_sdk_does() {
        for data in [json!([1, 2]), json!("a"), json!(false), json!(null)] {
            let mark = json!({"data_part_compat": true});
            assert_part_converts(
                json!({"data": data}),
                json!({"kind": "data", "data": {"value": data}, "metadata": mark}),
                json!({"data": {"data": {"value": data}}, "metadata": mark}),
            );
        }
    }

    #[test]
    fn every_state_has_its_name_in_each_form() {
        let names = [
            ["TASK_STATE_SUBMITTED", "submitted", "TASK_STATE_SUBMITTED"],
            ["TASK_STATE_WORKING", "working", "TASK_STATE_WORKING"],
            ["TASK_STATE_INPUT_REQUIRED", "input-required", "TASK_STATE_INPUT_REQUIRED"],
            ["TASK_STATE_AUTH_REQUIRED", "auth-required", "TASK_STATE_AUTH_REQUIRED"],
            ["TASK_STATE_COMPLETED", "completed", "TASK_STATE_COMPLETED"],
            ["TASK_STATE_FAILED", "failed", "TASK_STATE_FAILED"],
            ["TASK_STATE_REJECTED", "rejected", "TASK_STATE_REJECTED"],
            ["TASK_STATE_CANCELED", "canceled", "TASK_STATE_CANCELLED"],
            ["TASK_STATE_UNSPECIFIED", "unknown", "TASK_STATE_UNSPECIFIED"],
        ];
        for [new, rpc, rest] in names {
            let new = json!({"id": "t", "status": {"state": new}});
            let rpc = json!({"kind": "task", "id": "t", "status": {"state": rpc}});
            let rest = json!({"id": "t", "status": {"state": rest}});
            assert_converts(Dialect::OldRpc, Method::GetTask, &new, &rpc);
            assert_converts(Dialect::OldRest, Method::GetTask, &new, &rest);
        }
    }

    #[test]
    fn a_tasks_status_history_and_artifacts_are_all_converted() {
        let new_message = json!({"role": "ROLE_USER", "parts": [{"text": "a"}]});
        let old_message =
            json!({"kind": "message", "role": "user", "parts": [{"kind": "text", "text": "a"}]});
        let new = json!({"task": {
            "status": {"state": "TASK_STATE_WORKING", "message": new_message},
            "history": [new_message],
            "artifacts": [{"artifactId": "1", "parts": [{"text": "b"}]}],
            "unknownField": 1,
        }});
        let old = json!({
            "kind": "task",
            "status": {"state": "working", "message": old_message},
            "history": [old_message],
            "artifacts": [{"artifactId": "1", "parts": [{"kind": "text", "text": "b"}]}],
            "unknownField": 1,
        });
        assert_converts(Dialect::OldRpc, Method::SendMessage, &new, &old);
    }

    #[test]
    fn a_status_update_is_final_once_the_task_has_ended_or_waits_for_its_caller() {
        for (new, old, is_final) in [
            ("TASK_STATE_WORKING", "working", false),
            ("TASK_STATE_INPUT_REQUIRED", "input-required", true),
            ("TASK_STATE_COMPLETED", "completed", true),
        ] {
            let new = json!({"statusUpdate": {"status": {"state": new}}});
            let old = json!({"kind": "status-update", "status": {"state": old}, "final": is_final});
            assert_converts(Dialect::OldRpc, Method::SendStreamingMessage, &new, &old);
        }
    }

    #[test]
    fn an_artifact_update_is_never_final() {
        let new = json!({"artifactUpdate": {"append": true, "artifact": {"parts": [{"text": "a"}]}}});
        let old = json!({"kind": "artifact-update", "append": true, "artifact": {"parts": [{"kind": "text", "text": "a"}]}});
        assert_converts(Dialect::OldRpc, Method::SubscribeToTask, &new, &old);
    }

    #[test]
    fn blocking_is_the_opposite_of_return_immediately() {
        let down = |params| Convert::to(Dialect::OldRpc).params(Method::SendMessage, params);
        assert_eq!(down(json!({})), json!({"configuration": {"blocking": true, "acceptedOutputModes": []}}));
        assert_eq!(
            down(json!({"configuration": {"returnImmediately": true, "acceptedOutputModes": ["a/b"]}})),
            json!({"configuration": {"blocking": false, "acceptedOutputModes": ["a/b"]}})
        );

        let returns_immediately = |dialect, configuration: Value| {
            let params =
                Convert::from(dialect).params(Method::SendMessage, json!({"configuration": configuration}));
            params["configuration"]["returnImmediately"].clone()
        };
        assert_eq!(returns_immediately(Dialect::OldRpc, json!({"blocking": false})), true);
        assert_eq!(returns_immediately(Dialect::OldRpc, json!({})), false);
        assert_eq!(returns_immediately(Dialect::OldRest, json!({"blocking": true})), false);
        // ProtoJSON leaves out a field that is false.
        assert_eq!(returns_immediately(Dialect::OldRest, json!({})), true);
    }

    #[test]
    fn protojson_may_use_the_names_of_the_proto_file() {
        let old = json!({"request": {"message_id": "m", "content": [{"file": {"file_with_uri": "u", "mime_type": "a/b"}}]}});
        let new = json!({"message": {"messageId": "m", "parts": [{"url": "u", "mediaType": "a/b"}]}});
        assert_eq!(Convert::from(Dialect::OldRest).params(Method::SendMessage, old), new);
    }

    #[test]
    fn version_1_is_left_as_it_is() {
        let result = json!({"task": {"status": {"state": "TASK_STATE_CANCELED"}}});
        assert_converts(Dialect::Rpc, Method::SendMessage, &result, &result);
        assert_converts(Dialect::Rest, Method::SendMessage, &result, &result);
    }

    #[test]
    fn values_of_the_wrong_type_cause_no_panic() {
        for wrong in [json!(null), json!(1), json!("a"), json!([1]), json!({})] {
            let parts = json!([wrong, {"file": wrong}, {"data": wrong, "metadata": wrong}]);
            let task = json!({"status": wrong, "history": [wrong, {"parts": parts}], "artifacts": wrong});
            for value in
                [wrong.clone(), json!({"task": task}), json!({"message": wrong, "configuration": wrong})]
            {
                for convert in Dialect::ALL
                    .into_iter()
                    .flat_map(|dialect| [Convert::to(dialect), Convert::from(dialect)])
                {
                    convert.params(Method::SendMessage, value.clone());
                    convert.result(Method::SendMessage, value.clone());
                }
            }
        }
    }
}
