//! One agent's task for its groups. It gathers all that waits into one batch, which costs one sync.
//!
//! Nothing else writes the groups' rows. So the rules run on a snapshot, and their cryptography does not hold up
//! the node's writer.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use keryx_groups::{Command, Secrets};
use keryx_identity::Timestamp;
use keryx_messaging::{GroupId, Result, inbox, store::Read};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use super::{
    Job, QUEUE,
    batch::{Answers, Batch},
    commit,
    watch::News,
};
use crate::{
    agents::AgentState,
    mail::{Mail, PacketNews},
    tasks::Backoff,
};

const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// The timers go by the wall clock, which moves on while a machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const TIDY_EVERY: Duration = Duration::from_hours(1);
/// More than an agent can have groups and invitations.
const MOST_TIMERS: usize = 1024;

struct Worker {
    mail: Arc<Mail>,
    agent: Arc<AgentState>,
    started: Timestamp,
    /// Those that have been read from the key files.
    secrets: HashMap<GroupId, Secrets>,
    wakes: BTreeMap<GroupId, Timestamp>,
    /// The order after that of the last packet that was dealt with.
    next_packet: u64,
    has_resumed: bool,
    tidied: Option<Instant>,
}

pub(super) async fn run(mail: Arc<Mail>, agent: Arc<AgentState>, mut queue: mpsc::Receiver<Box<Job>>) {
    let mut arrivals = agent.inbox.subscribe();
    let mut worker = Worker {
        started: mail.store.clock.earliest(),
        mail,
        agent,
        secrets: HashMap::new(),
        wakes: BTreeMap::new(),
        next_packet: 0,
        has_resumed: false,
        tidied: None,
    };
    let mut retries = Backoff::new(LONGEST_RETRY);
    let mut jobs = Vec::new();
    loop {
        arrivals.mark_unchanged();
        jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(QUEUE).map(|job| *job));
        // Boxed, or each idle agent would hold the room for it.
        let worked = Box::pin(worker.work(std::mem::take(&mut jobs))).await;
        let pause = match worked {
            Ok(true) => continue,
            Ok(false) => {
                retries.reset();
                worker.pause()
            }
            Err(error) => {
                if !retries.is_failing() && worker.agent.is_serving() {
                    tracing::warn!(agent = worker.agent.name, %error, "its groups must wait");
                }
                Some(retries.next())
            }
        };
        tokio::select! {
            _ = arrivals.changed(), if !retries.is_failing() => {}
            job = queue.recv() => jobs.extend(job.map(|job| *job)),
            () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
        }
    }
}

impl Worker {
    fn pause(&self) -> Option<Duration> {
        let wake = self.wakes.values().min()?;
        Some(wake.since(self.mail.store.clock.earliest()).min(LONGEST_SLEEP))
    }

    /// Returns whether there was anything to do.
    async fn work(&mut self, jobs: Vec<Job>) -> Result<bool> {
        let mut batch = Batch::default();
        let mut creators = Vec::new();
        let mut askers: BTreeMap<GroupId, Vec<oneshot::Sender<_>>> = BTreeMap::new();
        for job in jobs {
            match job {
                Job::Create { name, shares_history, answer } => {
                    batch.creations.push((name, shares_history));
                    creators.push(answer);
                }
                Job::Command { group, command, answer } => {
                    batch.commands.entry(group).or_default().push(command);
                    askers.entry(group).or_default().push(answer);
                }
            }
        }
        match self.run_batch(batch).await {
            Ok(None) => Ok(false),
            Ok(Some(answers)) => {
                for (creator, created) in creators.into_iter().zip(answers.created) {
                    let _ = creator.send(created);
                }
                for (group, answers) in answers.commands {
                    let askers = askers.remove(&group).unwrap_or_default();
                    for (asker, answer) in askers.into_iter().zip(answers) {
                        let _ = asker.send(answer);
                    }
                }
                Ok(true)
            }
            Err(error) => {
                creators.into_iter().for_each(|creator| drop(creator.send(Err(error.clone()))));
                askers.into_values().flatten().for_each(|asker| drop(asker.send(Err(error.clone()))));
                Err(error)
            }
        }
    }

    /// Adds the packets and timers to the commands, and runs them all. `None` if that comes to nothing.
    async fn run_batch(&mut self, mut batch: Batch) -> Result<Option<Answers>> {
        let store = &self.mail.store;
        let did = self.agent.did;
        let start = self.next_packet;
        batch.packets = store.peek(move |db| inbox::packets(db, did, start)).await?;
        if !self.has_resumed {
            for group in store.read(move |db| keryx_groups::ids(db, did)).await? {
                batch.commands.entry(group).or_default().push(Command::Resume);
            }
        }
        let now = store.clock.earliest();
        for (group, _) in self.wakes.iter().filter(|(_, wake)| **wake <= now) {
            batch.commands.entry(*group).or_default();
        }
        if batch.is_empty() {
            self.has_resumed = true;
            return Ok(None);
        }
        store.clock.ensure_usable()?;
        let next_packet = batch.packets.last().map_or(start, |(order, _)| order + 1);

        // After a failure they are read again from the files, since the rules may have changed them halfway.
        let mut secrets = std::mem::take(&mut self.secrets);
        let mail = self.mail.clone();
        let agent = self.agent.clone();
        let started = self.started;
        let decide = move |db: &dyn Read| {
            batch.decide(db, &mail, &agent, started, &mut secrets).map(|decided| (decided, secrets))
        };
        let ((mut writes, mut answers), secrets) = store.read(decide).await?;
        writes.is_tidying = self.tidied.is_none_or(|at| at.elapsed() > TIDY_EVERY);
        let is_tidying = writes.is_tidying;
        commit::commit(&self.mail, &self.agent, writes).await?;

        self.agent.extension::<News>().tell(std::mem::take(&mut answers.revocations));
        self.secrets = secrets;
        self.next_packet = next_packet;
        self.has_resumed = true;
        if is_tidying {
            self.tidied = Some(Instant::now());
        }
        for (group, wake) in &answers.wakes {
            if let Some(wake) = wake {
                self.wakes.insert(*group, *wake);
            } else {
                self.wakes.remove(group);
                self.secrets.remove(group);
            }
        }
        // An invitation that made way for a newer one is never heard of again.
        if self.wakes.len() > MOST_TIMERS {
            let known = store.read(move |db| keryx_groups::ids(db, did)).await?;
            self.wakes.retain(|group, _| known.contains(group));
            self.secrets.retain(|group, _| known.contains(group));
        }
        self.agent.extension::<PacketNews>().0.send_replace(());
        Ok(Some(answers))
    }
}
