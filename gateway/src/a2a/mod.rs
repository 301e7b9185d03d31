//! Agent2Agent, both ways. Whatever its version and binding, a request is version 1.0's JSON in here.

mod bridge;
mod caller;
mod card;
mod client;
mod contexts;
mod deferred;
mod entrance;
mod errors;
mod file_bytes;
mod index;
mod legacy;
mod mixed;
mod native;
mod places;
mod plan;
mod push;
mod request;
mod sending;
mod server;
mod target;
mod task;
mod text;

use std::sync::Arc;

pub(crate) use bridge::A2aBridge;
pub(crate) use client::inspect;
pub(crate) use entrance::{Entrance, Front, Grant};
use futures::stream::BoxStream;
use keryx_node::{Limits, Node};
use request::{Method, Request};
use serde::{Deserialize, Serialize};
pub(crate) use server::serve;
pub(crate) use target::{Target, prefetch};
use tokio_util::sync::CancellationToken;

use crate::tunnel::{Event, Fault};

pub(crate) const KIND: &str = "a2a";
const TUNNEL: &str = "keryx.a2a";

type Events = BoxStream<'static, Event>;

/// What all of a node's A2A endpoints share.
pub(crate) struct Service {
    node: Node,
    limits: Limits,
    running: native::Running,
    push: push::Push,
}

impl Service {
    /// It posts push notifications until `closed`.
    pub(crate) fn start(node: &Node, closed: CancellationToken) -> Arc<Self> {
        let service = Arc::new(Self {
            node: node.clone(),
            limits: node.limits().clone(),
            running: native::Running::default(),
            push: push::Push::new(node, closed),
        });
        tokio::spawn(push::resume(service.clone()));
        service
    }
}

/// A binding, in one version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Dialect {
    Rpc,
    Rest,
    OldRpc,
    OldRest,
}

impl Dialect {
    const ALL: [Self; 4] = [Self::Rpc, Self::Rest, Self::OldRpc, Self::OldRest];

    fn is_rpc(self) -> bool {
        matches!(self, Self::Rpc | Self::OldRpc)
    }

    fn is_old(self) -> bool {
        matches!(self, Self::OldRpc | Self::OldRest)
    }

    fn binding(self) -> &'static str {
        if self.is_rpc() { "JSONRPC" } else { "HTTP+JSON" }
    }

    fn version(self) -> &'static str {
        if self.is_old() { "0.3" } else { "1.0" }
    }
}

/// The request must have been checked.
async fn answer(service: Arc<Service>, target: Target, request: Request) -> Result<Events, Fault> {
    let mut seen = target.look(false).await?;
    if request.method.sends() {
        if let (None, Target::Peer(agent, to)) = (seen.native(), &target)
            && let Some(events) = deferred::Remote::new(agent, *to).try_live(&request).await?
        {
            return Ok(events);
        }
        seen = target.look(true).await?;
    }
    match (seen.native(), &target) {
        (Some(card), _) => native::Tasks::new(service, target).answer(card, seen.away, request).await,
        (None, Target::Peer(agent, to)) => deferred::Remote::new(agent, *to).answer(seen.away, request).await,
        (None, Target::Guest(..)) => Ok(target.tunnel(&request)),
    }
}
