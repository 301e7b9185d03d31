//! Serving HTTP on the connections that come through Keryx.

use std::sync::Arc;

use axum::{Router, extract::Request, middleware::from_fn};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use keryx_node::RemoteRequest;
use tokio::{sync::mpsc, task::JoinSet};

use super::guard::{Guard, Peer};
use crate::{http::read_to_the_end, tokens::Access};

/// Ends with the gateway, and its connections with it.
pub(super) async fn serve(mut requests: mpsc::Receiver<RemoteRequest>, guard: Arc<Guard>, router: Router) {
    let router = router.layer(from_fn(read_to_the_end));
    let closed = guard.shared.closed.clone();
    let mut connections = JoinSet::new();
    while let Some(Some(request)) = closed.run_until_cancelled(requests.recv()).await {
        while connections.try_join_next().is_some() {}
        let peer = Peer(format!("{} ({})", request.peer, request.path));
        match guard.access(&request.token, &peer.0).await {
            Ok(access) => {
                connections.spawn(connection(request, peer, access, guard.clone(), router.clone()));
            }
            Err(error) => request.refuse(error),
        }
    }
}

async fn connection(request: RemoteRequest, peer: Peer, access: Access, guard: Arc<Guard>, router: Router) {
    let routes = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer.clone());
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    // With a timer, hyper closes a connection that has been idle for 30 seconds.
    http.timer(TokioTimer::new());
    let mut serving = std::pin::pin!(http.serve_connection(TokioIo::new(request.accept()), service));
    tokio::select! {
        _ = serving.as_mut() => return,
        () = access.revoked(guard.shared.clone()) => {}
    }
    // The request in progress may be the one that revoked the token.
    serving.as_mut().graceful_shutdown();
    let _ = serving.await;
}
