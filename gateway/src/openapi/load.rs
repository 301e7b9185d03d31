//! Getting a service's document, and those that it refers to, from URLs or files.

use std::path::Path;

use keryx_io::http;
use keryx_node::{Code, Result};
use reqwest::{
    Method, Response, StatusCode, Url,
    header::{self, HeaderName},
};
use tokio::io::AsyncReadExt;

use super::{LARGEST, read::Documents};
use crate::backend::{Backend, Trust, Web};

struct Loader<'a> {
    backend: &'a Backend,
    /// What the operator named.
    first: Url,
    /// That of `--server`.
    server: Option<Url>,
    bytes_left: usize,
}

/// Only the first document must load. What is wrong with another shows where it is used.
pub(super) async fn load(backend: &Backend) -> Result<Documents> {
    let first = if backend.is_url() {
        http::parse_url("the document's URL", &backend.source)?
    } else {
        Url::from_file_path(&backend.source)
            .map_err(|()| Code::InvalidInput.because("`openapi` must be a URL or an absolute path"))?
    };
    let mut documents = Documents::new(first.clone());
    let mut loader = Loader { backend, first, server: backend.server_url()?, bytes_left: LARGEST };
    while let Some(url) = documents.next_wanted() {
        let content = loader.get(&url).await;
        let add = move || {
            documents.add(content);
            documents
        };
        documents = tokio::task::spawn_blocking(add).await.map_err(|error| Code::Internal.because(error))?;
    }
    Ok(documents)
}

impl Loader<'_> {
    /// The bytes, and the URL that gave them after any redirect.
    async fn get(&mut self, url: &Url) -> Result<(Url, Vec<u8>)> {
        let (url, bytes) = match url.to_file_path() {
            Ok(path) if url.scheme() == "file" => (url.clone(), self.read(&path).await?),
            _ => self.fetch(url).await?,
        };
        self.bytes_left = self.bytes_left.checked_sub(bytes.len()).ok_or_else(too_large)?;
        Ok((url, bytes))
    }

    async fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let failed = |error: std::io::Error| Code::InvalidInput.because(error);
        // Opening a pipe would wait for good.
        if !tokio::fs::metadata(path).await.map_err(failed)?.is_file() {
            return Err(Code::InvalidInput.because("it is not a file"));
        }
        let file = tokio::fs::File::open(path).await.map_err(failed)?;
        let mut bytes = Vec::new();
        file.take(self.bytes_left as u64 + 1).read_to_end(&mut bytes).await.map_err(failed)?;
        Ok(bytes)
    }

    /// The operator's headers are for the service, and a document is often published elsewhere. So unless
    /// `--server` says that the two are at one origin, a document is asked for without them first.
    async fn fetch(&self, url: &Url) -> Result<(Url, Vec<u8>)> {
        let is_first_origin = url.origin() == self.first.origin();
        let trust = match &self.server {
            Some(server) if server.origin() == url.origin() => Trust::WithHeaders,
            _ if is_first_origin || !self.backend.is_url() => Trust::WithoutHeaders,
            _ => Trust::IfPublic,
        };
        let mut response = self.request(url, trust).await?;
        let wants_secret = matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if wants_secret && is_first_origin && self.server.is_none() && self.backend.has_headers() {
            response = self.request(url, Trust::WithHeaders).await?;
        }
        let status = response.status();
        let url = if response.url().path() == url.path() { url } else { response.url() }.clone();
        if !status.is_success() {
            let location = crate::http::header_text(response.headers(), header::LOCATION);
            let advice =
                location.map(|to| format!("; if you trust it, give {} instead", keryx_text::cut(to)));
            let cause = format!("it answered {status}{}", advice.unwrap_or_default());
            return Err(Code::InvalidInput.because(cause));
        }
        match http::read(response, self.bytes_left).await {
            Err(error) if error.code() == Code::TooLarge => Err(too_large()),
            bytes => Ok((url, bytes?)),
        }
    }

    async fn request(&self, url: &Url, trust: Trust) -> Result<Response> {
        let web = Web::at(self.backend, url.clone(), trust)?;
        let ours: [(HeaderName, _); 2] = [
            (header::USER_AGENT, http::USER_AGENT),
            (header::ACCEPT, "application/json, application/yaml, */*;q=0.5"),
        ];
        let unset = ours.into_iter().filter(|(name, _)| !web.headers().contains_key(name));
        let unset: Vec<_> = unset.collect();
        let fill = |request| {
            unset
                .into_iter()
                .fold(request, |request: reqwest::RequestBuilder, (name, value)| request.header(name, value))
        };
        web.send(Method::GET, url.clone(), None, fill).await
    }
}

fn too_large() -> keryx_node::Error {
    Code::TooLarge.because(format_args!("the documents have over {} MiB in all", LARGEST >> 20))
}
