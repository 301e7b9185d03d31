//! What every request must pass: a loopback host, no foreign origin, and a token.

use axum::{
    extract::{Request, State},
    http::{header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use keryx_node::Code;

use crate::{
    http::{Failure, bearer, cut_off, header_text, unauthorized},
    state::Shared,
    tokens::Access,
};

/// A web page can point a name of its own at 127.0.0.1, or post to it from afar.
pub(super) async fn origin(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let host = header_text(headers, header::HOST).filter(|host| is_loopback(host));
    let same_origin = |origin: &str| origin.strip_prefix("http://") == host;
    if host.is_none()
        || (headers.contains_key(header::ORIGIN)
            && !header_text(headers, header::ORIGIN).is_some_and(same_origin))
    {
        let cause = "the local API answers only requests with a loopback Host and no other Origin";
        return Failure(Code::Refused.because(cause)).into_response();
    }
    next.run(request).await
}

pub(super) async fn token(State(shared): State<Shared>, request: Request, next: Next) -> Response {
    let Some(access) = Access::of(&shared, bearer(request.headers())).await else {
        return unauthorized(
            "send `Authorization: Bearer TOKEN`, with the token from api.token in the node's home folder, or one from `keryx token add`",
        );
    };
    run_as(access, shared, request, next).await
}

/// An answer that streams is broken off once the access ends.
pub(crate) async fn run_as(access: Access, shared: Shared, mut request: Request, next: Next) -> Response {
    request.extensions_mut().insert(access.clone());
    let response = next.run(request).await;
    match access {
        Access::Admin => response,
        _ => cut_off(response, access.revoked(shared)),
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| crate::http::is_loopback(authority.host()))
}
