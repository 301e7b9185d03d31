//! A live channel from a local agent to another agent, on whatever link reaches it.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use keryx_identity::{Did, Hash, Papers, Timestamp};
use keryx_messaging::{
    Code, Error, Path, Result,
    channel::{self, Opener, Sealer},
};
use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::sleep};

use super::{
    Link,
    client::{Event, Exchange, Place, patiently},
    framing::size_of,
    wire::{Ask, Reply, Request, Response, unexpected},
};
use crate::{
    agent::AgentState,
    core::Core,
    discovery::Known,
    trust::standing::{self, OUTBOUND},
};

/// If connecting takes this long, the record may be old: a full lookup starts beside it.
const SUSPICION: Duration = Duration::from_millis(500);
/// An agent that has just started publishes a few records in a row.
const MOST_RECORDS: usize = 8;
/// An offer holds an encapsulated key and a signature.
const OFFER_BYTES: usize = 2048;

pub(super) struct Channel {
    id: u64,
    prekey: Hash,
    /// The hash of the papers that were shown on it.
    papers: Hash,
    sealer: Mutex<Sealer>,
    opener: Arc<Mutex<Opener>>,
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

impl Session {
    /// Finds an agent and opens a channel to it, or reuses one.
    pub(crate) async fn connect(core: &Arc<Core>, agent: &AgentState, to: Did) -> Result<Self> {
        core.standings.known(to)?;
        let known = core.resolver.resolve(core, to).await?;
        let check = standing::check(core, to, known.record.owner, OUTBOUND);
        if let Some(session) =
            core.links.ready(core, &known.home.id).and_then(|link| Self::existing(link, agent, &known))
        {
            return check.await.map(|_| session);
        }
        let establish = async {
            Box::pin(Self::establish(core, agent, known))
                .await
                .map_err(|error| error.about(format_args!("cannot reach {to}")))
        };
        tokio::try_join!(check, establish).map(|(_, session)| session)
    }

    pub(crate) fn path(&self) -> Path {
        self.link.path
    }

    /// Asks something that runs no skill and has one reply.
    pub(crate) async fn ask(&self, ask: &Ask) -> Result<Reply> {
        patiently(size_of(ask), async {
            self.start(self.link.place().await?, ask).await?.next().await.map(|(reply, _)| reply)
        })
        .await
    }

    /// An error means that nothing was sent.
    pub(crate) async fn start(&self, place: Place, ask: &Ask) -> Result<Replies> {
        let exchange = self.channel.get().ok_or_else(unexpected)?.start(&self.link, place, ask).await?;
        Ok(Replies { exchange, session: self.clone() })
    }

    fn existing(link: Arc<Link>, agent: &AgentState, known: &Known) -> Option<Self> {
        let pair = (agent.did, known.did());
        let channel = link.channels.lock().get(&pair)?.clone();
        let session = Self { link, pair, channel };
        if !session.channel.get()?.is_current(agent, known) {
            // Moving to the new prekey is what lets the old one's erasure protect anything.
            session.forget();
            return None;
        }
        Some(session)
    }

    async fn establish(core: &Arc<Core>, agent: &AgentState, mut known: Arc<Known>) -> Result<Self> {
        let attempt = async |known: Arc<Known>| Self::connect_to(core, agent, &known).await;
        let (mut attempts, mut failure) =
            (FuturesUnordered::from_iter([attempt(known.clone())]), unexpected());
        for _ in 0..MOST_RECORDS {
            // A dead address takes seconds to fail, and the agent's new record may appear meanwhile.
            let tried = known.clone();
            let mut watching = std::pin::pin!(async {
                for lookups in 1.. {
                    sleep(lookups * SUSPICION).await;
                    if let Some(newer) = core.resolver.newer(core, &tried).await {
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
                        None => break core.resolver.newer(core, &known).await,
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
    pub(crate) async fn connect_to(core: &Arc<Core>, agent: &AgentState, known: &Known) -> Result<Self> {
        let link = core.links.get(core, &known.home).await?;
        let pair = (agent.did, known.did());
        let channel = {
            let mut channels = link.channels.lock();
            let held = channels
                .get(&pair)
                .filter(|held| held.get().is_none_or(|held| held.is_current(agent, known)))
                .cloned();
            held.unwrap_or_else(|| {
                let channel = Arc::new(OnceCell::new());
                channels.insert(pair, channel.clone());
                channel
            })
        };
        channel.get_or_try_init(|| patiently(0, Self::handshake(core, agent, known, &link))).await?;
        Ok(Self { link, pair, channel })
    }

    async fn handshake(core: &Core, agent: &AgentState, known: &Known, link: &Arc<Link>) -> Result<Channel> {
        let (secrets, mut ends) = (agent.secrets(), None);
        let offer = |id| {
            let (offer, live) =
                channel::open_live(core.local(&secrets), known.remote(), link.binding, id, Timestamp::now())?;
            let opener = Arc::new(Mutex::new(live.opener));
            ends = Some((live.sealer, opener.clone()));
            Ok((Request::Open(offer), Some(opener)))
        };
        let mut exchange = link.start(link.place().await?, OFFER_BYTES, offer).await?;
        // A reply that opens proves that the other end holds the agent's prekey.
        match (exchange.next().await?, ends) {
            (Event::Reply(Reply::Done), Some((sealer, opener))) => {
                let profile = agent.profile();
                let channel = Channel {
                    id: exchange.id,
                    prekey: known.prekey,
                    papers: profile.papers_hash,
                    sealer: Mutex::new(sealer),
                    opener,
                };
                if profile.card.papers != Papers::default() {
                    channel
                        .start(link, link.place().await?, &Ask::Present(profile.card.papers.clone()))
                        .await?
                        .next()
                        .await?;
                }
                Ok(channel)
            }
            (Event::Plain(Response::Outdated(record)), _) => {
                core.resolver.learn_bytes(core, known.did(), record, link.scope)?;
                Err(Code::Unreachable.because("the agent has changed its prekey"))
            }
            (Event::Plain(Response::Failed(error)) | Event::Reply(Reply::Failed(error)), _) => {
                Err(unreachable(&error))
            }
            _ => Err(unexpected()),
        }
    }

    fn forget(&self) {
        let mut channels = self.link.channels.lock();
        if channels.peek(&self.pair).is_some_and(|held| Arc::ptr_eq(held, &self.channel)) {
            channels.remove(&self.pair);
        }
    }
}

impl Channel {
    fn is_current(&self, agent: &AgentState, known: &Known) -> bool {
        self.prekey == known.prekey && self.papers == agent.profile.borrow().papers_hash
    }

    async fn start(&self, link: &Arc<Link>, place: Place, ask: &Ask) -> Result<Exchange> {
        let seal =
            |id| Ok((Request::Sealed(self.id, self.sealer.lock().seal(id, ask)?), Some(self.opener.clone())));
        link.start(place, size_of(ask), seal).await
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

/// The node's word is not the agent's, so it is never taken as final.
fn unreachable(error: &Error) -> Error {
    Code::Unreachable.because(error.message())
}
