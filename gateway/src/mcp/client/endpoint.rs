//! An MCP server that has a URL, and the credentials that go with each request to it.

use std::time::Duration;

use keryx_node::{Code, Result, bridge::Storage};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};

use super::router::{broke_off, turned_away};
use crate::{
    backend::{Backend, Web},
    mcp::Fault,
    oauth::Tokens,
};

pub(super) struct Endpoint {
    pub(super) web: Web,
    tokens: Option<Tokens>,
}

impl Endpoint {
    pub(super) fn new(backend: &Backend, storage: Option<Storage>) -> Result<Self> {
        let tokens = backend.login.clone().map(|login| Tokens::new(login, storage, &backend.proxy));
        let mut web = Web::new(backend)?;
        // The connection times each request, as only it knows when the server waits for its host.
        web.timeout = Duration::MAX;
        Ok(Self { web, tokens })
    }

    /// An error is `unreachable` only if the request did not run.
    pub(super) async fn send(
        &self,
        method: Method,
        url: &Url,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Fault> {
        let attempt = async |token: Option<&str>| {
            let fill =
                |request: RequestBuilder| fill(token.into_iter().fold(request, RequestBuilder::bearer_auth));
            self.web.send(method.clone(), url.clone(), None, fill).await.map_err(|error| match error.code() {
                Code::Overloaded => turned_away(error.message()),
                _ => broke_off(),
            })
        };
        let Some(tokens) = &self.tokens else { return attempt(None).await };
        let token = tokens.current(None).await.map_err(|error| turned_away(error.message()))?;
        let response = attempt(Some(&token)).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let token = tokens.current(Some(&token)).await.map_err(|error| turned_away(error.message()))?;
        attempt(Some(&token)).await
    }
}

/// What a status means for a request, if the body says no more.
pub(super) fn fault_of(status: StatusCode) -> Fault {
    match status {
        StatusCode::UNAUTHORIZED => {
            turned_away("it wants credentials; log in with --login, or give them with --header")
        }
        StatusCode::FORBIDDEN => {
            let cause =
                "the MCP server forbids that with its operator's credentials; a login may need more --scopes";
            Code::SkillFailed.because(cause).into()
        }
        StatusCode::TOO_MANY_REQUESTS => {
            Code::Overloaded.because("the MCP server has too many requests").into()
        }
        _ if status.is_redirection() => {
            turned_away("it redirects to another server; give the URL that it leads to")
        }
        _ => {
            let code = if status.is_client_error() { Code::SkillFailed } else { Code::OutcomeUnknown };
            code.because(format_args!("the MCP server answered with HTTP status {status}")).into()
        }
    }
}
