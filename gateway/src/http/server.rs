//! Accepting connections. No token is needed to open one, so every one is counted and timed.

use std::{
    cmp::Reverse,
    collections::HashMap,
    fmt,
    net::{IpAddr, Ipv6Addr},
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    extract::Request,
    middleware::from_fn,
};
use futures::TryFutureExt;
use hyper::{
    body::{Frame, SizeHint},
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, sync::CancellationToken, task::AbortOnDropHandle};

use super::{Tls, body::read_to_the_end};

/// How long a client has to send a request's headers, and so how long an idle connection is kept.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long requests in progress get to hear that the node is stopping.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);

/// The limits on a listener's connections.
#[derive(Clone, Copy)]
pub(crate) struct ConnectionLimits {
    /// One address may have them all while no other wants one, as a company or a reverse proxy is one address.
    connections: usize,
    /// Ends a client that never reads its response.
    lifetime: Duration,
}

pub(crate) struct Listener {
    pub(crate) socket: TcpListener,
    /// The URL that its clients use.
    pub(crate) url: String,
    pub(crate) tls: Option<Tls>,
    pub(crate) limits: ConnectionLimits,
}

/// A listener, being served. Dropping it breaks its connections off.
pub(crate) struct Server {
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

/// What tells outsiders apart: an IPv4 address, or the IPv6 network that one subscriber gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Origin(IpAddr);

struct Connection {
    origin: Origin,
    /// Held by the connection's task, and by each request until it has been answered.
    users: Weak<()>,
    task: AbortHandle,
}

/// A response's body, which keeps its connection from counting as idle.
struct TrackedBody {
    body: Body,
    _user: Arc<()>,
}

impl ConnectionLimits {
    pub(crate) const ANYONE: Self = Self { connections: 256, lifetime: Duration::from_mins(30) };
    /// Programs on this machine share one address, and follow an inbox for as long as they run.
    pub(crate) const LOCAL: Self = Self { connections: 4096, lifetime: Duration::MAX };

    /// Which of `open`, oldest first, must go if they are too many: of the origin that has the most, the oldest
    /// idle one. Refusing the newest would let silent connections keep everyone out.
    fn connection_to_drop(&self, open: &[Connection]) -> Option<usize> {
        if open.len() <= self.connections {
            return None;
        }
        let mut totals = HashMap::<Origin, usize>::new();
        for connection in open {
            *totals.entry(connection.origin).or_default() += 1;
        }
        let ranked = open.iter().enumerate().map(|(index, one)| {
            let oldest_idle = (one.users.strong_count() <= 1).then_some(Reverse(index));
            (totals.get(&one.origin).copied().unwrap_or(0), oldest_idle, index)
        });
        ranked.max().map(|(.., index)| index)
    }
}

impl Listener {
    /// Each request has its [`Origin`] as an extension.
    pub(crate) fn serve(self, router: Router) -> Server {
        let router = router.layer(from_fn(read_to_the_end));
        let stop = CancellationToken::new();
        Server { task: AbortOnDropHandle::new(tokio::spawn(self.accept(router, stop.clone()))), stop }
    }

    async fn accept(self, router: Router, stop: CancellationToken) {
        let Self { socket, mut tls, limits, .. } = self;
        let mut tasks = JoinSet::new();
        let mut open = Vec::<Connection>::new();
        while let Some(accepted) = stop.run_until_cancelled(socket.accept()).await {
            let Ok((stream, address)) = accepted else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            open.retain(|one| !one.task.is_finished());
            let origin = Origin::of(address.ip());
            let user = Arc::new(());
            let tls = tls
                .as_mut()
                .map(|tls| tls.acceptor(|error| tracing::warn!(error, "keeping the last certificate")));
            let users = Arc::downgrade(&user);
            let serving = serve_connection(stream, tls, origin, user, router.clone(), stop.clone());
            open.push(Connection { origin, users, task: tasks.spawn(timeout(limits.lifetime, serving)) });
            if let Some(index) = limits.connection_to_drop(&open) {
                open.remove(index).task.abort();
            }
        }
        drop(socket);
        while tasks.join_next().await.is_some() {}
    }
}

impl Server {
    pub(crate) async fn close(self) {
        self.stop.cancel();
        let _ = timeout(SHUTDOWN_GRACE, self.task).await;
    }
}

async fn serve_connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    origin: Origin,
    user: Arc<()>,
    router: Router,
    stop: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    let stream = match tls {
        None => Either::Left(stream),
        Some(tls) => {
            let Ok(Ok(stream)) = timeout(HEADER_TIMEOUT, tls.accept(stream)).await else { return };
            Either::Right(Box::new(stream))
        }
    };
    let routes = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(origin);
        let user = user.clone();
        routes.call(request).map_ok(|response| response.map(|body| TrackedBody { body, _user: user }))
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

impl HttpBody for TrackedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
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
