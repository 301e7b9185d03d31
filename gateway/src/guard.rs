//! What every request must pass: a loopback host, no foreign origin, and the token.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use keryx_node::Code;
use subtle::ConstantTimeEq;

use crate::{Shared, http::Failure};

pub(crate) async fn check(State(shared): State<Shared>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    // A web page can point a name of its own at 127.0.0.1, or post to it from afar.
    let host = text(headers, header::HOST).filter(|host| is_loopback(host));
    let same_origin = |origin: &str| origin.strip_prefix("http://") == host;
    if host.is_none()
        || (headers.contains_key(header::ORIGIN) && !text(headers, header::ORIGIN).is_some_and(same_origin))
    {
        return Failure(
            Code::Refused
                .because("the local API answers only requests with a loopback Host and no other Origin"),
        )
        .into_response();
    }
    let token = text(headers, header::AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if !token.is_some_and(|(_, token)| token.trim().as_bytes().ct_eq(shared.endpoint.token.as_bytes()).into())
    {
        let refusal = Code::Refused.because(
            "send `Authorization: Bearer TOKEN`, with the token from api.token in the node's home folder",
        );
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], Failure(refusal))
            .into_response();
    }
    next.run(request).await
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}
