//! The console's files, and the way from a link to a session.
//!
//! A link ends up in a list of processes and in a browser's history, so it holds no lasting secret.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{HeaderMap, header},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use hashlink::LruCache;
use keryx_node::{Code, Hash};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    api::ConsoleLink,
    http::{Failure, bearer, new_secret, unauthorized},
};

const LINK_LASTS: Duration = Duration::from_mins(5);
/// Of links and of sessions, each. The one unused longest makes room.
const KEPT: usize = 32;
/// Nothing but the node's own files can load, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "console.css",
    "main.js",
    "api.js",
    "json.js",
    "dom.js",
    "live.js",
    "controls.js",
    "steady.js",
    "names.js",
    "agents.js",
    "rules.js",
    "peers.js",
    "mail.js",
    "calls.js",
    "form.js",
    "negotiations.js",
    "access.js"
];

/// Only hashes, and only until the node stops.
pub(crate) struct Sessions {
    links: Mutex<LruCache<Hash, Instant>>,
    open: Mutex<LruCache<Hash, ()>>,
}

impl Default for Sessions {
    fn default() -> Self {
        Self { links: Mutex::new(LruCache::new(KEPT)), open: Mutex::new(LruCache::new(KEPT)) }
    }
}

impl Sessions {
    pub(crate) fn link(&self, api: &str) -> ConsoleLink {
        let ticket = new_secret();
        self.links.lock().insert(Hash::of(ticket.as_bytes()), Instant::now());
        ConsoleLink { url: format!("{api}/console/#ticket={ticket}") }
    }

    pub(crate) fn has(&self, token: &str) -> bool {
        self.open.lock().get(&Hash::of(token.as_bytes())).is_some()
    }

    fn redeem(&self, ticket: &str) -> Option<String> {
        self.links.lock().remove(&Hash::of(ticket.as_bytes())).filter(|made| made.elapsed() < LINK_LASTS)?;
        let token = new_secret();
        self.open.lock().insert(Hash::of(token.as_bytes()), ());
        Some(token)
    }
}

pub(crate) fn router(sessions: Arc<Sessions>) -> Router {
    Router::new()
        .route("/console", get(async || Redirect::to("/console/")))
        .route("/console/", get(async || file("index.html")))
        .route("/console/session", post(enter))
        .route("/console/{name}", get(async |Path(name): Path<String>| file(&name)))
        .with_state(sessions)
}

async fn enter(State(sessions): State<Arc<Sessions>>, headers: HeaderMap) -> Response {
    match sessions.redeem(bearer(&headers)) {
        Some(token) => Json(json!({"token": token})).into_response(),
        None => unauthorized("this link has been used, or is too old; run `keryx console` for a new one"),
    }
}

fn file(name: &str) -> Result<Response, Failure> {
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, text) = found.ok_or_else(|| Code::NotFound.because("the console has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, *text).into_response())
}
