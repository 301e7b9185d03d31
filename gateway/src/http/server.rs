//! Accepting connections. No token is needed to open one, so every one is counted and timed.

use std::{
    collections::HashMap,
    fmt,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use axum::{Router, extract::Request, middleware::from_fn};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, sync::CancellationToken, task::AbortOnDropHandle};

use super::body::read_to_the_end;
use crate::tls::Tls;

/// Also how long an idle connection is kept.
const HEADERS: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long requests in progress get to hear that the node is stopping.
const LAST_ANSWERS: Duration = Duration::from_millis(500);

/// What the clients of one address may take.
#[derive(Clone, Copy)]
pub(crate) struct Audience {
    connections: usize,
    per_origin: usize,
    /// Ends a client that never reads its response.
    longest: Duration,
}

pub(crate) struct Listener {
    pub(crate) socket: TcpListener,
    pub(crate) tls: Option<Tls>,
    pub(crate) audience: Audience,
}

/// A listener, being served. Dropping it breaks its connections off.
pub(crate) struct Server {
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

/// What tells outsiders apart: an IPv4 address, or the IPv6 network that one subscriber gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Origin(IpAddr);

impl Audience {
    pub(crate) const ANYONE: Self = Self { connections: 256, per_origin: 64, longest: Duration::from_mins(30) };
    /// Programs on this machine share one address, and follow an inbox for as long as they run.
    pub(crate) const LOCAL: Self = Self { connections: 4096, per_origin: 4096, longest: Duration::MAX };
}

impl Listener {
    /// Each request has its [`Origin`] as an extension.
    pub(crate) fn serve(self, router: Router) -> Server {
        let (router, stop) = (router.layer(from_fn(read_to_the_end)), CancellationToken::new());
        Server { task: AbortOnDropHandle::new(tokio::spawn(self.accept(router, stop.clone()))), stop }
    }

    async fn accept(self, router: Router, stop: CancellationToken) {
        let Self { socket, mut tls, audience } = self;
        // Each connection holds its origin's count.
        let (mut connections, mut origins) = (JoinSet::new(), HashMap::<Origin, Arc<()>>::new());
        while let Some(accepted) = stop.run_until_cancelled(socket.accept()).await {
            let Ok((stream, address)) = accepted else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            origins.retain(|_, count| Arc::strong_count(count) > 1);
            let origin = Origin::of(address.ip());
            let count = origins.entry(origin).or_default().clone();
            if connections.len() >= audience.connections || Arc::strong_count(&count) > audience.per_origin + 1 {
                continue;
            }
            let tls = tls.as_mut().map(Tls::acceptor);
            let conversation = converse(stream, tls, origin, router.clone(), stop.clone());
            connections.spawn(async move {
                let _ = timeout(audience.longest, conversation).await;
                drop(count);
            });
        }
        drop(socket);
        while connections.join_next().await.is_some() {}
    }
}

impl Server {
    pub(crate) async fn close(self) {
        self.stop.cancel();
        let _ = timeout(LAST_ANSWERS, self.task).await;
    }
}

async fn converse(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    origin: Origin,
    router: Router,
    stop: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    let stream = match tls {
        None => Either::Left(stream),
        Some(tls) => {
            let Ok(Ok(stream)) = timeout(HEADERS, tls.accept(stream)).await else { return };
            Either::Right(Box::new(stream))
        }
    };
    let routes = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(origin);
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADERS);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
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
