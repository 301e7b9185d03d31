//! The running node's local API.

use std::{path::Path, time::Duration};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use keryx_gateway::{Endpoint, api::Failed};
use keryx_node::{Code, Error, Result};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

/// Well under the time after which the node closes an idle connection, so that no request meets that.
const IDLE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
}

/// A request that has not been sent yet.
pub(crate) struct Request(RequestBuilder);

impl Client {
    pub(crate) fn connect(home: &Path) -> Result<Self> {
        let Endpoint { url, token, .. } = Endpoint::find(home)?;
        let base = url.parse().map_err(|_| {
            Code::Internal.because("api.url in the node's folder is damaged; restart the node")
        })?;
        // The token must never go through a proxy from the environment. There is no TLS on loopback,
        // so no time goes into reading the system's certificates.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_idle_timeout(IDLE).build();
        let http = http.map_err(|error| Code::Internal.because(error))?;
        Ok(Self { http, base, token })
    }

    pub(crate) fn get(&self, path: &[&str]) -> Request {
        self.request(Method::GET, path)
    }

    pub(crate) fn delete(&self, path: &[&str]) -> Request {
        self.request(Method::DELETE, path)
    }

    pub(crate) fn post(&self, path: &[&str], body: &impl Serialize) -> Request {
        Request(self.request(Method::POST, path).0.json(body))
    }

    pub(crate) fn upload(&self, path: &[&str], body: reqwest::Body) -> Request {
        Request(self.request(Method::POST, path).0.body(body))
    }

    pub(crate) fn patch(&self, path: &[&str], body: &impl Serialize) -> Request {
        Request(self.request(Method::PATCH, path).0.json(body))
    }

    fn request(&self, method: Method, path: &[&str]) -> Request {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            // A URL drops these, which would turn a bad name into another route.
            segments.push("v1").extend(
                path.iter().map(|segment| if ["", ".", ".."].contains(segment) { " " } else { segment }),
            );
        }
        Request(self.http.request(method, url).bearer_auth(&self.token))
    }
}

impl Request {
    pub(crate) fn with(self, name: &str, value: Option<impl ToString>) -> Self {
        Self(self.0.query(&Vec::from_iter(value.map(|value| (name, value.to_string())))))
    }

    pub(crate) async fn one<T: DeserializeOwned>(self) -> Result<T> {
        parse(&self.send().await?.bytes().await.map_err(lost)?)
    }

    pub(crate) async fn all<T: DeserializeOwned + Send + 'static>(self) -> Result<Vec<T>> {
        self.lines().await?.try_collect().await
    }

    pub(crate) async fn lines<T: DeserializeOwned + Send + 'static>(
        self,
    ) -> Result<BoxStream<'static, Result<T>>> {
        let body = StreamReader::new(self.send().await?.bytes_stream().map_err(std::io::Error::other));
        Ok(FramedRead::new(body, LinesCodec::new()).map(|line| parse(line.map_err(lost)?.as_bytes())).boxed())
    }

    async fn send(self) -> Result<Response> {
        let response = self.0.send().await.map_err(|error| match error.is_connect() {
            true => Code::NodeNotRunning.because("the node's API does not answer; it may be stopping"),
            false => lost(error),
        })?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(parse::<Failed>(&response.bytes().await.map_err(lost)?)
            .map_or_else(|error| error, |failed| failed.error))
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

fn lost(_: impl std::error::Error) -> Error {
    Code::OutcomeUnknown.because("the node stopped before it had answered")
}
