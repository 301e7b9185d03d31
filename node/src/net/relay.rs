//! The relay service: libp2p's, with a queue for the circuits to each client.
//!
//! libp2p sets up ten circuits at once on a connection, at either end, and drops the rest without an answer.

use std::{
    collections::{HashMap, VecDeque},
    io,
    task::{Context, Poll},
    time::Duration,
};

use either::Either;
use libp2p::{
    PeerId,
    relay::{self, outbound::stop},
    swarm::{
        ConnectionId, FromSwarm, NetworkBehaviour, NotifyHandler, THandler, THandlerInEvent,
        THandlerOutEvent, ToSwarm,
    },
};

use super::wrapping::{LeftOf, delegate_handlers};

/// Under libp2p's ten.
const SETUPS_AT_ONCE: usize = 8;

type Order = LeftOf<THandlerInEvent<relay::Behaviour>>;

type Report = LeftOf<THandlerOutEvent<relay::Behaviour>>;

type Action = ToSwarm<relay::Event, THandlerInEvent<relay::Behaviour>>;

pub(super) struct Relay {
    inner: relay::Behaviour,
    queues: HashMap<ConnectionId, Queue>,
    released: VecDeque<Action>,
}

/// The set-ups of circuits that end at one connection. Those that wait count towards `max_circuits`.
#[derive(Default)]
struct Queue {
    running: usize,
    waiting: VecDeque<Order>,
}

impl Relay {
    /// libp2p's defaults cut a circuit after 128 KiB or two minutes, and refuse the 61st client on one IP.
    /// What a relay gives is bounded by its connections instead.
    pub(super) fn new(peer: PeerId, clients: usize) -> Self {
        let settings = relay::Config {
            // The cap also applies to renewals, so it must never be reached.
            max_reservations: 2 * clients,
            max_reservations_per_peer: 16,
            // A reservation ends with its connection anyway. Clients renew at three quarters by their own
            // clocks, so it must last over three days to tolerate a clock that is a day off.
            reservation_duration: Duration::from_hours(7 * 24),
            reservation_rate_limiters: Vec::new(),
            max_circuits: 4 * clients,
            max_circuits_per_peer: 256,
            max_circuit_duration: Duration::from_hours(7 * 24),
            max_circuit_bytes: 0,
            circuit_src_rate_limiters: Vec::new(),
        };
        let mut inner = relay::Behaviour::new(peer, settings);
        inner.set_status(Some(relay::Status::Enable));
        Self { inner, queues: HashMap::new(), released: VecDeque::new() }
    }

    /// Gives the place of a set-up that has ended to the next.
    fn release(&mut self, peer_id: PeerId, id: ConnectionId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        match queue.waiting.pop_front() {
            Some(order) => self.released.push_back(ToSwarm::NotifyHandler {
                peer_id,
                handler: NotifyHandler::One(id),
                event: Either::Left(order),
            }),
            None => queue.running = queue.running.saturating_sub(1),
        }
    }

    /// A client that let one set-up time out is asleep, and would do the same to all that wait.
    fn fail_waiting_like(&mut self, peer: PeerId, id: ConnectionId, report: &Report) {
        let Report::OutboundConnectNegotiationFailed { status, error: stop::Error::Io(error), .. } = report
        else {
            return;
        };
        if error.kind() != io::ErrorKind::TimedOut {
            return;
        }
        for order in self.queues.get_mut(&id).into_iter().flat_map(|queue| queue.waiting.drain(..)) {
            if let Order::NegotiateOutboundConnect {
                circuit_id,
                inbound_circuit_req,
                src_peer_id,
                src_connection_id,
            } = order
            {
                let failed = Report::OutboundConnectNegotiationFailed {
                    circuit_id,
                    src_peer_id,
                    src_connection_id,
                    inbound_circuit_req,
                    status: *status,
                    error: stop::Error::Io(io::ErrorKind::TimedOut.into()),
                };
                self.inner.on_connection_handler_event(peer, id, Either::Left(failed));
            }
        }
    }
}

impl NetworkBehaviour for Relay {
    type ConnectionHandler = THandler<relay::Behaviour>;
    type ToSwarm = relay::Event;

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        match event {
            FromSwarm::ConnectionEstablished(established) => {
                self.queues.insert(established.connection_id, Queue::default());
            }
            FromSwarm::ConnectionClosed(closed) => {
                self.queues.remove(&closed.connection_id);
                for queue in self.queues.values_mut() {
                    queue.waiting.retain(|order| asked_on(order) != Some(closed.connection_id));
                }
            }
            _ => {}
        }
        self.inner.on_swarm_event(event);
    }

    fn on_connection_handler_event(&mut self, peer: PeerId, id: ConnectionId, event: THandlerOutEvent<Self>) {
        if let Either::Left(
            report @ (Report::OutboundConnectNegotiated { .. }
            | Report::OutboundConnectNegotiationFailed { .. }),
        ) = &event
        {
            self.fail_waiting_like(peer, id, report);
            self.release(peer, id);
        }
        self.inner.on_connection_handler_event(peer, id, event);
    }

    delegate_handlers!(inner);

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Action> {
        if let Some(action) = self.released.pop_front() {
            return Poll::Ready(action);
        }
        loop {
            match std::task::ready!(self.inner.poll(cx)) {
                ToSwarm::NotifyHandler {
                    peer_id,
                    handler: NotifyHandler::One(id),
                    event: Either::Left(order @ Order::NegotiateOutboundConnect { .. }),
                } => {
                    let Some(queue) = self.queues.get_mut(&id) else { continue };
                    if queue.running < SETUPS_AT_ONCE {
                        queue.running += 1;
                        let handler = NotifyHandler::One(id);
                        return Poll::Ready(ToSwarm::NotifyHandler {
                            peer_id,
                            handler,
                            event: Either::Left(order),
                        });
                    }
                    queue.waiting.push_back(order);
                }
                action => return Poll::Ready(action),
            }
        }
    }
}

/// The connection on which a circuit was asked for.
fn asked_on(order: &Order) -> Option<ConnectionId> {
    match order {
        Order::NegotiateOutboundConnect { src_connection_id, .. } => Some(*src_connection_id),
        _ => None,
    }
}
