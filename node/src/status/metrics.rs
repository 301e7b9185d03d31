//! A node's figures in OpenMetrics, and the probes of a supervisor. `docs/operations.md` lists them.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use keryx_identity::{Did, Timestamp};
use keryx_messaging::{Code, Path, Result, inbox, mailbox, outbox, store::Read};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::ConstCounter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::Status;
use crate::{
    admission::Approvals,
    agents::{AgentState, Standing},
    config::Service,
    core::Core,
    status,
};

/// Far longer than the network task or the writer should ever take.
const STUCK: Duration = Duration::from_secs(10);

struct Figures(Registry);

/// What the database says. Only agents that have something are listed.
#[derive(Default)]
struct Stored {
    /// How many messages, and when the oldest was queued.
    outboxes: BTreeMap<String, (u64, Timestamp)>,
    inboxes: Vec<(String, u64)>,
    mailbox: (u64, u64),
}

pub(crate) async fn render(core: &Arc<Core>) -> Result<String> {
    let status = status::status(core).await?;
    let agents = core.agents.all();
    let names: BTreeMap<_, _> = agents.iter().map(|agent| (agent.did, agent.name.clone())).collect();
    let stored = core.store.read(move |db| Stored::read(db, &names)).await?;
    let membership = match &core.net.members {
        Some(members) => members.expires().await,
        None => None,
    };
    let mut figures = Figures(Registry::with_prefix("keryx"));
    figures.node(core, &status, membership);
    figures.calls(core, &status);
    figures.mail(core, stored);
    figures.agents(&agents);
    let mut text = String::new();
    encode(&mut text, &figures.0).map(|()| text).map_err(|error| Code::Internal.because(error))
}

/// Fails if only a restart can help.
pub(crate) async fn check_health(core: &Core) -> Result<()> {
    let answers = async { tokio::try_join!(core.net.table_size(), core.store.write(|_| Ok(()))) };
    let stuck = |_| Code::Internal.because("the node's network task or its disk does not answer");
    tokio::time::timeout(STUCK, answers).await.map_err(stuck)?.map(drop)
}

/// Fails while the node should be given no work.
pub(crate) async fn check_readiness(core: &Core) -> Result<()> {
    core.drain.ensure_open().map_err(|_| Code::NodeNotRunning.because("the node is stopping"))?;
    check_health(core).await?;
    core.store.ensure_room(1)?;
    if let Some(standby) = core.net.standby() {
        return Err(Code::Unreachable.because(standby));
    }
    let is_starting = |agent: &Arc<AgentState>| {
        agent.is_serving() && agent.profile().is_replica() && agent.standing() == Standing::Starting
    };
    if core.agents.all().iter().any(is_starting) {
        return Err(Code::Unreachable.because("a replica has yet to hear from its home"));
    }
    let hosts = core.hosts.states();
    // Hosts that join each other must each be able to come up first.
    if core.config.serve.is_empty() && !hosts.is_empty() && !hosts.values().any(|host| host.connected) {
        return Err(Code::Unreachable.because("the node is connected to none of its hosts"));
    }
    Ok(())
}

impl Stored {
    fn read(db: &dyn Read, names: &BTreeMap<Did, String>) -> Result<Self> {
        let mut stored = Self { mailbox: mailbox::usage(db)?, ..Self::default() };
        for outbox::Backlog { from, count, since } in outbox::backlogs(db)? {
            let Some(name) = names.get(&from) else { continue };
            let (total, oldest) = stored.outboxes.entry(name.clone()).or_insert((0, since));
            *total += count;
            *oldest = since.min(*oldest);
        }
        for (did, name) in names {
            stored.inboxes.extend(
                Some(inbox::weight(db, *did)?).filter(|bytes| *bytes > 0).map(|bytes| (name.clone(), bytes)),
            );
        }
        Ok(stored)
    }
}

impl Figures {
    fn node(&mut self, core: &Core, status: &Status, membership: Option<Timestamp>) {
        self.each(
            "build_info",
            "The version, as a label",
            "version",
            [(env!("CARGO_PKG_VERSION").into(), 1.0)],
        );
        let peers = core.net.connections.all_best();
        let by = |path: Path| {
            (path.to_string(), peers.iter().filter(|(_, best)| best.path == path).count() as f64)
        };
        self.each("peers", "Connected nodes", "path", [Path::Direct, Path::Relay].map(by));
        self.one("routing_peers", "Nodes in the routing table", status.routing_peers as f64);
        let hosts = status.hosts.iter().map(|host| (host.peer_id.clone(), f64::from(host.connected)));
        self.each("host_connected", "Whether there is a link to a host", "host", hosts);
        self.one("agents", "Agents on this node", status.agents.len() as f64);
        let published = status.agents.iter().filter(|agent| agent.published).count();
        self.one("agents_published", "Agents that the network can find", published as f64);
        self.one("warnings", "Warnings in the status", status.warnings.len() as f64);
        self.one("disk_free_bytes", "Disk space above the reserve", core.store.room() as f64);
        if let Some(expires) = membership {
            self.one(
                "membership_expiry_timestamp_seconds",
                "When the node's own credential ends",
                seconds(expires),
            );
        }
    }

