//! The one outgoing link to each peer: opened on demand, shared, and replaced when it can be better.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use keryx_io::scope::Scope;
use keryx_messaging::{Path, Result};
use keryx_wire::Request;
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::{io::DuplexStream, sync::mpsc};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::{client::Link, framing::broken};
use crate::{
    address::Peer,
    config::Config,
    net::Net,
    tasks::{self, Tasks},
};

/// After this much silence, a link is pinged before use. A transport takes ten seconds to notice a
/// killed peer, and a call sent in that time could only end as `outcome_unknown`.
const DOUBT: Duration = Duration::from_secs(1);
/// If a ping or a new stream takes this long, a fresh connection is tried beside it.
const SECOND_TRY: Duration = Duration::from_secs(1);

pub(crate) struct Links {
    config: Arc<Config>,
    net: Arc<Net>,
    tasks: Tasks,
    slots: Mutex<HashMap<PeerId, Arc<Slot>>>,
    /// Where the far end of a link to this very node goes.
    to_itself: mpsc::Sender<DuplexStream>,
}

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
        (Self { config, net, tasks, slots: Mutex::default(), to_itself }, from_itself)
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
                None => Box::pin(self.establish(peer)).await,
            }
        })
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

    async fn establish(&self, peer: &Peer) -> Result<Arc<Link>> {
        let slot = self.slots.lock().entry(peer.id).or_default().clone();
        let reuse = async {
            match self.current(&peer.id) {
                // A ping would wait for a place, and the link be taken for dead.
                Some(link) if link.free_place().is_none() => Ok(link),
                Some(link) => link.request(Request::Ping).await.map(|_| link),
                None => self.open(peer.id, &slot).await,
            }
        };
        let fresh = async {
            self.net.dial(peer).await?;
            self.open(peer.id, &slot).await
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
    async fn open(&self, peer: PeerId, slot: &Slot) -> Result<Arc<Link>> {
        let local = self.net.id;
        let config = &self.config;
        let link = if peer == local {
            let (near, far) = tokio::io::duplex(256 * 1024);
            self.to_itself.send(far).await.map_err(|_| tasks::stopping())?;
            Link::open(Box::new(near), local, (peer, Path::Direct, Scope::Loopback), config, &self.tasks)
                .await?
        } else {
            let connection =
                self.net.connections.best(&peer).ok_or_else(|| broken("the connection closed"))?;
            let turn = match &mut *slot.opening.lock() {
                Some((id, turn)) if *id == connection.id => turn.clone(),
                other => other.insert((connection.id, Arc::default())).1.clone(),
            };
            let _turn = turn.lock().await;
            if let Some(link) = self.ready(&peer) {
                return Ok(link);
            }
            let stream = self.net.open_stream(peer, &connection).await?.compat();
            let link = Link::open(
                Box::new(stream),
                local,
                (peer, connection.path, connection.scope),
                config,
                &self.tasks,
            )
            .await?;
            return Ok(slot.link.lock().insert(link).clone());
        };
        let mut held = slot.link.lock();
        Ok(held.clone().filter(|held| !held.is_closed()).unwrap_or_else(|| held.insert(link).clone()))
    }
}
