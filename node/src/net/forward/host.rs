//! The host's side of forwarding.

use std::{io, sync::Arc, time::Duration};

use libp2p::Stream;
use rustix::process::{Resource, getrlimit};
use tokio::{
    io::{AsyncWriteExt, copy},
    time::timeout,
};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use super::{CONNECTED, FAILED, GREETING, greet, read_greeting, read_request};
use crate::{
    config::Config,
    hooks::Duplex,
    net::{
        budget::{AddressBudget, Source},
        checked::Dns,
        dialer::Dialer,
    },
    tasks::Tasks,
};

/// Well within the ten seconds that the client gives its dial, so that it hears of a failure.
const DIALLING: Duration = Duration::from_secs(5);
/// As for circuits.
const PER_CONNECTION: usize = 4;

pub(in crate::net) struct Forwarder {
    dialer: Arc<Dialer>,
    budget: Arc<AddressBudget>,
    tasks: Tasks,
}

impl Forwarder {
    pub(in crate::net) fn new(config: &Config, tasks: &Tasks) -> Self {
        // Each takes a descriptor, and the connections and the database need theirs.
        let spare = getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files / 4).ok());
        let wanted = PER_CONNECTION.saturating_mul(config.limits.connections as usize);
        Self {
            // Not the node's own resolver, which lets the operator's names lead to the LAN.
            dialer: Arc::new(Dialer { dns: Dns::default(), proxy: config.proxy.clone() }),
            budget: AddressBudget::new(wanted.min(spare.unwrap_or(usize::MAX))),
            tasks: tasks.clone(),
        }
    }

    pub(in crate::net) fn serve(&self, client: Stream, source: Source) {
        let dialer = self.dialer.clone();
        let share = self.budget.join(source);
        share.weigh(1);
        self.tasks.spawn(async move {
            if let Some(Err(error)) = share.keep_for(forward(&dialer, client.compat())).await {
                tracing::debug!(%error, "a forwarded connection failed");
            }
        });
    }
}

async fn forward(dialer: &Dialer, mut client: Compat<Stream>) -> io::Result<()> {
    let dialled = timeout(DIALLING, dial(dialer, &mut client)).await.unwrap_or_else(|late| Err(late.into()));
    client.write_u8(if dialled.is_ok() { CONNECTED } else { FAILED }).await?;
    client.flush().await?;
    let node = dialled?;
    // The node has been greeted already, so the host plays its part.
    timeout(DIALLING, read_greeting(&mut client)).await??;
    client.write_all(GREETING).await?;
    client.flush().await?;

    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_node, mut to_node) = tokio::io::split(node);
    tokio::select! {
        sent = copy(&mut from_client, &mut to_node) => sent?,
        received = copy(&mut from_node, &mut to_client) => received?,
    };
    to_client.shutdown().await
}

/// A client's bytes go only to what has answered as a node, or the host would be an open proxy.
async fn dial(dialer: &Dialer, client: &mut Compat<Stream>) -> io::Result<Box<dyn Duplex>> {
    let mut node = dialer.connect(&read_request(client).await?).await?;
    greet(&mut node).await?;
    Ok(node)
}