    fn calls(&mut self, core: &Core, status: &Status) {
        self.0.register(
            "calls",
            "Calls to this node's agents that have ended",
            core.admission.metrics.ended.clone(),
        );
        self.0.register(
            "call_seconds",
            "How long those took that were let in",
            core.admission.metrics.seconds.clone(),
        );
        self.0.register("calls_running", "Calls being served", core.admission.metrics.running.clone());
        self.0.register(
            "refusals",
            "Requests that a policy turned away",
            core.admission.refused.total.clone(),
        );
        self.0.register(
            "negotiations",
            "Protocol Documents agreed on",
            ConstCounter::new(status.negotiations),
        );
        if let Some(model) = &status.model {
            self.one(
                "model_tokens_today",
                "Tokens read and written since midnight UTC",
                model.tokens_today as f64,
            );
            self.one("model_tokens_per_day", "The limit on those", model.tokens_per_day as f64);
        }
    }

    fn mail(&mut self, core: &Core, Stored { outboxes, inboxes, mailbox }: Stored) {
        let counts = outboxes.iter().map(|(name, (count, _))| (name.clone(), *count as f64));
        self.each("outbox_messages", "Messages that are queued or stored", "agent", counts);
        let ages = outboxes
            .into_iter()
            .map(|(name, (_, since))| (name, Timestamp::now().since(since).as_secs_f64()));
        self.each("outbox_oldest_seconds", "The age of the oldest of those", "agent", ages);
        let inboxes = inboxes.into_iter().map(|(name, bytes)| (name, bytes as f64));
        self.each("inbox_bytes", "Unacknowledged messages and files", "agent", inboxes);
        if core.config.serves(Service::Mailbox) {
            self.one("mailbox_agents", "Agents with a mailbox here", mailbox.0 as f64);
            self.one("mailbox_bytes", "Mail that is kept for them", mailbox.1 as f64);
            self.one("mailbox_limit_bytes", "The limit on that", core.config.limits.mailbox_bytes as f64);
        }
    }

    fn agents(&mut self, agents: &[Arc<AgentState>]) {
        let of = |figure: fn(&AgentState) -> Option<f64>| {
            let serving = agents.iter().filter(|agent| agent.is_serving());
            serving.filter_map(move |agent| Some((agent.name.clone(), figure(agent)?)))
        };
        let healthy = of(|agent| {
            let profile = agent.profile();
            let has_backend = profile.settings.bridge.is_some() || profile.settings.skills_file.is_some();
            has_backend.then(|| f64::from(status::backend_problems(&profile).next().is_none()))
        });
        self.each(
            "backend_healthy",
            "Whether an agent's programs or server were in order when last used",
            "agent",
            healthy,
        );
        let expiry =
            of(|agent| agent.profile().credential.as_ref().map(|credential| seconds(credential.expires)));
        self.each("credential_expiry_timestamp_seconds", "When an agent's credential ends", "agent", expiry);
        let waiting =
            of(|agent| Some(agent.extension::<Approvals>().count() as f64).filter(|count| *count > 0.0));
        self.each("approvals_waiting", "Calls that wait for a person", "agent", waiting);
        let behind = of(|agent| {
            let replicas = status::replicas::of(None, agent);
            (!replicas.is_empty())
                .then(|| replicas.iter().filter(|replica| !replica.following).count() as f64)
        });
        self.each("replicas_out_of_step", "Replicas that are not in touch with their home", "agent", behind);
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        let gauge = Gauge::<f64, AtomicU64>::default();
        gauge.set(value);
        self.0.register(name, help, gauge);
    }

    /// The values of the label are not escaped. Agents' names and peer ids need none.
    fn each(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (String, f64)>,
    ) {
        let family = Family::<[(&str, String); 1], Gauge<f64, AtomicU64>>::default();
        for (labelled, value) in values {
            family.get_or_create(&[(label, labelled)]).set(value);
        }
        self.0.register(name, help, family);
    }
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millis() as f64 / 1000.0
}
