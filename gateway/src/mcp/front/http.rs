//! Serving hosts over streamable HTTP. The local API's guard, or a token, has let the request in.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::Request,
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use data_encoding::BASE64URL_NOPAD;
use futures::{StreamExt, stream};
use hashlink::LruCache;
use keryx_node::{Agent, Did, Node};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Front, Messages,
    legacy::{self, Saved, Session},
    modern::{self, Paused},
};
use crate::{
    http::{Failure, ServerEvent, event_stream, header_text, new_secret, read_body},
    mcp::{
        Fault, headers, remote,
        rpc::{self, HEADER_MISMATCH, LEGACY, MISSING_CAPABILITY, Message, UNSUPPORTED_REVISION, Unreadable},
    },
    tunnel::{INVALID_PARAMS, INVALID_REQUEST, NO_METHOD},
};

/// One that is pushed out is made again as after a restart.
const SESSIONS: usize = 1024;
/// A session's id holds the host's capabilities, and must fit a header.
const LARGEST_CAPABILITIES: usize = 2048;
/// An answer that comes within this time is plain JSON, with a status that fits it. A slower one is a stream,
/// which can be kept alive.
const AT_ONCE: Duration = Duration::from_secs(3);

/// What a node keeps about the hosts of all its endpoints.
pub(crate) struct Hosts {
    /// By the local agent, the remote one and the id. `None` is one that its host has ended.
    sessions: Mutex<LruCache<SessionKey, Option<Arc<Session>>>>,
    /// By the same two agents.
    paused: Mutex<LruCache<(Did, Did), Paused>>,
}

type SessionKey = (Did, Did, String);

struct Endpoint<'a> {
    hosts: &'a Hosts,
    front: Front,
    node: &'a Node,
    agent: Agent,
    to: Did,
    headers: HeaderMap,
}

impl Default for Hosts {
    fn default() -> Self {
        Self { sessions: LruCache::new(SESSIONS).into(), paused: LruCache::new(SESSIONS).into() }
    }
}

