//! From a layout and its seed to each node's key, hosts and agents.

use keryx_node::{Did, Hash, Result, unstable};

use crate::{
    Layout,
    dice::Dice,
    roles::{Kind, Role},
};

/// Nodes that start at once. Each joins one of an earlier wave.
const WAVE: usize = 8;

pub(crate) struct Plan {
    pub(crate) nodes: Vec<Planned>,
    pub(crate) waves: Vec<Vec<usize>>,
}

pub(crate) struct Planned {
    pub(crate) group: usize,
    pub(crate) seed: Hash,
    /// Of its default agent.
    pub(crate) did: Did,
    pub(crate) joins: Vec<usize>,
    pub(crate) agents: Vec<Role>,
}

impl Plan {
    pub(crate) fn new(layout: &Layout) -> Result<Self> {
        let groups = layout
            .groups
            .iter()
            .enumerate()
            .flat_map(|(index, group)| std::iter::repeat_n(index, group.nodes));
        let mut nodes = Vec::new();
        for (node, group) in groups.enumerate() {
            let seed = seed_of(layout, node, layout.groups[group].crowd.as_ref())?;
            let mut agents = Vec::new();
            for (kind, count) in &layout.groups[group].agents {
                let kind = Kind::parse(kind, &layout.folder)?;
                let first = agents.len();
                agents
                    .extend((first..first + count).map(|number| Role::new(kind.clone(), seed, node, number)));
            }
            nodes.push(Planned {
                group,
                seed,
                did: unstable::did_of(seed, "default"),
                joins: Vec::new(),
                agents,
            });
        }
        let waves = arrange(layout, &mut nodes);
        Ok(Self { nodes, waves })
    }

    pub(crate) fn home_of(&self, agent: Did) -> Option<usize> {
        self.nodes
            .iter()
            .position(|node| node.did == agent || node.agents.iter().any(|role| role.did == agent))
    }

    /// Every agent of a kind, with its node.
    pub(crate) fn agents(&self, kind: &Kind) -> Vec<(usize, &Role)> {
        let all = self
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(node, planned)| planned.agents.iter().map(move |role| (node, role)));
        all.filter(|(_, role)| role.kind == *kind).collect()
    }
}

fn seed_of(layout: &Layout, node: usize, crowd: Option<&String>) -> Result<Hash> {
    let mut dice = Dice::new(layout.seed, "keys", node);
    let Some(target) = crowd.and_then(|name| layout.members(std::slice::from_ref(name)).first().copied())
    else {
        return Ok(dice.hash());
    };
    let target = unstable::did_of(seed_of(layout, target, None)?, "default");
    // The best of so many is nearly always closer than any node that did not choose.
    let tries = (0..8 * layout.size()).map(|_| dice.hash());
    let ranked = tries.map(|seed| Ok((unstable::distance(seed, &layout.network, target)?, seed)));
    Ok(ranked.collect::<Result<Vec<_>>>()?.into_iter().min().map_or_else(|| dice.hash(), |(_, seed)| seed))
}

/// Hosts start first, and then the others that can be dialled.
fn arrange(layout: &Layout, nodes: &mut [Planned]) -> Vec<Vec<usize>> {
    let rank = |node: &Planned| {
        (layout.groups[node.group].serve.is_empty(), !layout.groups[node.group].can_be_dialled())
    };
    let mut order: Vec<_> = (0..nodes.len()).collect();
    order.sort_by_key(|node| rank(&nodes[*node]));
    let mut waves = Vec::new();
    let mut entries = Vec::new();
    let mut rest = &order[..];
    while let Some(first) = rest.first() {
        let class = rank(&nodes[*first]);
        let started = nodes.len() - rest.len();
        let size =
            rest.iter().take(started.clamp(1, WAVE)).take_while(|node| rank(&nodes[**node]) == class).count();
        let wave;
        (wave, rest) = rest.split_at(size);
        for node in wave {
            let mut joins = Dice::new(layout.seed, "hosts", *node).shuffled(entries.clone());
            joins.truncate(layout.groups[nodes[*node].group].hosts.unwrap_or(1));
            nodes[*node].joins = joins;
        }
        if class == rank(&nodes[order[0]]) && (!class.1 || layout.join.is_empty()) {
            entries.extend_from_slice(wave);
        }
        waves.push(wave.to_vec());
    }
    waves
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Group;

    #[test]
    fn the_seed_fixes_keys_and_hosts_and_a_crowd_takes_the_closest_places() {
        let plan = |seed| {
            let mut layout = Layout::hosted(60);
            layout.groups.push(Group { crowd: Some("peers".into()), ..Group::new("crowd", 3) });
            (layout.seed, layout.groups[1].hosts) = (seed, Some(2));
            Plan::new(&layout).unwrap().nodes
        };
        let facts = |seed| plan(seed).into_iter().map(|node| (node.did, node.joins)).collect::<Vec<_>>();
        assert!(facts(1) == facts(1) && facts(1) != facts(2));

        let nodes = plan(1);
        assert!(
            nodes[2..60].iter().all(|node| node.joins.len() == 2 && node.joins.iter().all(|host| *host < 2))
        );
        let mut closest: Vec<_> = nodes.iter().collect();
        closest.sort_by_cached_key(|node| unstable::distance(node.seed, "keryx", nodes[2].did).unwrap());
        assert_eq!(closest[..4].iter().filter(|node| node.group == 2).count(), 3);
    }
}
