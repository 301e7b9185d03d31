//! The client of one A2A server, in the best dialect that its card offers.

use std::sync::Arc;

use futures::{StreamExt, stream};
use keryx_node::{Code, Error, Limits, Result};
use reqwest::{Response, StatusCode, Url, header};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Dialect, Events, Method, Request, card,
    errors::{self, bad_response},
    file_bytes::Files,
    legacy::Convert,
    request::METHODS,
    target::PATIENCE,
};
use crate::{
    api::FileBytes,
    backend::{Backend, CallerInfo, Web},
    http::{is_event_stream, read_events},
    json::{items, set, take},
    tunnel::{self, Fault},
};

/// The second is from before 0.3.
const CARD_PATHS: [&str; 2] = ["agent-card.json", "agent.json"];

/// What is kept of a server from when it was added.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pinned {
    pub(super) card: Value,
    pub(super) url: String,
    dialect: Dialect,
    tenant: Option<String>,
}

pub(super) struct Client {
    web: Web,
    pub(super) pinned: Pinned,
    limits: Limits,
    files: Files,
}

/// Reads a server's card, and picks the way to talk to it.
pub(crate) async fn inspect(backend: &Backend, limits: &Limits) -> Result<Value> {
    let web = Web::new(backend)?;
    let unusable =
        |cause: &str| Code::InvalidInput.because(format_args!("the A2A server cannot be used: {cause}"));
    let card = fetch_card(&web, limits).await.map_err(|error| unusable(error.message()))?;
    let main =
        json!({"url": card["url"], "transport": card["preferredTransport"].as_str().unwrap_or("JSONRPC")});
    let offered =
        items(&card["supportedInterfaces"]).iter().chain([&main]).chain(items(&card["additionalInterfaces"]));
    let read = |interface: &Value| {
        let binding = interface["protocolBinding"].as_str().or(interface["transport"].as_str())?;
        let old = interface["protocolVersion"]
            .as_str()
            .map_or(interface["transport"].is_string(), |version| version.starts_with("0."));
        let dialect = Dialect::ALL
            .into_iter()
            .find(|dialect| dialect.is_old() == old && binding.eq_ignore_ascii_case(dialect.binding()))?;
        let tenant = interface["tenant"].as_str().filter(|tenant| !tenant.is_empty()).map(Into::into);
        Some((dialect, confine(&web, web.url.join(interface["url"].as_str()?).ok()?), tenant))
    };
    let best = offered.filter_map(read).min_by_key(|(dialect, ..)| *dialect);
    let (dialect, url, tenant) =
        best.ok_or_else(|| unusable("its card offers neither JSONRPC nor HTTP+JSON"))?;
    Ok(json!(Pinned { card: card::portable(&card), url: url.into(), dialect, tenant }))
}

/// Cards often name `localhost` or `0.0.0.0`, and none may lead the operator's headers elsewhere.
fn confine(web: &Web, named: Url) -> Url {
    if [&named, &web.url].iter().all(|url| url.scheme() == "https") && !web.has_secrets() {
        return named;
    }
    let mut url = web.url.clone();
    url.set_path(named.path());
    url.set_query(named.query());
    url
}

async fn fetch_card(web: &Web, limits: &Limits) -> Result<Value> {
    let below = |name: &str| with_path(web.url.clone(), [".well-known", name]);
    let at_root = web.url.join(&format!("/.well-known/{}", CARD_PATHS[0])).ok();
    let urls: Vec<_> = match web.url.path().ends_with(".json") {
        true => vec![web.url.clone()],
        false => CARD_PATHS.map(below).into_iter().chain([web.url.clone()]).chain(at_root).collect(),
    };
    let mut status = StatusCode::NOT_FOUND;
    for url in &urls {
        let response =
            web.send(reqwest::Method::GET, url.clone(), None, |get| get.header("A2A-Version", "1.0")).await?;
        // The given URL may be the card's own, as at Vertex AI, but is more often the server's.
        if urls.len() > 1 && *url == web.url {
            match read_card(web, limits, response).await {
                Ok(card) if card["skills"].is_array() => return Ok(card),
                _ => continue,
            }
        }
        status = if status == StatusCode::NOT_FOUND { response.status() } else { status };
        if response.status().is_success() {
            return read_card(web, limits, response).await;
        }
    }
    Err(Code::NotFound
        .because(format_args!("it answered {status} when asked for /.well-known/{}", CARD_PATHS[0])))
}

async fn read_card(web: &Web, limits: &Limits, response: Response) -> Result<Value> {
    let body = web.in_time(keryx_io::http::read(response, limits.body_bytes)).await??;
    let card = limits.parse_json("its card", &body)?;
    if card["name"].is_string() { Ok(card) } else { Err(Code::InvalidInput.because("its card has no name")) }
}

fn with_path<'a>(mut url: Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

impl Client {
    pub(super) fn new(web: Web, pinned: Pinned, limits: Limits, file_bytes: Option<FileBytes>) -> Arc<Self> {
        Arc::new(Self { files: Files::of_server(pinned.dialect, file_bytes), web, pinned, limits })
    }

    /// As it is now, or else as it was.
    pub(super) async fn card(&self) -> Value {
        let fetched = tunnel::briefly(PATIENCE, fetch_card(&self.web, &self.limits)).await;
        fetched.map_or_else(|_| self.pinned.card.clone(), |card| card::portable(&card))
    }

