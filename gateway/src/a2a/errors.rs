//! A2A's errors, as each binding writes them.

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::Dialect;
use crate::tunnel::{Fault, INTERNAL, INVALID_PARAMS, INVALID_REQUEST, NO_METHOD, NOT_JSON};

pub(super) const NO_TASK: i32 = -32001;
pub(super) const NOT_CANCELABLE: i32 = -32002;
pub(super) const NO_PUSH: i32 = -32003;
pub(super) const UNSUPPORTED: i32 = -32004;
pub(super) const CONTENT_TYPE: i32 = -32005;
pub(super) const BAD_RESPONSE: i32 = -32006;
pub(super) const NO_EXTENDED_CARD: i32 = -32007;
pub(super) const VERSION: i32 = -32009;

const WITHHELD: &str = "keryxWithheld";
const INFO: &str = "type.googleapis.com/google.rpc.ErrorInfo";
const PRECONDITION: &str = "FAILED_PRECONDITION";
const ARGUMENT: &str = "INVALID_ARGUMENT";

/// A code in JSON-RPC, its reason in 1.0, its type in 0.3, and its HTTP and gRPC statuses.
type Kind = (i32, &'static str, &'static str, u16, &'static str);

const OTHER: Kind = (INTERNAL, "INTERNAL_ERROR", "InternalError", 500, "INTERNAL");
const KINDS: [Kind; 14] = [
    (NO_TASK, "TASK_NOT_FOUND", "TaskNotFoundError", 404, "NOT_FOUND"),
    (NOT_CANCELABLE, "TASK_NOT_CANCELABLE", "TaskNotCancelableError", 400, PRECONDITION),
    (NO_PUSH, "PUSH_NOTIFICATION_NOT_SUPPORTED", "PushNotificationNotSupportedError", 400, PRECONDITION),
    (UNSUPPORTED, "UNSUPPORTED_OPERATION", "UnsupportedOperationError", 400, PRECONDITION),
    (CONTENT_TYPE, "CONTENT_TYPE_NOT_SUPPORTED", "ContentTypeNotSupportedError", 400, ARGUMENT),
    (BAD_RESPONSE, "INVALID_AGENT_RESPONSE", "InvalidAgentResponseError", 500, "INTERNAL"),
    (
        NO_EXTENDED_CARD,
        "EXTENDED_AGENT_CARD_NOT_CONFIGURED",
        "ExtendedAgentCardNotConfiguredError",
        400,
        PRECONDITION,
    ),
    (-32008, "EXTENSION_SUPPORT_REQUIRED", "ExtensionSupportRequiredError", 400, PRECONDITION),
    (VERSION, "VERSION_NOT_SUPPORTED", "VersionNotSupportedError", 400, PRECONDITION),
    (INVALID_PARAMS, "INVALID_PARAMS", "InvalidParamsError", 400, ARGUMENT),
    (INVALID_REQUEST, "INVALID_REQUEST", "InvalidRequestError", 400, ARGUMENT),
    (NOT_JSON, "INVALID_REQUEST", "JSONParseError", 400, ARGUMENT),
    (NO_METHOD, "METHOD_NOT_FOUND", "MethodNotFoundError", 404, "NOT_FOUND"),
    OTHER,
];

pub(super) fn invalid(cause: impl ToString) -> Fault {
    Fault::new(INVALID_PARAMS, cause)
}

/// Also for another caller's task, which must not be told from none.
pub(super) fn no_task() -> Fault {
    Fault::new(NO_TASK, "Task not found")
}

pub(super) fn reused_id() -> Fault {
    invalid("this `messageId` was used for another message")
}

/// Whether an error says that the server turned a message down, and so ran nothing.
pub(super) fn is_rejection(code: i32) -> bool {
    KINDS.iter().any(|(known, _, _, status, _)| *known == code && *status < 500)
}

pub(super) fn junk(cause: impl std::fmt::Display) -> Fault {
    Fault::new(BAD_RESPONSE, format_args!("the A2A server's answer cannot be used: {cause}"))
}

/// For a result that cannot be passed on. Its task is named, so that the caller can get it later.
pub(super) fn withheld(mut fault: Fault, result: &Value) -> Fault {
    let task = &result["task"];
    if let Some(id) = task["id"].as_str() {
        fault.message = format!("{}; then get the task {id}", fault.message);
        let status = json!({"state": task["status"]["state"]});
        fault.data =
            Some(json!({WITHHELD: {"task": {"id": id, "contextId": task["contextId"], "status": status}}}));
    }
    fault
}

/// What [`withheld`] has kept of the result.
pub(super) fn withheld_result(fault: &Fault) -> Option<&Value> {
    fault.data.as_ref()?.get(WITHHELD)
}

/// The status, and the body or JSON-RPC's `error` field.
pub(super) fn write(dialect: Dialect, fault: Fault) -> (StatusCode, Value) {
    let (_, reason, name, http, grpc) = KINDS.into_iter().find(|kind| kind.0 == fault.code).unwrap_or(OTHER);
    let mut info = json!({"@type": INFO, "reason": reason, "domain": "a2a-protocol.org"});
    fault
        .cause()
        .inspect(|code| info["metadata"] = json!({"keryxCode": code, "retry": code.retry().to_string()}));
    let status = StatusCode::from_u16(http).unwrap_or_default();
    let is_theirs = fault.data.is_some() && fault.cause().is_none();
    let details = fault.data.clone().filter(Value::is_array).unwrap_or_else(|| json!([info]));
    match dialect {
        Dialect::Rpc if !is_theirs => (StatusCode::OK, json!(Fault { data: Some(details), ..fault })),
        Dialect::Rpc | Dialect::OldRpc => (StatusCode::OK, json!(fault)),
        Dialect::Rest => (
            status,
            json!({"error": {"code": http, "status": grpc, "message": fault.message, "details": details}}),
        ),
        Dialect::OldRest => (status, json!({"type": name, "code": fault.code, "message": fault.message})),
    }
}

/// The error in a server's answer, in any dialect.
pub(super) fn read(status: StatusCode, body: &Value) -> Option<Fault> {
    let error =
        body.get("error").filter(|error| !error.is_null()).or((!status.is_success()).then_some(body))?;
    let Some(message) = error["message"].as_str() else {
        return Some(junk(format_args!("its status was {status}")));
    };
    let has_reason = |reason: &str| {
        error["details"].as_array().is_some_and(|all| all.iter().any(|one| one["reason"] == reason))
    };
    let named = KINDS.iter().find(|kind| has_reason(kind.1) || error["type"] == kind.2).map(|kind| kind.0);
    let numbered = error["code"].as_i64().and_then(|code| i32::try_from(code).ok());
    let by_status = match status.as_u16() {
        404 => NO_TASK,
        400 | 422 => INVALID_PARAMS,
        _ => INTERNAL,
    };
    let code =
        numbered.filter(|code| *code < 0 || body["jsonrpc"].is_string()).or(named).unwrap_or(by_status);
    Some(Fault { code, message: message.into(), data: error.get("data").or(error.get("details")).cloned() })
}

#[cfg(test)]
mod tests {
    use keryx_node::Code;

    use super::*;

    #[test]
    fn a_missing_task_has_each_bindings_form() {
        let message = "Task not found";
        let details = json!([{
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": "TASK_NOT_FOUND",
            "domain": "a2a-protocol.org",
        }]);
        let rpc = json!({"code": -32001, "message": message, "data": details});
        let rest =
            json!({"error": {"code": 404, "status": "NOT_FOUND", "message": message, "details": details}});
        let old_rpc = json!({"code": -32001, "message": message});
        let old_rest = json!({"type": "TaskNotFoundError", "code": -32001, "message": message});
        assert_eq!(write(Dialect::Rpc, no_task()), (StatusCode::OK, rpc));
        assert_eq!(write(Dialect::Rest, no_task()), (StatusCode::NOT_FOUND, rest));
        assert_eq!(write(Dialect::OldRpc, no_task()), (StatusCode::OK, old_rpc));
        assert_eq!(write(Dialect::OldRest, no_task()), (StatusCode::NOT_FOUND, old_rest));
    }

    #[test]
    fn every_code_survives_every_dialect() {
        for code in (-32009..=-32001).chain(-32603..=-32600) {
            for dialect in Dialect::ALL {
                let (status, mut body) = write(dialect, Fault::new(code, "why"));
                if dialect.is_rpc() {
                    body = json!({"jsonrpc": "2.0", "id": 1, "error": body});
                }
                let fault = read(status, &body).unwrap();
                assert_eq!((fault.code, fault.message.as_str()), (code, "why"), "{dialect:?}");
            }
        }
    }

    #[test]
    fn the_nodes_own_code_goes_in_the_metadata() {
        let (_, error) = write(Dialect::Rpc, Code::Overloaded.because("busy").into());
        assert_eq!(error["code"], -32603);
        assert_eq!(error["data"][0]["metadata"], json!({"keryxCode": "overloaded", "retry": "true"}));
    }

    #[test]
    fn a_servers_own_code_and_data_are_passed_on() {
        let error = json!({"code": 7, "message": "no stock", "data": {"sku": 1}});
        let fault = read(StatusCode::OK, &json!({"jsonrpc": "2.0", "error": error})).unwrap();
        assert_eq!(write(Dialect::Rpc, fault).1, error);
    }

    #[test]
    fn an_error_without_a_code_goes_by_its_status() {
        let code =
            |status, body: Value| read(StatusCode::from_u16(status).unwrap(), &body).map(|fault| fault.code);
        assert_eq!(code(404, json!({"message": "a"})), Some(-32001));
        assert_eq!(code(422, json!({"message": "a"})), Some(-32602));
        assert_eq!(code(503, json!({"message": "a"})), Some(-32603));
        assert_eq!(code(502, json!("Bad Gateway")), Some(-32006));
        assert_eq!(code(200, json!({"result": {}, "error": null})), None);
    }

    #[test]
    fn only_a_client_error_shows_that_nothing_ran() {
        assert!([-32001, -32005, -32602, -32700].into_iter().all(is_rejection));
        assert!(![-32006, -32603, 7].into_iter().any(is_rejection));
    }
}
