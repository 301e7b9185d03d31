//! A live channel from a local agent to another agent, on whatever link reaches it.

mod balance;
mod handshake;
mod health;

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

pub(crate) use balance::{Balancer, Placed, Placement};
use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use handshake::Purpose;
use keryx_discovery::Card;
use keryx_identity::{Did, Signed, cbor};
use keryx_messaging::{Code, Error, Path, Result, retry::Pace};
use keryx_wire::{Ask, Reply, Response, ToHome, unexpected};
use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::sleep};

use crate::{
    agents::AgentState,
    config::Config,
    discovery::Resolver,
    link::{Channel, Event, Exchange, Link, Links, RequestSlot, client::patiently},
    net::{KnownRecord, Net},
    tasks::Tasks,
    trust::{OUTBOUND, Trust},
};

/// If connecting takes this long, the record may be old: a full lookup starts beside it.
const SUSPICION: Duration = Duration::from_millis(500);
/// An agent that has just started publishes a few records in a row.
const MOST_RECORDS: usize = 8;
/// How often a node looks up members of groups that do not answer. The mail of a member that is off waits in its
/// mailbox, and it calls in when it is back. The burst is enough for a small group not to wait.
pub(crate) const MEMBER_LOOKUPS: Pace = Pace::new(Duration::from_secs(10), 6);

/// Opens live channels to other agents.
pub(crate) struct Sessions {
    pub(crate) config: Arc<Config>,
    pub(crate) tasks: Tasks,
    pub(crate) net: Arc<Net>,
    pub(crate) links: Arc<Links>,
    pub(crate) resolver: Arc<Resolver>,
    pub(crate) trust: Arc<Trust>,
    pub(crate) member_lookups: Mutex<Pace>,
    pub(crate) balancer: Balancer,
}

#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) link: Arc<Link>,
    /// The agent that opened it, and the other.
    pub(crate) pair: (Did, Did),
    channel: Arc<OnceCell<Channel>>,
}

/// The replies to one [`Ask`]. Dropping it cancels the rest.
pub(crate) struct Replies {
    session: Session,
    exchange: Exchange,
}

impl Sessions {
    /// Finds an agent and opens a channel to it, or reuses one.
    pub(crate) async fn connect(self: &Arc<Self>, agent: &AgentState, to: Did) -> Result<Session> {
        self.trust.statuses.known(to)?;
        self.connect_known(agent, self.resolver.resolve(to).await?).await
    }

    /// The key to call in place of this one. While that is checked, the agent is found and its node is dialled. That
    /// node learns which node dials it, though not which agent.
    pub(crate) async fn key_to_call(&self, key: Did) -> Result<Did> {
        tokio::select! {
            biased;
            current = self.trust.current_key(key) => current,
            never = async { Box::pin(self.dial_home_of(key)).await } => match never {},
        }
    }

    async fn dial_home_of(&self, key: Did) -> Infallible {
        if self.trust.statuses.known(key) == Ok(None)
            && let Ok(known) = self.resolver.resolve(key).await
            && !self.net.is_linked(&known.home.id)
        {
            let _ = self.net.dial(&known.home).await;
        }
        std::future::pending().await
    }

    /// For a replica. The answer may take as long as a person does.
    pub(crate) async fn ask_home(self: &Arc<Self>, replica: &AgentState, ask: ToHome) -> Result<Reply> {
        self.ask_home_at(replica, replica.profile().address(), ask).await
    }

    /// The same, for an agent that may have a new key.
    pub(crate) async fn ask_home_at(
        self: &Arc<Self>,
        replica: &AgentState,
        home: Did,
        ask: ToHome,
    ) -> Result<Reply> {
        let session = self.connect(replica, home).await?;
        let mut replies = session.start(session.link.place().await?, &Ask::Home(ask)).await?;
        replies.next().await.map(|(reply, _)| reply)
    }

    async fn connect_known(self: &Arc<Self>, agent: &AgentState, known: Arc<KnownRecord>) -> Result<Session> {
        let to = known.did();
        let check = self.trust.check_key(to, known.record.owner, OUTBOUND);
        if let Some(session) =
            self.links.ready(&known.home.id).and_then(|link| Session::existing(link, agent, &known))
        {
            return check.await.map(|_| session);
        }
        let establish = async {
            Box::pin(self.establish(agent, known))
                .await
                .map_err(|error| error.about(format_args!("cannot reach {to}")))
        };
        tokio::try_join!(check, establish).map(|(_, session)| session)
    }

    /// The same for a group's packets. They go to every member, so each costs the DHT as little as it can: the
    /// last known address is tried alone, and only a few that fail are looked up.
    pub(crate) async fn connect_member(self: &Arc<Self>, agent: &AgentState, to: Did) -> Result<Session> {
        self.trust.statuses.known(to)?;
        let known = self.resolver.last_known(to).await?;
        self.trust.check_member(to, known.record.owner).await?;
        if let Some(session) =
            self.links.ready(&known.home.id).and_then(|link| Session::existing(link, agent, &known))
        {
            return Ok(session);
        }
        let mut dial = self.connect_to(agent, &known);
        let connected = match tokio::time::timeout(SUSPICION, &mut dial).await {
            Ok(Ok(session)) => Ok(session),
            _ if self.member_lookups.lock().take(Instant::now()) => {
                drop(dial);
                Box::pin(self.establish(agent, known.clone())).await
            }
            Ok(Err(error)) => Err(error),
            Err(_) => dial.await,
        };
        connected.map_err(|error| error.about(format_args!("cannot reach {to}")))
    }

