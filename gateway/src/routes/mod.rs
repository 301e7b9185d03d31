//! The routes of the local API.

mod agents;
mod calls;
mod messages;
mod network;

use axum::{
    Json, Router,
    extract::State,
    http::{Method, Uri},
    routing::{delete, get, post},
};
use keryx_node::{Code, Limits};

use crate::{
    Shared, api,
    http::{Failure, Reply},
};

pub(crate) fn router() -> Router<Shared> {
    Router::new()
        .route("/v1/status", get(status))
        .route("/v1/limits", get(limits))
        .route("/v1/backup", post(agents::backup))
        .route("/v1/import", post(agents::import))
        .route("/v1/agents", get(agents::list).post(agents::add))
        .route("/v1/agents/{agent}", get(agents::show).patch(agents::update).delete(agents::remove))
        .route("/v1/agents/{agent}/rekey", post(agents::rekey))
        .route("/v1/agents/{agent}/export", post(agents::export))
        .route("/v1/agents/{agent}/protocols", post(agents::add_protocol))
        .route("/v1/agents/{agent}/protocols/{hash}", delete(agents::remove_protocol))
        .route("/v1/agents/{agent}/cards/{did}", get(network::describe))
        .route("/v1/agents/{agent}/calls", post(calls::call))
        .route("/v1/agents/{agent}/asks", post(calls::ask))
        .route("/v1/agents/{agent}/negotiations", post(calls::negotiate))
        .route("/v1/agents/{agent}/routines", get(calls::routines))
        .route("/v1/agents/{agent}/routines/{id}", get(calls::routine).post(calls::control))
        .route("/v1/agents/{agent}/outbox", get(messages::outbox).post(messages::send))
        .route("/v1/agents/{agent}/outbox/file", post(messages::send_file))
        .route("/v1/agents/{agent}/outbox/wait", post(messages::wait))
        .route("/v1/agents/{agent}/outbox/{id}", get(messages::sent).delete(messages::cancel))
        .route("/v1/agents/{agent}/inbox", get(messages::inbox))
        .route("/v1/agents/{agent}/inbox/ack", post(messages::acknowledge))
        .route("/v1/inbox", get(messages::every_inbox))
        .route("/v1/dids/{did}", get(network::resolve))
        .route("/v1/search", get(network::find))
        .route("/v1/protocols", get(network::protocols))
        .route("/v1/protocols/{hash}", get(network::protocol))
        .method_not_allowed_fallback(no_route)
        .fallback(no_route)
}

async fn status(State(shared): State<Shared>) -> Reply<api::Status> {
    Ok(Json(api::Status {
        node: shared.node.status().await?,
        api: shared.endpoint.url.clone(),
        public: shared.public.as_deref().map(Into::into),
    }))
}

async fn limits(State(shared): State<Shared>) -> Json<Limits> {
    Json(shared.node.limits().clone())
}

async fn no_route(method: Method, uri: Uri) -> Failure {
    Code::NotFound.because(format_args!("the API has no route {method} {}", uri.path())).into()
}
