//! What every request from another machine must pass, and its line in the log.

use std::{sync::Arc, time::Instant};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use keryx_node::{Code, Result};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::guesses::{Guesses, Verdict};
use crate::{
    http::{Failure, Origin, bearer, header_text, unauthorized},
    local,
    state::Shared,
    tokens::Access,
};

pub(super) struct Guard {
    pub(super) shared: Shared,
    guesses: Mutex<Guesses>,
}

/// Where a request through Keryx comes from, as the log says it.
#[derive(Clone)]
pub(super) struct Peer(pub(super) String);

impl Guard {
    pub(super) fn new(shared: Shared) -> Self {
        Self { shared, guesses: Mutex::new(Guesses::new(Instant::now())) }
    }

    pub(super) async fn access(&self, token: &str, from: &str) -> Result<Access> {
        let mut access = Access::of(&self.shared, token).await;
        // A console's session belongs to a browser on the node's machine.
        access.take_if(|access| matches!(access, Access::Console(_) | Access::Program { .. }));
        let verdict = self.guesses.lock().judge(token, access.is_some(), Instant::now());
        match (verdict, access) {
            (Verdict::Answer, Some(access)) => Ok(access),
            (Verdict::Answer, None) => {
                tracing::warn!(from, "refused a remote request with a wrong token");
                Err(Code::Refused.because(
                    "the token is wrong or has been revoked; `keryx token add` on the node's machine makes one",
                ))
            }
            (Verdict::TooMany, _) => {
                Err(Code::RateLimited.because("too many wrong tokens were tried; try again in a minute"))
            }
        }
    }
}

pub(super) async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    if request.headers().contains_key(header::ORIGIN) {
        return Failure(Code::Refused.because("the API answers no web page")).into_response();
    }
    let from = match request.extensions().get::<Peer>() {
        Some(Peer(peer)) => peer.clone(),
        None => request.extensions().get::<Origin>().map(Origin::to_string).unwrap_or_default(),
    };
    let access = match guard.access(bearer(request.headers()), &from).await {
        Ok(access) => access,
        Err(error) if error.code() == Code::Refused => return unauthorized(error.message()),
        Err(error) => return Failure(error).into_response(),
    };
    tracing::info!(
        token = access.token_id(),
        from,
        forwarded_for = header_text(request.headers(), "x-forwarded-for"),
        method = request.method().as_str(),
        path = request.uri().path(),
        "a remote request"
    );
    if cuts_itself_off(&request, &access, &guard.shared) {
        let cause = "exporting that agent would end this token or this way in before the file is fetched; export it on the node's machine";
        return Failure(Code::InvalidInput.because(cause)).into_response();
    }
    let mut response = local::run_as(access, guard.shared.clone(), request, next).await;
    // Or nginx would hold a stream's lines back.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// Whether it exports the agent that its token is listed under, or the one that carries connections through Keryx.
fn cuts_itself_off(request: &Request, access: &Access, shared: &Shared) -> bool {
    let path = request.uri().path();
    let Some(name) = path.strip_prefix("/v1/agents/").and_then(|rest| rest.strip_suffix("/export")) else {
        return false;
    };
    let name = percent_decode_str(name).decode_utf8_lossy();
    let has_token = matches!(access, Access::Operator { agent, .. } if agent.name() == name);
    let is_through_keryx = request.extensions().get::<Peer>().is_some();
    has_token || (is_through_keryx && shared.node.default_agent().name() == name)
}
