//! Push notifications. The endpoint's own node keeps the webhooks, follows their tasks as any caller
//! would, and posts what changes. So an agent never learns a webhook, and need not support them.

mod config;
mod post;
mod slots;
mod updates;
mod watcher;
mod webhooks;

use std::{sync::Arc, time::Duration};

pub(super) use config::Method;
use keryx_node::{Agent, Node, Result};
use post::Poster;
use slots::Slots;
use tokio_util::sync::CancellationToken;
use watcher::{WATCHES, Watch, Watcher};
pub(super) use webhooks::Webhooks;

use super::Service;

/// How soon a watch goes on that was not resumed at the start, such as one of an imported agent.
const SWEEP: Duration = Duration::from_mins(1);

/// What all of a node's webhooks share.
pub(super) struct Push {
    slots: Arc<Slots>,
    poster: Poster,
    closed: CancellationToken,
}

impl Push {
    pub(super) fn new(node: &Node, closed: CancellationToken) -> Self {
        Self { slots: Arc::default(), poster: Poster::new(node), closed }
    }
}

/// Keeps a watcher running for every stored watch, until the gateway closes.
pub(super) async fn resume(service: Arc<Service>) {
    let sweeps = async {
        loop {
            for agent in service.node.agents() {
                if let Err(error) = resume_agent(&service, &agent).await {
                    tracing::warn!(agent = agent.name(), %error, "cannot resume A2A push notifications");
                }
            }
            tokio::time::sleep(SWEEP).await;
        }
    };
    service.push.closed.run_until_cancelled(sweeps).await;
}

async fn resume_agent(service: &Arc<Service>, agent: &Agent) -> Result<()> {
    for watch in agent.storage().list::<Watch>(WATCHES).await? {
        if let Some(slot) = service.push.slots.take(watch.serial, &watch.entrance) {
            Watcher::new(service.clone(), agent.clone(), watch, slot).spawn(None);
        }
    }
    Ok(())
}
