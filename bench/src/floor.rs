//! What libp2p alone can do between two processes: one bare stream with the same sealing, and its
//! request-response protocol with none.

use std::{
    collections::{HashMap, VecDeque},
    io,
    time::{Duration, Instant},
};

use futures::{AsyncRead, AsyncWrite, StreamExt};
use keryx_messaging::channel::Aead;
use libp2p::{
    Multiaddr, PeerId, Stream, StreamProtocol, Swarm, SwarmBuilder, noise,
    swarm::{NetworkBehaviour, SwarmEvent},
    tcp, yamux,
};
use libp2p_request_response::{self as requests, Message, ProtocolSupport};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use crate::{
    delay::LongLink,
    error::Result,
    load::{PAYLOAD, Round, micros},
    process::Process,
    server::TCP,
};

const FRAMES: StreamProtocol = StreamProtocol::new("/bench/frames");
const BUFFER: usize = 64 * 1024;
/// That of a file's chunks. A frame of this size is not echoed.
const CHUNK: usize = 256 * 1024;

#[derive(NetworkBehaviour)]
struct Behaviour {
    streams: libp2p_stream::Behaviour,
    requests: requests::Behaviour<Bytes>,
}

/// A connection to the floor's server.
pub(crate) struct Floor {
    _server: Process,
    _link: Option<LongLink>,
    peer: PeerId,
    swarm: Option<Swarm<Behaviour>>,
}

/// Sealed frames on a stream, written together whenever there is nothing to read.
struct Frames {
    stream: BufReader<BufWriter<Compat<Stream>>>,
    cipher: Aead,
    frame: Vec<u8>,
}

#[derive(Clone, Default)]
struct Bytes;

impl Floor {
    pub(crate) async fn start(listen: &str) -> Result<Self> {
        let server = Process::floor(listen).await?;
        Self::connect(server, None).await
    }

    /// Over a long link.
    pub(crate) async fn start_far() -> Result<Self> {
        let server = Process::floor(TCP).await?;
        let link = LongLink::to(server.text("/address")?).await?;
        Self::connect(server, Some(link)).await
    }

    async fn connect(server: Process, link: Option<LongLink>) -> Result<Self> {
        let address = link.as_ref().map_or_else(|| server.text("/address"), |link| Ok(&link.address))?;
        let mut swarm = swarm()?;
        swarm.dial(address.parse::<Multiaddr>()?)?;
        loop {
            match swarm.select_next_some().await {
                SwarmEvent::ConnectionEstablished { peer_id, .. } => {
                    return Ok(Self { _server: server, _link: link, peer: peer_id, swarm: Some(swarm) });
                }
                SwarmEvent::OutgoingConnectionError { error, .. } => return Err(error.into()),
                _ => {}
            }
        }
    }

    pub(crate) async fn echo(&mut self, in_flight: usize, time: Duration) -> Result<Round> {
        let mut frames = self.frames().await?;
        tokio::spawn(async move {
            let started = Instant::now();
            let mut sent = VecDeque::new();
            let mut latencies = Vec::new();
            while started.elapsed() < time {
                while sent.len() < in_flight {
                    sent.push_back(Instant::now());
                    frames.send(&[b'k'; PAYLOAD]).await?;
                }
                if frames.receive().await? != [b'k'; PAYLOAD] {
                    return Err("an echo differs".into());
                }
                latencies.extend(sent.pop_front().map(micros));
            }
            Ok(Round::new(latencies, started))
        })
        .await?
    }

    /// Megabytes a second, until the other side has opened them all.
    pub(crate) async fn pour(&mut self, bytes: usize) -> Result<f64> {
        let mut frames = self.frames().await?;
        tokio::spawn(async move {
            let started = Instant::now();
            let chunk = vec![0x5a; CHUNK];
            for _ in 0..bytes / CHUNK {
                frames.send(&chunk).await?;
            }
            frames.send(&[]).await?;
            frames.receive().await?;
            Ok(bytes as f64 / micros(started))
        })
        .await?
    }

    pub(crate) async fn request_response(&mut self, in_flight: usize, time: Duration) -> Result<Round> {
        let mut swarm = self.swarm.take().ok_or("no swarm")?;
        let peer = self.peer;
        let round = tokio::spawn(async move {
            let started = Instant::now();
            let mut sent = HashMap::new();
            let mut latencies = Vec::new();
            loop {
                while sent.len() < in_flight && started.elapsed() < time {
                    sent.insert(
                        swarm.behaviour_mut().requests.send_request(&peer, vec![b'k'; PAYLOAD]),
                        Instant::now(),
                    );
                }
                if sent.is_empty() {
                    return Result::Ok((Round::new(latencies, started), swarm));
                }
                let SwarmEvent::Behaviour(BehaviourEvent::Requests(event)) = swarm.select_next_some().await
                else {
                    continue;
                };
                match event {
                    requests::Event::Message {
                        message: Message::Response { request_id, response }, ..
                    } if response == [b'k'; PAYLOAD] => {
                        latencies.extend(sent.remove(&request_id).map(micros))
                    }
                    other => return Err(format!("a request ended with {other:?}").into()),
                }
            }
        });
        let (round, swarm) = round.await??;
        self.swarm = Some(swarm);
        Ok(round)
    }

