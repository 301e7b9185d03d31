//! Connections to this node's API from another machine, carried on a live channel. The node only moves their
//! bytes: whoever [takes them](crate::Node::remote_requests) checks the token and speaks HTTP.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, OnceLock},
};

use keryx_identity::{Blob, Did};
use keryx_messaging::{Code, Error, Path, Result};
use keryx_wire::{Reply, Response};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream, WriteHalf},
    sync::{mpsc, oneshot},
};

use crate::{admission::Permit, agents::Agents, link::Responder};

/// The most bytes in one ask. Each waits for its reply, so at 50 ms this allows 20 MB a second. Every node reads
/// frames of twice this size.
pub(crate) const WRITE_BYTES: usize = 1 << 20;
/// The same for one reply. Sixteen may be on their way.
const READ_BYTES: usize = 128 * 1024;
/// Each takes one of a link's 256 places for requests, and the writes need the others.
const CONNECTIONS_PER_CALLER: usize = 128;
/// Requests whose tokens wait to be checked. More are refused.
const WAITING: usize = 256;
/// Far above any token's length, so that a stranger's request holds little memory.
const LONGEST_TOKEN: usize = 1024;

type Writer = Arc<tokio::sync::Mutex<WriteHalf<DuplexStream>>>;

/// Another machine's request for a connection.
pub struct RemoteRequest {
    /// What it has shown.
    pub token: String,
    /// Its peer id.
    pub peer: String,
    /// How it has come.
    pub path: Path,
    answer: oneshot::Sender<Result<DuplexStream>>,
}

/// The open connections, by their caller and the number that it gave each.
#[derive(Default)]
pub(crate) struct Remote {
    requests: OnceLock<mpsc::Sender<RemoteRequest>>,
    writers: Mutex<HashMap<(Did, u64), Writer>>,
}

/// Takes a connection off the list when its ask ends or is cancelled.
struct Listed<'a> {
    remote: &'a Remote,
    key: (Did, u64),
}

impl RemoteRequest {
    /// Returns this end of the connection.
    pub fn accept(self) -> DuplexStream {
        let (near, far) = tokio::io::duplex(WRITE_BYTES);
        let _ = self.answer.send(Ok(far));
        near
    }

    /// The other machine is told this error.
    pub fn refuse(self, error: Error) {
        let _ = self.answer.send(Err(error));
    }
}

impl Remote {
    pub(crate) fn turn_on(&self) -> Result<mpsc::Receiver<RemoteRequest>> {
        let (sender, receiver) = mpsc::channel(WAITING);
        let taken = |_| Code::InvalidInput.because("the node's remote requests are taken already");
        self.requests.set(sender).map(|()| receiver).map_err(taken)
    }

    pub(crate) fn ensure_on(&self) -> Result<&mpsc::Sender<RemoteRequest>> {
        self.requests.get().ok_or_else(|| {
            Code::Refused.because("the node takes no commands through Keryx; run it with --remote")
        })
    }

    /// The record of an agent to open the channel to. Any will do, as the connection is to the node.
    pub(crate) fn give_record(&self, agents: &Agents) -> Result<Response> {
        self.ensure_on()?;
        let mut all = agents.all();
        all.retain(|agent| {
            agent.is_serving()
                && agent.ensure_current().is_ok()
                && agent.profile().settings.successor.is_none()
        });
        let record = all.iter().find_map(|agent| agent.record());
        let record = record.ok_or_else(|| Code::Unreachable.because("the node serves no agent yet"))?;
        Ok(Response::Record(record.bytes().clone()))
    }

    /// Sends what this end writes, until it closes. The agent's rules play no part: the caller's key is made
    /// for one command, and the token is its authority.
    pub(crate) async fn connect(
        &self,
        permit: Permit,
        number: u64,
        token: Blob,
        responder: &Responder,
    ) -> Result<Reply> {
        let (mut reader, writer) = tokio::io::split(self.request(&permit, token).await?);
        let _listed = self.list((permit.caller.did, number), writer)?;
        drop(permit);
        responder.let_drain_end();
        responder.item(Reply::Done).await?;
        while let Some(bytes) = read_some(&mut reader, READ_BYTES).await {
            responder.item(Reply::Bytes(bytes)).await?;
        }
        Ok(Reply::Done)
    }

    pub(crate) async fn write(&self, permit: Permit, number: u64, bytes: Blob) -> Result<Reply> {
        let closed = || Code::NotFound.because("the connection is closed");
        let writer = self.writers.lock().get(&(permit.caller.did, number)).cloned().ok_or_else(closed)?;
        writer.lock().await.write_all(&bytes).await.map_err(|_| closed())?;
        Ok(Reply::Done)
    }

    async fn request(&self, permit: &Permit, token: Blob) -> Result<DuplexStream> {
        if token.len() > LONGEST_TOKEN {
            return Err(Code::InvalidInput.because("no token is that long"));
        }
        let (answer, answered) = oneshot::channel();
        let request = RemoteRequest {
            token: String::from_utf8_lossy(&token).into(),
            peer: permit.node.map(|peer| peer.to_string()).unwrap_or_default(),
            path: permit.path,
            answer,
        };
        let busy = || Code::Overloaded.because("the node takes no more connections now; nothing ran");
        self.ensure_on()?.try_send(request).map_err(|_| busy())?;
        answered.await.map_err(|_| busy())?
    }

    fn list(&self, key: (Did, u64), writer: WriteHalf<DuplexStream>) -> Result<Listed<'_>> {
        let mut writers = self.writers.lock();
        let of_caller = writers.keys().filter(|(caller, _)| *caller == key.0).count();
        if of_caller >= CONNECTIONS_PER_CALLER || writers.contains_key(&key) {
            return Err(Code::Overloaded.because(format_args!(
                "a command has at most {CONNECTIONS_PER_CALLER} connections at once; nothing ran"
            )));
        }
        writers.insert(key, Arc::new(writer.into()));
        Ok(Listed { remote: self, key })
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.remote.writers.lock().remove(&self.key);
    }
}

impl fmt::Debug for RemoteRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteRequest").field("peer", &self.peer).finish_non_exhaustive()
    }
}

/// What has come, up to `most` bytes, or `None` at the end.
pub(crate) async fn read_some(reader: &mut (impl AsyncRead + Unpin), most: usize) -> Option<Blob> {
    let mut bytes = Vec::with_capacity(most);
    let count = reader.read_buf(&mut bytes).await.ok()?;
    (count > 0).then(|| bytes.into())
}
