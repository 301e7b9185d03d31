//! Whether an agent that a search has found is online. Its node gets a ping, and learns nothing of the search.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::select_ok};
use keryx_identity::Did;
use keryx_messaging::Result;
use keryx_wire::Request;
use libp2p::PeerId;
use tokio::{sync::oneshot, time::timeout};

use super::Searcher;
use crate::address::Peer;

/// After this an agent counts as offline.
const PATIENCE: Duration = Duration::from_secs(1);
/// For one that was offline when it was last found.
const GLANCE: Duration = Duration::from_millis(40);
/// The check goes on without the search for this long, so that the next one knows better.
const WHOLE_CHECK: Duration = Duration::from_secs(5);
/// For the node that its entry names, before its record is looked up.
const HEAD_START: Duration = Duration::from_millis(250);

impl Searcher {
    pub(super) async fn is_online(self: &Arc<Self>, did: Did, home: Option<PeerId>) -> bool {
        if self.agents.serving(&did).is_some() {
            return true;
        }
        let patience = if self.absent.lock().contains_key(&did) { GLANCE } else { PATIENCE };
        let (tell, told) = oneshot::channel();
        let this = self.clone();
        self.tasks.spawn(async move {
            if timeout(WHOLE_CHECK, this.reach(did, home)).await.is_ok_and(|reached| reached.is_ok()) {
                let _ = tell.send(());
                this.absent.lock().remove(&did);
            }
        });
        let is_online = timeout(patience, told).await.is_ok_and(|told| told.is_ok());
        if !is_online {
            self.absent.lock().insert(did, ());
        }
        is_online
    }

    async fn reach(&self, did: Did, home: Option<PeerId>) -> Result<()> {
        if let Some(home) = home.filter(|home| *home != self.directory.net.id)
            && let Ok(Ok(())) = timeout(HEAD_START, self.ping(&home.into())).await
        {
            return Ok(());
        }
        let known = self.resolver.resolve(did).await?;
        let replicas = known.record.replicas.iter().flat_map(|replicas| replicas.keys.keys());
        let of_key =
            |key: Did| async move { self.ping(&self.resolver.resolve(key).await?.home).await }.boxed();
        select_ok([did].into_iter().chain(replicas.copied()).map(of_key)).await.map(drop)
    }

    async fn ping(&self, node: &Peer) -> Result<()> {
        let links = &self.directory.links;
        match links.current(&node.id) {
            Some(link) => link.request(Request::Ping).await.map(drop),
            None => links.get(node).await.map(drop),
        }
    }
}
