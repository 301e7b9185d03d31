//! Finding the authorization server of an MCP server (RFC 9728 and RFC 8414).

use keryx_io::proxy::Proxy;
use keryx_node::{Code, Result};
use reqwest::{Method, Url, header};
use serde_json::{Value, json};

use super::{fetch, send};
use crate::json::items;

pub(super) struct Authority {
    /// What binds a token to the MCP server: its own name for itself, or else its URL.
    pub(super) resource: String,
    /// Those that the MCP server asks for.
    pub(super) scopes: Vec<String>,
    pub(super) metadata: Value,
    server: Url,
}

impl Authority {
    pub(super) async fn of(proxy: &Proxy, server: &Url) -> Result<Self> {
        let challenge = challenge(proxy, server).await?;
        let path = server.path().trim_end_matches('/');
        let well_known = [path, ""].map(|path| format!("/.well-known/oauth-protected-resource{path}"));
        let places =
            parameter(&challenge, "resource_metadata").map(String::from).into_iter().chain(well_known);
        let described = first_document(proxy, server, server, places).await?.unwrap_or_default();
        let resource = described["resource"].as_str();
        if resource.is_some_and(|resource| !covers(resource, server)) {
            // Its token would be one for another server, which this one could then use.
            return Err(unusable(format_args!(
                "it claims to be {}, which is not its URL",
                described["resource"]
            )));
        }
        let scopes = match parameter(&challenge, "scope") {
            Some(scopes) => scopes.split_whitespace().map(Into::into).collect(),
            None => items(&described["scopes_supported"])
                .iter()
                .filter_map(Value::as_str)
                .map(Into::into)
                .collect(),
        };
        let metadata = match described["authorization_servers"][0].as_str() {
            Some(issuer) => {
                let metadata = metadata(proxy, server, issuer).await?;
                metadata.ok_or_else(|| {
                    unusable(format_args!("its authorization server {issuer:?} does not describe itself"))
                })?
            }
            // In revision 2025-03-26, it is its own.
            None => {
                let origin = server.origin().ascii_serialization();
                let metadata = metadata(proxy, server, &origin).await?;
                metadata.ok_or_else(|| {
                    unusable("it names no authorization server; give its credentials with --header")
                })?
            }
        };
        let methods = &metadata["code_challenge_methods_supported"];
        if methods.is_array() && !items(methods).contains(&"S256".into()) {
            return Err(unusable("its authorization server lacks PKCE with S256"));
        }
        let resource =
            resource.map_or_else(|| format!("{}{path}", server.origin().ascii_serialization()), Into::into);
        Ok(Self { resource, scopes, metadata, server: server.clone() })
    }

    pub(super) fn endpoint(&self, name: &str) -> Result<Url> {
        let missing = || unusable(format_args!("its authorization server has no {name}"));
        checked(&self.server, &self.server, self.metadata[name].as_str().ok_or_else(missing)?)
    }

    pub(super) fn lists(&self, field: &str, value: &str) -> bool {
        items(&self.metadata[field]).iter().any(|listed| listed == value)
    }
}

/// What the server answers to a request with no credentials.
async fn challenge(proxy: &Proxy, server: &Url) -> Result<String> {
    let ping = json!({"jsonrpc": "2.0", "id": 0, "method": "ping"});
    let fill = |request: reqwest::RequestBuilder| {
        request.header(header::ACCEPT, "application/json, text/event-stream").json(&ping)
    };
    let response = send(proxy, Method::POST, server, fill).await?;
    let all =
        response.headers().get_all(header::WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    Ok(all.collect::<Vec<_>>().join(", "))
}

fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = [' ', ','].iter().find_map(|before| challenge.split_once(&format!("{before}{name}=")))?;
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split([',', ' ']).next(),
    }
}

async fn metadata(proxy: &Proxy, server: &Url, issuer: &str) -> Result<Option<Value>> {
    let base = checked(server, server, issuer)?;
    let path = base.path().trim_end_matches('/');
    let places = [
        format!("/.well-known/oauth-authorization-server{path}"),
        format!("/.well-known/openid-configuration{path}"),
        format!("{path}/.well-known/openid-configuration"),
    ];
    let Some(metadata) = first_document(proxy, server, &base, places).await? else { return Ok(None) };
    if metadata["issuer"].as_str().map(|named| named.trim_end_matches('/'))
        != Some(issuer.trim_end_matches('/'))
    {
        return Err(unusable(format_args!(
            "the authorization server {issuer:?} claims to be {}",
            metadata["issuer"]
        )));
    }
    Ok(Some(metadata))
}

async fn first_document(
    proxy: &Proxy,
    server: &Url,
    base: &Url,
    places: impl IntoIterator<Item = String>,
) -> Result<Option<Value>> {
    for place in places {
        let (status, document) =
            fetch(proxy, Method::GET, &checked(server, base, &place)?, |request| request).await?;
        if status.is_success() && document.is_object() {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

/// A URL that a server has named. Only one that is itself reached without TLS may name another such.
fn checked(server: &Url, base: &Url, named: &str) -> Result<Url> {
    let is_safe = |url: &Url| match url.scheme() {
        "https" => true,
        "http" => {
            server.scheme() == "http"
                && (url.host() == server.host() || is_loopback(server) && is_loopback(url))
        }
        _ => false,
    };
    base.join(named)
        .ok()
        .filter(is_safe)
        .ok_or_else(|| unusable(format_args!("it names {named:?}, which is no https URL")))
}

fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(crate::http::is_loopback)
}

fn covers(resource: &str, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == server.origin() && folder(server).starts_with(&folder(&resource))
    })
}

pub(super) fn unusable(cause: impl std::fmt::Display) -> keryx_node::Error {
    Code::InvalidInput.because(format_args!("cannot log in to the MCP server: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_can_name_neither_another_resource_nor_an_endpoint_without_tls() {
        let server = Url::parse("https://wiki.example/mcp/v1").unwrap();
        assert!(
            ["https://wiki.example", "https://wiki.example/mcp/"].iter().all(|name| covers(name, &server))
        );
        assert!(
            !["https://bank.example/mcp", "https://wiki.example/m"].iter().any(|name| covers(name, &server))
        );
        assert!(checked(&server, &server, "https://login.example/token").is_ok());
        for named in ["http://wiki.example/token", "http://localhost/token", "file:///bin/sh", "javascript:1"]
        {
            assert!(checked(&server, &server, named).is_err(), "{named}");
        }
    }

    #[test]
    fn a_challenge_gives_its_parameters_with_or_without_quotes() {
        let challenge =
            r#"Bearer error="insufficient_scope", scope="read write",resource_metadata=https://a/b"#;
        assert_eq!(parameter(challenge, "scope"), Some("read write"));
        assert_eq!(parameter(challenge, "resource_metadata"), Some("https://a/b"));
    }
}
