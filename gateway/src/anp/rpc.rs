//! JSON-RPC with ANP's error codes.

use keryx_node::{Code, Error};
use serde_json::{Value, json};

use crate::tunnel::{Fault, INVALID_PARAMS, NO_METHOD};

/// An error's number, and its `anp_code`.
pub(super) type Kind = (i32, &'static str);

pub(super) const REQUEST_ID: Kind = (1000, "anp.invalid_request_id");
pub(super) const PROFILE: Kind = (1001, "anp.unsupported_profile");
pub(super) const SECURITY_PROFILE: Kind = (1002, "anp.unsupported_security_profile");
pub(super) const SHAPE: Kind = (1003, "anp.invalid_params_shape");
pub(super) const BATCH: Kind = (1004, "anp.batch_not_supported");
const FORBIDDEN: Kind = (1006, "anp.forbidden");
pub(super) const NO_TARGET: Kind = (1007, "anp.target_not_found");
pub(super) const CONFLICT: Kind = (1008, "anp.idempotency_conflict");
pub(super) const CONTENT_TYPE: Kind = (1009, "anp.unsupported_content_type");
const RATE_LIMITED: Kind = (1011, "anp.rate_limited");
const UNAVAILABLE: Kind = (1012, "anp.temporarily_unavailable");
pub(super) const TARGET_BINDING: Kind = (1014, "anp.invalid_target_binding");
pub(super) const SUPERSEDED: Kind = (1019, "anp.did_superseded");
pub(super) const POLICY: Kind = (2001, "direct.policy_violation");
pub(super) const PAYLOAD: Kind = (2002, "direct.invalid_payload_shape");
pub(super) const ORIGIN_PROOF: Kind = (2005, "direct.invalid_origin_proof");
pub(super) const ORIGIN_DID: Kind = (2006, "direct.origin_did_mismatch");

pub(super) fn fault(kind: Kind, cause: impl ToString) -> Fault {
    let data = json!({"anp_code": kind.1, "retryable": false});
    Fault { data: Some(data), ..Fault::new(kind.0, cause) }
}

/// The node's own code goes along, for a caller that is a node too.
pub(super) fn failure(error: Error) -> Fault {
    let (code, anp_code) = match error.code() {
        Code::SchemaViolation | Code::InvalidInput | Code::TooLarge => {
            return Fault { code: INVALID_PARAMS, ..error.into() };
        }
        Code::Refused | Code::Revoked => FORBIDDEN,
        Code::RateLimited | Code::BudgetExhausted => RATE_LIMITED,
        _ if error.retry() => UNAVAILABLE,
        _ => return error.into(),
    };
    let data = json!({"anp_code": anp_code, "retryable": error.retry(), "keryx": {"code": error.code()}});
    Fault { code, data: Some(data), ..error.into() }
}

/// Another server's error, as one of ours.
pub(super) fn error(fault: Fault) -> Error {
    let code = match fault.code {
        _ if fault.cause().is_some() => return fault.into_error(),
        INVALID_PARAMS => Code::SchemaViolation,
        NO_METHOD => Code::NotUnderstood,
        1005 | 1006 => Code::Refused,
        1011 => Code::RateLimited,
        _ => Code::SkillFailed,
    };
    code.because(fault.message)
}

pub(super) fn response(id: &Value, outcome: Result<Value, Fault>) -> Value {
    match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(fault) => json!({"jsonrpc": "2.0", "id": id, "error": fault}),
    }
}
