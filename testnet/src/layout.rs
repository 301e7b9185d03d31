//! What a network is made of.

use std::{
    collections::{BTreeMap, HashSet},
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
};

use keryx_node::{Code, Error, Limits, Service, negotiation::Program};
use keryx_text::{check_name, parse_word};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::roles::Kind;

/// The nodes that hold a record, besides its own.
pub(crate) const REPLICAS: usize = 20;
const MOST_NODES: usize = 20_000;
const MOST_AGENTS: usize = 10_000;

/// The nodes of a testnet, and how they are run.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Layout {
    /// Fixes every key, and every choice of a host, a workload or a fault.
    pub seed: u64,
    /// Where the nodes run.
    pub mode: Mode,
    /// Gives the nodes their own QUIC and TCP. Nothing can then slow or cut a connection.
    pub quic: bool,
    /// The network's name.
    pub network: String,
    /// Where they listen, unless in namespaces.
    pub listen: IpAddr,
    /// Nodes elsewhere that the first one joins, or all if none can be dialled.
    pub join: Vec<String>,
    /// Every node's limits.
    pub limits: Limits,
    /// Nodes are numbered from 0 in this order.
    pub groups: Vec<Group>,
    /// A command that calls [`serve_node`](crate::serve_node), for nodes in processes of their own.
    pub command: Vec<String>,
    /// Skills files and policy programs are relative to this.
    pub folder: PathBuf,
    /// Has each node serve the local API, so that programs can use its [home folder](crate::Testnet::home).
    pub api: bool,
}

/// Where nodes run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mode {
    /// In this process, with pipes between them.
    #[default]
    Memory,
    /// In this process, with sockets.
    Loopback,
    /// Each in a process.
    Processes,
    /// Each in a process in a network namespace. It needs root on Linux.
    Namespaces,
}

/// Nodes that are alike.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "GroupTable")]
#[non_exhaustive]
pub struct Group {
    /// What steps call it.
    pub name: String,
    /// How many.
    pub nodes: usize,
    /// What they do for others.
    pub serve: Vec<Service>,
    /// How many of the nodes that serve each one joins. The default is 1.
    pub hosts: Option<usize>,
    /// Whether they only dial out.
    pub hidden: bool,
    /// In namespaces, the router in front of each.
    pub nat: Option<Nat>,
    /// How many agents of a kind each has besides `default`: `echo`, `rare`, `common`, `stuffed`,
    /// `service`, or the path of a skills file.
    pub agents: BTreeMap<String, usize>,
    /// How they talk to services.
    pub negotiation: Negotiation,
    /// If not empty, a [program](keryx_node::negotiation::Program) and its arguments. Each node runs
    /// it, and it decides in place of the thresholds of `negotiation`.
    pub policy: Vec<String>,
    /// Their keys are chosen to be close to the record of this group's first node.
    pub crowd: Option<String>,
}

/// A group as a scenario has it, where one key names thresholds or a program, so that a sweep can compare them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupTable {
    name: String,
    nodes: usize,
    #[serde(default, deserialize_with = "services")]
    serve: Vec<Service>,
    hosts: Option<usize>,
    #[serde(default)]
    hidden: bool,
    nat: Option<Nat>,
    #[serde(default)]
    agents: BTreeMap<String, usize>,
    #[serde(default, deserialize_with = "keryx_text::one_or_many")]
    negotiation: Vec<String>,
    crowd: Option<String>,
}

impl From<GroupTable> for Group {
    fn from(table: GroupTable) -> Self {
        let GroupTable { name, nodes, serve, hosts, hidden, nat, agents, negotiation, crowd } = table;
        let named = if let [word] = &negotiation[..] { parse_word(word).ok() } else { None };
        let policy = if named.is_some() { Vec::new() } else { negotiation };
        Self {
            name,
            nodes,
            serve,
            hosts,
            hidden,
            nat,
            agents,
            negotiation: named.unwrap_or_default(),
            policy,
            crowd,
        }
    }
}

fn services<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Service>, D::Error> {
    let read = |name: &String| name.parse().map_err(|error: Error| de::Error::custom(error.message()));
    keryx_text::one_or_many(deserializer)?.iter().map(read).collect()
}

/// How a router chooses outside ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Nat {
    /// It keeps the node's.
    Preserving,
    /// At random, which defeats hole punching.
    Random,
}

