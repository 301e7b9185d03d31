//! Choosing among the nodes that serve an agent: its home and its replicas, each known by its own key.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use hashlink::LruCache;
use keryx_discovery::Card;
use keryx_identity::{Did, Hash, Signed, Timestamp};
use keryx_messaging::{Code, Error, Result};
use keryx_wire::{Ask, ConversationId, Request};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    Session, Sessions, fetch_card,
    health::{Health, State},
};
use crate::{agents::AgentState, net::KnownRecord, trust::OUTBOUND};

const REMEMBERED: usize = 4096;
/// If connecting to one node takes this long, the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(200);
/// The same for a caller that would lose its session by moving.
const STICKY_HEAD_START: Duration = Duration::from_millis(1500);
/// A node that has calls and has been silent for this long is pinged. QUIC takes ten seconds to notice a killed peer.
const QUIET: Duration = Duration::from_millis(400);
/// If it stays silent for this long after that, it is taken to be down.
const PING: Duration = Duration::from_secs(1);

/// Which node a call should go to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// The one with the fewest of this node's calls.
    Spread,
    /// The one that this caller had last.
    Sticky,
    /// This one while it is up.
    Prefer(Did),
    /// This one, or the home if it is a replica no longer.
    Only(Did),
}

/// What a node remembers of the replicated agents that it calls.
pub(crate) struct Balancer {
    /// By agent and key, since any record can list any key.
    members: Mutex<LruCache<(Did, Did), Arc<Member>>>,
    places: Mutex<LruCache<PlaceKey, Did>>,
    turns: AtomicU64,
}

/// A caller, the agent that it calls, and their conversation, if it is one.
type PlaceKey = (Did, Did, Option<ConversationId>);

/// The home or a replica.
struct Member {
    key: Did,
    calls: AtomicUsize,
    last_turn: AtomicU64,
    health: Mutex<Health>,
    /// Held during a ping. It has the time of the last one that got no answer.
    unanswered: tokio::sync::Mutex<Option<Instant>>,
}

/// A call's place at one of several nodes.
pub(crate) struct Placed {
    member: Arc<Member>,
    /// Until it is connected.
    connecting_since: Option<Instant>,
    /// Whether another node is left to try.
    pub(crate) has_others: bool,
    /// Whether one of those seems to be up.
    pub(crate) has_ready_others: bool,
}

impl Default for Balancer {
    fn default() -> Self {
        Self {
            members: Mutex::new(LruCache::new(REMEMBERED)),
            places: Mutex::new(LruCache::new(REMEMBERED)),
            turns: AtomicU64::new(1),
        }
    }
}

impl Balancer {
    /// The node that has a conversation.
    pub(crate) fn holder(&self, caller: Did, to: Did, conversation: ConversationId) -> Option<Did> {
        self.places.lock().get(&(caller, to, Some(conversation))).copied()
    }

    /// Notes the node that has a conversation, or without one the node that a caller sticks to.
    pub(crate) fn remember(&self, caller: Did, to: Did, conversation: Option<ConversationId>, key: Did) {
        self.places.lock().insert((caller, to, conversation), key);
    }

    fn member(&self, agent: Did, key: Did) -> Arc<Member> {
        let mut members = self.members.lock();
        if let Some(member) = members.get(&(agent, key)) {
            return member.clone();
        }
        let member = Arc::new(Member {
            key,
            calls: AtomicUsize::new(0),
            last_turn: AtomicU64::new(0),
            health: Mutex::default(),
            unanswered: tokio::sync::Mutex::default(),
        });
        members.insert((agent, key), member.clone());
        member
    }

    /// Best first. Of equals, the home comes first.
    fn rank(&self, members: &mut [Arc<Member>], caller: Did, to: Did, placement: Placement) {
        let state = |member: &Member| member.health.lock().state;
        match placement {
            Placement::Spread => members.sort_by_cached_key(|member| {
                (state(member), member.calls.load(Relaxed), member.last_turn.load(Relaxed))
            }),
            Placement::Prefer(key) | Placement::Only(key) => {
                members.sort_by_cached_key(|member| (state(member) == State::Down, member.key != key));
            }
            Placement::Sticky => {
                let last = self.places.lock().get(&(caller, to, None)).copied();
                members.sort_by_cached_key(|member| {
                    // Callers that know nothing of each other still spread evenly.
                    let lot = Hash::tagged("keryx/placement", &[caller.as_bytes(), member.key.as_bytes()]);
                    let is_last = last == Some(member.key);
                    (!is_last && state(member) == State::Down, !is_last, lot)
                });
            }
        }
    }
}

