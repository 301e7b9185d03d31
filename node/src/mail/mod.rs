//! Durable messages on the network: the delivery rules, wired to links, the store and timers.

mod collector;
mod courier;
mod deposits;
mod envelopes;
pub(crate) mod files;
pub(crate) mod host;
mod intake;
mod transfer;
mod waiters;

pub(crate) use collector::collect;
pub(crate) use courier::{Couriers, wake};
#[cfg(test)]
pub(crate) use envelopes::Route;
pub(crate) use host::Logins;
pub(crate) use intake::{receive_live, receive_now};
pub(crate) use waiters::{Recent, Waiters};

use crate::{agent::AgentState, core::Core};

/// Acts on outbox entries whose new states are synced.
pub(crate) fn changed(core: &Core, agent: &AgentState, entries: &[keryx_messaging::outbox::Entry]) {
    let ended = entries.iter().filter(|entry| !entry.state.is_unsettled() || entry.is_cancelling);
    for (spool, _) in ended.filter_map(|entry| entry.file) {
        files::delete(core, files::spool_path(&core.home, agent.did, spool));
    }
    core.recent.note(agent.did, entries);
    agent.outbox.changed(entries);
}
