//! One A2A endpoint: its card, JSON-RPC and HTTP+JSON, in versions 1.0 and 0.3.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json,
    extract::Query,
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use keryx_node::{Code, Hash};
use serde_json::{Value, json};

use super::{
    Dialect, Events, Front, Method, Request, Service, Target, card,
    errors::{self, CONTENT_TYPE, VERSION, invalid},
    file_bytes::{self, Files},
    legacy::Convert,
    mixed,
    push::{self, Webhooks},
    request::METHODS,
};
use crate::{
    api::FileBytes,
    http::{ServerEvent, event_stream, header_text, read_json},
    json::{set, take},
    tunnel::{self, Fault, INVALID_REQUEST, NO_METHOD, NOT_JSON},
};

const MEDIA_TYPE: &str = "application/a2a+json";
const CARDS: [&str; 2] = [".well-known/agent-card.json", ".well-known/agent.json"];

/// Below this, the card is that of 1.0 alone, for a client that allows no other field and sends no version.
const ONLY_NEW: &str = "1.0/";

/// What a request asks for.
enum Operation {
    /// The agent answers it.
    Agent(Method),
    /// This node answers it.
    Webhook(push::Method),
}

/// How answers are written for one request.
#[derive(Clone)]
struct Writer {
    dialect: Dialect,
    /// JSON-RPC's.
    id: Value,
    file_bytes: Option<FileBytes>,
    streams: bool,
    is_mixed: bool,
}

/// `path` is what follows the endpoint's URL.
pub(crate) async fn serve(
    service: Arc<Service>,
    target: Target,
    front: Front,
    path: String,
    request: axum::extract::Request,
) -> Response {
    let (head, body) = request.into_parts();
    // A client may add a slash to a URL that ends in one.
    let path = path.trim_start_matches('/');
    let dialect = match path {
        "" => Dialect::Rpc,
        path if path.starts_with("v1/") => Dialect::OldRest,
        _ => Dialect::Rest,
    };
    let mut writer = Writer { dialect, id: Value::Null, file_bytes: None, streams: false, is_mixed: false };
    let answered = async {
        let query = Query::<HashMap<String, String>>::try_from_uri(&head.uri).unwrap_or_default().0;
        let version = header_text(&head.headers, "a2a-version")
            .or(query.get("A2A-Version").map(String::as_str))
            .unwrap_or("");
        if matches!(head.method.as_str(), "GET" | "HEAD") && is_card(path) {
            let old = !version.starts_with('1') && !path.starts_with(ONLY_NEW);
            return Ok(cacheable(
                &head.headers,
                served_card(&service, &target, &front, &target.card().await?, old),
            ));
        }
        if is_not_json(&head.headers) {
            return Err(Fault::new(CONTENT_TYPE, "a request must be application/json"));
        }
        let body = read_json(&service.limits, body).await.map_err(|error| match error.code() {
            Code::InvalidInput => Fault::new(NOT_JSON, error.message()),
            _ => Fault::new(INVALID_REQUEST, error.message()),
        })?;
        let (operation, params) =
            if path.is_empty() { writer.read_rpc(body)? } else { read_rest(&head, path, &query, body)? };
        if !matches!(version.split('.').collect::<Vec<_>>()[..], [""] | ["1", ..] | ["0", "3", ..]) {
            return Err(Fault::new(VERSION, "this endpoint speaks A2A 1.0 and 0.3"));
        }
        let webhooks = Webhooks {
            service: service.clone(),
            target: target.clone(),
            entrance: front.entrance.clone(),
            dialect: writer.dialect,
            extensions: extensions(&head.headers),
        };
        let method = match operation {
            Operation::Agent(method) => method,
            Operation::Webhook(method) => {
                let result = webhooks.answer(method, params).await?;
                return Ok(writer.respond(&head.headers, writer.wrap("result", result)));
            }
        };
        writer.streams = method.streams();
        writer.is_mixed = writer.dialect == Dialect::OldRpc && mixed::may_be(method, &writer.id, &params);
        let mut request = Request::new(method, Convert::from(writer.dialect).params(method, params));
        writer.file_bytes = declared_file_bytes(&head.headers)?;
        writer.files().read(&mut request.params).map_err(|cause| Fault::new(CONTENT_TYPE, cause))?;
        request.extensions = webhooks.extensions.clone();
        // Outsiders behind one address cannot be told apart, so each must know what it asks for.
        if method == Method::ListTasks
            && matches!(target, Target::Guest(..))
            && request.params["contextId"].as_str().is_none_or(str::is_empty)
        {
            return Err(invalid("give a `contextId`: this endpoint does not know who its callers are"));
        }
        let events = webhooks.pass(request).await?;
        if !method.streams() {
            let mut result = tunnel::first(events).await?;
            if method == Method::GetExtendedAgentCard {
                result = served_card(&service, &target, &front, &result, writer.dialect.is_old());
            }
            let result = writer.encode_files(result)?;
            return Ok(writer.respond(&head.headers, writer.write(method, Ok(result)).1));
        }
        // A stream that fails before its first event fails as a plain response.
        let mut outcomes = writer.clone().outcomes(events);
        let first = outcomes.next().await.transpose()?;
        let outcomes = stream::iter(first.map(Ok)).chain(outcomes);
        let writer = writer.clone();
        Ok(event_stream(outcomes.map(move |outcome| {
            let (status, body) = writer.write(method, outcome);
            ServerEvent { is_error: !status.is_success(), json: body.to_string() }
        })))
    };
    answered.await.unwrap_or_else(|fault: Fault| {
        let (mut status, mut body) = writer.write(Method::GetTask, Err(fault));
        // The clients of 0.3's JSON-RPC read nothing else in answer to a streaming method.
        if writer.streams && writer.dialect == Dialect::OldRpc {
            return event_stream(stream::iter([ServerEvent { is_error: true, json: body.to_string() }]));
        }
        if head.method == "GET" && path.is_empty() {
            status = StatusCode::BAD_GATEWAY;
        } else if !writer.dialect.is_rpc() && is_not_json(&head.headers) {
            status = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            if let Some(error) = body.get_mut("error") {
                set(error, "code", status.as_u16());
            }
        }
        (status, Json(body)).into_response()
    })
}

