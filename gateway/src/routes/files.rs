//! Received files, for a program that cannot read the node's folder.

use std::path::{Path, PathBuf};

use axum::{
    Json,
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use keryx_io::file::{absent_is_none, io_error};
use keryx_node::{Agent, Code, Direction, Error, MessageId, Result};
use tokio::fs::{self, File};
use tokio_util::io::ReaderStream;

use super::extract::{PathAgent, PathParam};
use crate::{
    api::Done,
    http::{Failure, Reply},
};

/// Each read is a trip to another thread, so small ones would be slow.
const PIECE: usize = 256 * 1024;

/// A file's bytes. The media type that its sender gave is any text, so it stays out of the headers.
pub(super) struct Download {
    file: File,
    size: u64,
}

pub(super) async fn download(
    PathAgent(agent): PathAgent,
    PathParam(id): PathParam<MessageId>,
) -> Result<Download, Failure> {
    let (path, _) = received_file(&agent, id).await?;
    Ok(Download::open(&path).await?.ok_or_else(|| gone(id))?)
}

pub(super) async fn delete(PathAgent(agent): PathAgent, PathParam(id): PathParam<MessageId>) -> Reply<Done> {
    let (path, is_in_inbox) = received_file(&agent, id).await?;
    // In this order, so that a crash in between leaves no message that lacks its file.
    if is_in_inbox {
        agent.acknowledge([id]).await?;
    }
    absent_is_none(fs::remove_file(&path).await).map_err(|error| io_error(&path, error))?;
    Ok(Json(Done {}))
}

/// Where a file is or was, and whether it is still unacknowledged.
async fn received_file(agent: &Agent, id: MessageId) -> Result<(PathBuf, bool)> {
    let no_file = || Code::InvalidInput.because(format_args!("message {id} is not a file"));
    let error = match agent.unacknowledged(id).await {
        Ok(message) => return Ok((message.file.ok_or_else(no_file)?.path, true)),
        Err(error) if error.code() == Code::NotFound => error,
        Err(error) => return Err(error),
    };
    let entry = match agent.history_entry(id).await {
        Err(missing) if missing.code() == Code::NotFound => return Err(error),
        entry => entry?,
    };
    match entry.file.ok_or_else(no_file)?.path {
        Some(path) => Ok((path, false)),
        None if entry.direction == Direction::Out => {
            Err(Code::NotFound.because("the node keeps no copy of a file that it has sent"))
        }
        None => Err(gone(id)),
    }
}

fn gone(id: MessageId) -> Error {
    Code::NotFound.because(format_args!("the file of message {id} has been moved or deleted"))
}

impl Download {
    /// `None` if there is no such file.
    pub(super) async fn open(path: &Path) -> Result<Option<Self>> {
        let failed = |error| io_error(path, error);
        let Some(file) = absent_is_none(File::open(path).await).map_err(failed)? else { return Ok(None) };
        let size = file.metadata().await.map_err(failed)?.len();
        Ok(Some(Self { file, size }))
    }
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
            (header::CONTENT_LENGTH, self.size.to_string()),
        ];
        (headers, Body::from_stream(ReaderStream::with_capacity(self.file, PIECE))).into_response()
    }
}
