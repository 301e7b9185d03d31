//! How other tasks have the swarm task do something.

use keryx_messaging::{Code, Result};
use libp2p::{PeerId, Stream, StreamProtocol, swarm::ConnectionId};
use tokio::sync::{mpsc, oneshot};

use super::driver::Driver;
use crate::{address::Peer, tasks::stopping};

/// Beyond this many, those who send more wait.
const QUEUED: usize = 256;

pub(super) type Command = Box<dyn FnOnce(&mut Driver) + Send>;

#[derive(Clone)]
pub(super) struct Commands(mpsc::Sender<Command>);

impl Commands {
    pub(super) fn new() -> (Self, mpsc::Receiver<Command>) {
        let (sender, queue) = mpsc::channel(QUEUED);
        (Self(sender), queue)
    }

    pub(super) async fn tell(&self, command: impl FnOnce(&mut Driver) + Send + 'static) -> Result<()> {
        self.0.send(Box::new(command)).await.map_err(|_| stopping())
    }

    pub(super) async fn ask<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Driver, oneshot::Sender<T>) + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.tell(|driver| command(driver, reply)).await?;
        answer.await.map_err(|_| stopping())
    }

    /// Dials all of the peer's addresses at once, and returns when there is a new connection to it.
    pub(super) async fn dial(&self, peer: Peer) -> Result<()> {
        let dialled = self.ask(|driver, reply| driver.dials.start(&mut driver.swarm, peer, reply)).await?;
        dialled.map_err(|cause| Code::Unreachable.because(cause))
    }

    pub(super) async fn open(
        &self,
        peer: PeerId,
        connection: ConnectionId,
        protocol: StreamProtocol,
    ) -> Result<Stream> {
        let opened = self.ask(move |driver, reply| {
            driver.swarm.behaviour_mut().streams.open(peer, connection, protocol, reply)
        });
        opened
            .await
            .unwrap_or_else(|_| Err("the connection closed".into()))
            .map_err(|cause| Code::Unreachable.because(cause))
    }
}
