//! A replica's side: asking its home for changes, and deciding whether to serve while there is no answer.

use std::{sync::Arc, time::Duration};

use keryx_discovery::Version;
use keryx_identity::{Delegation, Timestamp};
use keryx_messaging::{Code, Error, Result};
use keryx_wire::{Reply, ToHome, Update, unexpected};
use tokio::time::{Instant, sleep, timeout};

use super::{Replication, lead::HEARTBEAT};
use crate::{
    admission::QUOTAS,
    agents::{AgentState, Following, Shared, Standing},
    protocol,
    tasks::Backoff,
};

/// For the home's answer, beyond its heartbeat.
const PATIENCE: Duration = Duration::from_secs(5);
/// So that a home that is back has its replicas again before they have spent their leases.
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// How long a starting replica waits for its home before it goes by the home's record.
const HOME_AT_START: Duration = Duration::from_secs(1);
/// How long it waits for a peer that it could get that record from.
const PEER_AT_START: Duration = Duration::from_secs(10);
const LOOK: Duration = Duration::from_millis(100);

impl Replication {
    /// Runs for as long as a replica is served.
    pub(crate) async fn follow(self: Arc<Self>, agent: Arc<AgentState>) {
        let busy = self.drain.hold();
        tokio::select! {
            _ = async { tokio::join!(self.keep_up(&agent), self.start_alone(&agent)) } => {}
            () = self.drain.begins() => self.admission.repay_leases(&agent, true).await,
        }
        drop(busy);
    }

    /// Fails unless a replica's home is gone, and has left it the latest settings.
    pub(crate) async fn ensure_heir(&self, agent: &Arc<AgentState>) -> Result<()> {
        let name = &agent.name;
        let unfit = |cause: &str| {
            Err(Code::InvalidInput.because(format_args!(
                "{name} is out of step here, and could undo later rules ({cause}). Promote another replica; --force \
                 takes the agent all the same, also from a home that is up"
            )))
        };
        if let Some(cause) = agent.retired() {
            return unfit(cause);
        }
        match timeout(PATIENCE, self.ask(agent, Timestamp::default())).await {
            Ok(Ok(_)) => Err(Code::InvalidInput.because(format_args!(
                "the home of {name} still answers, and may have mail that the file lacks. To move it here, \
                 `keryx agent export` it there and promote with that file; --force takes the agent from it as it is"
            ))),
            Ok(Err(error)) if is_cut_off(&error) => unfit(error.message()),
            _ => match (agent.standing(), self.by_record(agent, "it does not answer").await) {
                (Standing::Halted(cause), _) | (_, Standing::Halted(cause)) => unfit(&cause),
                _ => Ok(()),
            },
        }
    }

    async fn keep_up(&self, agent: &Arc<AgentState>) {
        let mut backoff = Backoff::new(LONGEST_RETRY);
        let mut since = Timestamp::default();
        loop {
            let silent = |_| Err(Code::Unreachable.because("it did not answer in time"));
            let taken =
                match timeout(HEARTBEAT + PATIENCE, self.ask(agent, since)).await.unwrap_or_else(silent) {
                    Ok(update) => self.take(agent, update).await.map_err(|error| {
                        Code::Refused
                            .because(format_args!("it cannot use what its home sent: {}", error.message()))
                    }),
                    Err(error) => Err(error),
                };
            since = *taken.as_ref().unwrap_or(&Timestamp::default());
            match taken {
                Ok(_) => backoff.reset(),
                Err(error) => {
                    self.do_without_home(agent, &error).await;
                    sleep(backoff.next()).await;
                }
            }
        }
    }

    async fn ask(&self, agent: &Arc<AgentState>, since: Timestamp) -> Result<Update> {
        let held = version(agent);
        let home = self.trust.current_key(agent.profile().address()).await?;
        let reply = self.sessions.ask_home_at(agent, home, ToHome::Follow(held, since)).await?;
        let Reply::Update(update) = reply else { return Err(unexpected()) };
        if Delegation::read(&update.delegation, agent.did)?.agent != home {
            return Err(unexpected());
        }
        if !held.heeds(update.version.claim) {
            return Err(Code::Unreachable.because("the node that answered is a former home"));
        }
        Ok(*update)
    }

    /// Returns from when on to ask for counts next.
    async fn take(&self, agent: &Arc<AgentState>, update: Update) -> Result<Timestamp> {
        let Update { version, delegation, settings, counts, counted } = update;
        let shared = settings.map(|bytes| Shared::decode(&bytes)).transpose()?;
        let is_revised = shared.is_some();
        let texts: Vec<_> = shared.iter().flat_map(Shared::documents).cloned().collect();
        for text in texts {
            self.documents.keep(&protocol::parse(text.as_bytes())?, |_| ()).await?;
        }
        let held = agent.profile().settings.following.clone().ok_or_else(unexpected)?;
        if is_revised || held.delegation != delegation {
            let follow = self.agents.edit(agent, move |_, parts| {
                let home = match shared {
                    Some(shared) => shared.apply(parts)?,
                    None => held.home,
                };
                parts.settings.following = Some(Following { delegation, version, home });
                Ok(())
            });
            follow.await?;
        }
        if !counts.is_empty() {
            self.agents.storage(agent.did).mirror(QUOTAS, counts).await?;
        }
        self.stand(agent, Standing::Following);
        // New settings may have lowered a quota.
        self.admission.repay_leases(agent, is_revised).await;
        Ok(counted)
    }

    /// Lets a replica serve before the dial to a home that is down has failed.
    async fn start_alone(&self, agent: &Arc<AgentState>) {
        let started = Instant::now();
        sleep(HOME_AT_START).await;
        while self.sessions.net.connections.peer_count() == 0 && started.elapsed() < PEER_AT_START {
            sleep(LOOK).await;
        }
        if agent.standing() != Standing::Starting {
            return;
        }
        let standing = self.by_record(agent, "it has not answered yet").await;
        if agent.standing() == Standing::Starting {
            self.stand(agent, standing);
        }
    }

    async fn do_without_home(&self, agent: &Arc<AgentState>, error: &Error) {
        if is_cut_off(error) {
            return self.stand(agent, Standing::Halted(error.message().into()));
        }
        agent.doubt_home(error.message());
        if matches!(agent.standing(), Standing::Alone(_)) {
            self.stand(agent, self.by_record(agent, error.message()).await);
        }
    }

    /// A home that is down looks like one that only this node cannot reach, but that one's record can still change.
    async fn by_record(&self, agent: &AgentState, cause: &str) -> Standing {
        match self.sessions.resolver.refresh(agent.profile().address()).await {
            Ok(known) if known.record.outdates(version(agent)) => Standing::Halted(format!(
                "its settings have changed at its home, which it cannot reach: {cause}"
            )),
            _ => Standing::Alone(cause.into()),
        }
    }

    fn stand(&self, agent: &AgentState, standing: Standing) {
        let before = agent.set_standing(standing.clone());
        if std::mem::discriminant(&before) == std::mem::discriminant(&standing) {
            return;
        }
        match standing {
            Standing::Following => tracing::info!(agent = agent.name, "the replica follows its home"),
            Standing::Halted(cause) => {
                tracing::warn!(agent = agent.name, cause, "the replica takes no calls")
            }
            Standing::Starting | Standing::Alone(_) => {}
        }
        self.hosts.progress.send_replace(());
    }
}

fn is_cut_off(error: &Error) -> bool {
    matches!(error.code(), Code::Refused | Code::Revoked)
}

fn version(agent: &AgentState) -> Version {
    agent.profile().settings.following.as_ref().map(|following| following.version).unwrap_or_default()
}