pub(crate) async fn serve_http(
    hosts: &Hosts,
    node: &Node,
    agent: Agent,
    to: Did,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let body = match read_body(node.limits(), body).await {
        Ok(body) => body,
        Err(error) => return Failure(error).into_response(),
    };
    let forward = {
        let node = node.clone();
        let agent = agent.clone();
        move |request| crate::mcp::answer(&node, &agent, false, request)
    };
    let front = Front { to: Some(to.into()), forward: Arc::new(forward) };
    let endpoint = Endpoint { hosts, front, node, agent, to, headers: head.headers };
    let key = endpoint.key();
    if head.method == Method::POST {
        return endpoint.post(Message::parse(node.limits(), &body)).await;
    }
    match (head.method, key, endpoint.session().await) {
        (_, _, None) => ended(),
        (Method::GET, Some(_), Some(session)) => {
            let node = node.clone();
            events(session.listen(&endpoint.front).take_until(async move { node.draining().await }).boxed())
        }
        (Method::DELETE, Some(key), Some(session)) => {
            hosts.sessions.lock().insert(key, None);
            session.close(&endpoint.front).await;
            StatusCode::OK.into_response()
        }
        _ => (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response(),
    }
}

impl Endpoint<'_> {
    fn key(&self) -> Option<SessionKey> {
        Some((self.agent.did(), self.to, header_text(&self.headers, headers::SESSION)?.into()))
    }

    /// A session is made again from its id, so a host notices nothing of a restart. Without an id, it is for one request.
    async fn session(&self) -> Option<Arc<Session>> {
        let Some(key) = self.key() else { return Some(Session::new(None, json!({}), None)) };
        let session = {
            let mut sessions = self.hosts.sessions.lock();
            if let Some(known) = sessions.get(&key) {
                return known.clone();
            }
            let session = self.session_of(&key.2)?;
            sessions.insert(key, Some(session.clone()));
            session
        };
        session.resume().await;
        Some(session)
    }

    fn session_of(&self, session_id: &str) -> Option<Arc<Session>> {
        if session_id.len() > 2 * LARGEST_CAPABILITIES {
            return None;
        }
        let (id, capabilities) = session_id.split_once('.')?;
        let capabilities = BASE64URL_NOPAD.decode(capabilities.as_bytes()).ok()?;
        let capabilities = self.node.limits().parse_json("it", &capabilities).ok()?;
        let saved =
            Saved { storage: self.agent.storage().charged_to(self.to), key: format!("{} {id}", self.to) };
        Some(Session::new(Some(id.into()), capabilities, Some(saved)))
    }

    async fn post(&self, message: Result<Message, Unreadable>) -> Response {
        let revision = header_text(&self.headers, headers::REVISION);
        let is_legacy = revision.is_none_or(|revision| LEGACY.contains(&revision));
        let message = match message {
            Ok(Message::Request { id, method, params })
                if !is_legacy || modern::is_modern(&method, &params) =>
            {
                return self.modern(id, method, params).await;
            }
            Ok(Message::Request { id, method, params }) if method == "initialize" => {
                return self.initialize(&id, &params).await;
            }
            Ok(message) => message,
            Err(unreadable) => {
                let Unreadable { id, has_method, error } = &unreadable;
                if !has_method
                    && !id.is_null()
                    && let Some(session) = self.session().await
                {
                    session.answer(&self.front, id, Err(error.clone().into())).await;
                }
                return refuse(id, unreadable.fault());
            }
        };
        let Some(session) = self.session().await else { return ended() };
        match message {
            Message::Request { id, method, params } => {
                return reply(session.request(&self.front, id, method, params), |_| StatusCode::OK).await;
            }
            Message::Notification(told) => session.notify(&self.front, told).await,
            Message::Response { id, outcome } => session.answer(&self.front, &id, outcome).await,
        }
        StatusCode::ACCEPTED.into_response()
    }

    async fn initialize(&self, id: &Value, params: &Value) -> Response {
        let capabilities = params["capabilities"].to_string();
        if capabilities.len() > LARGEST_CAPABILITIES {
            let cause = format!("`capabilities` has over {LARGEST_CAPABILITIES} bytes");
            return refuse(id, Fault::new(INVALID_PARAMS, cause));
        }
        let session = format!("{}.{}", new_secret(), BASE64URL_NOPAD.encode(capabilities.as_bytes()));
        let begun = self.session_of(&session);
        self.hosts.sessions.lock().insert((self.agent.did(), self.to, session.clone()), begun);
        let mut response =
            Json(rpc::response(id, Ok(legacy::greet(&self.front, params).await))).into_response();
        if let Ok(session) = HeaderValue::try_from(session) {
            response.headers_mut().insert(headers::SESSION, session);
        }
        response
    }

    async fn modern(&self, id: Value, method: String, params: Value) -> Response {
        let named = params["_meta"][rpc::REVISION].as_str();
        if named.is_some() && named != header_text(&self.headers, headers::REVISION) {
            return refuse(
                &id,
                Fault::new(HEADER_MISMATCH, "the header MCP-Protocol-Version does not match `_meta`"),
            );
        }
        let tool = if method == rpc::CALL {
            remote::known_tool(&self.agent, self.to, &params["name"]).await
        } else {
            None
        };
        let checked = modern::check(&params)
            .and_then(|()| headers::check(&self.headers, &method, &params, tool.as_ref()));
        if let Err(fault) = checked {
            return refuse(&id, fault);
        }
        let paused = self
            .hosts
            .paused
            .lock()
            .entry((self.agent.did(), self.to))
            .or_insert_with(Paused::default)
            .clone();
        let is_subscription = method == rpc::LISTEN;
        let mut messages = modern::request(&self.front, &paused, None, id, method, params);
        if is_subscription {
            let node = self.node.clone();
            messages = messages.take_until(async move { node.draining().await }).boxed();
        }
        let status =
            |response: &Value| match response["error"]["code"].as_i64().and_then(|code| code.try_into().ok())
            {
                Some(NO_METHOD) => StatusCode::NOT_FOUND,
                Some(HEADER_MISMATCH | MISSING_CAPABILITY | UNSUPPORTED_REVISION) => StatusCode::BAD_REQUEST,
                _ => StatusCode::OK,
            };
        reply(messages, status).await
    }
}

async fn reply(mut messages: Messages, status: fn(&Value) -> StatusCode) -> Response {
    match tokio::time::timeout(AT_ONCE, messages.next()).await {
        Ok(Some(response)) if response.get("method").is_none() => {
            (status(&response), Json(response)).into_response()
        }
        Ok(Some(first)) => events(stream::iter([first]).chain(messages).boxed()),
        Ok(None) => events(stream::empty().boxed()),
        Err(_) => events(messages),
    }
}

fn events(messages: Messages) -> Response {
    event_stream(messages.map(|message| ServerEvent { is_error: false, json: message.to_string() }))
}

fn refuse(id: &Value, fault: Fault) -> Response {
    (StatusCode::BAD_REQUEST, Json(rpc::response(id, Err(fault)))).into_response()
}

fn ended() -> Response {
    let fault = Fault::new(INVALID_REQUEST, "there is no such session; send `initialize`");
    (StatusCode::NOT_FOUND, Json(rpc::response(&Value::Null, Err(fault)))).into_response()
}
