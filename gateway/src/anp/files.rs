//! The DID documents and handles of the domains that this node serves.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Request, State},
    http::{Method, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use keryx_io::file::read_text;
use keryx_node::Host;
use serde_json::Value;

use super::{Service, base_url};
use crate::http::header_text;

/// Where an owner's document is, in a domain and below the home folder's `public`.
const OWNER: &str = ".well-known/did.json";

/// Comes before the routes, so that none of them hides a document whose path the library has set.
pub(crate) async fn web_files(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let host = header_text(request.headers(), header::HOST);
    let may_be_one = matches!(*request.method(), Method::GET | Method::HEAD)
        && (path.ends_with("/did.json") || path.starts_with("/.well-known/"));
    let found = match may_be_one.then(|| of_agent(&service, host, path)) {
        Some(None) if path.strip_prefix('/') == Some(OWNER) => of_owner(&service).await,
        found => found.flatten(),
    };
    match found {
        Some(content) => Json(content).into_response(),
        None => next.run(request).await,
    }
}

fn of_agent(service: &Service, asked: Option<&str>, path: &str) -> Option<Value> {
    // A reverse proxy may not pass the name on.
    let own = service.public_url.split('/').nth(2);
    let agents = service.node.agents();
    let file = |host: Host| {
        let agent = agents.iter().find(|agent| agent.has_web_file(&host, path))?;
        let files = agent.web_files(Some(&base_url(&service.public_url, agent)));
        files.into_iter().find(|file| file.host == host && file.path == path)
    };
    [asked, own].into_iter().filter_map(|host| host?.parse().ok()).find_map(file).map(|file| file.content)
}

async fn of_owner(service: &Service) -> Option<Value> {
    let path = service.node.home().join("public").join(OWNER);
    let text = tokio::task::spawn_blocking(move || read_text(&path)).await.ok()?.ok()?;
    serde_json::from_str(&text).ok()
}
