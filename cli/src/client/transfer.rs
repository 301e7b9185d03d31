//! Carrying a backup or an export between this machine and a node elsewhere.
//!
//! A command [marks](mark) a local path. When it then posts a body whose `file` is that path, the node is given
//! a file in its own folder instead, which is uploaded before the request or downloaded after it.

use std::{
    collections::BTreeMap,
    io::Write,
    path::Path,
    sync::{Mutex, PoisonError},
};

use keryx_gateway::api::Transfer;
use keryx_io::{file::io_error, new_file::NewFile};
use keryx_node::{Code, Error, Result};
use reqwest::{Body, RequestBuilder, Response};
use serde::Serialize;
use serde_json::Value;
use tokio::{fs::File, io::AsyncReadExt};
use tokio_util::io::ReaderStream;

use super::{Client, parse};

/// More than the header by which the node tells whose archive a file is.
const HEAD_BYTES: u64 = 64 * 1024;
/// Each read is a trip to another thread, so small ones would be slow.
const READ_BYTES: usize = 256 * 1024;

static MARKED: Mutex<BTreeMap<String, Direction>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    ToNode,
    FromNode,
}

/// A request's body that names a marked file.
pub(super) struct Carried {
    body: Value,
    path: String,
    direction: Direction,
}

pub(crate) fn mark(path: &str, direction: Direction) {
    MARKED.lock().unwrap_or_else(PoisonError::into_inner).insert(path.into(), direction);
}

impl Carried {
    pub(super) fn in_body(body: &impl Serialize) -> Option<Self> {
        let marked = MARKED.lock().unwrap_or_else(PoisonError::into_inner);
        if marked.is_empty() {
            return None;
        }
        let body = serde_json::to_value(body).ok()?;
        let (path, direction) = marked.get_key_value(body.get("file")?.as_str()?)?;
        Some(Self { body, path: path.clone(), direction: *direction })
    }

    pub(super) async fn send(mut self, client: &Client, request: RequestBuilder) -> Result<Response> {
        let transfer = self.upload(client).await?;
        self.body["file"] = transfer.file.as_str().into();
        let outcome = client.send(request.json(&self.body)).await;
        if self.direction == Direction::FromNode {
            let kept = |error: Error, what: &str| {
                error.about(format_args!(
                    "{} was not written, but the node {what} {}",
                    self.path, transfer.file
                ))
            };
            match &outcome {
                Ok(_) => self.download(client, &transfer).await.map_err(|error| kept(error, "has it in"))?,
                Err(error) if matches!(error.code(), Code::InvalidInput | Code::NotFound | Code::Refused) => {
                }
                Err(error) => return Err(kept(error.clone(), "may have it in")),
            }
        }
        let deleted = client.send(client.delete(&["transfers", &transfer.id]).builder).await;
        if outcome.is_ok() && deleted.is_err() {
            eprintln!("A copy of {} is left on the node's machine, in {}.", self.path, transfer.file);
        }
        outcome.map_err(|error| error.code().because(error.message().replace(&transfer.file, &self.path)))
    }

    async fn upload(&self, client: &Client) -> Result<Transfer> {
        let path = Path::new(&self.path);
        let body = self.bytes_for_node(path).await.map_err(|error| io_error(path, error))?;
        // The node does not read a large body only to refuse its token, and the reason would be lost.
        client.send(client.get(&["status"]).builder).await?;
        let response = client.send(client.upload(&["transfers"], body).builder).await?;
        parse(&response.bytes().await.map_err(|error| client.lost(error))?)
    }

    async fn bytes_for_node(&self, path: &Path) -> std::io::Result<Body> {
        if path.is_dir() {
            return Err(std::io::ErrorKind::IsADirectory.into());
        }
        if self.direction == Direction::ToNode {
            return Ok(Body::wrap_stream(ReaderStream::with_capacity(File::open(path).await?, READ_BYTES)));
        }
        // A path that cannot be written must fail before the node gives an agent up.
        drop(NewFile::create(path)?);
        // By the start of what is there, the node decides whether that may be replaced.
        let mut head = Vec::new();
        if path.metadata().is_ok_and(|earlier| earlier.len() > 0) {
            File::open(path).await?.take(HEAD_BYTES).read_to_end(&mut head).await?;
        }
        Ok(head.into())
    }

    async fn download(&self, client: &Client, transfer: &Transfer) -> Result<()> {
        let attempt = async || {
            let response = client.send(client.get(&["transfers", &transfer.id]).builder).await?;
            save(client, response, Path::new(&self.path)).await
        };
        // The node has done its part, so a broken connection is worth a second try.
        match attempt().await {
            Err(error) if error.code() == Code::OutcomeUnknown => attempt().await.map(drop),
            saved => saved.map(drop),
        }
    }
}

/// Writes an answer's body to a file, whole or not at all, and returns its size.
pub(super) async fn save(client: &Client, mut response: Response, path: &Path) -> Result<u64> {
    let failed = |error| io_error(path, error);
    let mut file = NewFile::create(path).map_err(failed)?;
    let mut size = 0;
    while let Some(chunk) = response.chunk().await.map_err(|error| client.lost(error))? {
        file.write_all(&chunk).map_err(failed)?;
        size += chunk.len() as u64;
    }
    file.finish().map(|()| size).map_err(failed)
}
