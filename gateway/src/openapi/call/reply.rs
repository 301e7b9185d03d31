//! From a response to a skill's reply or its error.

use data_encoding::BASE64;
use reqwest::{Response, StatusCode, header};
use serde_json::{Value, json};

use super::{Call, Failure, style};
use crate::{
    http::header_text,
    openapi::catalog::{BodyKind, Operation},
};

/// Enough for a list of the fields that were refused, and not a whole error page.
const LONGEST_ERROR: usize = 2_000;
/// Services give these whether or not their documents say so.
const COMMON: [u16; 5] = [400, 403, 404, 409, 422];
/// These say nothing of the request itself, so they are outcomes only where the document lists them.
const FAULTS: [u16; 4] = [401, 407, 408, 429];
const OTHER: &str = "client_error";

/// The names of an operation's declared errors.
pub(super) fn errors(operation: &Operation) -> impl Iterator<Item = String> {
    let listed = operation.statuses.iter().copied().filter(|status| *status >= 400);
    COMMON.into_iter().chain(listed).map(error_name).chain([OTHER.into()])
}

/// Callers match on these, so they do not follow a library's wording.
fn error_name(status: u16) -> String {
    let name = match status {
        400 => "bad_request",
        401 => "unauthorized",
        402 => "payment_required",
        403 => "forbidden",
        404 => "not_found",
        405 => "method_not_allowed",
        406 => "not_acceptable",
        408 => "request_timeout",
        409 => "conflict",
        410 => "gone",
        412 => "precondition_failed",
        413 => "content_too_large",
        415 => "unsupported_media_type",
        422 => "unprocessable_content",
        423 => "locked",
        429 => "too_many_requests",
        _ => return format!("http_{status}"),
    };
    name.into()
}

impl Call {
    pub(super) async fn read_reply(&self, response: Response) -> Result<Value, Failure> {
        let status = response.status();
        let is_listed = self.operation.statuses.contains(&status.as_u16());
        let location = header_text(response.headers(), header::LOCATION).map(String::from);
        let mut reply = match status {
            _ if status.is_success() => self.content(response).await.map_err(|cause| {
                format!("its service answered {status}, but the answer cannot be passed on: {cause}")
            })?,
            // Any other may lead to a page for logging in, which is no success.
            StatusCode::SEE_OTHER if self.operation.method != "GET" => redirect(status, location),
            StatusCode::NOT_MODIFIED => redirect(status, None),
            _ if status.is_redirection() && is_listed => redirect(status, location),
            _ => return Err(self.failure(response, is_listed).await),
        };
        self.service.secrets.hide_in_reply(&mut reply);
        Ok(reply)
    }

    async fn content(&self, response: Response) -> Result<Value, String> {
        let limits = &self.service.limits;
        let media_type = header_text(response.headers(), header::CONTENT_TYPE).map(String::from);
        let encoding = header_text(response.headers(), header::CONTENT_ENCODING).map(keryx_text::cut);
        let bytes =
            keryx_io::http::read(response, limits.body_bytes).await.map_err(|error| match error.code() {
                keryx_node::Code::TooLarge => format!("{} (limits.body_bytes)", error.message()),
                _ => error.message().into(),
            })?;
        if bytes.is_empty() {
            return Ok(Value::Null);
        }
        if let Some(encoding) = encoding.filter(|encoding| encoding != "identity") {
            return Err(format!("it is compressed with {encoding:?}, which the node does not read"));
        }
        let json = || {
            let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            limits.parse_json("its JSON", text).map_err(|error| error.message().to_owned())
        };
        match (media_type.as_deref().map(BodyKind::of), keryx_text::to_text(&bytes)) {
            (Some(BodyKind::Json), _) => json(),
            (None, Ok(text)) => Ok(json().unwrap_or_else(|_| text.into())),
            (Some(BodyKind::Text | BodyKind::Form), Ok(text)) => Ok(text.into()),
            _ => Ok(json!({
                "base64": BASE64.encode(&self.service.secrets.hide_in_bytes(&bytes)),
                "content_type": media_type.as_deref().unwrap_or("application/octet-stream"),
            })),
        }
    }

    async fn failure(&self, response: Response, is_listed: bool) -> Failure {
        let status = response.status();
        let code = status.as_u16();
        let name = match code {
            _ if !status.is_client_error() => None,
            _ if is_listed || COMMON.contains(&code) => Some(error_name(code)),
            _ if FAULTS.contains(&code) => None,
            _ => Some(OTHER.into()),
        };
        let mut message = format!("its service answered {status}");
        if status.is_redirection() {
            message += ", a redirect that the node does not follow";
        }
        if let Some(wait) = header_text(response.headers(), header::RETRY_AFTER) {
            message += &format!(" (retry after {})", keryx_text::cut(wait));
        }
        let content = self.content(response).await.ok();
        if let Some(mut content) =
            content.filter(|content| !content.is_null() && content.get("base64").is_none())
        {
            self.service.secrets.hide_in_error(&mut content);
            let text = style::text(&content);
            let shown = &text[..text.floor_char_boundary(LONGEST_ERROR)];
            message += &format!(": {}{}", shown.trim(), if shown.len() < text.len() { "…" } else { "" });
        }
        Failure { name, message }
    }
}

fn redirect(status: StatusCode, location: Option<String>) -> Value {
    json!({"status": status.as_u16(), "location": location})
}
