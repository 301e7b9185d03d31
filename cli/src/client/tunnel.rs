//! The way through Keryx: a node that lives as long as the command, and a socket that leads to the other's API.

use std::{fs::Permissions, os::unix::fs::PermissionsExt, path::PathBuf, sync::Arc};

use keryx_gateway::api::Failed;
use keryx_io::file::io_error;
use keryx_node::{Code, Error, Node, RemoteAddress, Result};
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::{Mutex, OnceCell},
};

use crate::signals::stop_signal;

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

static OPEN: Mutex<Option<Arc<Tunnel>>> = Mutex::const_new(None);

struct Tunnel {
    address: RemoteAddress,
    token: String,
    /// It has the socket, and the node's keys, which mean nothing to anyone. The token is never written.
    folder: TempDir,
    node: OnceCell<Result<Node>>,
}

/// Returns the path of the socket.
pub(super) fn open(address: RemoteAddress, token: String) -> Result<PathBuf> {
    let stop = stop_signal()?;
    let folder =
        tempfile::Builder::new().prefix("keryx-").permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.map_err(|error| io_error(&std::env::temp_dir(), error))?;
    let path = folder.path().join("api");
    let listener = UnixListener::bind(&path).map_err(|error| io_error(&path, error))?;
    let tunnel = Arc::new(Tunnel { address, token, folder, node: OnceCell::new() });
    *OPEN.try_lock().map_err(|error| Code::Internal.because(error))? = Some(tunnel.clone());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(tunnel.clone().forward(socket));
        }
    });
    tokio::spawn(async move {
        stop.await;
        // Held, so that the command does not end first, with the error of its broken connection.
        let mut open = OPEN.lock().await;
        if let Some(tunnel) = open.take() {
            tunnel.close().await;
            std::process::exit(INTERRUPTED);
        }
    });
    Ok(path)
}

/// Stops the command's own node, if it has one, and deletes its folder.
pub(crate) async fn close() {
    if let Some(tunnel) = OPEN.lock().await.take() {
        tunnel.close().await;
    }
}

impl Tunnel {
    async fn forward(self: Arc<Self>, mut socket: UnixStream) {
        let connect = async { self.node().await?.connect_remote(&self.address, &self.token).await };
        match connect.await {
            Ok(mut connection) => drop(io::copy_bidirectional(&mut socket, &mut connection).await),
            Err(error) => drop(answer_with(socket, error.about("the node of KERYX_URL")).await),
        }
    }

    async fn node(&self) -> Result<Node> {
        let builder = || Node::builder(self.folder.path().join("node")).network(self.address.network());
        self.node.get_or_init(|| builder().listen("none").unpublished().start()).await.clone()
    }

    async fn close(&self) {
        // This waits for a node that is starting, and lets none start later.
        let ended = async || Err(Code::Cancelled.because("the command has ended"));
        if let Ok(node) = self.node.get_or_init(ended).await {
            node.close().await;
        }
        let _ = std::fs::remove_dir_all(self.folder.path());
    }
}

/// Hands an error to the request on this connection, as the node would.
async fn answer_with(mut socket: UnixStream, error: Error) -> io::Result<()> {
    let body = json!(Failed { error }).to_string();
    let head = format!("HTTP/1.1 502 Bad Gateway\r\nconnection: close\r\ncontent-length: {}", body.len());
    // A client takes no answer before it has begun its request, and none once a write has failed.
    socket.read_u8().await?;
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
    io::copy(&mut socket, &mut io::sink()).await.map(drop)
}
