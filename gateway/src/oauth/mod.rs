//! OAuth for an MCP server: the operator logs in once, and the node renews the tokens.

mod discovery;
mod login;
mod tokens;

use std::time::Duration;

use keryx_identity::Timestamp;
use keryx_io::proxy::Proxy;
use keryx_node::{Code, Limits, Result};
pub use login::{LoginOptions, log_in};
use reqwest::{Method, RequestBuilder, StatusCode, Url, header};
use serde_json::Value;
pub(crate) use tokens::Tokens;

use crate::{
    api::{LoginClient, LoginTokens},
    http::RESERVED,
};

const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: usize = 1 << 20;

impl LoginClient {
    /// The error is `refused` if asking again is of no use.
    async fn grant(
        &self,
        proxy: &Proxy,
        endpoint: &Url,
        resource: &str,
        fields: &[(&str, &str)],
    ) -> Result<LoginTokens> {
        let mut fields = fields.to_vec();
        fields.push(("resource", resource));
        let in_header = if self.posts_secret { None } else { self.secret.as_ref() };
        if in_header.is_none() {
            fields.push(("client_id", &self.id));
            fields.extend(self.secret.as_deref().map(|secret| ("client_secret", secret)));
        }
        let fill = |mut request: RequestBuilder| {
            if let Some(secret) = in_header {
                request = request.basic_auth(escape(&self.id), Some(escape(secret)));
            }
            let pairs: Vec<_> =
                fields.iter().map(|(name, value)| format!("{name}={}", escape(value))).collect();
            request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded").body(pairs.join("&"))
        };
        let (status, answer) = fetch(proxy, Method::POST, endpoint, fill).await?;
        let Some(access_token) = answer["access_token"].as_str() else {
            let is_passing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
            let code = if is_passing { Code::Unreachable } else { Code::Refused };
            return Err(code
                .because(format_args!("the authorization server gave no token: {}", why(status, &answer))));
        };
        // Some servers write the number as a string.
        let lifetime = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let used_for = lifetime.map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into())).mul_f64(0.9));
        Ok(LoginTokens {
            access_token: access_token.into(),
            refresh_token: answer["refresh_token"].as_str().map(Into::into),
            renew_at: used_for.map(|time| Timestamp::now() + time),
        })
    }
}

fn escape(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}

/// Only OAuth's code, as a server's own words could quote a secret.
fn why(status: StatusCode, answer: &Value) -> String {
    let is_code = |code: &&str| code.len() <= 64 && code.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    answer["error"].as_str().filter(is_code).map_or_else(|| format!("HTTP status {status}"), Into::into)
}

async fn send(
    proxy: &Proxy,
    method: Method,
    url: &Url,
    fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<reqwest::Response> {
    let client = proxy.client(url)?.timeout(PATIENCE).build();
    let request = client.map_err(|error| Code::Internal.because(error))?.request(method, url.clone());
    let sent = fill(request).send().await;
    sent.map_err(|error| keryx_io::http::failure(error).about(url.origin().ascii_serialization()))
}

/// The answer is null if it is not JSON.
async fn fetch(
    proxy: &Proxy,
    method: Method,
    url: &Url,
    fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<(StatusCode, Value)> {
    let response =
        send(proxy, method, url, |request| fill(request.header(header::ACCEPT, "application/json"))).await?;
    let status = response.status();
    let body = keryx_io::http::read(response, LARGEST_ANSWER).await?;
    Ok((status, Limits::default().parse_json("it", &body).unwrap_or_default()))
}
