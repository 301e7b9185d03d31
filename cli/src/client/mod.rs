//! The API of the running node, on this machine or elsewhere.

pub(crate) mod remote;
pub(crate) mod transfer;
pub(crate) mod tunnel;

use std::{future::ready, path::Path, time::Duration};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use keryx_gateway::{Endpoint, api::Failed};
use keryx_io::http;
use keryx_node::{Code, Error, Result};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, header};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use transfer::Carried;

/// Well under the time after which the node closes an idle connection, so that no request meets that.
const IDLE: Duration = Duration::from_secs(10);
const EVENTS: &str = "text/event-stream";
/// Far more than any of the node's errors, so that another server's page cannot fill the memory.
const LARGEST_FAILURE: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
    is_remote: bool,
}

/// A request that has not been sent yet.
pub(crate) struct Request {
    client: Client,
    builder: RequestBuilder,
    carried: Option<Carried>,
}

impl Client {
    /// The node that runs in `home`.
    pub(crate) fn connect(home: &Path) -> Result<Self> {
        let Endpoint { url, token, .. } = Endpoint::find(home)?;
        let base = url.parse().map_err(|_| {
            Code::Internal.because("api.url in the node's folder is damaged; restart the node")
        })?;
        // The token must never go through a proxy from the environment. There is no TLS on loopback,
        // so no time goes into reading the system's certificates.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_idle_timeout(IDLE).build();
        let http = http.map_err(|error| Code::Internal.because(error))?;
        Ok(Self { http, base, token, is_remote: false })
    }

    /// The node that this command is for: the one elsewhere if that is chosen, or else the one in `home`.
    pub(crate) fn of_command(home: &Path) -> Result<Self> {
        if remote::is_chosen() { remote::client() } else { Self::connect(home) }
    }

    pub(crate) fn get(&self, path: &[&str]) -> Request {
        self.request(Method::GET, path)
    }

    pub(crate) fn delete(&self, path: &[&str]) -> Request {
        self.request(Method::DELETE, path)
    }

    pub(crate) fn post(&self, path: &[&str], body: &impl Serialize) -> Request {
        let request = self.request(Method::POST, path).map(|builder| builder.json(body));
        Request { carried: Carried::in_body(body), ..request }
    }

    pub(crate) fn upload(&self, path: &[&str], body: reqwest::Body) -> Request {
        self.request(Method::POST, path).map(|builder| builder.body(body))
    }

    pub(crate) fn patch(&self, path: &[&str], body: &impl Serialize) -> Request {
        self.request(Method::PATCH, path).map(|builder| builder.json(body))
    }

    fn request(&self, method: Method, path: &[&str]) -> Request {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            // A URL drops these, which would turn a bad name into another route.
            segments.pop_if_empty().push("v1").extend(
                path.iter().map(|segment| if ["", ".", ".."].contains(segment) { " " } else { segment }),
            );
        }
        let builder = self.http.request(method, url).bearer_auth(&self.token);
        Request { client: self.clone(), builder, carried: None }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| self.unsent(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = http::read(response, LARGEST_FAILURE).await.map_err(|error| self.lost(error))?;
        if self.is_remote && serde_json::from_slice::<Failed>(&body).is_err() {
            return Err(not_a_node(status));
        }
        Err(parse::<Failed>(&body).map_or_else(|error| error, |failed| failed.error))
    }

    fn unsent(&self, error: reqwest::Error) -> Error {
        if !error.is_connect() {
            return self.lost(error);
        }
        if !self.is_remote {
            return Code::NodeNotRunning.because("the node's API does not answer; it may be stopping");
        }
        let failure = http::failure(error);
        let is_unknown_issuer = failure.message().contains("UnknownIssuer");
        let advice = if is_unknown_issuer { "; name your own CA's certificate in SSL_CERT_FILE" } else { "" };
        Code::Unreachable.because(format_args!("the node at {}: {}{advice}", self.base, failure.message()))
    }

    fn lost(&self, _: impl std::error::Error) -> Error {
        Code::OutcomeUnknown.because(if self.is_remote && self.base.scheme() == "http" && self.base.port().is_some() {
            "the connection to the node ended before it had answered; if that port has TLS, KERYX_URL needs https"
        } else if self.is_remote {
            "the connection to the node ended before it had answered"
        } else {
            "the node stopped before it had answered"
        })
    }
}

impl Request {
    pub(crate) fn with(self, name: &str, value: Option<impl ToString>) -> Self {
        self.map(|builder| builder.query(&Vec::from_iter(value.map(|value| (name, value.to_string())))))
    }

    pub(crate) async fn one<T: DeserializeOwned>(self) -> Result<T> {
        let client = self.client.clone();
        parse(&self.send().await?.bytes().await.map_err(|error| client.lost(error))?)
    }

    pub(crate) async fn all<T: DeserializeOwned + Send + 'static>(self) -> Result<Vec<T>> {
        self.lines().await?.try_collect().await
    }

    pub(crate) async fn lines<T: DeserializeOwned + Send + 'static>(
        mut self,
    ) -> Result<BoxStream<'static, Result<T>>> {
        let client = self.client.clone();
        if client.is_remote {
            // The node keeps a stream of events from falling silent, which a proxy would take for its end.
            self = self.map(|builder| builder.header(header::ACCEPT, EVENTS));
        }
        let response = self.send().await?;
        let has_events = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == EVENTS);
        let prefix = if has_events { "data: " } else { "" };
        let body = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other));
        let items = FramedRead::new(body, LinesCodec::new()).filter_map(move |line| {
            ready(match line {
                Ok(line) => line.strip_prefix(prefix).map(|json| parse(json.as_bytes())),
                Err(error) => Some(Err(client.lost(error))),
            })
        });
        Ok(items.boxed())
    }

    /// Writes the answer to a file, whole or not at all, and returns its size.
    pub(crate) async fn save(self, path: &Path) -> Result<u64> {
        let client = self.client.clone();
        transfer::save(&client, self.send().await?, path).await
    }

    fn map(self, change: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        Self { builder: change(self.builder), ..self }
    }

    async fn send(self) -> Result<Response> {
        match self.carried {
            Some(carried) => Box::pin(carried.send(&self.client, self.builder)).await,
            None => self.client.send(self.builder).await,
        }
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    if bytes.starts_with(br#"{"error":"#)
        && let Ok(Failed { error }) = serde_json::from_slice(bytes)
    {
        return Err(error);
    }
    serde_json::from_slice(bytes).map_err(|_| {
        Code::Internal
            .because("the node's answer cannot be read; if it runs another version of keryx, restart it")
    })
}

/// The failure of a reverse proxy, or of some other server.
fn not_a_node(status: StatusCode) -> Error {
    let (code, meaning) = match status.as_u16() {
        300..400 => (Code::InvalidInput, "the token follows no redirect, so give the final URL"),
        413 => (Code::TooLarge, "raise the reverse proxy's limit on a request's size"),
        503 => (Code::Unreachable, "the node behind it may be down"),
        // A proxy says these also of a request that it has passed on.
        500.. => (Code::OutcomeUnknown, "the node behind it may be down, or slower than its timeout"),
        _ => (Code::InvalidInput, "check that it leads to a node's --remote-api"),
    };
    code.because(format_args!("KERYX_URL answered {status}, which is not a node's answer; {meaning}"))
}
