//! What a node does by the clock: expiring what has run out.

use std::{sync::Arc, time::Duration};

use keryx_identity::Timestamp;
use keryx_messaging::{
    Result, inbox, mailbox, outbox,
    store::{Key, Table, Txn},
};
use minicbor::{Decode, Encode};

use crate::{admission::PRESENTATIONS, core::Core, discovery::CONTACTS, history, mail::files, trust::OWNERS};

/// How late a message may be seen to expire.
const TIMERS: Duration = Duration::from_secs(1);
const SAVING: Duration = Duration::from_secs(10);
const HOUSEKEEPING: Duration = Duration::from_hours(1);
/// Timers in one transaction, so that a backlog does not hold up other writes.
const TIMERS_AT_ONCE: usize = 1024;

pub(crate) fn start(core: &Arc<Core>) {
    every(core, TIMERS, run_timers);
    every(core, TIMERS, tidy_history);
    every(core, TIMERS, purge_records);
    every(core, SAVING, save_outcomes);
    every(core, HOUSEKEEPING, keep_house);
}

fn every<F: Future<Output = Result<()>> + Send + 'static>(
    core: &Arc<Core>,
    period: Duration,
    job: fn(Arc<Core>) -> F,
) {
    let shared = core.clone();
    core.tasks.spawn(async move {
        let mut last = None;
        loop {
            let problem = job(shared.clone()).await.err();
            if let Some(error) = &problem
                && problem != last
                && !shared.drain.has_begun()
            {
                tracing::error!(%error, "what has expired cannot be cleared away");
            }
            last = problem;
            tokio::time::sleep(period).await;
        }
    });
}

async fn run_timers(core: Arc<Core>) -> Result<()> {
    core.store.clock.watch();
    core.links.sweep(Duration::from_secs(2 * core.config.limits.idle_secs));
    core.learner.flush_counts().await?;
    run_timers_at(&core, core.store.clock.earliest()).await
}

pub(crate) async fn run_timers_at(core: &Arc<Core>, now: Timestamp) -> Result<()> {
    loop {
        let sweep = move |txn: &mut Txn<'_>| {
            let limit = TIMERS_AT_ONCE;
            Ok((
                outbox::sweep(txn, now, limit)?,
                inbox::sweep(txn, now, limit)?,
                mailbox::sweep(txn, now, limit)?,
            ))
        };
        let shared = core.clone();
        let announce = move |((_, expired), ..): &((_, Vec<(_, outbox::Entry)>), _, _)| {
            for (agent, entry) in expired {
                shared
                    .agents
                    .get(agent)
                    .inspect(|agent| shared.mail.announce_changes(agent, std::slice::from_ref(entry)));
            }
        };
        let ((sent, _), inbox::Swept { count: received, released, abandoned }, kept) =
            core.store.write_then(sweep, announce).await?;
        for (agent, id) in abandoned {
            core.mail.delete_file(files::received_path(&core.home, agent, id));
        }
        for (agent, sender) in released {
            if let Some(agent) = core.agents.get(&agent) {
                agent.inbox.send_replace(());
                core.mail.wake(&agent, sender);
            }
        }
        if sent.max(received).max(kept) < TIMERS_AT_ONCE {
            return Ok(());
        }
    }
}

async fn purge_records(core: Arc<Core>) -> Result<()> {
    for agent in core.agents.all() {
        core.learner.purge(&agent).await?;
    }
    Ok(())
}

async fn save_outcomes(core: Arc<Core>) -> Result<()> {
    core.calls.experience.save(&core.store).await
}

async fn tidy_history(core: Arc<Core>) -> Result<()> {
    history::tidy(&core.store, &core.config.limits, None).await
}

async fn keep_house(core: Arc<Core>) -> Result<()> {
    let now = core.store.clock.earliest();
    core.directory.expire(now);
    core.searcher.copy.expire(now).await;
    core.mailboxes.watchers.sweep();
    core.learner.conversations.sweep();
    let tidied = core.store.write(move |txn| {
        expire(txn, &CONTACTS, |row| row.expires <= now)?;
        expire(txn, &OWNERS, |(until, _)| *until <= now)?;
        expire(txn, &PRESENTATIONS, |(until, _)| *until <= now)?;
        Ok((inbox::debts(txn, now)?, mailbox::close_abandoned(txn, now)?))
    });
    let (debts, clients) = tidied.await?;
    for (agent, sender) in debts {
        core.agents.get(&agent).inspect(|agent| core.mail.wake(agent, sender));
    }
    core.mailboxes.republish(clients).await
}

fn expire<K: Key, V: Encode<()> + for<'a> Decode<'a, ()>>(
    txn: &mut Txn<'_>,
    table: &Table<K, V>,
    is_over: impl Fn(&V) -> bool,
) -> Result<()> {
    let mut expired = Vec::new();
    table.scan(txn, &(), &(), |key, row| {
        expired.extend(is_over(&row).then_some(key));
        Ok(true)
    })?;
    expired.iter().for_each(|key| table.delete(txn, key));
    Ok(())
}
