//! The DID documents and handles of the domains that this node serves.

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

use super::base_url;
use crate::{Shared, http::header_text};

/// Where an owner's document is, in a domain and below the home folder's `public`.
const OWNER: &str = ".well-known/did.json";

/// Comes before the routes, so that none of them hides a document whose path the library has set.
pub(crate) async fn web_files(State(shared): State<Shared>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let host = header_text(request.headers(), header::HOST);
    let may_be_one = matches!(*request.method(), Method::GET | Method::HEAD)
        && (path.ends_with("/did.json") || path.starts_with("/.well-known/"));
    let found = match may_be_one.then(|| of_agent(&shared, host, path)) {
        Some(None) if path.strip_prefix('/') == Some(OWNER) => of_owner(&shared).await,
        found => found.flatten(),
    };
    match found {
        Some(content) => Json(content).into_response(),
        None => next.run(request).await,
    }
}

fn of_agent(shared: &Shared, asked: Option<&str>, path: &str) -> Option<Value> {
    // A reverse proxy may not pass the name on.
    let own = shared.public.as_deref().and_then(|url| url.split('/').nth(2));
    let agents = shared.node.agents();
    let file = |host: Host| {
        let agent = agents.iter().find(|agent| agent.has_web_file(&host, path))?;
        let files = agent.web_files(base_url(shared, agent).as_deref());
        files.into_iter().find(|file| file.host == host && file.path == path)
    };
    [asked, own].into_iter().filter_map(|host| host?.parse().ok()).find_map(file).map(|file| file.content)
}

async fn of_owner(shared: &Shared) -> Option<Value> {
    let path = shared.node.home().join("public").join(OWNER);
    let text = tokio::task::spawn_blocking(move || read_text(&path)).await.ok()?.ok()?;
    serde_json::from_str(&text).ok()
}
