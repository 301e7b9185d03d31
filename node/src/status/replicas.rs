//! How an agent's replicas stand.

use keryx_identity::{Did, Timestamp};
use libp2p::PeerId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    agents::{AgentState, Standing},
    replica::Followers,
};

/// A key that serves an agent's live calls from another node than its home.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Replica {
    /// The agent.
    pub did: Did,
    /// The replica's own key.
    pub key: Did,
    /// Its node's libp2p identity, if the home has heard from it since it started.
    pub peer_id: Option<String>,
    /// Whether it is in touch with the home, and has its settings.
    pub following: bool,
    /// Why not.
    pub problem: Option<String>,
    /// When it stops serving, unless it reaches the home before.
    pub expires: Timestamp,
}

/// `node` is this one, for a replica to name.
pub(crate) fn of(node: Option<PeerId>, agent: &AgentState) -> Vec<Replica> {
    let profile = agent.profile();
    let did = profile.address();
    if let Some(delegation) = profile.delegation {
        let problem = own_problem(agent);
        let peer_id = node.map(|node| node.to_string());
        let expires = delegation.expires;
        return vec![Replica {
            did,
            key: agent.did,
            peer_id,
            following: problem.is_none(),
            problem,
            expires,
        }];
    }
    let Some(leading) = &profile.settings.leading else { return Vec::new() };
    let describe = |(&key, &expires): (&Did, &Timestamp)| {
        let heard = agent.extension::<Followers>().last(key);
        let problem = match heard {
            Some(heard) if heard.is_following(leading.replicas.revision) => None,
            Some(heard) => Some(format!("was last in step at {}", heard.at.to_the_second())),
            None => Some("has not been heard from since this node started".into()),
        };
        let peer_id = heard.map(|heard| heard.node.to_string());
        Replica { did, key, peer_id, following: problem.is_none(), problem, expires }
    };
    leading.replicas.keys.iter().map(describe).collect()
}

/// Each completes "the agent NAME …".
pub(super) fn problems(agent: &AgentState) -> Vec<String> {
    let describe = |Replica { key, problem, .. }| match problem? {
        problem if key == agent.did => Some(format!("is a replica that {problem}")),
        problem => Some(format!("has a replica, {key}, that {problem}")),
    };
    if agent.is_serving() { of(None, agent).into_iter().filter_map(describe).collect() } else { Vec::new() }
}

fn own_problem(agent: &AgentState) -> Option<String> {
    if let Some(cause) = agent.retired().map(str::to_owned).or_else(|| agent.why_not_current()) {
        return Some(format!("takes no calls: {cause}"));
    }
    match agent.standing() {
        Standing::Alone(cause) => {
            Some(format!("cannot reach its home, and serves by its last settings: {cause}"))
        }
        _ => None,
    }
}