    async fn establish(self: &Arc<Self>, agent: &AgentState, mut known: Arc<KnownRecord>) -> Result<Session> {
        let attempt = async |known: Arc<KnownRecord>| self.open(agent, &known, Purpose::Request).await;
        let mut attempts = FuturesUnordered::from_iter([attempt(known.clone())]);
        let mut failure = unexpected();
        for _ in 0..MOST_RECORDS {
            // A dead address takes seconds to fail, and the agent's new record may appear meanwhile.
            let tried = known.clone();
            let mut watching = std::pin::pin!(async {
                for lookups in 1.. {
                    sleep(lookups * SUSPICION).await;
                    if let Some(newer) = self.resolver.newer(&tried).await {
                        return Some(newer);
                    }
                }
                None
            });
            let newer = loop {
                tokio::select! {
                    newer = &mut watching => break newer,
                    result = attempts.next() => match result {
                        Some(Ok(session)) => return Ok(session),
                        Some(Err(error)) => failure = error,
                        None => break self.resolver.newer(&known).await,
                    },
                }
            };
            let Some(newer) = newer else { break };
            attempts.push(attempt(newer.clone()));
            known = newer;
        }
        Err(failure)
    }

    /// Opens a channel with this very record, and looks nothing up.
    pub(crate) fn connect_to<'a>(
        self: &'a Arc<Self>,
        agent: &'a AgentState,
        known: &'a KnownRecord,
    ) -> BoxFuture<'a, Result<Session>> {
        self.open(agent, known, Purpose::Other)
    }

    fn open<'a>(
        self: &'a Arc<Self>,
        agent: &'a AgentState,
        known: &'a KnownRecord,
        purpose: Purpose,
    ) -> BoxFuture<'a, Result<Session>> {
        Box::pin(async move {
            let link = self.links.get(&known.home).await?;
            let pair = (agent.did, known.did());
            let channel = {
                let mut channels = link.channels.lock();
                let held = channels
                    .get(&pair)
                    .filter(|held| held.get().is_none_or(|held| is_current(held, agent, known)))
                    .cloned();
                held.unwrap_or_else(|| {
                    let channel = Arc::new(OnceCell::new());
                    channels.insert(pair, channel.clone());
                    channel
                })
            };
            channel.get_or_try_init(|| patiently(0, self.handshake(agent, known, &link, purpose))).await?;
            Ok(Session { link, pair, channel })
        })
    }
}

impl Session {
    pub(crate) fn path(&self) -> Path {
        self.link.path
    }

    /// Asks something that runs no skill and has one reply.
    pub(crate) async fn ask(&self, ask: &Ask) -> Result<Reply> {
        patiently(cbor::size_of(ask), async {
            self.start(self.link.place().await?, ask).await?.next().await.map(|(reply, _)| reply)
        })
        .await
    }

    /// An error means that nothing was sent.
    pub(crate) async fn start(&self, place: RequestSlot, ask: &Ask) -> Result<Replies> {
        let exchange = self.channel.get().ok_or_else(unexpected)?.start(&self.link, place, ask).await?;
        Ok(Replies { exchange, session: self.clone() })
    }

    fn existing(link: Arc<Link>, agent: &AgentState, known: &KnownRecord) -> Option<Self> {
        let pair = (agent.did, known.did());
        let channel = link.channels.lock().get(&pair)?.clone();
        let session = Self { link, pair, channel };
        if !is_current(session.channel.get()?, agent, known) {
            // Moving to the new prekey is what lets the old one's erasure protect anything.
            session.forget();
            return None;
        }
        Some(session)
    }

    fn forget(&self) {
        let mut channels = self.link.channels.lock();
        if channels.peek(&self.pair).is_some_and(|held| Arc::ptr_eq(held, &self.channel)) {
            channels.remove(&self.pair);
        }
    }
}

impl Replies {
    /// The next reply, and whether more follow.
    pub(crate) async fn next(&mut self) -> Result<(Reply, bool)> {
        match self.exchange.next().await? {
            Event::Reply(Reply::Failed(error)) => Err(error),
            Event::Reply(reply) => Ok((reply, false)),
            Event::Item(reply) => Ok((reply, true)),
            // Only a request that never reached the agent is refused outside the channel.
            Event::Plain(Response::Failed(error)) => {
                self.session.forget();
                Err(unreachable(&error))
            }
            Event::Plain(_) => Err(unexpected()),
        }
    }
}

fn is_current(channel: &Channel, agent: &AgentState, known: &KnownRecord) -> bool {
    channel.prekey == known.prekey && channel.presentation == agent.profile.borrow().presentation_hash
}

/// The node's word is not the agent's, so it is never taken as final.
fn unreachable(error: &Error) -> Error {
    Code::Unreachable.because(error.message())
}

/// Asks an agent or its replica for the card, and checks that it signed it.
pub(crate) async fn fetch_card(session: &Session) -> Result<Signed<Card>> {
    let Reply::Card(bytes) = session.ask(&Ask::Card).await? else { return Err(unexpected()) };
    if bytes.len() > Card::MAX_BYTES {
        return Err(Code::TooLarge.because("the agent's card is over 1 MiB"));
    }
    let card = Signed::<Card>::verify(bytes).ok().filter(|card| card.signer() == session.pair.1);
    card.ok_or_else(|| Code::Internal.because("the agent's card is not signed by it"))
}
