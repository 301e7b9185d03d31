//! The one outgoing link to each peer: opened on demand, shared, and replaced when it can be better.

use std::{collections::HashMap, sync::Arc, time::Duration};

use keryx_messaging::{Path, Result};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::{Link, framing::broken, server, wire::Request};
use crate::{
    core::Core,
    net::{Peer, Scope},
};

/// After this much silence, a link is pinged before use. A transport takes ten seconds to notice a
/// killed peer, and a call sent in that time could only end as `outcome_unknown`.
const DOUBT: Duration = Duration::from_secs(1);
/// If a ping or a new stream takes this long, a fresh connection is tried beside it.
const SECOND_TRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Links(Mutex<HashMap<PeerId, Arc<Slot>>>);

#[derive(Default)]
struct Slot {
    link: Mutex<Option<Arc<Link>>>,
    /// The connection that a link is being opened on has one opener; the others wait for it.
    opening: Mutex<Option<(libp2p::swarm::ConnectionId, Arc<tokio::sync::Mutex<()>>)>>,
}

impl Links {
    /// A link that is known to be up, if there is one.
    pub(crate) fn ready(&self, core: &Core, peer: &PeerId) -> Option<Arc<Link>> {
        self.current(core, peer).filter(|link| link.silence() < DOUBT)
    }

    pub(crate) fn current(&self, core: &Core, peer: &PeerId) -> Option<Arc<Link>> {
        let link = self.0.lock().get(peer)?.link.lock().clone()?;
        let outdone = link.path == Path::Relay && core.net.connections.has_direct(peer);
        (!link.is_closed() && !outdone).then_some(link)
    }

    pub(crate) async fn get(&self, core: &Arc<Core>, peer: &Peer) -> Result<Arc<Link>> {
        match self.ready(core, &peer.id) {
            Some(link) => Ok(link),
            None => Box::pin(self.establish(core, peer)).await,
        }
    }

    /// Closes the links that nothing has used for a while.
    pub(crate) fn sweep(&self, idle: Duration) {
        self.0.lock().retain(|_, slot| {
            let busy = |link: &Arc<Link>| {
                !link.is_closed() && (Arc::strong_count(link) > 1 || link.silence() < idle)
            };
            Arc::strong_count(slot) > 1 || slot.link.lock().as_ref().is_some_and(busy)
        });
    }

    async fn establish(&self, core: &Arc<Core>, peer: &Peer) -> Result<Arc<Link>> {
        let slot = self.0.lock().entry(peer.id).or_default().clone();
        let reuse = async {
            match self.current(core, &peer.id) {
                // A ping would wait for a place, and the link be taken for dead.
                Some(link) if link.free_place().is_none() => Ok(link),
                Some(link) => link.request(Request::Ping).await.map(|_| link),
                None => self.open(core, peer.id, &slot).await,
            }
        };
        let fresh = async {
            core.net.dial(peer).await?;
            self.open(core, peer.id, &slot).await
        };
        if peer.id == core.net.id {
            return reuse.await;
        }
        if core.net.connections.best(&peer.id).is_none() {
            return fresh.await;
        }
        let (mut reuse, mut fresh) = (std::pin::pin!(reuse), std::pin::pin!(fresh));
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
    async fn open(&self, core: &Arc<Core>, peer: PeerId, slot: &Slot) -> Result<Arc<Link>> {
        let (local, config) = (core.net.id, &core.config);
        let link = if peer == local {
            let (near, far) = tokio::io::duplex(256 * 1024);
            core.tasks.spawn(server::serve(core.clone(), Box::new(far), local, Path::Direct, None));
            Link::open(Box::new(near), local, (peer, Path::Direct, Scope::Loopback), config, &core.tasks)
                .await?
        } else {
            let connection =
                core.net.connections.best(&peer).ok_or_else(|| broken("the connection closed"))?;
            let turn = match &mut *slot.opening.lock() {
                Some((id, turn)) if *id == connection.id => turn.clone(),
                other => other.insert((connection.id, Arc::default())).1.clone(),
            };
            let _turn = turn.lock().await;
            if let Some(link) = self.ready(core, &peer) {
                return Ok(link);
            }
            let stream = core.net.open_stream(peer, &connection).await?.compat();
            let link = Link::open(
                Box::new(stream),
                local,
                (peer, connection.path, connection.scope),
                config,
                &core.tasks,
            )
            .await?;
            return Ok(slot.link.lock().insert(link).clone());
        };
        let mut held = slot.link.lock();
        Ok(held.clone().filter(|held| !held.is_closed()).unwrap_or_else(|| held.insert(link).clone()))
    }
}
