//! What ANP agents are served: the list of agents, their descriptions, and calls.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Extension, Json, Router,
    extract::{Path, Query, Request, State},
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use keryx_node::{Agent, Card, Code, Guest};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::{
    COLLECTION, Service,
    auth::{self, Refusal},
    description, direct, e2ee, rpc,
};
use crate::{
    http::{Failure, Origin, read_body, trace_in},
    json::items,
    tunnel::{Fault, INVALID_REQUEST, NO_METHOD, NOT_JSON, plain_skills},
};

const PAGE: usize = 50;
const LONGEST_BATCH: usize = 32;

pub(crate) fn router(service: Arc<Service>) -> Router {
    Router::new()
        .route(COLLECTION, get(collection))
        .route("/anp/{agent}/{document}", get(document))
        .route("/anp/{agent}/rpc", post(call))
        .fallback(async || Failure(nothing_here()))
        .with_state(service)
}

/// The URL below which an agent is served.
pub(crate) fn base_url(public_url: &str, agent: &Agent) -> String {
    format!("{public_url}/anp/{}", utf8_percent_encode(agent.name(), CONTROLS))
}

/// Pages go by name, so none is skipped when agents come and go.
async fn collection(
    State(service): State<Arc<Service>>,
    Extension(origin): Extension<Origin>,
    Query(query): Query<HashMap<String, String>>,
) -> Json<Value> {
    let mut agents = service.node.agents();
    agents.retain(|agent| query.get("after").is_none_or(|after| agent.name() > after.as_str()));
    agents.sort_by(|a, b| a.name().cmp(b.name()));
    let open: Vec<_> =
        agents.iter().filter(|agent| agent.guest(&origin.to_string()).is_ok()).take(PAGE + 1).collect();
    let item = |agent: &&Agent| {
        let url = base_url(&service.public_url, agent);
        json!({"@type": "ad:AgentDescription", "name": agent.name(), "@id": format!("{url}/ad.json")})
    };
    let url = format!("{}{COLLECTION}", service.public_url);
    let mut page = json!({
        "@context": {"@vocab": "https://schema.org/", "ad": "https://agent-network-protocol.com/ad#"},
        "@type": "CollectionPage",
        "url": url,
        "items": open.iter().take(PAGE).map(item).collect::<Value>(),
    });
    if open.len() > PAGE {
        page["next"] = format!("{url}?after={}", utf8_percent_encode(open[PAGE - 1].name(), CONTROLS)).into();
    }
    Json(page)
}

/// An agent that is open gives these to anyone, and any other only to those it allows.
async fn document(
    State(service): State<Arc<Service>>,
    Path((agent, name)): Path<(String, String)>,
    Extension(origin): Extension<Origin>,
    request: Request,
) -> Result<Response, Refusal> {
    if !["ad.json", "interface.json"].contains(&name.as_str()) {
        return Err(nothing_here().into());
    }
    let (agent, stranger) = exposed(&service, &agent, &origin)?;
    let (head, _) = request.into_parts();
    let (guest, token) = match (auth::sender(&service, &head, &[]).await, stranger) {
        (Err(_), Some(stranger)) => (stranger, None),
        (sender, _) => sender?.admit(&service, &agent, &head).await?,
    };
    let card = guest.card()?;
    let base = base_url(&service.public_url, &agent);
    let document = match name.as_str() {
        "ad.json" => description::description(&card, &base),
        _ => description::interface(&card, &base, |skill| guest.may_call(skill)),
    };
    Ok(with_token(Json(document).into_response(), token))
}

async fn call(
    State(service): State<Arc<Service>>,
    Path(agent): Path<String>,
    Extension(origin): Extension<Origin>,
    request: Request,
) -> Result<Response, Refusal> {
    let (agent, _) = exposed(&service, &agent, &origin)?;
    let (head, body) = request.into_parts();
    let body = read_body(service.node.limits(), body).await?;
    let answer = |id: &Value, outcome| Ok(Json(rpc::response(id, outcome)).into_response());
    let asked = match service.node.limits().parse_json("the request", &body) {
        Ok(asked) if asked["method"] == direct::CAPABILITIES => {
            return answer(&asked["id"], direct::capabilities(&service, &agent, &asked));
        }
        Ok(asked) => asked,
        Err(error) => return answer(&Value::Null, Err(Fault::new(NOT_JSON, error.message()))),
    };
    let sender = auth::sender(&service, &head, &body).await?;
    // A server may ask for, or pass on, what is another agent's. So the policy does not decide on this caller.
    if asked["method"] == e2ee::GET_BUNDLE {
        return answer(&asked["id"], e2ee::serve_bundle(&agent, &asked).await);
    }
    if asked["method"] == direct::SEND && asked["params"]["meta"]["profile"] == e2ee::PROFILE {
        return answer(&asked["id"], e2ee::receive(&service, &agent, &asked, auth::credential(&head)).await);
    }
    if asked["method"] == direct::SEND {
        return answer(&asked["id"], direct::send(&service, &agent, &asked, auth::credential(&head)).await);
    }
    let (guest, token) = sender.admit(&service, &agent.traced(trace_in(&head.headers)), &head).await?;
    let card = guest.card()?;
    let mut responses = Vec::new();
    let calls = if asked.is_array() { items(&asked) } else { std::slice::from_ref(&asked) };
    if !(1..=LONGEST_BATCH).contains(&calls.len()) {
        return answer(&Value::Null, Err(Fault::new(INVALID_REQUEST, "a batch has 1 to 32 requests")));
    }
    for call in calls {
        let outcome = call_skill(&guest, &card, call).await;
        let is_notification = call.get("id").is_none() && call["method"].is_string();
        responses.extend((!is_notification).then(|| rpc::response(&call["id"], outcome)));
    }
    let response = match responses.as_slice() {
        [] => StatusCode::NO_CONTENT.into_response(),
        [only] if !asked.is_array() => Json(only).into_response(),
        all => Json(all).into_response(),
    };
    Ok(with_token(response, token))
}

async fn call_skill(guest: &Guest, card: &Card, call: &Value) -> Result<Value, Fault> {
    let method = match call["method"].as_str() {
        Some(method) if call["jsonrpc"] == "2.0" => method,
        _ => return Err(Fault::new(INVALID_REQUEST, "the request is not one of JSON-RPC 2.0")),
    };
    if [direct::SEND, direct::CAPABILITIES, e2ee::GET_BUNDLE].contains(&method) {
        return Err(rpc::fault(rpc::BATCH, "this method cannot be in a batch"));
    }
    let skill = plain_skills(card)
        .find(|skill| skill.name == method)
        .ok_or_else(|| Fault::new(NO_METHOD, "Method not found"))?;
    let request = description::request(skill, &call["params"]).map_err(rpc::failure)?;
    guest.call_once(method, &request).await.map_err(rpc::failure)
}

/// An agent that is open or has a domain name, and if it is open the way in for a stranger.
fn exposed(service: &Service, name: &str, origin: &Origin) -> keryx_node::Result<(Agent, Option<Guest>)> {
    let found =
        service.node.agent(name).ok().map(|agent| (agent.clone(), agent.guest(&origin.to_string()).ok()));
    let found = found.filter(|(agent, stranger)| stranger.is_some() || agent.web_did().is_some());
    found.ok_or_else(|| Code::NotFound.because("no agent of this name is served here"))
}

fn with_token(mut response: Response, token: Option<HeaderValue>) -> Response {
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    token.map(|token| response.headers_mut().insert("authentication-info", token));
    response
}

fn nothing_here() -> keryx_node::Error {
    Code::NotFound.because("there is nothing at this path")
}
