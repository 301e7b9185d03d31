//! What testnets do to a running node. Any release may change it.

use std::time::{Duration, Instant};

use keryx_discovery::record_key;
use keryx_identity::{Did, Hash};
use keryx_messaging::Result;
use serde::{Deserialize, Serialize};

use crate::{
    handle::{Agent, Node},
    hooks::Misbehaviour,
    net::{Lookup, LookupKind},
};

/// One full lookup, with no help from the node's caches or its own store.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Probe {
    /// Whether this node is among those that hold the record. Then it asks nobody.
    pub held: bool,
    /// The highest sequence among the records that the node accepted.
    pub sequence: Option<u64>,
    /// Copies that it refused.
    pub refused: u32,
    /// Peers that it asked.
    pub asked: u32,
    /// The steps to the first valid copy, where a peer from its own table is 1, and the time until then.
    pub first: Option<(u32, Duration)>,
}

/// Has a node misbehave in these ways from now on.
pub async fn misbehave(node: &Node, misbehaviour: Misbehaviour) -> Result<()> {
    node.core().mailboxes.drops_mail.store(misbehaviour.drops_mail, std::sync::atomic::Ordering::Relaxed);
    node.core().net.misbehave(&misbehaviour).await
}

/// Looks an agent's record up.
pub async fn probe(node: &Node, did: Did) -> Result<Probe> {
    let core = node.core();
    let started = Instant::now();
    let mut probe = Probe::default();
    let key = record_key(&core.config.network, &did);
    let mut checked = std::collections::HashMap::new();
    if core.net.holds(key).await? {
        return Ok(Probe { held: true, ..probe });
    }
    let report = |report| match report {
        Lookup::Copy { holder: None, .. } => probe.held = true,
        Lookup::Copy { bytes, source, hops, .. } => {
            let sequence = *checked.entry(Hash::of(&bytes)).or_insert_with(|| {
                core.resolver.validate(did, bytes, source).ok().map(|known| known.record.sequence)
            });
            probe.refused += u32::from(sequence.is_none());
            probe.sequence = probe.sequence.max(sequence);
            probe.first = probe.first.or(sequence.map(|_| (hops, started.elapsed())));
        }
        Lookup::Done { asked, .. } => probe.asked = asked,
    };
    core.tasks.guard(core.net.lookup(key, LookupKind::Newest, report)).await?;
    Ok(probe)
}

/// The sequence of the newest record that an agent has signed.
pub fn sequence(agent: &Agent) -> Option<u64> {
    agent.state().record().map(|record| record.sequence)
}

/// Returns once the node is neither learning a routine nor checking one.
pub async fn studied(node: &Node) {
    drop(node.core().learner.studies.write().await);
}

/// What has gone wrong with the node's negotiation policy.
pub fn policy_warning(node: &Node) -> Option<String> {
    node.core().negotiator.policy.warning()
}