impl Writer {
    /// The method's name tells the version, so a client need not send the header.
    fn read_rpc(&mut self, body: Option<Value>) -> Result<(Operation, Value), Fault> {
        let mut body = body.ok_or_else(|| Fault::new(NOT_JSON, "the request is empty"))?;
        let id_fits = matches!(body["id"], Value::Null | Value::String(_) | Value::Number(_));
        self.id = if id_fits { body["id"].clone() } else { Value::Null };
        let name = match body["method"].as_str() {
            Some(name) if id_fits && body["jsonrpc"] == "2.0" => name,
            _ => return Err(Fault::new(INVALID_REQUEST, "the request is not one of JSON-RPC 2.0")),
        };
        self.dialect = if name.contains('/') { Dialect::OldRpc } else { Dialect::Rpc };
        let operation = match METHODS.into_iter().find(|(_, new, old, ..)| [*new, *old].contains(&name)) {
            Some((method, ..)) => Operation::Agent(method),
            None => Operation::Webhook(push::Method::of_rpc(name).ok_or_else(no_method)?),
        };
        Ok((operation, take(&mut body, "params").unwrap_or_else(|| json!({}))))
    }

    fn files(&self) -> Files {
        Files::of_client(self.dialect, self.file_bytes)
    }

    fn encode_files(&self, mut result: Value) -> Result<Value, Fault> {
        match self.files().write(&mut result) {
            Ok(()) => Ok(result),
            Err(cause) => Err(errors::withheld(Fault::new(errors::BAD_RESPONSE, cause), &result)),
        }
    }

    /// A stream's results, up to its first failure.
    fn outcomes(self, events: Events) -> BoxStream<'static, Result<Value, Fault>> {
        let outcomes = events.filter_map(|event| std::future::ready(event.outcome()));
        tunnel::until_failure(outcomes.map(move |outcome| self.encode_files(outcome?)).boxed())
    }

    fn write(&self, method: Method, outcome: Result<Value, Fault>) -> (StatusCode, Value) {
        let (field, (status, body)) = match outcome {
            Ok(result) => {
                let mut result = Convert::to(self.dialect).result(method, result);
                if self.is_mixed {
                    mixed::widen(method, &mut result);
                }
                ("result", (StatusCode::OK, result))
            }
            Err(fault) => ("error", errors::write(self.dialect, fault)),
        };
        (status, self.wrap(field, body))
    }

    fn wrap(&self, field: &str, body: Value) -> Value {
        if self.dialect.is_rpc() { json!({"jsonrpc": "2.0", "id": self.id, field: body}) } else { body }
    }

    fn respond(&self, asked: &HeaderMap, body: Value) -> Response {
        ([(header::CONTENT_TYPE, media_type(self.dialect, asked))], Json(body)).into_response()
    }
}

