//! One step of a timeline: a workload or a fault.

use std::{collections::HashSet, ops::RangeInclusive, time::Duration};

use keryx_node::{Code, State};
use keryx_text::check_name;
use serde::{Deserialize, Deserializer};

use super::workload::{self, Case, Defaults};
use crate::{
    Layout, MisbehaviourKind,
    agora::{SERVICES, Skew},
    dice::Dice,
    fabric::LONGEST_DELAY,
    layout::{KeyFlaw, REPLICAS},
    roles::Kind,
    stats,
};

const MOST_COUNT: usize = 1_000_000;
const MOST_AT_ONCE: usize = 4096;
const LONGEST_SECS: f64 = 86_400.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Lookup,
    Call,
    Send,
    Group,
    Search,
    Query,
    Workload,
    Collect,
    Recover,
    Wait,
    Update,
    Crash,
    Restart,
    Churn,
    Partition,
    Heal,
    Shape,
    Misbehave,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Step {
    #[serde(rename = "do")]
    pub(crate) action: Action,
    name: Option<String>,
    #[serde(default)]
    pub(crate) background: bool,
    #[serde(default, deserialize_with = "keryx_text::one_or_many")]
    pub(crate) from: Vec<String>,
    #[serde(default, deserialize_with = "keryx_text::one_or_many")]
    pub(crate) to: Vec<String>,
    #[serde(default, deserialize_with = "keryx_text::one_or_many")]
    pub(crate) of: Vec<String>,
    pub(crate) count: Option<usize>,
    /// The messages that an author writes to a group at a time.
    pub(crate) burst: Option<u64>,
    #[serde(default, deserialize_with = "levels")]
    concurrency: Vec<usize>,
    pub(crate) rate: Option<f64>,
    #[serde(default)]
    pub(crate) retries: u32,
    timeout: Option<f64>,
    agents: Option<String>,
    file: Option<String>,
    task: Option<String>,
    pub(crate) skill: Option<String>,
    pub(crate) request: Option<serde_json::Value>,
    pub(crate) wait: Option<State>,
    #[serde(default)]
    pub(crate) skew: Skew,
    pub(crate) success: Option<f64>,
    secs: Option<f64>,
    pub(crate) share: Option<f64>,
    pub(crate) every: Option<f64>,
    pub(crate) down: Option<f64>,
    /// Whether it goes on in the background until the other steps have ended.
    #[serde(default)]
    pub(crate) until_end: bool,
    pub(crate) latency_ms: Option<f64>,
    pub(crate) jitter_ms: Option<f64>,
    pub(crate) loss: Option<f64>,
    #[serde(default)]
    pub(crate) by: Vec<MisbehaviourKind>,
    /// How many steps of its name a driving program has taken before.
    #[serde(skip)]
    pub(crate) repeat: usize,
}

impl Action {
    /// The keys that it takes besides `do`, `name` and `background`.
    fn keys(self) -> Vec<&'static str> {
        let load = |own: &[&'static str]| {
            [&["from", "count", "concurrency", "rate", "retries", "timeout"], own].concat()
        };
        match self {
            Self::Lookup => load(&["to"]),
            Self::Call => load(&["to", "agents", "skill", "request"]),
            Self::Send => load(&["to", "wait"]),
            Self::Group => load(&["of", "secs", "burst"]),
            Self::Search => load(&["to", "agents"]),
            Self::Query => vec!["from", "count", "skew", "timeout"],
            Self::Workload => vec!["file", "agents", "task", "from", "to", "count", "timeout"],
            Self::Recover => vec!["from", "to", "count", "concurrency", "timeout", "success", "secs"],
            Self::Collect | Self::Wait => vec!["secs"],
            Self::Update | Self::Restart => vec!["of"],
            Self::Crash | Self::Partition => vec!["of", "share"],
            Self::Churn => vec!["of", "secs", "every", "down", "until_end"],
            Self::Heal => Vec::new(),
            Self::Shape => vec!["of", "latency_ms", "jitter_ms", "loss"],
            Self::Misbehave => vec!["of", "by"],
        }
    }

    pub(crate) fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn is_fault(self) -> bool {
        matches!(
            self,
            Self::Crash
                | Self::Restart
                | Self::Churn
                | Self::Partition
                | Self::Heal
                | Self::Shape
                | Self::Misbehave
        )
    }
}

