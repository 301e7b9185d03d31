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
    dcutr, dns, identify,
    identity::Keypair,
    mdns, noise, ping, quic, relay,
    swarm::{self, NetworkBehaviour, behaviour::toggle::Toggle},
    tcp, upnp, yamux,
};

use super::{dht::Dht, gate, handshakes::Handshakes, nat::Nat, streams::Streams, wire::Wired};
use crate::{Service, config::Config, trust::members::Members};

/// For a connection to be set up, as libp2p has it.
const CONNECTING: Duration = Duration::from_secs(10);

#[derive(NetworkBehaviour)]
pub(super) struct Behaviour {
    limits: connection_limits::Behaviour,
    pub(super) dht: Dht,
    pub(super) streams: Streams,
    pub(super) identify: identify::Behaviour,
    ping: ping::Behaviour,
    relay_client: relay::client::Behaviour,
    relay: Toggle<relay::Behaviour>,
    pub(super) autonat: Toggle<Nat>,
    pub(super) dcutr: Toggle<dcutr::Behaviour>,
    mdns: Toggle<mdns::tokio::Behaviour>,
    upnp: Toggle<upnp::tokio::Behaviour>,
}

pub(super) fn build(
    config: &Config,
    key: &Keypair,
    dht: Dht,
    members: Option<Arc<Members>>,
) -> Result<Swarm<Behaviour>> {
    let peer = key.public().to_peer_id();
    let mdns = config
        .mdns
        .then(|| mdns::tokio::Behaviour::new(mdns::Config::default(), peer))
        .transpose()
        .map_err(failed)?;
    let (circuits, relay_client) = relay::client::new(peer);
    let behaviour = Behaviour {
        limits: limits(config),
        dht,
        streams: Streams::default(),
        identify: identify(key),
        // TCP has no keep-alive of its own: this is what notices a dead peer there.
        ping: ping::Behaviour::new(
            ping::Config::new().with_interval(Duration::from_secs(10)).with_timeout(Duration::from_secs(15)),
        ),
        relay_client,
        relay: config.serves(Service::Relay).then(|| relay(config, key)).into(),
        // A node that does not listen has nothing to test and no hole to punch.
        autonat: config.listens().then(|| Nat::new(peer)).into(),
        dcutr: config.listens().then(|| dcutr::Behaviour::new(peer)).into(),
        mdns: mdns.into(),
        upnp: config.upnp.then(upnp::tokio::Behaviour::default).into(),
    };
    let gated = transport(config, key, circuits)?
        .and_then(move |(peer, muxer), _| gate::pass(members.clone(), peer, muxer));
    let settings = swarm::Config::with_tokio_executor()
        .with_idle_connection_timeout(Duration::from_secs(config.limits.idle_secs));
    let bounded = Handshakes::new(TransportTimeout::new(gated, CONNECTING).boxed());
    Ok(Swarm::new(bounded.boxed(), behaviour, peer, settings))
}

/// By hand, as libp2p's builder has no place for a step after every handshake.
fn transport(
    config: &Config,
    key: &Keypair,
    circuits: relay::client::Transport,
) -> Result<Boxed<(PeerId, StreamMuxerBox)>> {
    macro_rules! secured {
        ($raw:expr) => {
            $raw.upgrade(Version::V1Lazy)
                .authenticate(noise::Config::new(key).map_err(failed)?)
                .multiplex(yamux::Config::default())
                .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)))
        };
    }
    if let Some(wire) = config.hooks.wire.clone() {
        return Ok(secured!(circuits)
            .or_transport(secured!(Wired::new(wire)))
            .map(|either, _| either.into_inner())
            .boxed());
    }
    let quic = quic::tokio::Transport::new(quic::Config::new(key))
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
    let direct = secured!(tcp::tokio::Transport::new(tcp::Config::default()))
        .or_transport(quic)
        .map(|either, _| either.into_inner());
    // Without a resolver, as in a bare container, everything but /dns addresses still works.
    let direct = match dns::tokio::Transport::system(()) {
        Ok(_) => dns::tokio::Transport::system(direct).map_err(failed)?.boxed(),
        Err(_) => direct.boxed(),
    };
    Ok(secured!(circuits).or_transport(direct).map(|either, _| either.into_inner()).boxed())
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

fn identify(key: &Keypair) -> identify::Behaviour {
    // The random part lets peers see that this process is not the one they were connected to.
    let version = format!("keryx/{} run/{:016x}", env!("CARGO_PKG_VERSION"), rand::random::<u64>());
    let config = identify::Config::new("keryx/1".into(), key.public())
        .with_agent_version(version)
        .with_push_listen_addr_updates(true)
        // Its cache would hand unfiltered addresses to every dial.
        .with_cache_size(0);
    identify::Behaviour::new(config)
}

/// The defaults cut a circuit after 128 KiB or two minutes, and refuse the 61st client on one IP.
/// What a relay gives is bounded by its connections instead.
fn relay(config: &Config, key: &Keypair) -> relay::Behaviour {
    let clients = config.limits.connections as usize;
    let settings = relay::Config {
        // The cap also applies to renewals, so it must never be reached.
        max_reservations: 2 * clients,
        max_reservations_per_peer: 16,
        // It ends with its connection anyway. A client reads the end off its own clock, and renews at three
        // quarters: under three days, one that is a day ahead would refuse it, or a day behind renew too late.
        reservation_duration: Duration::from_hours(7 * 24),
        reservation_rate_limiters: Vec::new(),
        max_circuits: 4 * clients,
        max_circuits_per_peer: 256,
        max_circuit_duration: Duration::from_hours(7 * 24),
        max_circuit_bytes: 0,
        circuit_src_rate_limiters: Vec::new(),
    };
    let mut relay = relay::Behaviour::new(key.public().to_peer_id(), settings);
    relay.set_status(Some(relay::Status::Enable));
    relay
}
