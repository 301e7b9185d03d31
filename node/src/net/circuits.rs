//! Dialling through a relay: the `CONNECT` of circuit relay v2. libp2p's client does the listening.
//!
//! That client allows ten set-ups on a connection and fails the rest, so a few sleeping peers would block all
//! others behind their relay. It also asks on its oldest connection to the relay, which is the likeliest to be dead.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{AsyncRead, AsyncReadExt, AsyncWriteExt, FutureExt, future::BoxFuture};
use keryx_messaging::{Code, Error, Path, Result};
use libp2p::{
    Multiaddr, PeerId, Stream, Transport, TransportError,
    core::transport::{DialOpts, ListenerId, TransportEvent},
    multiaddr::Protocol,
    relay::HOP_PROTOCOL_NAME,
};
use prost::Message;

use super::{
    absences::Absences,
    commands::Commands,
    connections::{Connection, Connections},
    dials::explained,
};
use crate::address::{Peer, relay_of};

/// Requests that may be on their way to a relay on one connection. It reads ten at once, and drops the rest.
pub(super) const REQUESTS_AT_ONCE: usize = 4;
/// A request is made again if the connection closes under it, or the relay drops it.
const TRIES: usize = 3;
/// If opening a stream takes this long, a fresh connection to the relay is tried beside it.
const SECOND_TRY: Duration = Duration::from_secs(1);
/// As libp2p has it.
const LONGEST_MESSAGE: usize = 4096;
const CONNECT: i32 = 1;
const OK: i32 = 100;
const RESOURCE_LIMIT_EXCEEDED: i32 = 201;
const CONNECTION_FAILED: i32 = 203;
const NO_RESERVATION: i32 = 204;

#[derive(Message)]
struct HopMessage {
    #[prost(int32, required, tag = "1")]
    kind: i32,
    #[prost(message, optional, tag = "2")]
    peer: Option<HopPeer>,
    #[prost(int32, optional, tag = "5")]
    status: Option<i32>,
}

#[derive(Message)]
struct HopPeer {
    #[prost(bytes = "vec", required, tag = "1")]
    id: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Circuits {
    pub(super) commands: Commands,
    pub(super) connections: Connections,
    pub(super) absences: Absences,
}

impl Circuits {
    async fn connect(self, relay: Peer, to: PeerId) -> Result<Stream> {
        let mut failure = no_answer();
        for _ in 0..TRIES {
            if !self.connections.has_direct(&relay.id) {
                self.commands.dial(relay.clone()).await?;
            }
            let Some(connection) = self.connections.best(&relay.id).filter(|best| best.path == Path::Direct)
            else {
                continue;
            };
            match self.request(&relay, &connection, to).await {
                Ok((stream, OK)) => return Ok(stream),
                Ok((_, status)) => {
                    if status == NO_RESERVATION {
                        self.absences.note(to);
                    }
                    return Err(refusal(status));
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Returns the stream and the relay's status.
    async fn request(&self, relay: &Peer, connection: &Connection, to: PeerId) -> Result<(Stream, i32)> {
        let turn = connection.relay_requests.acquire().await;
        let mut stream = self.open(relay, connection).await?;
        let request = HopMessage { kind: CONNECT, peer: Some(HopPeer { id: to.to_bytes() }), status: None };
        stream.write_all(&request.encode_length_delimited_to_vec()).await.map_err(|_| no_answer())?;
        stream.flush().await.map_err(|_| no_answer())?;
        // The answer waits for the peer, which may be asleep.
        drop(turn);
        let status = read_status(&mut stream).await.map_err(|_| no_answer())?;
        Ok((stream, status))
    }

    /// A fresh connection shows whether the relay has restarted, and if so this one is closed.
    async fn open(&self, relay: &Peer, connection: &Connection) -> Result<Stream> {
        let redial = async {
            tokio::time::sleep(SECOND_TRY).await;
            let addresses = connection.dialled.iter().chain(&relay.addresses).cloned().collect();
            let _ = self.commands.dial(Peer { id: relay.id, addresses }).await;
            std::future::pending().await
        };
        tokio::select! {
            opened = self.commands.open(relay.id, connection.id, HOP_PROTOCOL_NAME) => opened,
            never = redial => never,
        }
    }
}

impl Transport for Circuits {
    type Output = Stream;
    type Error = io::Error;
    type ListenerUpgrade = std::future::Pending<io::Result<Stream>>;
    type Dial = BoxFuture<'static, io::Result<Stream>>;

    fn listen_on(&mut self, _: ListenerId, address: Multiaddr) -> Result<(), TransportError<io::Error>> {
        Err(TransportError::MultiaddrNotSupported(address))
    }

    fn remove_listener(&mut self, _: ListenerId) -> bool {
        false
    }

    fn dial(&mut self, address: Multiaddr, _: DialOpts) -> Result<Self::Dial, TransportError<io::Error>> {
        let (Some(relay), Some(Protocol::P2p(to))) = (relay_of(&address), address.iter().last()) else {
            return Err(TransportError::MultiaddrNotSupported(address));
        };
        let connected = self.clone().connect(relay, to);
        Ok(connected.map(|result| result.map_err(|error| explained(error.message()))).boxed())
    }

    fn poll(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        Poll::Pending
    }
}

/// Reads one message, and not a byte of the circuit that follows it.
async fn read_status(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<i32> {
    let mut prefix = [0; 2];
    stream.read_exact(&mut prefix[..1]).await?;
    if prefix[0] >= 0x80 {
        stream.read_exact(&mut prefix[1..]).await?;
    }
    let length = prost::decode_length_delimiter(&prefix[..])?;
    if length > LONGEST_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length];
    stream.read_exact(&mut message).await?;
    HopMessage::decode(&message[..])?.status.ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// For fuzzers: the status in a relay's answer.
#[cfg(feature = "unstable")]
pub fn relay_status(mut answer: &[u8]) -> Option<i32> {
    futures::executor::block_on(read_status(&mut answer)).ok()
}

fn no_answer() -> Error {
    Code::Unreachable.because("its relay did not answer")
}

fn refusal(status: i32) -> Error {
    Code::Unreachable.because(match status {
        NO_RESERVATION => "it is offline: it is not connected to its relay",
        CONNECTION_FAILED => "it does not answer its relay",
        RESOURCE_LIMIT_EXCEEDED => "its relay is full",
        _ => "its relay refused the connection",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_answer_is_read_to_its_end_and_no_further() {
        // Type `STATUS`, a limit of 120 seconds, and `OK`; then the circuit's first byte.
        let mut stream = &[8, 0x08, 2, 0x22, 2, 0x08, 120, 0x28, 100, 0xaa][..];
        assert_eq!(read_status(&mut stream).await.unwrap(), OK);
        assert_eq!(stream, [0xaa]);

        for mut bad in [&[][..], &[0], &[2, 0x08, 2], &[5, 0x08], &[0xff, 0x7f], &[0xff, 0xff, 1], &[1, 0xff]]
        {
            assert!(read_status(&mut bad).await.is_err());
        }
    }
}
