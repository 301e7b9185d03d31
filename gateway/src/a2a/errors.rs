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

/// One error, as each binding names it.
struct Kind {
    /// In JSON-RPC.
    code: i32,
    /// In 1.0's `ErrorInfo`.
    reason: &'static str,
    /// In 0.3's HTTP+JSON.
    old_type: &'static str,
    http: u16,
    grpc: &'static str,
}

const OTHER: Kind =
    Kind { code: INTERNAL, reason: "INTERNAL_ERROR", old_type: "InternalError", http: 500, grpc: "INTERNAL" };
const KINDS: [Kind; 14] = [
    Kind {
        code: NO_TASK,
        reason: "TASK_NOT_FOUND",
        old_type: "TaskNotFoundError",
        http: 404,
        grpc: "NOT_FOUND",
    },
    Kind {
        code: NOT_CANCELABLE,
        reason: "TASK_NOT_CANCELABLE",
        old_type: "TaskNotCancelableError",
        http: 400,
        grpc: PRECONDITION,
    },
    Kind {
        code: NO_PUSH,
        reason: "PUSH_NOTIFICATION_NOT_SUPPORTED",
        old_type: "PushNotificationNotSupportedError",
        http: 400,
        grpc: PRECONDITION,
    },
    Kind {
        code: UNSUPPORTED,
        reason: "UNSUPPORTED_OPERATION",
        old_type: "UnsupportedOperationError",
        http: 400,
        grpc: PRECONDITION,
    },
    Kind {
        code: CONTENT_TYPE,
        reason: "CONTENT_TYPE_NOT_SUPPORTED",
        old_type: "ContentTypeNotSupportedError",
        http: 400,
        grpc: ARGUMENT,
    },
    Kind {
        code: BAD_RESPONSE,
        reason: "INVALID_AGENT_RESPONSE",
        old_type: "InvalidAgentResponseError",
        http: 500,
        grpc: "INTERNAL",
    },
    Kind {
        code: NO_EXTENDED_CARD,
        reason: "EXTENDED_AGENT_CARD_NOT_CONFIGURED",
        old_type: "ExtendedAgentCardNotConfiguredError",
        http: 400,
        grpc: PRECONDITION,
    },
    Kind {
        code: -32008,
        reason: "EXTENSION_SUPPORT_REQUIRED",
        old_type: "ExtensionSupportRequiredError",
        http: 400,
        grpc: PRECONDITION,
    },
    Kind {
        code: VERSION,
        reason: "VERSION_NOT_SUPPORTED",
        old_type: "VersionNotSupportedError",
        http: 400,
        grpc: PRECONDITION,
    },
    Kind {
        code: INVALID_PARAMS,
        reason: "INVALID_PARAMS",
        old_type: "InvalidParamsError",
        http: 400,
        grpc: ARGUMENT,
    },
    Kind {
        code: INVALID_REQUEST,
        reason: "INVALID_REQUEST",
        old_type: "InvalidRequestError",
        http: 400,
        grpc: ARGUMENT,
    },
    Kind { code: NOT_JSON, reason: "INVALID_REQUEST", old_type: "JSONParseError", http: 400, grpc: ARGUMENT },
    Kind {
        code: NO_METHOD,
        reason: "METHOD_NOT_FOUND",
        old_type: "MethodNotFoundError",
        http: 404,
        grpc: "NOT_FOUND",
    },
    OTHER,
];

pub(super) fn invalid(cause: impl ToString) -> Fault {
    Fault::new(INVALID_PARAMS, cause)
}

/// Another caller's task gets this error too, so that nobody learns which ids exist.
pub(super) fn no_task() -> Fault {
    Fault::new(NO_TASK, "Task not found")
}

pub(super) fn reused_id() -> Fault {
    invalid("this `messageId` was used for another message")
}

/// Whether an error says that the server turned a message down, and so ran nothing.
pub(super) fn is_rejection(code: i32) -> bool {
    KINDS.iter().any(|kind| kind.code == code && kind.http < 500)
}

pub(super) fn bad_response(cause: impl std::fmt::Display) -> Fault {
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
    let Kind { reason, old_type, http, grpc, .. } =
        KINDS.into_iter().find(|kind| kind.code == fault.code).unwrap_or(OTHER);
    let mut info = json!({"@type": INFO, "reason": reason, "domain": "a2a-protocol.org"});
    if let Some(code) = fault.cause() {
        info["metadata"] = json!({"keryxCode": code, "retry": code.retry().to_string()});
    }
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
        Dialect::OldRest => (status, json!({"type": old_type, "code": fault.code, "message": fault.message})),
    }
}

/// The error in a server's answer, in any dialect.
pub(super) fn read(status: StatusCode, body: &Value) -> Option<Fault> {
    let error =
        body.get("error").filter(|error| !error.is_null()).or((!status.is_success()).then_some(body))?;
    let Some(message) = error["message"].as_str() else {
        return Some(bad_response(format_args!("its status was {status}")));
    };
    let has_reason = |reason: &str| {
        error["details"].as_array().is_some_and(|all| all.iter().any(|one| one["reason"] == reason))
    };
    let named = KINDS
        .iter()
        .find(|kind| has_reason(kind.reason) || error["type"] == kind.old_type)
        .map(|kind| kind.code);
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
