//! Dials in flight, and who waits for each.

use std::collections::HashMap;

use libp2p::{
    Multiaddr, PeerId, Swarm, TransportError,
    swarm::{
        ConnectionId, DialError,
        dial_opts::{DialOpts, PeerCondition},
    },
};
use tokio::sync::oneshot;

use super::behaviour::Behaviour;
use crate::address::Peer;

/// Gets the cause if the dial fails.
pub(super) type Connected = oneshot::Sender<Result<(), String>>;

struct Dial {
    id: ConnectionId,
    addresses: Vec<Multiaddr>,
    waiters: Vec<Connected>,
}

#[derive(Default)]
pub(super) struct Dials(HashMap<PeerId, Vec<Dial>>);

impl Dials {
    /// Dials unless the same addresses are being dialled. `waiter` hears of any new connection.
    pub(super) fn start(&mut self, swarm: &mut Swarm<Behaviour>, peer: Peer, waiter: Connected) {
        let Peer { id, addresses } = peer;
        if let Some(dial) = self.0.get_mut(&id).into_iter().flatten().find(|dial| dial.addresses == addresses)
        {
            dial.waiters.retain(|waiter| !waiter.is_closed());
            return dial.waiters.push(waiter);
        }
        let options = DialOpts::peer_id(id).condition(PeerCondition::Always).addresses(addresses.clone());
        let options = options.extend_addresses_through_behaviour().build();
        let connection = options.connection_id();
        match swarm.dial(options) {
            Ok(()) => {
                self.0.entry(id).or_default().push(Dial { id: connection, addresses, waiters: vec![waiter] })
            }
            Err(error) => drop(waiter.send(Err(describe(&error)))),
        }
    }

    pub(super) fn connected(&mut self, peer: &PeerId) {
        for waiter in self.0.remove(peer).into_iter().flatten().flat_map(|dial| dial.waiters) {
            let _ = waiter.send(Ok(()));
        }
    }

    pub(super) fn failed(&mut self, peer: &PeerId, connection: ConnectionId, error: &DialError) {
        let Some(dials) = self.0.get_mut(peer) else { return };
        for waiter in dials.extract_if(.., |dial| dial.id == connection).flat_map(|dial| dial.waiters) {
            let _ = waiter.send(Err(describe(error)));
        }
        if dials.is_empty() {
            self.0.remove(peer);
        }
    }
}

/// libp2p's own text nests every layer's error for every address.
fn describe(error: &DialError) -> String {
    match error {
        DialError::NoAddresses => "it has no address that this node can dial".into(),
        DialError::WrongPeerId { obtained, .. } => {
            format!("another node, {obtained}, answers at its address")
        }
        DialError::Transport(attempts) => {
            let mut causes: Vec<String> = attempts.iter().map(|(_, error)| root_cause(error)).collect();
            causes.sort();
            causes.dedup();
            causes.join("; ")
        }
        other => other.to_string(),
    }
}

pub(super) fn root_cause(error: &TransportError<std::io::Error>) -> String {
    let TransportError::Other(error) = error else { return "its address is of an unsupported kind".into() };
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let text = chain.map(ToString::to_string).filter(|text| !text.is_empty()).last().unwrap_or_default();
    let line = text.lines().last().unwrap_or("the connection failed");
    line.rsplit(": ").next().unwrap_or(line).trim_matches([' ', '-', '.']).to_owned()
}
