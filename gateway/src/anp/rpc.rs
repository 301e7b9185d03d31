//! JSON-RPC with ANP's error codes.

use keryx_node::{Code, Error, Result};
use serde_json::{Value, json};

use crate::tunnel::{Fault, INTERNAL, INVALID_PARAMS, NO_METHOD};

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
pub(super) const UNAVAILABLE: Kind = (1012, "anp.temporarily_unavailable");
pub(super) const TARGET_BINDING: Kind = (1014, "anp.invalid_target_binding");
pub(super) const SUPERSEDED: Kind = (1019, "anp.did_superseded");
const UNREACHABLE: Kind = (2000, "direct.recipient_unreachable");
pub(super) const POLICY: Kind = (2001, "direct.policy_violation");
pub(super) const PAYLOAD: Kind = (2002, "direct.invalid_payload_shape");
pub(super) const ORIGIN_PROOF: Kind = (2005, "direct.invalid_origin_proof");
pub(super) const ORIGIN_DID: Kind = (2006, "direct.origin_did_mismatch");
const NO_BUNDLE: Kind = (4000, "anp.direct.e2ee.bundle_not_found");
pub(super) const BUNDLE_EXPIRED: Kind = (4002, "anp.direct.e2ee.bundle_expired");
pub(super) const NO_ONE_TIME_KEY: Kind = (4003, "anp.direct.e2ee.opk_unavailable");
pub(super) const NO_AGREEMENT_KEY: Kind = (4004, "anp.direct.e2ee.missing_key_agreement");
pub(super) const NO_SESSION: Kind = (4005, "anp.direct.e2ee.session_not_found");
const SESSION_CONFLICT: Kind = (4006, "anp.direct.e2ee.session_conflict");
pub(super) const BAD_INIT: Kind = (4007, "anp.direct.e2ee.bad_init_message");
pub(super) const REPLAY: Kind = (4008, "anp.direct.e2ee.replay_detected");
pub(super) const UNDECRYPTABLE: Kind = (4009, "anp.direct.e2ee.decrypt_failed");
pub(super) const TOO_FAR_AHEAD: Kind = (4010, "anp.direct.e2ee.max_skip_exceeded");
const RESET: Kind = (4011, "anp.direct.e2ee.reset_required");
pub(super) const BINDING: Kind = (4012, "anp.direct.e2ee.invalid_security_binding");

/// Each request has its own exchange, so one id serves all.
const ID: &str = "1";

pub(super) fn fault(kind: Kind, cause: impl ToString) -> Fault {
    let data = json!({"anp_code": kind.1, "retryable": false});
    Fault { data: Some(data), ..Fault::new(kind.0, cause) }
}

/// One after which the same request may succeed.
pub(super) fn passing(kind: Kind, cause: impl ToString) -> Fault {
    let data = json!({"anp_code": kind.1, "retryable": true});
    Fault { data: Some(data), ..Fault::new(kind.0, cause) }
}

/// The request has had an effect, and must be repeated to finish.
pub(super) fn unfinished(cause: &str) -> Fault {
    Fault { data: Some(json!({"retryable": true})), ..Fault::new(INTERNAL, cause) }
}

pub(super) fn is_passing(fault: &Fault) -> bool {
    // After a change of key, the DID's document will soon name the successor.
    is_any(fault, &[RATE_LIMITED, UNAVAILABLE, SUPERSEDED, UNREACHABLE])
        || fault.data.as_ref().is_some_and(|data| data["retryable"] == true)
}

/// Whether the recipient could not read a message, and might in another session.
pub(super) fn asks_for_new_session(fault: &Fault) -> bool {
    is_any(
        fault,
        &[
            NO_BUNDLE,
            BUNDLE_EXPIRED,
            NO_ONE_TIME_KEY,
            NO_SESSION,
            SESSION_CONFLICT,
            BAD_INIT,
            UNDECRYPTABLE,
            TOO_FAR_AHEAD,
            RESET,
        ],
    )
}

fn is_any(fault: &Fault, kinds: &[Kind]) -> bool {
    kinds.iter().any(|(code, _)| *code == fault.code)
}

/// A message service's error, as a [`Carrier`](keryx_node::Carrier) gives it.
pub(super) fn delivery_error(fault: Fault) -> Error {
    let code = match fault.code {
        INTERNAL => Code::OutcomeUnknown,
        _ if is_passing(&fault) => Code::Unreachable,
        _ => Code::Refused,
    };
    let said = &fault.message[..fault.message.floor_char_boundary(512)];
    code.because(format_args!("the recipient's server answered with error {}: {said}", fault.code))
}

pub(super) fn request(method: &str, params: &Value) -> String {
    json!({"jsonrpc": "2.0", "id": ID, "method": method, "params": params}).to_string()
}

/// Reads the response to a [`request`].
pub(super) fn outcome(mut response: Value) -> Result<Result<Value, Fault>> {
    let junk = || Code::SkillFailed.because("the ANP agent's answer is not one of JSON-RPC");
    // A server that could not read the request fails it with no id.
    if response["id"] != ID && (response["error"].is_null() || !response["id"].is_null()) {
        return Err(Code::SkillFailed.because("the ANP agent's answer does not have the request's id"));
    }
    match response.get("error").filter(|error| !error.is_null()) {
        Some(error) => crate::json::read(error).map(Err).map_err(|_| junk()),
        None => response.get_mut("result").map(|result| Ok(result.take())).ok_or_else(junk),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_never_takes_an_unfinished_delivery_for_none() {
        assert_eq!(delivery_error(unfinished("the disk is full")).code(), Code::OutcomeUnknown);
        assert_eq!(delivery_error(passing(UNAVAILABLE, "busy")).code(), Code::Unreachable);
    }
}
