//! The one outgoing link to each peer: opened on demand, shared, and replaced when it can be better.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use keryx_io::scope::Scope;
use keryx_messaging::{Path, Result};
use keryx_wire::{Request, Response};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::{
    io::DuplexStream,
    sync::{Semaphore, mpsc},
};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::{
    client::{Exchange, Link, patiently, unless_failed},
    framing::broken,
    warm,
};
use crate::{
    address::Peer,
    config::Config,
    net::Net,
    tasks::{self, Tasks},
};

/// After this much silence, a link is pinged before use. A transport takes ten seconds to notice a
/// killed peer, and a call sent in that time could only end as `outcome_unknown`.
pub(super) const DOUBT: Duration = Duration::from_secs(1);
/// If a ping or a new stream takes this long, a fresh connection is tried beside it.
const SECOND_TRY: Duration = Duration::from_secs(1);
/// The pauses before dialling again if a new connection closes at once, as when the peer still counts this node's
/// last ones against its limit.
const REDIALS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

pub(crate) struct Links {
    config: Arc<Config>,
    net: Arc<Net>,
    tasks: Tasks,
    slots: Mutex<HashMap<PeerId, Arc<Slot>>>,
    /// Where the far end of a link to this very node goes.
    to_itself: mpsc::Sender<DuplexStream>,
    /// A permit for each link that may be kept warm.
    warm: Arc<Semaphore>,
}

/// A link that is up, and the response to the request that showed so, if there was one.
type Established = (Arc<Link>, Option<Response>);

#[derive(Default)]
struct Slot {
    link: Mutex<Option<Arc<Link>>>,
    /// The connection that a link is being opened on has one opener; the others wait for it.
    opening: Mutex<Option<(libp2p::swarm::ConnectionId, Arc<tokio::sync::Mutex<()>>)>>,
}

impl Links {
    /// Also returns the links that the node opens to itself, which it must serve.
    pub(crate) fn new(
        config: Arc<Config>,
        net: Arc<Net>,
        tasks: Tasks,
    ) -> (Self, mpsc::Receiver<DuplexStream>) {
        let (to_itself, from_itself) = mpsc::channel(16);
        let warm = Arc::new(Semaphore::new(warm::LINKS));
        (Self { config, net, tasks, slots: Mutex::default(), to_itself, warm }, from_itself)
    }

    /// A link that is known to be up, if there is one.
    pub(crate) fn ready(&self, peer: &PeerId) -> Option<Arc<Link>> {
        self.current(peer).filter(|link| link.silence() < DOUBT)
    }

    pub(crate) fn current(&self, peer: &PeerId) -> Option<Arc<Link>> {
        let link = self.slots.lock().get(peer)?.link.lock().clone()?;
        let outdone = link.path == Path::Relay && self.net.connections.has_direct(peer);
        (!link.is_closed() && !outdone).then_some(link)
    }

    pub(crate) fn get<'a>(&'a self, peer: &'a Peer) -> BoxFuture<'a, Result<Arc<Link>>> {
        Box::pin(async move {
            match self.ready(&peer.id) {
                Some(link) => Ok(link),
                None => Ok(Box::pin(self.establish(peer, None)).await?.0),
            }
        })
    }

    /// Sends a small request that is harmless to repeat. It takes the place of the ping on a quiet link, and
    /// goes with the hello of a new one.
    pub(crate) fn ask<'a>(&'a self, peer: &'a Peer, request: Request) -> BoxFuture<'a, Result<Response>> {
        Box::pin(async move {
            let (link, response) = match self.ready(&peer.id) {
                Some(link) => (link, None),
                None => Box::pin(self.establish(peer, Some(&request))).await?,
            };
            match response {
                Some(response) => unless_failed(response),
                None => link.request(request).await,
            }
        })
    }

    /// Notes a call. For a while after it the link is pinged in the background, so that the next call need not be.
    pub(crate) fn keep_warm(&self, link: &Arc<Link>) {
        let mut called = link.called.lock();
        if called.is_none() {
            if link.peer == self.net.id {
                return;
            }
            let Ok(permit) = self.warm.clone().try_acquire_owned() else { return };
            let time = Duration::from_secs(self.config.limits.idle_secs);
            self.tasks.spawn(warm::keep(Arc::downgrade(link), time, permit));
        }
        *called = Some(Instant::now());
    }

