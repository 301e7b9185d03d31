//! The libp2p stack, with the settings where its defaults do not fit.

use std::{sync::Arc, time::Duration};

use keryx_messaging::{Code, Error, Result};
use libp2p::{
    PeerId, Swarm, Transport,
    connection_limits::{self, ConnectionLimits},
    core::{
        muxing::StreamMuxerBox,
        transport::{Boxed, timeout::TransportTimeout},
        upgrade::Version,
    },
    identify,
    identity::Keypair,
    mdns, noise, ping, quic, relay,
    swarm::{self, NetworkBehaviour, behaviour::toggle::Toggle},
    tcp, upnp, yamux,
};

use super::{
    checked::Checked,
    circuits::Circuits,
    dht::Dht,
    dialer::Dialer,
    forward::{Fallback, Forwarded},
    gate,
    handshakes::Handshakes,
    members::Members,
    nat::Nat,
    pumped::Pumped,
    punching::Punching,
    relay::Relay,
    streams::Streams,
    websocket::WebSockets,
    wire::Wired,
};
use crate::config::{Config, Service};

/// For a connection to be set up, as libp2p has it.
pub(super) const CONNECTING: Duration = Duration::from_secs(10);
const KEY_LOG: &str = "SSLKEYLOGFILE";

#[derive(NetworkBehaviour)]
pub(super) struct Behaviour {
    pub(super) limits: connection_limits::Behaviour,
    pub(super) dht: Dht,
    pub(super) streams: Streams,
    pub(super) identify: identify::Behaviour,
    ping: ping::Behaviour,
    relay_client: relay::client::Behaviour,
    relay: Toggle<Relay>,
    pub(super) autonat: Toggle<Nat>,
    pub(super) dcutr: Toggle<Punching>,
    mdns: Toggle<mdns::tokio::Behaviour>,
    upnp: Toggle<upnp::tokio::Behaviour>,
}

/// The ways by which a connection can be opened.
pub(super) struct Dialers {
    pub(super) direct: Dialer,
    pub(super) circuits: Circuits,
    pub(super) forwarded: Forwarded,
}

pub(super) fn build(
    config: &Config,
    key: &Keypair,
    dht: Dht,
    dialers: Dialers,
    members: Option<Arc<Members>>,
    run: u64,
) -> Result<Swarm<Behaviour>> {
    let peer = key.public().to_peer_id();
    let mdns = config
        .mdns
        .then(|| mdns::tokio::Behaviour::new(mdns::Config::default(), peer))
        .transpose()
        .map_err(failed)?;
    let (reservations, relay_client) = relay::client::new(peer);
    let behaviour = Behaviour {
        limits: limits(config),
        dht,
        streams: Streams::new(config.serves(Service::Relay)),
        identify: identify(key, run),
        // TCP has no keep-alive of its own: this is what notices a dead peer there.
        ping: ping::Behaviour::new(
            ping::Config::new().with_interval(Duration::from_secs(10)).with_timeout(Duration::from_secs(15)),
        ),
        relay_client,
        relay: config
            .serves(Service::Relay)
            .then(|| Relay::new(peer, config.limits.connections as usize))
            .into(),
        // A node that does not listen has nothing to test and no hole to punch.
        autonat: config.listens().then(|| Nat::new(peer)).into(),
        dcutr: config.listens().then(|| Punching::new(peer)).into(),
        mdns: mdns.into(),
        upnp: config.upnp.then(upnp::tokio::Behaviour::default).into(),
    };
    let gated = transport(config, key, dialers, reservations)?
        .and_then(move |(other, muxer), end| gate::linger_if(other == peer && end.is_dialer(), other, muxer))
        .and_then(move |(peer, muxer), _| gate::pass(members.clone(), peer, muxer));
    let settings = swarm::Config::with_tokio_executor()
        // A stream's first bytes go with the name of its protocol, which halves the time of each step of a lookup.
        .with_substream_upgrade_protocol_override(Version::V1Lazy)
        .with_idle_connection_timeout(Duration::from_secs(config.limits.idle_secs));
    let bounded = Handshakes::new(TransportTimeout::new(gated, CONNECTING).boxed());
    Ok(Swarm::new(bounded.boxed(), behaviour, peer, settings))
}

/// By hand, as libp2p's builder has no place for a step after every handshake.
fn transport(
    config: &Config,
    key: &Keypair,
    dialers: Dialers,
    reservations: relay::client::Transport,
) -> Result<Boxed<(PeerId, StreamMuxerBox)>> {
    macro_rules! secured {
        ($raw:expr) => {
            $raw.upgrade(Version::V1Lazy)
                .authenticate(noise::Config::new(key).map_err(failed)?)
                .multiplex(yamux::Config::default())
                .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(Pumped::new(StreamMuxerBox::new(muxer)))))
        };
    }
    let Dialers { direct, circuits, forwarded } = dialers;
    let dns = direct.dns.clone();
    let absences = circuits.absences.clone();
    let relayed = secured!(circuits.or_transport(reservations));
    if let Some(wire) = config.hooks.wire.clone() {
        return Ok(relayed
            .or_transport(secured!(Wired::new(wire)))
            .map(|either, _| either.into_inner())
            .boxed());
    }
    let tcp = Checked::tcp(tcp::tokio::Transport::new(tcp::Config::default()), dns.clone(), absences.clone());
    let streams = Fallback {
        direct: secured!(tcp.or_transport(WebSockets::new(config, direct)?)).boxed(),
        secured: secured!(forwarded.clone()).boxed(),
        forwarded,
    };
    let without_quic = relayed.or_transport(streams).map(|either, _| either.into_inner()).boxed();
    if would_log_keys() {
        tracing::warn!(
            "QUIC is off, as libp2p would write its session keys to {KEY_LOG}; unset that variable"
        );
        return Ok(without_quic);
    }
    let quic = quic::tokio::Transport::new(quic::Config::new(key))
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)))
        .boxed();
    Ok(without_quic
        .or_transport(Checked::quic(quic, dns, absences))
        .map(|either, _| either.into_inner())
        .boxed())
}

/// No setting keeps libp2p from that, and a program cannot safely change its own environment.
pub(super) fn would_log_keys() -> bool {
    std::env::var_os(KEY_LOG).is_some_and(|path| !path.is_empty())
}

fn failed(error: impl std::fmt::Display) -> Error {
    Code::Internal.because(format_args!("cannot set up the network: {error}"))
}

fn limits(config: &Config) -> connection_limits::Behaviour {
    let limits = ConnectionLimits::default()
        // The driver keeps the limit, by choosing which to close. The rest is for those that are closing.
        .with_max_established_incoming(Some(config.limits.connections.saturating_add(64)))
        // Room for those that a peer in a crash loop leaves behind before they time out.
        .with_max_established_per_peer(Some(16));
    connection_limits::Behaviour::new(limits)
}

fn identify(key: &Keypair, run: u64) -> identify::Behaviour {
    // The run lets peers see that this process is not the one they were connected to.
    let version = format!("keryx/{} run/{run:016x}", env!("CARGO_PKG_VERSION"));
    let config = identify::Config::new("keryx/1".into(), key.public())
        .with_agent_version(version)
        .with_push_listen_addr_updates(true)
        // Its cache would hand unfiltered addresses to every dial.
        .with_cache_size(0);
    identify::Behaviour::new(config)
}
