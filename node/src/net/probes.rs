//! Testing connections that may have died unnoticed, as when an address changes. TCP would take most
//! of a minute to find out, and until then lookups and circuits would be sent into them.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use libp2p::{PeerId, Stream, Swarm, swarm::ConnectionId};
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::{behaviour::Behaviour, streams::LINK};

/// Opening a stream takes one round trip.
const DEADLINE: Duration = Duration::from_secs(4);

struct Probe {
    opened: oneshot::Receiver<Result<Stream, String>>,
    started: Instant,
}

#[derive(Default)]
pub(super) struct Probes(HashMap<ConnectionId, Probe>);

impl Probes {
    pub(super) fn start(&mut self, swarm: &mut Swarm<Behaviour>, connections: Vec<(PeerId, ConnectionId)>) {
        for (peer, id) in connections {
            self.0.entry(id).or_insert_with(|| {
                let (reply, opened) = oneshot::channel();
                swarm.behaviour_mut().streams.open(peer, id, LINK, reply);
                Probe { opened, started: Instant::now() }
            });
        }
    }

    /// Closes the connections that have not answered in time.
    pub(super) fn settle(&mut self, swarm: &mut Swarm<Behaviour>) {
        self.0.retain(|id, probe| {
            let silent = matches!(probe.opened.try_recv(), Err(TryRecvError::Empty));
            let late = probe.started.elapsed() > DEADLINE;
            if silent && late {
                swarm.close_connection(*id);
            }
            silent && !late
        });
    }
}
