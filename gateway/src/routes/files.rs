//! Received files, for a program that cannot read the node's folder.

use axum::{
    Json,
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures::{TryStreamExt, future::ready};
use keryx_io::file::{absent_is_none, io_error};
use keryx_node::{Agent, Code, MessageId, ReceivedFile, Result};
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
    let path = received_file(&agent, id).await?.path;
    let failed = |error| io_error(&path, error);
    let file = absent_is_none(File::open(&path).await).map_err(failed)?.ok_or_else(|| {
        Code::NotFound.because(format_args!("the file of message {id} has been moved or deleted"))
    })?;
    let size = file.metadata().await.map_err(failed)?.len();
    Ok(Download { file, size })
}

pub(super) async fn delete(PathAgent(agent): PathAgent, PathParam(id): PathParam<MessageId>) -> Reply<Done> {
    let path = received_file(&agent, id).await?.path;
    // In this order, so that a crash in between leaves no message that lacks its file.
    agent.acknowledge([id]).await?;
    absent_is_none(fs::remove_file(&path).await).map_err(|error| io_error(&path, error))?;
    Ok(Json(Done {}))
}

async fn received_file(agent: &Agent, id: MessageId) -> Result<ReceivedFile> {
    let message = agent.unread().try_filter(|message| ready(message.id == id)).try_next().await?;
    let message = message.ok_or_else(|| {
        Code::NotFound.because(format_args!("the inbox has no message {id}; it may have been acknowledged"))
    })?;
    message.file.ok_or_else(|| Code::InvalidInput.because(format_args!("message {id} is not a file")))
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
