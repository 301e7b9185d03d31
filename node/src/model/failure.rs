//! What a model's failure means: for the operator, who may see the provider's words, and for the caller.

use keryx_messaging::{Code, Error};
use reqwest::StatusCode;
use serde_json::Value;

const LONGEST_COMPLAINT: usize = 400;

/// The start of what a response says is wrong. `parsed` is its JSON. Some servers repeat the `key`.
pub(super) fn complaint(body: &[u8], parsed: &Value, key: Option<&str>) -> String {
    // OpenRouter has the provider's own cause in `raw`, and Gemini puts its error in a list.
    let places = [
        "/error/metadata/raw",
        "/choices/0/error/metadata/raw",
        "/choices/0/error/message",
        "/error/message",
        "/0/error/message",
        "/error",
        "/message",
    ];
    let said = places.iter().find_map(|place| parsed.pointer(place)?.as_str());
    let said = said.map_or_else(|| String::from_utf8_lossy(body), Into::into);
    let said = key.map_or_else(|| said.to_string(), |key| said.replace(key, "[key]"));
    said.chars().take(LONGEST_COMPLAINT).collect()
}

pub(super) fn of_status(status: StatusCode, complaint: &str) -> Error {
    let (code, advice) = match status.as_u16() {
        200..300 => (Code::Overloaded, ", but not with a completion"),
        429 => (Code::RateLimited, ""),
        408 | 409 | 500.. => (Code::Overloaded, ""),
        401 | 403 => (Code::Internal, "; check the key (KERYX_MODEL_KEY)"),
        404 => (Code::Internal, "; check the URL and the model's name"),
        413 => (Code::TooLarge, ""),
        _ => (Code::Internal, ""),
    };
    code.because(format_args!("it answered {status}{advice}: {complaint}"))
}

/// A provider's words can name the operator's account, so a caller gets only these.
pub(super) fn for_caller(code: Code) -> Error {
    let cause = match code {
        Code::Refused => return Code::NotUnderstood.because("the agent's model refused the request"),
        Code::Timeout => "the agent's model did not answer in time (its limits.model_timeout_secs)",
        Code::RateLimited => "the agent's model is over its rate limit",
        Code::TooLarge => "the request, with the skills and their results, is too long for the agent's model",
        Code::Overloaded => {
            "the agent's model is not available now; its operator can see why in `keryx status`"
        }
        _ => "the agent's model failed; its operator can see why in `keryx status`",
    };
    code.because(cause)
}
