//! Making a caller's parameters safe to hand to a server.

use serde_json::{Value, json};

use crate::{
    backend::CallerInfo,
    http::TRACEPARENT,
    mcp::rpc::{self, CAPABILITIES, LOG_LEVEL},
};

/// The fields by which the node decides.
const CHECKED: [&str; 11] = [
    "_meta",
    "arguments",
    "inputResponses",
    "name",
    "notifications",
    "ref",
    "roots",
    "task",
    "taskId",
    "type",
    "uri",
];

/// Go's JSON ignores case, and pydantic may take `task_id` for `taskId`. Such a field could stand in for one that was checked.
pub(super) fn drop_lookalikes(object: &mut Value) {
    let fold = |name: &str| name.to_lowercase().to_uppercase().replace(['_', '-'], "");
    let Value::Object(fields) = object else { return };
    let folded = CHECKED.map(fold);
    fields.retain(|name, _| CHECKED.contains(&name.as_str()) || !folded.contains(&fold(name)));
    if let Some(reference) = fields.get_mut("ref") {
        drop_lookalikes(reference);
    }
}

/// Takes out what describes the caller's own connection, and puts in who it is.
pub(super) fn sign(params: &mut Value, caller: CallerInfo) {
    let is_ours = |key: &str| {
        let key = key.to_lowercase();
        let of_connection = ["protocolversion", "clientinfo", "subscriptionid"];
        key.starts_with("keryx/")
            || key.strip_prefix("io.modelcontextprotocol/").is_some_and(|name| of_connection.contains(&name))
    };
    let meta = rpc::meta(params);
    if let Value::Object(fields) = meta {
        fields.retain(|key, value| match key.as_str() {
            CAPABILITIES => value.is_object(),
            LOG_LEVEL => value.is_string(),
            key => !is_ours(key),
        });
    }
    meta["keryx/caller"] = json!(caller.did);
    if let Some(trace) = caller.trace {
        meta[TRACEPARENT] = json!(trace);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_field_passes_unless_a_server_could_take_it_for_a_checked_one() {
        let mut params = json!({
            "name": "add", "Name": "delete", "argumentſ": {}, "task_id": "x", "meta": {}, "colour": "red",
            "ref": {"uri": "a:b", "URI": "a:c"}, "arguments": {"Name": 1},
        });
        drop_lookalikes(&mut params);
        assert_eq!(
            params,
            json!({"name": "add", "colour": "red", "ref": {"uri": "a:b"}, "arguments": {"Name": 1}})
        );
    }
}
