//! Keeping each agent's history indexed and within its limits.

pub(crate) mod words;

use std::time::Duration;

use keryx_identity::Did;
use keryx_messaging::{
    Result,
    history::{self, Settings},
    store::Txn,
};

use crate::{agents::AGENTS, limits::Limits, store::Store};

/// These share each sync. More would make the writes of mail wait behind many batches.
const AGENTS_AT_ONCE: usize = 8;

pub(crate) fn settings(limits: &Limits) -> Settings {
    Settings {
        bytes: limits.history_bytes,
        stranger_bytes: limits.history_stranger_bytes,
        age: Duration::from_hours(24 * limits.history_days),
        words: words::of_message,
    }
}

/// Returns once all that has been recorded can be found and the limits hold, for `only` one agent or for all.
pub(crate) async fn tidy(store: &Store, limits: &Limits, only: Option<Did>) -> Result<()> {
    let settings = settings(limits);
    let now = store.clock.earliest();
    let goal = store.clock.latest();
    let due = store.peek(move |db| history::due(db, only, &settings, now)).await?;
    let tidy_one = |agent| async move {
        // An import writes the agent's settings last, and until then its history is incomplete.
        let step = move |txn: &mut Txn<'_>| {
            Ok(AGENTS.contains(txn, &agent)? && history::tidy(txn, agent, &settings, now, goal)?)
        };
        while store.write(step).await? {}
        Ok(())
    };
    let mut outcome = Ok(());
    for some in due.chunks(AGENTS_AT_ONCE) {
        let all: Vec<_> = some.iter().copied().map(tidy_one).collect();
        // One agent's damaged row must not leave the others' history to grow.
        outcome = futures::future::join_all(all).await.into_iter().fold(outcome, Result::and);
    }
    outcome
}

/// Deletes the rows of an agent that is gone. They may be too many for one transaction.
pub(crate) async fn erase(store: &Store, agent: Did) -> Result<()> {
    let mut next = Some(Vec::new());
    while let Some(start) = next {
        next = store.write(move |txn| history::erase_some(txn, agent, &start)).await?;
    }
    Ok(())
}