    pub(super) fn request(self: &Arc<Self>, caller: CallerInfo, mut request: Request) -> Events {
        let client = self.clone();
        let method = request.method;
        tunnel::later(async move {
            client
                .files
                .write(&mut request.params)
                .map_err(|cause| Fault::new(errors::CONTENT_TYPE, cause))?;
            let response = client.send(caller, request).await.map_err(about)?;
            let status = response.status();
            if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
                return Err(about(Code::Overloaded.because(format_args!("it answered {status}"))));
            }
            // A caller has no credentials for this server, so to it there is no such card.
            if method == Method::GetExtendedAgentCard
                && matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            {
                return Err(Fault::new(
                    errors::NO_EXTENDED_CARD,
                    "the A2A server does not give this node its extended card",
                ));
            }
            if status.is_success() && is_event_stream(&response) {
                return client.stream(method, response).await;
            }
            let body = client.web.in_time(keryx_io::http::read(response, client.limits.body_bytes)).await;
            Ok(tunnel::once(client.read(
                method,
                status,
                &body.map_err(about)?.map_err(|error| bad_response(error.message()))?,
            )))
        })
    }

    async fn send(&self, caller: CallerInfo, request: Request) -> Result<Response> {
        let Pinned { url, dialect, tenant, .. } = &self.pinned;
        let method = request.method;
        let mut url = keryx_io::http::parse_url("its URL", url)?;
        let mut params = Convert::to(*dialect).params(method, request.params);
        let found = METHODS.into_iter().find(|(known, ..)| *known == method);
        let (_, name, old_name, mut verb, mut path) =
            found.ok_or_else(|| Code::Internal.because("no such method"))?;
        let mut query = Vec::new();
        if dialect.is_rpc() {
            tenant.iter().for_each(|tenant| set(&mut params, "tenant", tenant.as_str()));
            verb = "POST";
            params = json!({"jsonrpc": "2.0", "id": 1, "method": if dialect.is_old() { old_name } else { name }, "params": params});
        } else {
            (verb, path) = match method {
                Method::SubscribeToTask if dialect.is_old() => ("GET", path),
                Method::GetExtendedAgentCard if dialect.is_old() => (verb, "card"),
                _ => (verb, path),
            };
            let id = take(&mut params, "id").unwrap_or_default();
            let path: Vec<_> =
                path.split('/').map(|part| part.replace("{id}", id.as_str().unwrap_or_default())).collect();
            url = with_path(
                url,
                tenant
                    .as_deref()
                    .into_iter()
                    .chain(dialect.is_old().then_some("v1"))
                    .chain(path.iter().map(String::as_str)),
            );
            query.extend(
                params
                    .get("historyLength")
                    .map(|length| ("historyLength", length.to_string().replace('"', ""))),
            );
        }
        let fill = |http: reqwest::RequestBuilder| {
            let accept = if method.streams() { "text/event-stream" } else { "application/json" };
            let http = http.header("A2A-Version", dialect.version()).header(header::ACCEPT, accept);
            let name = if dialect.is_old() { "X-A2A-Extensions" } else { "A2A-Extensions" };
            let extensions = request.extensions.and_then(|list| header::HeaderValue::try_from(list).ok());
            let http = extensions.into_iter().fold(http, |http, list| http.header(name, list));
            if verb == "GET" { http.query(&query) } else { http.json(&params) }
        };
        self.web.send(verb.parse().unwrap_or_default(), url, Some(caller), fill).await
    }

    async fn stream(self: Arc<Self>, method: Method, response: Response) -> Result<Events, Fault> {
        let client = self.clone();
        let outcomes = read_events(response, self.limits.body_bytes).filter_map(move |event| {
            std::future::ready(match event {
                Ok(event) => event.data.filter(|data| !data.is_empty()).map(|data| {
                    let failed = event.event.as_deref() == Some("error");
                    client.read(
                        method,
                        if failed { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK },
                        data.as_bytes(),
                    )
                }),
                Err(error) if error.code() == Code::OutcomeUnknown => Some(Err(about(error))),
                Err(error) => Some(Err(bad_response(error.message()))),
            })
        });
        let mut events = tunnel::until_failure(outcomes.boxed()).map(tunnel::Event::from).boxed();
        let first = self
            .web
            .in_time(events.next())
            .await
            .map_err(about)?
            .ok_or_else(|| bad_response("its stream was empty"))?;
        Ok(stream::iter([first]).chain(events).boxed())
    }

    fn read(&self, method: Method, status: StatusCode, body: &[u8]) -> Result<Value, Fault> {
        let parsed = self.limits.parse_json("it", body);
        let mut body =
            parsed.map_err(|_| bad_response(format_args!("it is not JSON, and its status was {status}")))?;
        if let Some(fault) = errors::read(status, &body) {
            return Err(fault);
        }
        let result =
            if self.pinned.dialect.is_rpc() { take(&mut body, "result").unwrap_or_default() } else { body };
        let mut result = Convert::from(self.pinned.dialect).result(method, result);
        let is_task = |task: &Value| task["id"].is_string() && task["status"].is_object();
        let fits = match method {
            Method::GetTask | Method::CancelTask => is_task(&result),
            Method::GetExtendedAgentCard => return Ok(card::portable(&result)),
            _ if is_task(&result["task"]) || result["message"]["messageId"].is_string() => true,
            _ => {
                method.streams()
                    && ["statusUpdate", "artifactUpdate"]
                        .iter()
                        .any(|update| result[update]["taskId"].is_string())
            }
        };
        if !fits {
            return Err(bad_response("it is not what A2A says it must be"));
        }
        match self.files.read(&mut result) {
            Ok(()) => Ok(result),
            Err(cause) => Err(errors::withheld(bad_response(cause), &result)),
        }
    }
}

fn about(error: Error) -> Fault {
    error.about("the A2A server").into()
}
