//! Backups and exports on their way from or to a client that shares no disk with the node.
//!
//! Only the client deletes one, as an export may be the one copy of its agent.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use axum::{Json, body::Body, extract::State};
use futures::StreamExt;
use keryx_io::{
    file::{absent_is_none, io_error},
    new_file::NewFile,
};
use keryx_node::{Code, Hash, Node, Result};
use tokio::{fs, task::spawn_blocking};

use super::{extract::PathParam, files::Download};
use crate::{
    api::{Done, Transfer},
    http::{Failure, Reply},
};

const FOLDER: &str = "transfers";

pub(super) async fn upload(State(node): State<Node>, body: Body) -> Reply<Transfer> {
    let id = Hash::from_bytes(rand::random());
    let path = path_of(&node, id)?;
    store(&path, body).await.map_err(|error| io_error(&path, error))?;
    Ok(Json(Transfer { id: id.to_string(), file: path.to_string_lossy().into() }))
}

pub(super) async fn download(
    State(node): State<Node>,
    PathParam(id): PathParam<Hash>,
) -> Result<Download, Failure> {
    let download = Download::open(&path_of(&node, id)?).await?;
    Ok(download.ok_or_else(|| Code::NotFound.because(format_args!("there is no transfer {id}")))?)
}

pub(super) async fn delete(State(node): State<Node>, PathParam(id): PathParam<Hash>) -> Reply<Done> {
    let path = path_of(&node, id)?;
    absent_is_none(fs::remove_file(&path).await).map_err(|error| io_error(&path, error))?;
    Ok(Json(Done {}))
}

fn path_of(node: &Node, id: Hash) -> Result<PathBuf> {
    let home = std::path::absolute(node.home()).map_err(|error| io_error(node.home(), error))?;
    Ok(home.join(FOLDER).join(id.to_string()))
}

/// An upload that breaks off leaves nothing.
async fn store(path: &Path, body: Body) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path)).await?;
    let mut file = NewFile::create(path)?;
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(io::Error::other)?;
        file = spawn_blocking(move || file.write_all(&chunk).map(|()| file)).await??;
    }
    spawn_blocking(move || file.finish()).await?
}