/// When a node negotiates and learns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Negotiation {
    /// A node's default.
    #[default]
    Keryx,
    /// At the thresholds of Agora's paper.
    Paper,
    /// Never, though it sends requests in a task's shape.
    Never,
    /// Never, and its model puts each request into words and reads the reply.
    Natural,
}

/// A way to misbehave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum MisbehaviourKind {
    /// Its mailbox says that it holds what it has thrown away.
    DropMail,
    /// It keeps the record that it has, and acknowledges newer ones.
    StaleRecords,
    /// It serves records that look newer, and are not the agent's.
    ForgeRecords,
    /// It names only the other misbehaving nodes to a lookup.
    Misroute,
}

/// A mistake in the key of a numbered table of a scenario. An empty key is the whole table.
pub(crate) struct Flaw {
    pub(crate) table: &'static str,
    pub(crate) index: usize,
    pub(crate) key: String,
    pub(crate) cause: String,
}

/// A mistake in a key, found by code that does not know which table it is checking.
pub(crate) struct KeyFlaw {
    key: String,
    cause: String,
}

impl Layout {
    /// These groups, in memory, with the seed 0.
    pub fn new(groups: Vec<Group>) -> Self {
        Self {
            seed: 0,
            mode: Mode::Memory,
            quic: false,
            network: "keryx".into(),
            listen: Ipv4Addr::LOCALHOST.into(),
            join: Vec::new(),
            limits: Limits::default(),
            groups,
            command: Vec::new(),
            folder: PathBuf::new(),
            api: false,
        }
    }

    /// So many nodes, of which the first in fifty are `hosts` with a relay, a mailbox and an `echo` agent.
    pub fn hosted(nodes: usize) -> Self {
        let mut hosts = Group::new("hosts", nodes.div_ceil(50));
        hosts.serve = vec![Service::Relay, Service::Mailbox];
        hosts.agents = [("echo".into(), 1)].into();
        let peers = Group::new("peers", nodes - hosts.nodes);
        Self::new(vec![hosts, peers])
    }

    pub(crate) fn size(&self) -> usize {
        self.groups.iter().fold(0, |sum, group| sum.saturating_add(group.nodes))
    }

    /// The nodes of these groups or with these numbers, or all.
    pub(crate) fn members(&self, names: &[String]) -> Vec<usize> {
        let numbers: HashSet<_> = names.iter().filter_map(|name| self.number(name)).collect();
        let groups = self.groups.iter().flat_map(|group| std::iter::repeat_n(&group.name, group.nodes));
        groups
            .enumerate()
            .filter(|(node, name)| names.is_empty() || numbers.contains(node) || names.contains(name))
            .map(|(node, _)| node)
            .collect()
    }

    /// How many agents of a kind these [members](Self::members) have.
    pub(crate) fn count_agents(&self, kind: &Kind, names: &[String]) -> usize {
        let by_node = self.agents_by_node(kind);
        self.members(names).into_iter().map(|node| by_node[node]).sum()
    }

    /// How many agents of a kind each node has.
    pub(crate) fn agents_by_node(&self, kind: &Kind) -> Vec<usize> {
        let on_each_node = |group: &Group| {
            let of_kind =
                group.agents.iter().filter(|(text, _)| Kind::parse(text, &self.folder).as_ref() == Ok(kind));
            std::iter::repeat_n(of_kind.map(|(_, count)| count).sum::<usize>(), group.nodes)
        };
        self.groups.iter().flat_map(on_each_node).collect()
    }

    /// The node that a name stands for, unless it is a group's.
    fn number(&self, name: &str) -> Option<usize> {
        if self.groups.iter().any(|group| group.name == name) { None } else { name.parse().ok() }
    }

    pub(crate) fn check(&self) -> Result<(), Flaw> {
        let whole = |key, cause: &str| Err(Flaw::at_top(key, cause));
        check_name("a network", &self.network).or_else(|error| whole("network", error.message()))?;
        if !(2..=MOST_NODES).contains(&self.size()) {
            return whole("group", "a testnet has 2 to 20,000 nodes, in tables named [[group]]");
        } else if self.quic && self.mode == Mode::Memory {
            return whole("quic", "QUIC needs sockets: choose another mode than memory");
        } else if self.listen.is_unspecified() {
            return whole("listen", "listen on the one address at which others reach this machine");
        } else if self.join.is_empty()
            && self.groups.iter().all(|group| group.nodes == 0 || !group.can_be_dialled())
        {
            return whole(
                "group",
                "some node must be neither hidden nor behind a NAT, or `join` must name one",
            );
        }
        self.groups
            .iter()
            .enumerate()
            .try_for_each(|(index, group)| group.check(self).map_err(|flaw| flaw.in_table("group", index)))
    }

