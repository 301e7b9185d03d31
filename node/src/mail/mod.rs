//! Durable messages on the network: the delivery rules, wired to links, the store and timers.

mod collector;
mod courier;
mod deposits;
pub(crate) mod files;
pub(crate) mod host;
mod intake;
mod transfer;
mod waiters;

pub(crate) use collector::collect;
pub(crate) use courier::{Couriers, wake};
#[cfg(test)]
pub(crate) use deposits::leave;
pub(crate) use host::Logins;
pub(crate) use intake::{receive_live, receive_now};
pub(crate) use waiters::{Recent, Waiters};

use crate::{agent::AgentState, core::Core};

/// Acts on outbox entries whose new states are synced.
pub(crate) fn changed(core: &Core, agent: &AgentState, entries: &[keryx_messaging::outbox::Entry]) {
    for (spool, _) in
        entries.iter().filter(|entry| !entry.state.is_unsettled()).filter_map(|entry| entry.file)
    {
        files::delete(core, files::spool_path(&core.home, agent.did, spool));
    }
    core.recent.note(agent.did, entries);
    agent.outbox.changed(entries);
}
