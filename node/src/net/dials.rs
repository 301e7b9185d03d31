//! Dials in flight, and who waits for each.

use std::{
    collections::{BTreeSet, HashMap},
    io,
};

use libp2p::{
    Multiaddr, PeerId, Swarm, TransportError,
    swarm::{
        ConnectionId, DialError,
        dial_opts::{DialOpts, PeerCondition},
    },
};
use tokio::sync::oneshot;

use super::behaviour::Behaviour;
use crate::address::{Peer, is_websocket};

const OPEN_MARK: char = '«';
const CLOSE_MARK: char = '»';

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
        let Peer { id, mut addresses } = peer;
        // libp2p dials eight at a time, and a firewall would have the others take up all of its patience.
        addresses.sort_by_key(|address| !is_websocket(address));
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

/// A failure of a dial that this node has put into words for its user.
pub(super) fn explained(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{OPEN_MARK}{cause}{CLOSE_MARK}"))
}

/// Why a dial failed, in this node's words. libp2p's own go to the debug log.
fn describe(error: &DialError) -> String {
    tracing::debug!(?error, "a dial failed");
    match error {
        DialError::NoAddresses => "it has no address that this node can dial".into(),
        DialError::WrongPeerId { obtained, .. } => {
            format!("another node, {obtained}, answers at its address")
        }
        DialError::LocalPeerId { .. } => "its address leads to this node itself, or to a copy of it".into(),
        DialError::Denied { .. } => "this node has as many connections as it may (limits.connections)".into(),
        DialError::Aborted | DialError::DialPeerConditionFalse(_) => {
            "the attempt to connect was interrupted".into()
        }
        DialError::Transport(attempts) => {
            let causes: BTreeSet<_> = attempts.iter().filter_map(|(_, error)| explanation(error)).collect();
            if causes.is_empty() {
                return "it does not answer at its address: it is off, or a firewall is in the way".into();
            }
            Vec::from_iter(causes).join("; ")
        }
    }
}

/// libp2p's layers of transports hide an error's type and keep only its text, so ours are found by their marks.
fn explanation(error: &TransportError<io::Error>) -> Option<String> {
    let TransportError::Other(error) = error else {
        return Some("its address is of an unsupported kind".into());
    };
    words_in(error)
}

/// The cause of an error that was [`explained`].
pub(super) fn words_in(error: &io::Error) -> Option<String> {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    chain
        .map(ToString::to_string)
        .find_map(|text| Some(text.split_once(OPEN_MARK)?.1.rsplit_once(CLOSE_MARK)?.0.to_owned()))
}
