//! One agent's watch for revoked members of its groups.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::join_all, stream};
use hashlink::LruCache;
use keryx_groups::{Command, MAX_MEMBERS, Neighbour, Revocation, Ring};
use keryx_identity::Did;
use keryx_messaging::{GroupId, Result};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{Groups, Job};
use crate::{agents::AgentState, mail::Couriers};

/// How late a new member, or a check that has come due, is seen.
const ROUND: Duration = Duration::from_secs(5);
/// How much less often than the admin the other members check. One that misses a holder's word still asks within a minute.
const SLACK: Duration = Duration::from_secs(20);
/// Members whose records are looked up at once, so that a few that are gone hold up no others.
const AT_ONCE: usize = 16;
/// Passed-on notices that wait to be checked: all of one roster, from each of its watchers.
const MOST_WAITING: usize = 4 * MAX_MEMBERS;

/// What the agent's worker tells its watch.
#[derive(Default)]
pub(super) struct News {
    has_worked: Notify,
    passed_on: Mutex<VecDeque<Revocation>>,
    has_passed_on: Notify,
    /// When each group's unwatched members were last checked.
    checked: tokio::sync::Mutex<HashMap<GroupId, Instant>>,
}

struct Watch {
    groups: Groups,
    agent: Arc<AgentState>,
    /// The members of whose revocation another member has told, and so has told the rest.
    told_of: Mutex<LruCache<Did, ()>>,
}

impl News {
    pub(super) fn tell(&self, revocations: Vec<Revocation>) {
        self.has_worked.notify_one();
        if !revocations.is_empty() {
            let mut waiting = self.passed_on.lock();
            waiting.extend(revocations);
            waiting.truncate(MOST_WAITING);
            self.has_passed_on.notify_one();
        }
    }
}

pub(super) async fn run(groups: Groups, agent: Arc<AgentState>) {
    let watch = Watch { groups, agent, told_of: Mutex::new(LruCache::new(MAX_MEMBERS)) };
    loop {
        // An agent with no groups has no timer, and holds no room for the rest.
        watch.agent.extension::<News>().has_worked.notified().await;
        Box::pin(async {
            tokio::select! {
                () = watch.check_members() => {}
                () = watch.hear_members() => {}
                () = watch.shut_out_revoked() => {}
            }
        })
        .await;
    }
}

impl Groups {
    /// Before the agent writes to a group, checks the members whose admin and watchers may all be off.
    pub(super) async fn check_unwatched(&self, agent: &AgentState, group: GroupId) -> Result<()> {
        let news = agent.extension::<News>();
        // Later messages wait for the first one's check.
        let mut checked = news.checked.lock().await;
        checked.retain(|_, at| at.elapsed() < ROUND);
        if checked.contains_key(&group) {
            return Ok(());
        }
        let mail = &self.mail;
        let did = agent.did;
        let rings = mail.store.read(move |db| keryx_groups::rings(db, did)).await?;
        for ring in rings.iter().filter(|ring| ring.group == group) {
            let unwatched = ring.unwatched(|member| mail.is_linked(member));
            let mut checks = Vec::new();
            for member in &unwatched {
                let keys = [&member.did].into_iter().chain(&member.earlier);
                checks.extend(keys.map(|key| mail.trust.await_member(member.did, *key)));
            }
            join_all(checks).await;
            for member in unwatched {
                if let Some(notice) = mail.trust.statuses.revoking(member.did, &member.earlier) {
                    let revoked = Command::Revoked { member: member.did, pass_on: Some(notice.bytes) };
                    self.ask(agent, |answer| Job::Command { group, command: revoked, answer }).await?;
                }
            }
        }
        checked.insert(group, Instant::now());
        Ok(())
    }
}

impl Watch {
    /// Returns once the agent shares no group.
    async fn check_members(&self) {
        let trust = &self.groups.mail.trust;
        loop {
            let rings = self.rings().await;
            if rings.as_ref().is_some_and(Vec::is_empty) {
                return;
            }
            let mut checks = Vec::new();
            for ring in rings.iter().flatten() {
                let slack = if ring.is_admin { Duration::ZERO } else { SLACK };
                for member in self.watched(ring) {
                    for key in [&member.did].into_iter().chain(&member.earlier) {
                        checks.push((member.did, *key, slack));
                    }
                }
            }
            let check = |(member, key, slack)| trust.watch_member(member, key, slack);
            tokio::join!(stream::iter(checks).for_each_concurrent(AT_ONCE, check).boxed(), sleep(ROUND));
        }
    }

    async fn hear_members(&self) {
        let news = self.agent.extension::<News>();
        loop {
            news.has_passed_on.notified().await;
            let waiting = std::mem::take(&mut *news.passed_on.lock());
            stream::iter(waiting).for_each_concurrent(AT_ONCE, |one| self.hear(one)).boxed().await;
        }
    }

    async fn hear(&self, Revocation { member, notice }: Revocation) {
        self.told_of.lock().insert(member, ());
        if let Err(error) = self.groups.mail.trust.hear_of_member(member, &notice).await {
            tracing::debug!(%member, %error, "a revocation that a group passed on cannot be checked");
        }
    }

    /// Tells the rules of each member that the node knows to be revoked, however it has come to.
    async fn shut_out_revoked(&self) {
        let statuses = &self.groups.mail.trust.statuses;
        let mut notices = statuses.changed.subscribe();
        loop {
            for ring in self.rings().await.unwrap_or_default() {
                for other in &ring.others {
                    let Some(notice) = statuses.revoking(other.did, &other.earlier) else { continue };
                    let member = other.did;
                    let is_watched = self.watched(&ring).iter().any(|one| one.did == member);
                    let is_news = !self.told_of.lock().contains_key(&member);
                    let pass_on = (is_watched || is_news).then_some(notice.bytes);
                    // If it fails, the member is still in the ring at the next round.
                    let _ = self
                        .groups
                        .command(&self.agent, ring.group, Command::Revoked { member, pass_on })
                        .await;
                }
            }
            let _ = tokio::time::timeout(ROUND, notices.changed()).await;
        }
    }

    fn watched<'a>(&self, ring: &'a Ring) -> &'a [Neighbour] {
        ring.watched(|did| self.agent.extension::<Couriers>().problem(&did).is_some())
    }

    /// `None` if they cannot be read just now.
    async fn rings(&self) -> Option<Vec<Ring>> {
        if !self.agent.is_serving() {
            return Some(Vec::new());
        }
        let did = self.agent.did;
        self.groups.mail.store.read(move |db| keryx_groups::rings(db, did)).await.ok()
    }
}
