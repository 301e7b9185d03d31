//! Using a node's API from another machine, through Keryx itself.

use std::{fmt, str::FromStr};

use data_encoding::BASE64URL_NOPAD;
use futures::future::BoxFuture;
use keryx_discovery::{AgentRecord, Contact};
use keryx_identity::{Timestamp, cbor, pasted};
use keryx_io::scope::Scope;
use keryx_messaging::{Code, Error, Result};
use keryx_wire::{Ask, Reply, Request, Response, unexpected};
use libp2p::multiaddr::Protocol;
use minicbor::{Decode, Encode};
use tokio::{
    io::{AsyncWriteExt, DuplexStream},
    sync::mpsc,
};

use super::node::Node;
use crate::{
    address::{self, Peer},
    link::client::patiently,
    net::KnownRecord,
    remote::{RemoteRequest, WRITE_BYTES, read_some},
    session::{Replies, Session},
};

/// These keep the address short enough to paste.
const RELAYS: usize = 2;
const DIRECT_ADDRESSES: usize = 6;

/// A node's network, its key and the ways to it, as one string. It holds no secret.
#[derive(Debug, Clone, Encode, Decode)]
#[cbor(map)]
pub struct RemoteAddress {
    #[n(0)]
    network: String,
    #[n(1)]
    node: Contact,
}

impl RemoteAddress {
    /// How its text starts.
    pub const PREFIX: &str = "keryx-node:";

    /// The name of the node's network.
    pub fn network(&self) -> &str {
        &self.network
    }
}

impl Node {
    /// Its peer id.
    #[doc(hidden)]
    pub fn peer_id(&self) -> String {
        self.core().net.id.to_string()
    }

    /// From now on, other machines may ask for connections. Each request must be accepted or refused.
    #[doc(hidden)]
    pub fn remote_requests(&self) -> Result<mpsc::Receiver<RemoteRequest>> {
        let core = self.core();
        if core.config.membership.is_some() {
            return Err(Code::InvalidInput.because(
                "`remote` cannot work in a private network, of which a command is no member; use `remote-api`",
            ));
        }
        core.remote.turn_on()
    }

    /// What another machine [connects](Self::connect_remote) to, if the node takes such requests.
    #[doc(hidden)]
    pub fn remote_address(&self) -> Result<Option<RemoteAddress>> {
        let core = self.core();
        if core.remote.ensure_on().is_err() {
            return Ok(None);
        }
        let reach = core.net.reach.borrow().clone();
        // A host that is no relay yet becomes one when the node finds itself behind a NAT.
        let mut hosts: Vec<_> = reach.hosts.iter().filter(|(id, _)| **id != core.net.id).collect();
        hosts.sort_by_key(|(id, _)| !reach.relays.contains(*id));
        let mut addresses = address::best(reach.direct.clone(), DIRECT_ADDRESSES);
        for (id, ways) in hosts.into_iter().take(RELAYS) {
            let through = ways.iter().map(|way| way.clone().with(Protocol::P2p(*id)));
            addresses.extend(through.map(|way| way.with(Protocol::P2pCircuit)));
        }
        if addresses.is_empty() {
            return Err(Code::Unreachable.because(
                "this node has no address and no host, so nobody could reach it; run it with --join",
            ));
        }
        let node = Peer { id: core.net.id, addresses }.contact();
        Ok(Some(RemoteAddress { network: core.config.network.clone(), node }))
    }

    /// Opens a connection to another node's API. Only that node sees the token.
    #[doc(hidden)]
    pub fn connect_remote<'a>(
        &'a self,
        address: &'a RemoteAddress,
        token: &'a str,
    ) -> BoxFuture<'a, Result<DuplexStream>> {
        Box::pin(async move {
            let session = self.remote_session(address).await?;
            let number = rand::random();
            let ask = Ask::Connect(number, token.as_bytes().into());
            let replies = patiently(0, async {
                let mut replies = session.start(session.link.place().await?, &ask).await?;
                match replies.next().await? {
                    (Reply::Done, true) => Ok(replies),
                    _ => Err(unexpected()),
                }
            });
            let replies = replies.await?;
            let (near, far) = tokio::io::duplex(WRITE_BYTES);
            self.core().tasks.spawn(carry(far, session, number, replies));
            Ok(near)
        })
    }

    /// The link proves the node's key, so nothing is looked up, and no other node can stand in for it.
    async fn remote_session(&self, address: &RemoteAddress) -> Result<Session> {
        let core = self.core();
        // The operator has pasted it, so its private addresses may be dialled.
        let peer = Peer::from_contact(&address.node, Scope::Loopback).ok_or_else(malformed)?;
        core.net.trust_websockets(&peer);
        let link = core.links.get(&peer).await?;
        let response = link.request(Request::RemoteRecord(())).await.map_err(|error| match error.code() {
            Code::NotUnderstood => error.about("its release of Keryx has no `run --remote`"),
            _ => error,
        })?;
        let Response::Record(bytes) = response else { return Err(unexpected()) };
        let record = AgentRecord::validate(bytes, &core.config.network, Timestamp::now());
        let known = KnownRecord::new(record.map_err(|error| Code::Internal.because(error))?, link.scope)?;
        if known.home.id != peer.id {
            return Err(unexpected());
        }
        let agent = self.default_agent();
        let session = core.sessions.connect_to(agent.serving()?, &known).await?;
        if session.link.peer == peer.id { Ok(session) } else { Err(unexpected()) }
    }
}

/// Moves bytes both ways until either end closes.
async fn carry(local: DuplexStream, session: Session, number: u64, mut replies: Replies) {
    let (mut reader, mut writer) = tokio::io::split(local);
    let send = async {
        while let Some(bytes) = read_some(&mut reader, WRITE_BYTES).await {
            let mut reply = session.start(session.link.place().await?, &Ask::Write(number, bytes)).await?;
            match reply.next().await {
                // The node has closed its end. Its last bytes are still on their way, and may say why.
                Err(error) if error.code() == Code::NotFound => std::future::pending().await,
                written => drop(written?),
            }
        }
        Result::<()>::Ok(())
    };
    let receive = async {
        while let Ok((Reply::Bytes(bytes), _)) = replies.next().await
            && writer.write_all(&bytes).await.is_ok()
        {}
    };
    tokio::select! {
        () = receive => {}
        _ = send => {}
    }
}

impl fmt::Display for RemoteAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", Self::PREFIX, BASE64URL_NOPAD.encode(&cbor::to_vec(self)))
    }
}

impl FromStr for RemoteAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = pasted::bytes_after(Self::PREFIX, text).ok_or_else(malformed)?;
        cbor::from_slice(&bytes).map_err(|_| malformed())
    }
}

fn malformed() -> Error {
    Code::InvalidInput.because("the address is damaged or cut short; copy all that `keryx remote` prints")
}
