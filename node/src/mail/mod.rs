//! Durable messages on the network: the delivery rules, wired to links, the store and timers.

mod absent;
mod backlog;
mod collector;
mod courier;
mod denied;
mod deposits;
mod envelopes;
pub(crate) mod files;
mod intake;
mod letter;
mod outside;
mod topics;
mod transfer;
mod uncached;
mod waiters;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

pub(crate) use absent::AbsentNodes;
pub(crate) use courier::Couriers;
pub(crate) use denied::DeniedMembers;
#[cfg(test)]
pub(crate) use envelopes::{Route, TOKENS};
pub(crate) use files::Spool;
use keryx_identity::{Did, Hash};
use keryx_messaging::{Result, inbox, outbox, retry::Pace, store::Read};
pub(crate) use letter::Origin;
pub use letter::{Carrier, Labels, Letter};
pub(crate) use outside::nameless;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
pub(crate) use topics::{ANSWER_TYPE, TopicNews};
pub(crate) use waiters::{PacketNews, Recent, Waiters};

use crate::{
    admission::Admission,
    agents::{AgentState, Agents},
    config::Config,
    discovery::Resolver,
    home::Home,
    hosts::Hosts,
    link::Links,
    net::Net,
    session::Sessions,
    store::Store,
    tasks::Tasks,
    trust::Trust,
};

/// The media type of the reply to a durable call.
pub(crate) const REPLY_TYPE: &str = keryx_messaging::Content::REPLY;
pub(crate) const DEFAULT_TTL: Duration = Duration::from_hours(7 * 24);

/// Sends and receives the messages of the node's agents.
pub(crate) struct Mail {
    pub(crate) config: Arc<Config>,
    pub(crate) home: Arc<Home>,
    pub(crate) store: Arc<Store>,
    pub(crate) tasks: Tasks,
    pub(crate) net: Arc<Net>,
    pub(crate) links: Arc<Links>,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) resolver: Arc<Resolver>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) admission: Arc<Admission>,
    /// Secret, and new at each start. It names the outbox's streams.
    pub(crate) run: Hash,
    pub(crate) recent: Recent,
    /// Turns at trying a recipient that has been off for a while.
    pub(crate) shared_retries: Mutex<Pace>,
    pub(crate) absent_nodes: AbsentNodes,
    /// Refusals that are on their way to strangers.
    pub(crate) refusals: Arc<Semaphore>,
    pub(crate) carrier: OnceLock<Box<dyn Carrier>>,
}

impl Mail {
    /// Whether an agent's node is known, and can be reached without a dial.
    pub(crate) fn is_linked(&self, agent: Did) -> bool {
        self.resolver.cached(agent).is_some_and(|known| self.net.is_linked(&known.home.id))
    }

    /// Acts on outbox entries whose new states are synced.
    pub(crate) fn announce_changes(&self, agent: &AgentState, entries: &[keryx_messaging::outbox::Entry]) {
        let ended = entries.iter().filter(|entry| !entry.state.is_unsettled() || entry.is_cancelling);
        for (spool, _) in ended.filter_map(|entry| entry.file) {
            self.delete_file(files::spool_path(&self.home, agent.did, spool));
        }
        self.recent.note(agent.did, entries);
        agent.extension::<Waiters>().changed(entries);
        if entries.iter().any(|entry| entry.is_packet) {
            agent.extension::<PacketNews>().0.send_replace(());
        }
    }
}

/// Whether the agent has unread or undelivered messages, files or durable calls.
pub(crate) fn holds_mail(db: &dyn Read, did: Did) -> Result<bool> {
    Ok(outbox::is_waiting(db, did)? || inbox::holds_mail(db, did)?)
}
