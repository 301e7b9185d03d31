//! Groups on the network: their rules, wired to the inbox, the outbox, the key files and timers.

mod batch;
mod commit;
pub(crate) mod delivery;
mod watch;
mod worker;

use std::sync::Arc;

use keryx_groups::Command;
use keryx_identity::Did;
use keryx_messaging::{GroupId, MessageId, Result, store::Read};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::{agents::AgentState, mail::Mail, tasks::stopping};

/// Commands that may wait for an agent's worker before their senders do.
const QUEUE: usize = 256;

/// Runs the groups of the node's agents.
pub(crate) struct Groups {
    mail: Arc<Mail>,
}

/// What an agent's worker is asked to do.
enum Job {
    Create { name: String, shares_history: bool, answer: oneshot::Sender<Result<GroupId>> },
    Command { group: GroupId, command: Command, answer: oneshot::Sender<Result<Vec<MessageId>>> },
}

/// The way to an agent's worker. Jobs are boxed, as even an unused channel has room for 32.
#[derive(Default)]
struct Jobs(Mutex<Option<mpsc::Sender<Box<Job>>>>);

impl Groups {
    pub(crate) fn new(mail: Arc<Mail>) -> Self {
        Self { mail }
    }

    /// Starts the one task that writes the agent's groups, and the one that watches their members.
    pub(crate) fn start(&self, agent: &Arc<AgentState>) {
        let (sender, jobs) = mpsc::channel(QUEUE);
        *agent.extension::<Jobs>().0.lock() = Some(sender);
        agent.tasks.spawn(worker::run(self.mail.clone(), agent.clone(), jobs));
        agent.tasks.spawn(watch::run(Self::new(self.mail.clone()), agent.clone()));
    }

    pub(crate) async fn create(
        &self,
        agent: &AgentState,
        name: &str,
        shares_history: bool,
    ) -> Result<GroupId> {
        self.ask(agent, |answer| Job::Create { name: name.into(), shares_history, answer }).await
    }

    /// Returns the ids of the messages that it wrote, once they are synced.
    pub(crate) async fn command(
        &self,
        agent: &AgentState,
        group: GroupId,
        command: Command,
    ) -> Result<Vec<MessageId>> {
        if matches!(command, Command::Post(_)) {
            Box::pin(self.check_unwatched(agent, group)).await?;
        }
        self.ask(agent, |answer| Job::Command { group, command, answer }).await
    }

    /// Has the agent ask each of its groups for new keys.
    pub(crate) async fn rekey(&self, agent: &AgentState) -> Result<()> {
        let did = agent.did;
        for group in self.mail.store.read(move |db| keryx_groups::ids(db, did)).await? {
            self.command(agent, group, Command::Rekey).await?;
        }
        Ok(())
    }

    async fn ask<T>(
        &self,
        agent: &AgentState,
        job: impl FnOnce(oneshot::Sender<Result<T>>) -> Job,
    ) -> Result<T> {
        self.mail.store.clock.ensure_usable()?;
        let jobs = agent.extension::<Jobs>().0.lock().clone().ok_or_else(stopping)?;
        let (answer, answered) = oneshot::channel();
        jobs.send(Box::new(job(answer))).await.map_err(|_| stopping())?;
        answered.await.map_err(|_| stopping())?
    }
}

/// What is amiss in the agent's groups. Each completes "the agent NAME …".
pub(crate) fn problems(db: &dyn Read, agent: Did) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for info in keryx_groups::groups(db, agent)?.into_iter().filter(|info| info.state.is_active()) {
        // By its id, since its name is a peer's text.
        let group = info.group;
        if let Some(rival) = keryx_groups::rival_admin(db, agent, group)? {
            problems.push(format!(
                "is in the group {group}, which has split, as {rival} is the admin of another branch: make a new group"
            ));
        }
        problems.extend(info.waiting.first().map(|what| format!("is in the group {group}, where {what}")));
    }
    Ok(problems)
}

/// Whether the agent is in a group with others, who may lack its messages or need it as their admin.
pub(crate) fn has_company(db: &dyn Read, agent: Did) -> Result<bool> {
    let groups = keryx_groups::groups(db, agent)?;
    Ok(groups.iter().any(|group| group.state.is_active() && group.roster.len() > 1))
}