    /// An open stream needs only its connection's task.
    async fn frames(&mut self) -> Result<Frames> {
        let swarm = self.swarm.as_mut().ok_or("no swarm")?;
        let mut control = swarm.behaviour().streams.new_control();
        tokio::select! {
            stream = control.open_stream(self.peer, FRAMES) => Ok(Frames::new(stream?)),
            _ = swarm.count() => Err("the swarm ended".into()),
        }
    }
}

/// It ends when its standard input does.
pub(crate) async fn serve(listen: &str) -> Result<()> {
    let mut swarm = swarm()?;
    swarm.listen_on(listen.parse()?)?;
    let streams = swarm.behaviour().streams.new_control().accept(FRAMES)?;
    tokio::spawn(streams.for_each(async |(_, stream)| drop(tokio::spawn(Frames::new(stream).echo()))));
    tokio::spawn(async move {
        loop {
            match swarm.select_next_some().await {
                SwarmEvent::NewListenAddr { address, .. } => {
                    println!("{}", json!({"address": address.to_string()}))
                }
                SwarmEvent::Behaviour(BehaviourEvent::Requests(requests::Event::Message {
                    message: Message::Request { request, channel, .. },
                    ..
                })) => drop(swarm.behaviour_mut().requests.send_response(channel, request)),
                _ => {}
            }
        }
    });
    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    Ok(())
}

fn swarm() -> Result<Swarm<Behaviour>> {
    let protocols = [(StreamProtocol::new("/bench/requests"), ProtocolSupport::Full)];
    Ok(SwarmBuilder::with_new_identity()
        .with_tokio()
        .with_tcp(tcp::Config::default(), noise::Config::new, yamux::Config::default)?
        .with_quic()
        .with_behaviour(|_| Behaviour {
            streams: libp2p_stream::Behaviour::new(),
            requests: requests::Behaviour::new(protocols, requests::Config::default()),
        })?
        .with_swarm_config(|config| config.with_idle_connection_timeout(Duration::from_hours(1)))
        .build())
}

impl Frames {
    fn new(stream: Stream) -> Self {
        let stream = BufReader::with_capacity(BUFFER, BufWriter::with_capacity(BUFFER, stream.compat()));
        Self { stream, cipher: Aead::new(&[7; 32]), frame: Vec::new() }
    }

    async fn echo(mut self) -> Result<()> {
        let mut reply = Vec::new();
        loop {
            let frame = self.receive().await?;
            if frame.len() < CHUNK {
                frame.clone_into(&mut reply);
                self.send(&reply).await?;
            }
        }
    }

    async fn send(&mut self, plain: &[u8]) -> Result<()> {
        self.frame.resize(Aead::NONCE, 0);
        self.frame.extend_from_slice(plain);
        self.cipher.seal(&[], &mut self.frame)?;
        self.stream.write_u32(self.frame.len() as u32).await?;
        Ok(self.stream.write_all(&self.frame).await?)
    }

    async fn receive(&mut self) -> Result<&[u8]> {
        if self.stream.buffer().is_empty() {
            self.stream.flush().await?;
        }
        self.frame.resize(self.stream.read_u32().await? as usize, 0);
        self.stream.read_exact(&mut self.frame).await?;
        Ok(self.cipher.open(&[], &mut self.frame)?)
    }
}

impl requests::Codec for Bytes {
    type Protocol = StreamProtocol;
    type Request = Vec<u8>;
    type Response = Vec<u8>;

    async fn read_request<T: AsyncRead + Unpin + Send>(
        &mut self,
        _: &StreamProtocol,
        io: &mut T,
    ) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; PAYLOAD];
        futures::AsyncReadExt::read_exact(io, &mut bytes).await.map(|()| bytes)
    }

    async fn read_response<T: AsyncRead + Unpin + Send>(
        &mut self,
        protocol: &StreamProtocol,
        io: &mut T,
    ) -> io::Result<Vec<u8>> {
        self.read_request(protocol, io).await
    }

    async fn write_request<T: AsyncWrite + Unpin + Send>(
        &mut self,
        _: &StreamProtocol,
        io: &mut T,
        bytes: Vec<u8>,
    ) -> io::Result<()> {
        futures::AsyncWriteExt::write_all(io, &bytes).await
    }

    async fn write_response<T: AsyncWrite + Unpin + Send>(
        &mut self,
        protocol: &StreamProtocol,
        io: &mut T,
        bytes: Vec<u8>,
    ) -> io::Result<()> {
        self.write_request(protocol, io, bytes).await
    }
}
