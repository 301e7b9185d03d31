//! What rmcp's errors come to.

use keryx_node::Code;
use rmcp::{
    service::ClientInitializeError,
    transport::{DynamicTransportError, streamable_http_client::StreamableHttpError},
};

use super::Fault;

pub(super) fn bad_response() -> Fault {
    Code::SkillFailed.because("the MCP server's answer is not what MCP says it must be").into()
}

/// Why a greeting failed.
pub(super) fn of_greeting(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => of_greeting(fallback),
        ClientInitializeError::TransportError { error, .. } => match over_http(error) {
            Some(StreamableHttpError::Client(error)) => root(error),
            Some(StreamableHttpError::AuthRequired(_)) => {
                "it wants credentials; give them with --header".into()
            }
            Some(StreamableHttpError::UnexpectedServerResponse(said)) if said.starts_with("HTTP 3") => {
                "it redirects; give the URL that it leads to, such as one without the last slash".into()
            }
            Some(StreamableHttpError::UnexpectedServerResponse(said)) => said.chars().take(200).collect(),
            _ => root(&*error.error),
        },
        ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::Cancelled => {
            "it closed the connection before it answered; check that the command or the URL starts an MCP server".into()
        }
        ClientInitializeError::JsonRpcError(error) => format!("it refused the greeting: {}", error.message),
        ClientInitializeError::NoCompatibleProtocolVersion { server_supported, .. } => {
            let revisions: Vec<_> = server_supported.iter().map(ToString::to_string).collect();
            format!("it speaks only the revisions {} of MCP; upgrade it or this node", revisions.join(", "))
        }
        ClientInitializeError::ResponseDecode { path, .. } if !path.is_empty() => {
            format!("its greeting has a missing or wrong value at `{path}`")
        }
        ClientInitializeError::ResponseTooLarge { max_line_length } => {
            format!("its greeting is over {max_line_length} bytes")
        }
        _ => "its answer to the greeting is not MCP's; check that the command or the URL starts an MCP server".into(),
    }
}

/// Whether the server is known not to have run the request. One that has restarted turns away its old
/// sessions, and not always with the 404 that would tell rmcp so.
pub(super) fn was_turned_away(error: &DynamicTransportError) -> bool {
    match over_http(error) {
        Some(StreamableHttpError::Client(error)) => error.is_connect(),
        Some(StreamableHttpError::UnexpectedServerResponse(said)) => said.starts_with("HTTP 4"),
        Some(StreamableHttpError::SessionExpired | StreamableHttpError::ReinitializationFailed(_)) => true,
        _ => false,
    }
}

fn over_http(error: &DynamicTransportError) -> Option<&StreamableHttpError<reqwest::Error>> {
    error.error.downcast_ref()
}

fn root(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |cause| cause.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