impl Step {
    pub(crate) fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.action.word())
    }

    /// For its operation with this number.
    pub(crate) fn dice(&self, seed: u64, number: usize) -> Dice {
        match self.repeat {
            0 => Dice::new(seed, &self.name(), number),
            repeat => Dice::new(seed, &format!("{} {repeat}", self.name()), number),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.count.unwrap_or(100)
    }

    /// It is run once at each.
    pub(crate) fn concurrency(&self) -> Vec<usize> {
        match self.action {
            Action::Query => vec![1],
            _ if self.concurrency.is_empty() => vec![8],
            _ => self.concurrency.clone(),
        }
    }

    pub(crate) fn patience(&self) -> Duration {
        Duration::from_secs_f64(
            self.timeout.unwrap_or(if matches!(self.action, Action::Query | Action::Workload) {
                600.0
            } else {
                30.0
            }),
        )
    }

    pub(crate) fn length(&self) -> Duration {
        let default = match self.action {
            Action::Wait => 1.0,
            _ if self.until_end => LONGEST_SECS,
            _ => 120.0,
        };
        Duration::from_secs_f64(self.secs.unwrap_or(default))
    }

    /// The kind of agent that it calls or searches for.
    pub(crate) fn kind(&self, layout: &Layout) -> keryx_node::Result<Kind> {
        Kind::parse(
            self.agents.as_deref().unwrap_or(if self.action == Action::Search { "rare" } else { "echo" }),
            &layout.folder,
        )
    }

    /// The lines of a workload's file.
    pub(crate) fn cases(&self, layout: &Layout) -> keryx_node::Result<Vec<Case>> {
        let file =
            self.file.as_ref().ok_or_else(|| Code::InvalidInput.because("name a JSON Lines `file`"))?;
        let defaults =
            Defaults { folder: &layout.folder, agents: self.agents.as_deref(), task: self.task.as_deref() };
        workload::read(&layout.folder.join(file), defaults)
    }

    /// The nodes that the lines' `caller` labels stand for: those of `from` that have no agent which a line asks.
    pub(crate) fn labelled_callers(&self, layout: &Layout, cases: &[Case]) -> Vec<usize> {
        let mut callers = layout.members(&self.from);
        let to: HashSet<_> = layout.members(&self.to).into_iter().collect();
        for kind in cases.iter().map(|case| &case.agents).collect::<HashSet<_>>() {
            let agents = layout.agents_by_node(kind);
            callers.retain(|node| agents[*node] == 0 || !to.contains(node));
        }
        callers
    }

    /// Refuses a key that only another kind of step takes.
    pub(crate) fn check_keys<'a>(
        &self,
        mut written: impl Iterator<Item = &'a String>,
    ) -> Result<(), KeyFlaw> {
        let known = self.action.keys();
        let is_known = |key: &str| known.contains(&key) || ["do", "name", "background"].contains(&key);
        let Some(key) = written.find(|key| !is_known(key)) else { return Ok(()) };
        let word = self.action.word();
        Err(KeyFlaw::new(key, &format!("`{word}` takes no `{key}`; it takes: {}", known.join(", "))))
    }

    fn check_workload(&self, layout: &Layout) -> Result<(), KeyFlaw> {
        if self.background {
            return Err(KeyFlaw::new(
                "background",
                "a workload cannot run beside other steps; put those in the background",
            ));
        }
        let cases = self.cases(layout).map_err(|error| KeyFlaw::new("file", error.message()))?;
        let needs_a_free_node =
            layout.members(&self.from).len() == 1 || cases.iter().any(|case| case.caller.is_some());
        if needs_a_free_node && self.labelled_callers(layout, &cases).is_empty() {
            return Err(KeyFlaw::new(
                "from",
                "a node does not ask itself; give `from` a node that has none of the agents that are asked",
            ));
        }
        let mut kinds = HashSet::new();
        for case in &cases {
            if kinds.insert(&case.agents) && layout.count_agents(&case.agents, &self.to) == 0 {
                let cause = format!(
                    "no node of `to` has the agent that line {} asks; see a group's `agents`",
                    case.line
                );
                return Err(KeyFlaw::new("file", &cause));
            }
        }
        Ok(())
    }

    fn check_group(&self, layout: &Layout) -> Result<(), KeyFlaw> {
        let members = layout.members(&self.of);
        if members.len() < 2 {
            return Err(KeyFlaw::new("of", "a group needs at least two members"));
        }
        if !self.from.is_empty() && !layout.members(&self.from).iter().all(|node| members.contains(node)) {
            return Err(KeyFlaw::new("from", "only a group's members write to it; see `of`"));
        }
        Ok(())
    }

    pub(crate) fn check(&self, layout: &Layout, has_model: bool) -> Result<(), KeyFlaw> {
        check_name("a step", &self.name()).map_err(|error| KeyFlaw::new("name", error.message()))?;
        for (key, names) in [("from", &self.from), ("to", &self.to), ("of", &self.of)] {
            layout.check_groups(names).map_err(|cause| KeyFlaw::new(key, &cause))?;
        }
        check_range("count", self.count.map(|count| count as f64), 1.0..=MOST_COUNT as f64)?;
        check_range("retries", Some(self.retries.into()), 0.0..=100.0)?;
        check_range("rate", self.rate, 0.001..=1e9)?;
        check_range("timeout", self.timeout, 0.001..=LONGEST_SECS)?;
        check_range("secs", self.secs, 0.0..=LONGEST_SECS)?;
        check_range("burst", self.burst.map(|burst| burst as f64), 1.0..=1000.0)?;
        if self.until_end && (!self.background || self.secs.is_some()) {
            return Err(KeyFlaw::new(
                "until_end",
                "it needs `background = true`, and takes the place of `secs`",
            ));
        }
        check_range("every", self.every, 0.001..=LONGEST_SECS)?;
        check_range("down", self.down, 0.0..=LONGEST_SECS)?;
        check_range("latency_ms", self.latency_ms, 0.0..=stats::millis(LONGEST_DELAY))?;
        check_range("jitter_ms", self.jitter_ms, 0.0..=stats::millis(LONGEST_DELAY))?;
        check_range("success", self.success, 0.0..=1.0)?;
        check_range("share", self.share, 0.0..=1.0)?;
        check_range("loss", self.loss, 0.0..=1.0)?;
        for level in &self.concurrency {
            check_range("concurrency", Some(*level as f64), 1.0..=MOST_AT_ONCE as f64)?;
        }
        let kind = self.kind(layout).map_err(|error| KeyFlaw::new("agents", error.message()))?;
        let shared = layout.groups.iter().any(|group| group.agents.get("service") > Some(&1));
        let is = |action| self.action == action;
        let from = layout.members(&self.from);
        let to = layout.members(&self.to);
        let holders = layout.groups.iter().filter(|group| group.can_be_dialled());
        let all_hold = layout.join.is_empty()
            && holders.clone().map(|group| group.nodes).sum::<usize>() <= REPLICAS + 1
            && from.iter().all(|node| {
                holders.clone().any(|group| layout.members(std::slice::from_ref(&group.name)).contains(node))
            });
        if (is(Action::Lookup) || is(Action::Recover)) && all_hold {
            return Err(KeyFlaw::new(
                "do",
                "21 nodes hold each record, so lookups need at least 22, or askers that are `hidden`",
            ));
        }
        if is(Action::Group) {
            self.check_group(layout)?;
        }
        if is(Action::Workload) {
            self.check_workload(layout)?;
        }
        if (is(Action::Call) || is(Action::Send)) && matches!(from[..], [only] if to.contains(&only)) {
            return Err(KeyFlaw::new(
                "from",
                "a node does not call or write to itself; give `to` other groups than this one",
            ));
        }
        if ["start", "run", "own"].contains(&self.name().as_str()) {
            return Err(KeyFlaw::new("name", "this name is taken by the run's own figures"));
        }
        if (is(Action::Call) || is(Action::Search)) && layout.count_agents(&kind, &self.to) == 0 {
            return Err(KeyFlaw::new(
                "agents",
                "no node of these groups has such an agent; see a group's `agents`",
            ));
        }
        if is(Action::Call) && kind != Kind::Echo && self.skill.is_none() {
            return Err(KeyFlaw::new("agents", "name the `skill` to call"));
        }
        if is(Action::Query) && (shared || layout.count_agents(&Kind::Service, &[]) != SERVICES.len()) {
            return Err(KeyFlaw::new("do", "queries need 15 nodes with `agents = { service = 1 }`"));
        }
        if is(Action::Query) && !has_model {
            return Err(KeyFlaw::new("do", "queries need a [model]"));
        }
        if layout.quic && (is(Action::Partition) || is(Action::Heal) || is(Action::Shape)) {
            return Err(KeyFlaw::new("do", "with `quic`, connections cannot be cut or slowed"));
        }
        if is(Action::Partition) && self.of.is_empty() && self.share.is_none() {
            return Err(KeyFlaw::new("do", "say which nodes are cut off, with `of` or `share`"));
        }
        if self.wait.is_some_and(|state| ![State::Queued, State::Stored, State::Delivered].contains(&state)) {
            return Err(KeyFlaw::new("wait", "wait for queued, stored or delivered"));
        }
        Ok(())
    }
}

fn check_range(key: &str, value: Option<f64>, range: RangeInclusive<f64>) -> Result<(), KeyFlaw> {
    if value.is_some_and(|value| !range.contains(&value)) {
        return Err(KeyFlaw::new(key, &format!("`{key}` must be from {} to {}", range.start(), range.end())));
    }
    Ok(())
}

fn levels<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<usize>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a whole number or a list of them")]
    enum Levels {
        One(usize),
        Many(Vec<usize>),
    }
    Ok(match Levels::deserialize(deserializer)? {
        Levels::One(level) => vec![level],
        Levels::Many(levels) => levels,
    })
}
