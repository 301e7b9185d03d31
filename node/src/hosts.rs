//! The peers that the operator named, and how each of them stands.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use keryx_discovery::{AgentRecord, Contact};
use keryx_identity::{Blob, Hash};
use keryx_io::scope::Scope;
use keryx_messaging::{Error, Result, store::Table};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    address::Peer,
    config::{Config, HostConfig},
    net::Net,
    store::Store,
};

/// Joined peers that have offered a mailbox. They stay in the records while they are down.
const OFFERED_MAILBOXES: Table<(), Vec<Blob>> = Table::of_node(0x55);
/// The hosts that an invitation led to, by the hash of the network's name.
const JOINED: Table<Hash, Vec<Contact>> = Table::of_node(0x5f);

#[derive(Debug, Clone, Default)]
pub(crate) struct HostState {
    pub(crate) connected: bool,
    /// Whether this run has heard what the host offers, or failed to.
    pub(crate) tried: bool,
    pub(crate) problem: Option<Error>,
}

pub(crate) struct Hosts {
    config: Arc<Config>,
    store: Arc<Store>,
    net: Arc<Net>,
    states: Mutex<BTreeMap<PeerId, HostState>>,
    /// The hosts that this node's records name as mailboxes.
    pub(crate) mailboxes: watch::Sender<BTreeSet<PeerId>>,
    /// Marked whenever an agent may have become published.
    pub(crate) progress: watch::Sender<()>,
}

impl Hosts {
    /// A node that is given no host goes back to those that an invitation led it to.
    pub(crate) async fn recall_joined(config: &mut Config, store: &Store) -> Result<()> {
        let network = Hash::of(config.network.as_bytes());
        if config.hosts.is_empty() {
            let joined = store.read(move |db| JOINED.get(db, &network)).await?.unwrap_or_default();
            let joined = joined.iter().filter_map(|contact| Peer::from_contact(contact, Scope::Loopback));
            config.hosts.extend(joined.map(|peer| (peer.id, HostConfig::joined(peer))));
        }
        Ok(())
    }

    pub(crate) async fn load(config: Arc<Config>, store: Arc<Store>, net: Arc<Net>) -> Result<Self> {
        let offered = store.read(|db| OFFERED_MAILBOXES.get(db, &())).await?.unwrap_or_default();
        let offered = offered.iter().filter_map(|bytes| PeerId::from_bytes(bytes).ok());
        let mut mailboxes: BTreeSet<_> =
            config.hosts.iter().filter(|(_, host)| host.mailbox).map(|(peer, _)| *peer).collect();
        let room = AgentRecord::MAX_MAILBOXES.saturating_sub(mailboxes.len());
        mailboxes
            .extend(offered.filter(|peer| config.hosts.get(peer).is_some_and(|host| host.joined)).take(room));
        let states = config.hosts.keys().map(|peer| (*peer, HostState::default())).collect();
        Ok(Self {
            config,
            store,
            net,
            states: Mutex::new(states),
            mailboxes: watch::Sender::new(mailboxes),
            progress: watch::Sender::new(()),
        })
    }

    /// Makes these the hosts of a node that has none and is none. Returns whether it did.
    pub(crate) async fn join(&self, hosts: &[Peer]) -> Result<bool> {
        {
            let mut states = self.states.lock();
            if !states.is_empty() || !self.config.serve.is_empty() {
                return Ok(false);
            }
            states.extend(hosts.iter().map(|peer| (peer.id, HostState::default())));
        }
        let network = Hash::of(self.config.network.as_bytes());
        let contacts = hosts.iter().map(Peer::contact).collect();
        let save = self.store.write(move |txn| {
            JOINED.put(txn, &network, &contacts);
            Ok(())
        });
        save.await.map(|()| true)
    }

    pub(crate) fn states(&self) -> BTreeMap<PeerId, HostState> {
        self.states.lock().clone()
    }

    pub(crate) fn connected(&self) -> Vec<PeerId> {
        self.states.lock().keys().copied().filter(|host| self.net.connections.has_direct(host)).collect()
    }

    /// Waits until this run has heard from each host, or failed to.
    pub(crate) async fn all_tried(&self) {
        // Not `wait_for`, which would hold the channel's lock while it takes that of the states.
        let mut progress = self.progress.subscribe();
        while !self.states().values().all(|host| host.tried) && progress.changed().await.is_ok() {}
    }

    /// Shows a problem in the status, and logs it unless it is the one already shown.
    pub(crate) fn report(&self, peer: PeerId, problem: Option<Error>) {
        let mut states = self.states.lock();
        let state = states.entry(peer).or_default();
        if let Some(problem) = problem.as_ref().filter(|problem| state.problem.as_ref() != Some(problem)) {
            tracing::warn!(host = %peer, problem = ?problem.message(), "a host cannot be used; trying again");
        }
        state.problem = problem;
    }

    pub(crate) fn set_connected(&self, peer: PeerId, connected: bool) {
        let mut states = self.states.lock();
        let state = states.entry(peer).or_default();
        state.connected = connected;
        state.tried = true;
        self.progress.send_replace(());
    }

    /// Takes or drops the mailbox of a joined peer, as it offers one or has stopped.
    pub(crate) async fn follow_offer(&self, peer: PeerId, offered: bool) -> Result<()> {
        let changed = self.mailboxes.send_if_modified(|mailboxes| match offered {
            true => mailboxes.len() < AgentRecord::MAX_MAILBOXES && mailboxes.insert(peer),
            false => mailboxes.remove(&peer),
        });
        if !changed {
            return Ok(());
        }
        let mailboxes = self.mailboxes.subscribe();
        let save = self.store.write(move |txn| {
            OFFERED_MAILBOXES.put(
                txn,
                &(),
                &mailboxes.borrow().iter().map(|peer| peer.to_bytes().into()).collect(),
            );
            Ok(())
        });
        save.await
    }
}
