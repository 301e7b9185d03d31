//! The console's files, and the routes by which a tab begins, resumes and ends its session.

mod port;
mod sessions;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path, State},
    http::{HeaderMap, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
    routing::{delete, get, post},
};
use keryx_node::Code;
use serde_json::{Value, json};
pub(crate) use sessions::{SessionId, Sessions};

use crate::{
    api::Done,
    http::{Failure, Reply, bearer, unauthorized},
};

/// Nothing but the node's own files can load, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Each file's name and text, as `build.rs` lists them.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/console_files.rs"));

/// The session whose token a request carries.
struct Current(SessionId);

pub(crate) fn router(sessions: Arc<Sessions>) -> Router {
    Router::new()
        .route("/console", get(async || Redirect::to("/console/")))
        .route("/console/", get(async || file("index.html")))
        .route("/console/run", get(run))
        .route("/console/session", post(begin).get(show).delete(end))
        .route("/console/sessions", delete(end_all))
        .route("/console/{*name}", get(async |Path(name): Path<String>| file(&name)))
        .with_state(sessions)
}

async fn run(State(sessions): State<Arc<Sessions>>) -> Response {
    uncached(json!({"run": sessions.run()}))
}

async fn begin(State(sessions): State<Arc<Sessions>>, headers: HeaderMap) -> Response {
    match sessions.redeem(bearer(&headers)) {
        Some(id) => uncached(json!({"token": sessions.token(&id)})),
        None => unauthorized("this link has been used, or is too old; run `keryx console` for a new one"),
    }
}

async fn show(State(sessions): State<Arc<Sessions>>, Current(id): Current) -> Response {
    uncached(json!({"key": sessions.key(&id)}))
}

async fn end(State(sessions): State<Arc<Sessions>>, Current(id): Current) -> Reply<Done> {
    sessions.end(&id)?;
    Ok(Json(Done {}))
}

async fn end_all(State(sessions): State<Arc<Sessions>>, _: Current) -> Reply<Done> {
    sessions.end_all()?;
    Ok(Json(Done {}))
}

fn uncached(answer: Value) -> Response {
    ([(header::CACHE_CONTROL, "no-store")], Json(answer)).into_response()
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

impl FromRequestParts<Arc<Sessions>> for Current {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, sessions: &Arc<Sessions>) -> Result<Self, Response> {
        let found = sessions.find(bearer(&parts.headers));
        found
            .map(Self)
            .ok_or_else(|| unauthorized("there is no such session; run `keryx console` for a link"))
    }
}
