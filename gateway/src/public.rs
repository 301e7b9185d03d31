//! The endpoint for outsiders. Anyone can reach it, so every connection is counted and timed.

use std::{
    collections::HashMap,
    fmt,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use axum::{Extension, Router, http::HeaderMap, middleware::from_fn};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use keryx_node::{Agent, Code, Guest, Node, Result, support::parse_url};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::server::TlsStream;
use tokio_util::{either::Either, task::AbortOnDropHandle};

use crate::{Options, Shared, agora, anp, connect, http, tls::Tls};

const CONNECTIONS: usize = 256;
const CONNECTIONS_PER_ORIGIN: usize = 64;
/// Also how long an idle connection is kept.
const HEADERS: Duration = Duration::from_secs(30);
/// Ends a client that never reads its response.
const LONGEST_CONNECTION: Duration = Duration::from_mins(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What tells outsiders apart: an IPv4 address, or the IPv6 network that one subscriber gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Origin(IpAddr);

pub(crate) struct Listener(TcpListener, Option<Tls>);

/// Returns the listener, and the URL by which it is reached.
pub(crate) async fn bind(options: &Options) -> Result<Option<(Listener, String)>> {
    if options.tls.is_some()
        && !options.public_url.as_ref().is_some_and(|url| url.trim().starts_with("https://"))
    {
        return Err(
            Code::InvalidInput.because("TLS needs `public-url`, the https URL that the certificate is for")
        );
    }
    let Some(address) = options.public else {
        let alone = |_| Err(Code::InvalidInput.because("`public-url` needs `public`, the address behind it"));
        return options.public_url.as_ref().map_or(Ok(None), alone);
    };
    let cannot =
        |error| Code::InvalidInput.because(format_args!("cannot serve outsiders on {address}: {error}"));
    let listener = TcpListener::bind(address).await.map_err(cannot)?;
    let url = match &options.public_url {
        Some(url) => parse_url("public-url", url)?.as_str().trim_end_matches('/').into(),
        None => format!("http://{}", listener.local_addr().map_err(cannot)?),
    };
    Ok(Some((Listener(listener, options.tls.clone().map(Tls::load).transpose()?), url)))
}

pub(crate) fn start(listener: Listener, shared: &Shared) -> AbortOnDropHandle<()> {
    let router = anp::router()
        .merge(connect::public())
        .with_state(shared.clone())
        .merge(agora::server::router(shared.node.clone()));
    listener.serve(router)
}

impl Listener {
    pub(crate) fn plain(listener: TcpListener) -> Self {
        Self(listener, None)
    }

    pub(crate) fn serve(self, router: Router) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(serve(self, router.layer(from_fn(http::read_to_the_end)))))
    }
}

/// An agent that is not open is not told apart from one that does not exist.
pub(crate) fn guest(node: &Node, agent: &str, origin: &Origin, head: &HeaderMap) -> Result<(Agent, Guest)> {
    let agent = node.agent(agent).map(|agent| agent.traced(http::trace_in(head)));
    let guest = agent.and_then(|agent| Ok((agent.clone(), agent.guest(&origin.to_string())?)));
    guest.map_err(|_| Code::NotFound.because("no agent of this name is open to anyone"))
}

async fn serve(Listener(listener, mut tls): Listener, router: Router) {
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
        let (router, tls) = (router.clone().layer(Extension(origin)), tls.as_mut().map(Tls::acceptor));
        connections.spawn(async move {
            match tls {
                None => converse(Either::Left(stream), router).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(HEADERS, tls.accept(stream)).await {
                        converse(Either::Right(stream), router).await;
                    }
                }
            }
            drop(count);
        });
    }
}

async fn converse(stream: Either<TcpStream, TlsStream<TcpStream>>, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADERS);
    let _ = timeout(
        LONGEST_CONNECTION,
        http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)),
    )
    .await;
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
