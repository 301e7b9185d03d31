//! Why some of an agent's mail is not being handled.

use keryx_messaging::{MessageId, inbox, store::Read};
use parking_lot::Mutex;

use crate::{agents::AgentState, core::Core};

/// Each completes "the agent NAME …", and is about one message.
#[derive(Default)]
pub(crate) struct WakeProblems(Mutex<Vec<(MessageId, String)>>);

impl WakeProblems {
    pub(crate) fn replace(&self, problems: Vec<(MessageId, String)>) {
        *self.0.lock() = problems;
    }
}

/// Those whose messages are still unacknowledged.
pub(crate) async fn problems(core: &Core, agent: &AgentState) -> Vec<String> {
    let mut problems = agent.extension::<WakeProblems>().0.lock().clone();
    if problems.is_empty() {
        return Vec::new();
    }
    let mut selves = agent.profile().ancestors.clone();
    selves.push(agent.did);
    let read = move |db: &dyn Read| {
        problems.retain(|(id, _)| selves.iter().any(|did| !matches!(inbox::by_id(db, *did, *id), Ok(None))));
        Ok(problems.into_iter().map(|(_, problem)| problem).collect())
    };
    core.store.read(read).await.unwrap_or_default()
}