impl Sessions {
    /// Opens a channel to the home of an agent, or if that is down to a replica.
    pub(crate) async fn connect_any(self: &Arc<Self>, agent: &Arc<AgentState>, to: Did) -> Result<Session> {
        self.place(agent, to, Placement::Prefer(to), &mut Vec::new()).await.map(|(session, _)| session)
    }

    /// The card of an agent, from the first of its nodes that takes requests.
    pub(crate) async fn card(self: &Arc<Self>, agent: &Arc<AgentState>, to: Did) -> Result<Signed<Card>> {
        let mut tried = Vec::new();
        loop {
            let (session, placed) = self.place(agent, to, Placement::Prefer(to), &mut tried).await?;
            match (fetch_card(&session).await, placed) {
                (Err(error), Some(placed)) if error.code() == Code::Unreachable && placed.has_others => {
                    placed.fail()
                }
                (card, _) => return card,
            }
        }
    }

    /// Opens a channel for a call, to a node that is not among the `tried`, and adds those that it tries.
    /// An agent without replicas gives no [`Placed`].
    pub(crate) async fn place(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        to: Did,
        placement: Placement,
        tried: &mut Vec<Did>,
    ) -> Result<(Session, Option<Placed>)> {
        self.trust.statuses.known(to)?;
        let known = self.resolver.resolve(to).await?;
        if known.record.replicas_at(Timestamp::now()).next().is_none() {
            return Ok((self.connect_known(agent, known).await?, None));
        }
        Box::pin(async {
            self.trust.check_key(to, known.record.owner, OUTBOUND).await?;
            let members = self.candidates(agent, &known, placement, tried);
            let head_start = if placement == Placement::Sticky { STICKY_HEAD_START } else { HEAD_START };
            let (session, mut placed) = self.race(agent, to, &members, head_start, tried).await?;
            let now = Instant::now();
            let mut others = members.iter().filter(|member| !tried.contains(&member.key));
            placed.has_others = others.clone().next().is_some();
            placed.has_ready_others = others.any(|member| !member.health.lock().is_resting(now));
            if placement == Placement::Sticky {
                self.balancer.remember(agent.did, to, None, placed.key());
            }
            Ok((session, Some(placed)))
        })
        .await
    }

