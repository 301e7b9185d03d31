//! Durable calls: they arrive like messages, run one at a time in that order, and are answered by a message.
//!
//! A call that cannot run yet steps aside. Only its caller's later calls to the same skill wait behind it.

mod job;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use job::{Job, Obstacle};
use keryx_identity::{Did, Timestamp};
use keryx_messaging::{Callee, inbox};
use tokio::time::{Instant, sleep, sleep_until};

use super::Server;
use crate::{agents::AgentState, mail::TopicNews, tasks::Backoff};

/// A program that embeds the node gives its agents their skills just after the start.
const SKILLS_ARRIVE: Duration = Duration::from_secs(10);
/// How late a waiting call may notice that it can run.
const LONGEST_RETRY: Duration = Duration::from_secs(10);

impl Server {
    pub(crate) async fn run_durable_calls(self: Arc<Self>, agent: Arc<AgentState>) {
        agent.tasks.spawn(self.clone().serve_subscriptions(agent.clone()));
        let mut arrivals = agent.inbox.subscribe();
        let did = agent.did;
        let mut queue = Queue::new(self, agent);
        let mut start = 0;
        let mut retries = Backoff::new(LONGEST_RETRY);
        let mut retry_at = None;
        loop {
            arrivals.mark_unchanged();
            if retry_at.take_if(|due| *due <= Instant::now()).is_some() {
                // Boxed, or each idle agent would hold the room for it.
                Box::pin(queue.retry()).await;
            }
            if queue.waiting.is_empty() {
                retries.reset();
            } else if retry_at.is_none() {
                retry_at = Some(Instant::now() + retries.next());
            }
            match queue.server.store.read(move |db| inbox::next_call(db, did, start)).await {
                Ok(Some(order)) => {
                    start = order + 1;
                    Box::pin(queue.take(order)).await;
                }
                Ok(None) => tokio::select! {
                    _ = arrivals.changed() => {}
                    () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => {}
                },
                Err(error) => {
                    tracing::error!(agent = queue.agent.name, %error, "its durable calls cannot be read; trying again");
                    sleep(LONGEST_RETRY).await;
                }
            }
        }
    }
}

/// Calls that keep their order among themselves.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Line {
    caller: Did,
    /// `None` for all calls that name no skill.
    skill: Option<String>,
}

/// A call that has stepped aside. Its body stays on disk.
#[derive(Clone)]
enum Waiting {
    Behind { line: Line, expires: Timestamp },
    Unreadable,
}

struct Queue {
    server: Arc<Server>,
    agent: Arc<AgentState>,
    skills_arrive: Instant,
    /// By their order in the inbox.
    waiting: BTreeMap<u64, Waiting>,
    /// The lines that are held up, each with the time at which its last call was sent.
    blocked: HashMap<Line, Timestamp>,
    /// The skills that have been found away since the last retry, so that each is asked once.
    away: HashSet<String>,
}

impl Queue {
    fn new(server: Arc<Server>, agent: Arc<AgentState>) -> Self {
        Self {
            server,
            agent,
            skills_arrive: Instant::now() + SKILLS_ARRIVE,
            waiting: BTreeMap::new(),
            blocked: HashMap::new(),
            away: HashSet::new(),
        }
    }

    /// Runs a new call, or has it wait.
    async fn take(&mut self, order: u64) {
        self.attempt(order, Timestamp::default()).await;
    }

    /// Goes through the waiting calls in order, and runs those that now can.
    async fn retry(&mut self) {
        let last_sent = std::mem::take(&mut self.blocked);
        self.away.clear();
        for (order, waiting) in self.waiting.clone() {
            let mut past = Timestamp::default();
            if let Waiting::Behind { line, expires } = &waiting {
                past = last_sent.get(line).copied().unwrap_or_default();
                if self.blocked.contains_key(line) && *expires > self.server.store.clock.earliest_after(past)
                {
                    continue;
                }
            }
            self.attempt(order, past).await;
        }
    }

    /// `past` is a time that has passed, by the caller's word.
    async fn attempt(&mut self, order: u64, past: Timestamp) {
        let did = self.agent.did;
        let before = self.waiting.remove(&order);
        let call = match self.server.store.read(move |db| inbox::call(db, did, order)).await {
            Ok(Some(call)) => call,
            Ok(None) => return,
            Err(error) => {
                if !matches!(before, Some(Waiting::Unreadable)) {
                    tracing::error!(agent = self.agent.name, %error, "a durable call cannot be read; the others go on");
                }
                self.waiting.insert(order, Waiting::Unreadable);
                return;
            }
        };
        let message = &call.mail.message;
        if message.content.is_about_subscription() {
            // One that a timer has let in comes with no parcel to announce it.
            self.agent.extension::<TopicNews>().calls.notify_one();
            return;
        }
        let expires = message.expires;
        let past = past.max(message.sent_at);
        let skill = match &message.content.call {
            Some(Callee::Skill(name)) => Some(name.clone()),
            _ => None,
        };
        let line = Line { caller: call.mail.from, skill };
        let job = Job { server: self.server.clone(), agent: self.agent.clone(), call: Arc::new(call), past };
        if job.left().is_zero() || !self.blocked.contains_key(&line) {
            let is_away = line.skill.as_ref().is_some_and(|skill| self.away.contains(skill));
            match job.start(self.skills_arrive, is_away).await {
                Ok(()) => return,
                Err(Obstacle::SkillIsAway) => self.away.extend(line.skill.clone()),
                Err(Obstacle::Unconfirmed) => {}
            }
        }
        let last_sent = self.blocked.entry(line.clone()).or_default();
        *last_sent = past.max(*last_sent);
        self.waiting.insert(order, Waiting::Behind { line, expires });
    }
}