fn read_rest(
    head: &Parts,
    path: &str,
    query: &HashMap<String, String>,
    body: Option<Value>,
) -> Result<(Operation, Value), Fault> {
    let path = if path == "v1/card" { "extendedAgentCard" } else { path.strip_prefix("v1/").unwrap_or(path) };
    let matching = |(method, _, _, verb, pattern): (Method, &str, &str, &str, &str)| {
        let id = match pattern.split_once("{id}") {
            Some((before, after)) => Some(path.strip_prefix(before)?.strip_suffix(after)?),
            None => (pattern == path).then_some(None)?,
        };
        (head.method == verb || (method == Method::SubscribeToTask && head.method == "GET"))
            .then_some((method, id))
    };
    let mut params = body.unwrap_or_else(|| json!(query));
    if let Some(method) = push::Method::of_rest(head.method.as_str(), path, &mut params) {
        return Ok((Operation::Webhook(method), params));
    }
    let (method, id) = METHODS.into_iter().find_map(matching).ok_or_else(no_method)?;
    if let Some(id) = id {
        set(&mut params, "id", id);
    }
    Ok((Operation::Agent(method), params))
}

fn no_method() -> Fault {
    Fault::new(NO_METHOD, "Method not found")
}

fn is_card(path: &str) -> bool {
    let path = path.strip_prefix(ONLY_NEW).unwrap_or(path);
    path.is_empty() || CARDS.contains(&path)
}

/// Older clients of HTTP+JSON take only plain JSON.
fn media_type(dialect: Dialect, headers: &HeaderMap) -> &'static str {
    let names_it = |name| header_text(headers, name).is_some_and(|kinds| kinds.contains(MEDIA_TYPE));
    if dialect == Dialect::Rest && (names_it("content-type") || names_it("accept")) {
        MEDIA_TYPE
    } else {
        "application/json"
    }
}

/// A form passes as JSON, since that is the content type which curl sends by default.
fn is_not_json(headers: &HeaderMap) -> bool {
    header_text(headers, "content-type")
        .is_some_and(|kind| !kind.contains("json") && !kind.contains("form-urlencoded"))
}

fn declared_file_bytes(headers: &HeaderMap) -> Result<Option<FileBytes>, Fault> {
    let said = header_text(headers, file_bytes::HEADER).map(|word| crate::json::read(&word.into()));
    said.transpose().map_err(|_| invalid("the header `Keryx-File-Bytes` must be `once` or `twice`"))
}

fn extensions(headers: &HeaderMap) -> Option<String> {
    let name = ["a2a-extensions", "x-a2a-extensions"].into_iter().find(|name| headers.contains_key(*name))?;
    Some(headers.get_all(name).iter().filter_map(|line| line.to_str().ok()).collect::<Vec<_>>().join(", "))
}

/// Only its own node can sign for an agent.
fn served_card(service: &Service, target: &Target, front: &Front, card: &Value, old: bool) -> Value {
    let (_, to) = target.pair();
    let signer = service.node.agents().into_iter().find(|agent| agent.did() == to);
    card::served(card, front, signer.as_ref(), old)
}

fn cacheable(headers: &HeaderMap, card: Value) -> Response {
    let tag = format!("\"{}\"", Hash::of(card.to_string().as_bytes()));
    let caching = [
        (header::ETAG, tag.as_str()),
        (header::CACHE_CONTROL, "private, max-age=60"),
        (header::VARY, "A2A-Version"),
    ];
    if header_text(headers, "if-none-match") == Some(&tag) {
        (StatusCode::NOT_MODIFIED, caching).into_response()
    } else {
        (caching, Json(card)).into_response()
    }
}
