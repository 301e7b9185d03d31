//! Staying connected to each host, and using what it serves.

use std::{sync::Arc, time::Duration};

use keryx_messaging::{Code, Result};
use keryx_wire::Request;
use libp2p::PeerId;

use crate::{
    address::{self, Peer},
    config::{Config, HostConfig},
    hosts::Hosts,
    link::{Link, Links},
    mail::Mail,
    net::Net,
    tasks::{Backoff, Tasks},
    timekeeping::Timekeeper,
};

const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Keeps a link that carries nothing else from being closed as idle.
const HEARTBEAT: Duration = Duration::from_mins(1);
/// A host that has restarted ignores its former QUIC connections, where TCP would reset them, and they take ten
/// seconds to time out. So a host on QUIC is pinged after this much silence.
const QUIC_SILENCE: Duration = Duration::from_secs(2);
/// If that ping takes this long, the host is dialled again. Each false alarm doubles it, to spare a busy host.
const FIRST_SUSPICION: Duration = Duration::from_secs(1);
/// By then QUIC has timed out by itself.
const LAST_SUSPICION: Duration = Duration::from_secs(8);

/// Keeps the node connected to its hosts.
pub(crate) struct Supervisor {
    pub(crate) config: Arc<Config>,
    pub(crate) tasks: Tasks,
    pub(crate) net: Arc<Net>,
    pub(crate) links: Arc<Links>,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) timekeeper: Arc<Timekeeper>,
    pub(crate) mail: Arc<Mail>,
}

impl Supervisor {
    pub(crate) fn start(self: &Arc<Self>) {
        for (peer, host) in &self.config.hosts {
            self.tasks.spawn(self.clone().supervise(*peer, host.clone()));
        }
    }

    /// Connects to the peers that an invitation names. A node with no host of its own joins their hosts.
    pub(crate) async fn meet(self: &Arc<Self>, hosts: Vec<Peer>, home: Option<Peer>) -> Result<()> {
        if self.hosts.join(&hosts).await? {
            for peer in &hosts {
                self.net.add_host(peer.clone()).await?;
                self.tasks.spawn(self.clone().supervise(peer.id, HostConfig::joined(peer.clone())));
            }
        }
        for peer in hosts.into_iter().chain(home) {
            self.net.trust_websockets(&peer);
            let shared = self.clone();
            self.tasks.spawn(async move { drop(shared.links.get(&peer).await) });
        }
        Ok(())
    }

    async fn supervise(self: Arc<Self>, id: PeerId, host: HostConfig) {
        let mut backoff = Backoff::new(LONGEST_RETRY);
        let mut was_connected = false;
        while self.net.standby().is_none() {
            let problem = match self.links.get(&self.ways_to(id, &host)).await {
                Ok(link) => {
                    // A copy of this node may have displaced the last connection. A mailbox would say so itself.
                    if std::mem::replace(&mut was_connected, true)
                        && !self.hosts.mailboxes.borrow().contains(&id)
                    {
                        self.net.doubts.send_replace(());
                    }
                    let started = tokio::time::Instant::now();
                    let ended = self.attend(&host, &link).await;
                    // A host that accepts and then fails at once must not be hammered.
                    if started.elapsed() > Duration::from_secs(1) {
                        backoff.reset();
                    }
                    ended.err()
                }
                Err(error) => Some(error),
            };
            if self.net.standby().is_none() {
                self.hosts.report(id, problem);
            }
            self.hosts.set_connected(id, false);
            tokio::time::sleep(backoff.next()).await;
        }
    }

    /// With the WebSocket that the host once named, for when this node has moved to a stricter network.
    fn ways_to(&self, id: PeerId, host: &HostConfig) -> Peer {
        let mut addresses = address::with_fallback(&host.addresses);
        for known in self.net.reach.borrow().hosts.get(&id).into_iter().flatten() {
            if address::is_websocket(known) && !addresses.contains(known) {
                addresses.push(known.clone());
            }
        }
        Peer { id, addresses }
    }

    /// Uses a host for as long as the link to it lasts.
    async fn attend(self: &Arc<Self>, host: &HostConfig, link: &Arc<Link>) -> Result<()> {
        let peer = link.peer;
        let offers = &link.hello;
        tracing::info!(host = %peer, relay = offers.relay, mailbox = offers.mailbox, "connected to a host");
        self.timekeeper.greet_host(link).await;
        if offers.relay && (host.relay || host.joined) && peer != self.net.id {
            self.net.offer_relay(peer, host.relay).await?;
        }
        if host.joined && !host.mailbox {
            self.hosts.follow_offer(peer, offers.mailbox).await?;
        }
        let lacking = [(host.relay && !offers.relay, "relay"), (host.mailbox && !offers.mailbox, "mailbox")];
        let lacking = lacking.iter().find(|(lacks, _)| *lacks).map(|(_, service)| {
            Code::Refused
                .because(format_args!("it serves no {service}; its operator can add `--serve {service}`"))
        });
        self.hosts.report(peer, lacking);
        self.hosts.set_connected(peer, true);

        let keeps_mail = offers.mailbox && self.hosts.mailboxes.borrow().contains(&peer);
        let work = async {
            if keeps_mail {
                return self.mail.collect(link).await;
            }
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                link.request(Request::Ping).await?;
            }
        };
        tokio::select! {
            ended = work => ended,
            ended = self.watch_for_restart(host, link) => ended,
            () = link.closed() => Err(Code::Unreachable.because("the connection closed")),
        }
    }

    /// A new connection to a restarted host closes the old ones, and so ends the link.
    async fn watch_for_restart(&self, host: &HostConfig, link: &Arc<Link>) -> Result<()> {
        if !self
            .net
            .connections
            .best(&link.peer)
            .is_some_and(|connection| address::is_quic(&connection.address))
        {
            return std::future::pending().await;
        }
        let peer = Peer { id: link.peer, addresses: host.addresses.clone() };
        let mut suspicion = FIRST_SUSPICION;
        loop {
            while link.silence() < QUIC_SILENCE {
                tokio::time::sleep(QUIC_SILENCE.saturating_sub(link.silence())).await;
            }
            let mut ping = std::pin::pin!(link.request(Request::Ping));
            if let Ok(answer) = tokio::time::timeout(suspicion, &mut ping).await {
                answer?;
                suspicion = FIRST_SUSPICION.max(suspicion.mul_f64(0.9));
                continue;
            }
            let redial = async {
                while self.net.dial(&peer).await.is_err() {
                    tokio::time::sleep(Backoff::SHORTEST).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                answer = ping => answer?,
                never = redial => never,
            };
            suspicion = LAST_SUSPICION.min(2 * suspicion);
        }
    }
}