    /// Closes the links that nothing has used for a while.
    pub(crate) fn sweep(&self, idle: Duration) {
        self.slots.lock().retain(|_, slot| {
            let busy = |link: &Arc<Link>| {
                !link.is_closed() && (Arc::strong_count(link) > 1 || link.silence() < idle)
            };
            Arc::strong_count(slot) > 1 || slot.link.lock().as_ref().is_some_and(busy)
        });
    }

    async fn establish(&self, peer: &Peer, first: Option<&Request>) -> Result<Established> {
        let slot = self.slots.lock().entry(peer.id).or_default().clone();
        let open = async || match self.open(peer.id, &slot, first.cloned()).await? {
            (link, Some(exchange)) => Ok((link, Some(patiently(0, exchange.response()).await?))),
            (link, None) => Result::<Established>::Ok((link, None)),
        };
        let reuse = async {
            match self.current(&peer.id) {
                // A ping would wait for a place, and the link be taken for dead.
                Some(link) if link.free_place().is_none() => Ok((link, None)),
                Some(link) => {
                    let response = link.response_to(first.cloned().unwrap_or(Request::Ping)).await?;
                    Ok((link, Some(response)))
                }
                None => open().await,
            }
        };
        let fresh = async {
            for pause in REDIALS {
                self.net.dial(peer).await?;
                let connected = Instant::now();
                match open().await {
                    Err(error) if error.retry() && connected.elapsed() < SECOND_TRY => {
                        tokio::time::sleep(pause).await
                    }
                    opened => return opened,
                }
            }
            self.net.dial(peer).await?;
            open().await
        };
        if peer.id == self.net.id {
            return reuse.await;
        }
        if self.net.connections.best(&peer.id).is_none() {
            return fresh.await;
        }
        let mut reuse = std::pin::pin!(reuse);
        let mut fresh = std::pin::pin!(fresh);
        match tokio::time::timeout(SECOND_TRY, &mut reuse).await {
            Ok(Err(error)) if error.retry() => fresh.await,
            Ok(result) => result,
            Err(_) => tokio::select! {
                reused = &mut reuse => match reused { Err(_) => fresh.await, link => link },
                dialled = &mut fresh => match dialled { Err(error) => reuse.await.map_err(|_| error), link => link },
            },
        }
    }

    /// Opens a link on the best connection, unless another task has just done so.
    async fn open(
        &self,
        peer: PeerId,
        slot: &Slot,
        first: Option<Request>,
    ) -> Result<(Arc<Link>, Option<Exchange>)> {
        let local = self.net.id;
        if peer == local {
            let (near, far) = tokio::io::duplex(256 * 1024);
            self.to_itself.send(far).await.map_err(|_| tasks::stopping())?;
            let other = (peer, Path::Direct, Scope::Loopback);
            let (link, _) = Link::open(Box::new(near), local, other, &self.config, &self.tasks, None).await?;
            let mut held = slot.link.lock();
            let link =
                held.clone().filter(|held| !held.is_closed()).unwrap_or_else(|| held.insert(link).clone());
            return Ok((link, None));
        }
        let connection = self.net.connections.best(&peer).ok_or_else(|| broken("the connection closed"))?;
        let turn = match &mut *slot.opening.lock() {
            Some((id, turn)) if *id == connection.id => turn.clone(),
            other => other.insert((connection.id, Arc::default())).1.clone(),
        };
        let _turn = turn.lock().await;
        if let Some(link) = self.ready(&peer) {
            return Ok((link, None));
        }
        let stream = Box::new(self.net.open_stream(peer, &connection).await?.compat());
        let other = (peer, connection.path, connection.scope);
        let (link, exchange) = Link::open(stream, local, other, &self.config, &self.tasks, first).await?;
        *slot.link.lock() = Some(link.clone());
        Ok((link, exchange))
    }
}