    /// Ends once a call should stop waiting for its node, which has gone silent. One that cannot be repeated
    /// waits on, unless the node's port is closed too: it may yet be answered.
    pub(crate) async fn gone(&self, session: &Session, placed: &Placed, is_idempotent: bool) -> Error {
        placed.member.silence(session).await;
        placed.fail();
        if !is_idempotent {
            let dial = async {
                if let Some(known) = self.resolver.cached(placed.key()) {
                    let _ = self.net.dial(&known.home).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                () = dial => {}
                () = self.net.absences.noticed(|| Some(session.link.peer)) => {}
            }
        }
        Code::OutcomeUnknown
            .because("its node stopped answering after the call was sent, so it may or may not have run")
    }

    /// The nodes to try, best first. Those that are not known to be up are probed meanwhile.
    fn candidates(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        known: &KnownRecord,
        placement: Placement,
        tried: &[Did],
    ) -> Vec<Arc<Member>> {
        let to = known.did();
        let mut keys: Vec<_> = [to].into_iter().chain(known.record.replicas_at(Timestamp::now())).collect();
        keys.retain(|key| self.trust.statuses.known(*key).is_ok());
        if let Placement::Only(key) = placement {
            keys = vec![if keys.contains(&key) { key } else { to }];
        }
        keys.retain(|key| !tried.contains(key));
        let mut members: Vec<_> = keys.into_iter().map(|key| self.balancer.member(to, key)).collect();
        let now = Instant::now();
        for member in &members {
            if member.health.lock().begin_probe(now) {
                self.tasks.spawn(self.clone().probe(agent.clone(), to, member.clone()));
            }
        }
        self.balancer.rank(&mut members, agent.did, to, placement);
        members
    }

    /// Connects to the first of them that answers in time.
    async fn race(
        self: &Arc<Self>,
        agent: &AgentState,
        to: Did,
        members: &[Arc<Member>],
        head_start: Duration,
        tried: &mut Vec<Did>,
    ) -> Result<(Session, Placed)> {
        let mut waiting = members.iter();
        let mut attempts = FuturesUnordered::new();
        let mut failure = None;
        loop {
            if let Some(member) = waiting.next() {
                let placed = Placed::begin(member, &self.balancer);
                attempts.push(async move { (self.reach(agent, to, member.key).await, placed) });
            }
            let attempt = tokio::select! {
                biased;
                attempt = attempts.next() => attempt,
                () = sleep(head_start), if waiting.len() > 0 => continue,
            };
            let Some((reached, mut placed)) = attempt else { break };
            tried.push(placed.key());
            placed.connecting_since = None;
            match reached {
                Ok(session) => return Ok((session, placed)),
                Err(error) if placed.key() == to => failure = Some(error),
                Err(error) => failure = failure.or(Some(error.about("its replica"))),
            }
            placed.fail();
        }
        let cause = failure.as_ref().map_or("none is left to try", Error::message);
        Err(Code::Unreachable.because(format_args!("no node of the agent takes the call: {cause}")))
    }

    async fn reach(self: &Arc<Self>, agent: &AgentState, to: Did, key: Did) -> Result<Session> {
        if key == to {
            return self.connect(agent, to).await;
        }
        // Without the replica's own word, an agent could have its callers call, or distrust, any other.
        let mut known = self.resolver.resolve(key).await?;
        if known.record.replica_of != Some(to) {
            let newer = self.resolver.newer(&known).await.filter(|newer| newer.record.replica_of == Some(to));
            known = newer.ok_or_else(|| Code::Refused.because(format_args!("{key} does not serve {to}")))?;
        }
        let (_, session) = tokio::try_join!(
            self.trust.check_key(key, Some(to), OUTBOUND),
            self.connect_known(agent, known)
        )?;
        Ok(session)
    }

    /// Fails unless the home or the replica with this key would take a call now.
    pub(crate) async fn ask_ready(self: &Arc<Self>, agent: &AgentState, to: Did, key: Did) -> Result<()> {
        self.reach(agent, to, key).await?.ask(&Ask::Ready).await.map(drop)
    }

    async fn probe(self: Arc<Self>, agent: Arc<AgentState>, to: Did, member: Arc<Member>) {
        let is_ready = self.ask_ready(&agent, to, member.key).await.is_ok();
        member.health.lock().probed(is_ready, Instant::now());
    }
}

impl Member {
    /// Ends once the link has been silent in spite of a ping.
    async fn silence(&self, session: &Session) {
        let link = &session.link;
        loop {
            sleep(QUIET.saturating_sub(link.silence()).max(QUIET / 4)).await;
            // On a full link, a ping would wait for a place.
            if link.silence() < QUIET || link.free_place().is_none() {
                continue;
            }
            let mut unanswered = self.unanswered.lock().await;
            let is_silent_since = |time: Instant| time.elapsed() <= link.silence();
            let now = Instant::now();
            if link.silence() >= QUIET
                && !unanswered.is_some_and(is_silent_since)
                && timeout(PING, link.request(Request::Ping)).await.is_err()
            {
                *unanswered = Some(now);
            }
            if unanswered.is_some_and(is_silent_since) {
                return;
            }
        }
    }
}

impl Placed {
    fn begin(member: &Arc<Member>, balancer: &Balancer) -> Self {
        member.calls.fetch_add(1, Relaxed);
        member.last_turn.store(balancer.turns.fetch_add(1, Relaxed), Relaxed);
        Self {
            member: member.clone(),
            connecting_since: Some(Instant::now()),
            has_others: false,
            has_ready_others: false,
        }
    }

    /// The key of the home or the replica.
    pub(crate) fn key(&self) -> Did {
        self.member.key
    }

    /// Keeps other calls from this node until a probe finds it ready.
    pub(crate) fn fail(&self) {
        self.member.health.lock().fail(Instant::now());
    }
}

impl Drop for Placed {
    fn drop(&mut self) {
        self.member.calls.fetch_sub(1, Relaxed);
        if self.connecting_since.is_some_and(|since| since.elapsed() >= HEAD_START) {
            self.fail();
        }
    }
}
