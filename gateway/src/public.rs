//! The endpoint for outsiders. Anyone can reach it, so every connection is counted and timed.

use std::{
    collections::HashMap,
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use keryx_node::{Code, Node, Result};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use crate::{agora, fetch::Fetcher};

const CONNECTIONS: usize = 256;
const CONNECTIONS_PER_ORIGIN: usize = 64;
/// Also how long an idle connection is kept.
const HEADERS: Duration = Duration::from_secs(30);
/// Ends a client that never reads its response.
const LONGEST_CONNECTION: Duration = Duration::from_mins(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The agents that are open to anyone, being served over plain HTTP. Dropping it stops that.
#[derive(Debug)]
pub struct PublicApi {
    url: String,
    _server: AbortOnDropHandle<()>,
}

/// What tells outsiders apart: an IPv4 address, or the IPv6 network that one subscriber gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Origin(IpAddr);

impl PublicApi {
    /// Starts serving. Documents are fetched from the hosts in `fetch_from` even if they are private.
    pub async fn start(node: Node, address: SocketAddr, fetch_from: Vec<String>) -> Result<Self> {
        let cannot =
            |error| Code::InvalidInput.because(format_args!("cannot serve outsiders on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(cannot)?;
        let url = format!("http://{}", listener.local_addr().map_err(cannot)?);
        let router = agora::server::router(node, Fetcher { trusted: fetch_from });
        Ok(Self { url, _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, router))) })
    }

    /// Where it is served.
    pub fn url(&self) -> &str {
        &self.url
    }
}

async fn serve(listener: TcpListener, router: Router) {
    // Each connection holds its origin's count.
    let (mut connections, mut origins) = (JoinSet::new(), HashMap::<Origin, Arc<()>>::new());
    loop {
        let Ok((stream, address)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        origins.retain(|_, count| Arc::strong_count(count) > 1);
        let origin = Origin::of(address.ip());
        let count = origins.entry(origin).or_default().clone();
        if connections.len() >= CONNECTIONS || Arc::strong_count(&count) > CONNECTIONS_PER_ORIGIN + 1 {
            continue;
        }
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(router.clone().layer(Extension(origin)));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADERS)
            .serve_connection(TokioIo::new(stream), service);
        connections.spawn(async move {
            let _ = tokio::time::timeout(LONGEST_CONNECTION, connection).await;
            drop(count);
        });
    }
}

impl Origin {
    fn of(ip: IpAddr) -> Self {
        Self(match ip.to_canonical() {
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