    pub(crate) fn check_groups(&self, names: &[String]) -> Result<(), String> {
        let known: Vec<_> = self.groups.iter().map(|group| group.name.as_str()).collect();
        let is_node = |name: &str| self.number(name).is_some_and(|node| node < self.size());
        match names.iter().find(|name| !known.contains(&name.as_str()) && !is_node(name)) {
            Some(name) if name.parse::<i64>().is_ok() => {
                Err(format!("there is no node {name}; they are numbered 0 to {}", self.size() - 1))
            }
            Some(name) => Err(format!("there is no group {name:?}; there are {}", known.join(", "))),
            None if self.members(names).is_empty() => Err("these groups have no nodes".into()),
            None => Ok(()),
        }
    }
}

impl Group {
    /// Nodes that serve nothing, and have only their default agents.
    pub fn new(name: &str, nodes: usize) -> Self {
        Self {
            name: name.into(),
            nodes,
            serve: Vec::new(),
            hosts: None,
            hidden: false,
            nat: None,
            agents: BTreeMap::new(),
            negotiation: Negotiation::Keryx,
            policy: Vec::new(),
            crowd: None,
        }
    }

    pub(crate) fn can_be_dialled(&self) -> bool {
        !self.hidden && self.nat.is_none()
    }

    fn check(&self, layout: &Layout) -> Result<(), KeyFlaw> {
        check_name("a group", &self.name).map_err(|error| KeyFlaw::new("name", error.message()))?;
        for kind in self.agents.keys() {
            Kind::parse(kind, &layout.folder).map_err(|error| KeyFlaw::new("agents", error.message()))?;
        }
        if let Some(program) = self.policy.first()
            && Program::new(&self.policy, &layout.folder).is_err()
        {
            let cause = format!("{program:?} is not keryx, paper, never, natural or an executable file");
            return Err(KeyFlaw::new("negotiation", &cause));
        }
        if let Some(name) = &self.crowd {
            layout.check_groups(std::slice::from_ref(name)).map_err(|cause| KeyFlaw::new("crowd", &cause))?;
        }
        let serving: usize =
            layout.groups.iter().filter(|group| !group.serve.is_empty()).map(|group| group.nodes).sum();
        let crowded = layout.groups.iter().find(|group| Some(&group.name) == self.crowd.as_ref());
        if layout.groups.iter().filter(|other| other.name == self.name).count() > 1 {
            return Err(KeyFlaw::new("name", "two groups have this name"));
        }
        if !self.serve.is_empty() && !self.can_be_dialled() {
            return Err(KeyFlaw::new("serve", "a node that serves can be neither hidden nor behind a NAT"));
        }
        if self.nat.is_some() && layout.mode != Mode::Namespaces {
            return Err(KeyFlaw::new("nat", "a NAT needs `mode = \"namespaces\"`"));
        }
        if self.hosts.is_some_and(|hosts| !(1..=serving.min(8)).contains(&hosts)) {
            return Err(KeyFlaw::new(
                "hosts",
                "a node joins 1 to 8 hosts, and no more than there are nodes that serve",
            ));
        }
        if self.agents.values().any(|count| *count > MOST_AGENTS) {
            return Err(KeyFlaw::new("agents", "a node has at most 10,000 agents of a kind"));
        }
        if crowded.is_some_and(|group| group.crowd.is_some()) {
            return Err(KeyFlaw::new("crowd", "that group crowds around another itself"));
        }
        Ok(())
    }
}

impl Flaw {
    /// In a key or a table at the top of the file.
    pub(crate) fn at_top(key: &str, cause: &str) -> Self {
        Self { table: "", index: 0, key: key.into(), cause: cause.into() }
    }
}

impl KeyFlaw {
    pub(crate) fn new(key: &str, cause: &str) -> Self {
        Self { key: key.into(), cause: cause.into() }
    }

    pub(crate) fn in_table(self, table: &'static str, index: usize) -> Flaw {
        Flaw { table, index, key: self.key, cause: self.cause }
    }
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        Code::InvalidInput.because(flaw.cause)
    }
}

impl From<KeyFlaw> for Error {
    fn from(flaw: KeyFlaw) -> Self {
        Code::InvalidInput.because(flaw.cause)
    }
}
