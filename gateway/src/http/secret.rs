//! Making, finding and comparing the secrets that let a request in.

use axum::{
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use keryx_node::Code;
use subtle::ConstantTimeEq;

use super::{Failure, header_text};

pub(crate) fn new_secret() -> String {
    data_encoding::HEXLOWER.encode(&rand::random::<[u8; 32]>())
}

pub(crate) fn is_secret(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

pub(crate) fn bearer(headers: &HeaderMap) -> &str {
    let parts = header_text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim())
}

pub(crate) fn unauthorized(cause: &str) -> Response {
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], Failure(Code::Refused.because(cause)))
        .into_response()
}
