//! Logging in, in the operator's browser: the authorization code flow, with PKCE and a redirect to loopback.

use std::{collections::HashMap, net::Ipv4Addr, time::Duration};

use axum::{Router, extract::Query, http::StatusCode, routing::get};
use data_encoding::BASE64URL_NOPAD;
use keryx_io::proxy::Proxy;
use keryx_node::{Code, Result};
use reqwest::Method;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::{net::TcpListener, sync::mpsc, time::timeout};

use super::{
    discovery::{Authority, unusable},
    fetch, why,
};
use crate::{
    api::{Login, LoginClient},
    http::{is_secret, new_secret},
};

/// For a person to find a password.
const LOGGING_IN: Duration = Duration::from_mins(10);
/// For the browser to get its last page.
const LAST_PAGE: Duration = Duration::from_secs(1);
const METHODS: &str = "token_endpoint_auth_methods_supported";

type Fields = HashMap<String, String>;

/// How to log in.
#[derive(Default)]
pub struct LoginOptions {
    /// For an authorization server that takes only clients which the operator has registered there.
    pub client_id: Option<String>,
    /// That client's secret, if it has one.
    pub client_secret: Option<String>,
    /// In place of those that the MCP server asks for.
    pub scopes: Option<Vec<String>>,
    /// The port that the browser comes back to. 0 is any.
    pub port: u16,
    /// As for [`Builder::proxy`](keryx_node::Builder::proxy). With none, the environment's holds.
    pub proxy: Option<String>,
    /// As for [`Builder::no_proxy`](keryx_node::Builder::no_proxy).
    pub no_proxy: Vec<String>,
}

/// Logs in to the MCP server at `url`. `show` gets the link for the browser, and the port that it comes back to.
pub async fn log_in(url: &str, options: LoginOptions, show: impl FnOnce(&str, u16)) -> Result<Login> {
    let mut proxy = Proxy::from_env();
    if let Some(url) = &options.proxy {
        proxy.set_url(url)?;
    }
    proxy.bypass(&options.no_proxy.join(","))?;
    let authority = Authority::of(&proxy, &keryx_io::http::parse_url("a server to log in to", url)?).await?;
    let mut link = authority.endpoint("authorization_endpoint")?;
    let token_endpoint = authority.endpoint("token_endpoint")?;
    let cannot_listen = |error| unusable(format_args!("the port {} cannot be used: {error}", options.port));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await.map_err(cannot_listen)?;
    let port = listener.local_addr().map_err(cannot_listen)?.port();
    let redirect = format!("http://127.0.0.1:{port}/callback");

    let mut scopes = options.scopes.unwrap_or_else(|| authority.scopes.clone());
    // Some give a refresh token only with this. With no scope at all, a server gives its default ones.
    let offline = "offline_access".to_owned();
    if !scopes.is_empty() && !scopes.contains(&offline) && authority.lists("scopes_supported", &offline) {
        scopes.push(offline);
    }
    let scope = scopes.join(" ");
    let client = match options.client_id {
        Some(id) => LoginClient { id, secret: options.client_secret, posts_secret: only_posts(&authority) },
        None => register(&proxy, &authority, &redirect, &scope).await?,
    };

    let state = new_secret();
    let verifier = new_secret();
    link.query_pairs_mut()
        .append_pair("response_type", "code")
        .append_pair("client_id", &client.id)
        .append_pair("redirect_uri", &redirect)
        .append_pair("state", &state)
        .append_pair("code_challenge", &BASE64URL_NOPAD.encode(&Sha256::digest(&verifier)))
        .append_pair("code_challenge_method", "S256")
        .extend_pairs((!scope.is_empty()).then_some(("scope", &scope)))
        .append_pair("resource", &authority.resource);
    show(link.as_str(), port);
    let code = code_of(&authority, await_browser(listener, state).await?)?;

    let fields = [
        ("grant_type", "authorization_code"),
        ("code", &code),
        ("redirect_uri", &redirect),
        ("code_verifier", &verifier),
    ];
    let grant = client.grant(&proxy, &token_endpoint, &authority.resource, &fields).await?;
    Ok(Login {
        id: new_secret(),
        resource: authority.resource,
        token_endpoint: token_endpoint.into(),
        client,
        grant,
    })
}

fn only_posts(authority: &Authority) -> bool {
    authority.lists(METHODS, "client_secret_post") && !authority.lists(METHODS, "client_secret_basic")
}

/// Dynamic client registration (RFC 7591).
async fn register(proxy: &Proxy, authority: &Authority, redirect: &str, scope: &str) -> Result<LoginClient> {
    let advice = "register an application there, with the redirect URI http://127.0.0.1:PORT/callback, \
        and give --client-id and --login-port";
    if authority.metadata["registration_endpoint"].is_null() {
        return Err(unusable(format_args!(
            "its authorization server registers no clients by itself; {advice}"
        )));
    }
    let methods = ["none", "client_secret_basic", "client_secret_post"];
    let method = methods.into_iter().find(|method| authority.lists(METHODS, method)).unwrap_or("none");
    let mut application = json!({
        "client_name": "Keryx",
        "application_type": "native",
        "redirect_uris": [redirect],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    });
    if !scope.is_empty() {
        application["scope"] = scope.into();
    }
    let endpoint = authority.endpoint("registration_endpoint")?;
    let (status, answer) =
        fetch(proxy, Method::POST, &endpoint, |request| request.json(&application)).await?;
    let refused =
        || unusable(format_args!("it did not register this node ({}); {advice}", why(status, &answer)));
    let method = answer["token_endpoint_auth_method"].as_str().unwrap_or(method);
    Ok(LoginClient {
        id: answer["client_id"].as_str().ok_or_else(refused)?.into(),
        secret: if method == "none" { None } else { answer["client_secret"].as_str().map(Into::into) },
        posts_secret: method == "client_secret_post",
    })
}

/// The fields of the first request that has the `state`. Any page in the browser could send others.
async fn await_browser(listener: TcpListener, state: String) -> Result<Fields> {
    let (sender, mut received) = mpsc::channel(1);
    let callback = async move |Query(fields): Query<Fields>| {
        if !fields.get("state").is_some_and(|given| is_secret(given, &state)) {
            return (StatusCode::BAD_REQUEST, "This is not the login that Keryx waits for.");
        }
        let _ = sender.try_send(fields);
        (StatusCode::OK, "You can close this page. The terminal says whether the login has worked.")
    };
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let server = axum::serve(listener, Router::new().route("/callback", get(callback)));
    let server = tokio::spawn(server.with_graceful_shutdown(async { drop(stopped.await) }).into_future());
    let fields = timeout(LOGGING_IN, received.recv()).await;
    drop(stop);
    let _ = timeout(LAST_PAGE, server).await;
    fields
        .ok()
        .flatten()
        .ok_or_else(|| Code::Timeout.because(format_args!("nobody logged in within {LOGGING_IN:?}")))
}

fn code_of(authority: &Authority, mut fields: Fields) -> Result<String> {
    // Else the code could be from another server, and would go to this one (RFC 9207).
    let is_from_issuer = match fields.get("iss") {
        Some(issuer) => authority.metadata["issuer"] == *issuer,
        None => authority.metadata["authorization_response_iss_parameter_supported"] != true,
    };
    if !is_from_issuer {
        return Err(unusable("the answer did not come from its authorization server"));
    }
    let cause = fields.remove("error").unwrap_or_else(|| "no code".into());
    fields
        .remove("code")
        .ok_or_else(|| Code::Refused.because(format_args!("the login was refused: {cause:?}")))
}
