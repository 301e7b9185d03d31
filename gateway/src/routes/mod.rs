//! The routes of the local API.

mod access;
mod agents;
mod calls;
mod messages;
mod network;
mod operations;
mod params;
mod table;
mod trust;

use axum::{
    Json, Router,
    http::{Method, Uri},
};
use keryx_node::{Code, Limits};
use params::Params;
use table::{
    Parameter,
    Scope::{Admin, Operator, Own, Shown},
    Table,
};

use crate::{
    api::{Done, Status},
    http::{Failure, Reply},
    state::Shared,
};

const FOLLOW: Parameter = ("follow", "boolean", "Goes on with each new message.");
const LATEST: Parameter = ("latest", "integer", "Only this many, up to 1,024, and newest first.");
const FORCE: Parameter = ("force", "boolean", "Also discards its unacknowledged and undelivered messages.");
const WORDS: Parameter = ("q", "string", "The words to search for. Required.");
const OWNER: Parameter = ("owner", "string", "Only agents with a credential from this owner.");
const PLACE: Parameter =
    ("at", "string", "A domain, or an ANP agent's DID, handle or description's URL. Required.");
const FILTER: Parameter = ("q", "string", "Only those with any of these words.");
const HOLDER: Parameter = ("holder", "string", "The DID of an agent to ask first.");
const FILE: &[Parameter] = &[
    ("to", "string", "The recipient's DID. Required."),
    ("name", "string", "What to call the file."),
    ("content_type", "string", "Its media type."),
    ("key", "string", "A name that makes sending it again harmless."),
    ("ttl", "number", "The seconds to keep trying."),
    ("reply_to", "string", "The message that it answers."),
];

#[rustfmt::skip]
pub(crate) fn router() -> Router<Shared> {
    Table::default()
        .add((Operator, "GET /v1/status"), status, "The node's addresses, peers, agents and warnings", &[])
        .add((Own, "GET /v1/limits"), limits, "The node's limits", &[])
        .add((Operator, "GET /v1/peers"), operations::peers, "The connected nodes, and the path to each", &[])
        .add((Operator, "GET /v1/refusals"), operations::refusals, "The callers that were lately turned away", &[])
        .add((Operator, "GET /v1/negotiations"), operations::negotiations, "The latest negotiations, move by move", &[])
        .add((Operator, "GET /v1/nicknames"), operations::nicknames, "List the nicknames", &[])
        .add((Admin, "GET /v1/diagnosis"), operations::diagnose, "Why the node cannot be reached, if so", &[])
        .add((Admin, "GET /v1/agents/{agent}/diagnosis/{did}"), operations::diagnose_way, "Why another agent cannot be", &[])
        .add((Admin, "POST /v1/console"), operations::console, "Make a link that opens the console", &[])
        .add((Admin, "POST /v1/stop"), stop, "Stop the node", &[])
        .add((Admin, "POST /v1/backup"), agents::backup, "Write a backup", &[])
        .add((Admin, "POST /v1/import"), agents::import, "Become the home of an exported agent", &[])
        .add((Admin, "POST /v1/apply"), agents::apply, "Make and change many agents", &[])
        .add((Operator, "GET /v1/agents"), agents::all, "List the agents", &[])
        .add((Admin, "POST /v1/agents"), agents::add, "Make an agent", &[])
        .add((Own, "GET /v1/agents/{agent}"), agents::show, "An agent's card and rules", &[])
        .add((Admin, "PATCH /v1/agents/{agent}"), agents::update, "Change an agent", &[])
        .add((Admin, "DELETE /v1/agents/{agent}"), agents::remove, "Delete an agent", &[FORCE])
        .add((Admin, "POST /v1/agents/{agent}/rekey"), agents::rekey, "Start new prekeys", &[])
        .add((Admin, "POST /v1/agents/{agent}/rotate"), trust::rotate, "Replace its key", &[])
        .add((Admin, "POST /v1/agents/{agent}/revoke"), trust::revoke, "Revoke its key, for good", &[])
        .add((Own, "GET /v1/agents/{agent}/domain"), trust::domain, "Its domain name and that name's files", &[])
        .add((Admin, "POST /v1/agents/{agent}/domain"), trust::set_domain, "Give it a domain name", &[])
        .add((Admin, "DELETE /v1/agents/{agent}/domain"), trust::deactivate, "Deactivate its domain name", &[])
        .add((Admin, "POST /v1/agents/{agent}/explain"), trust::explain, "Why a caller would be let in or refused", &[])
        .add((Admin, "POST /v1/agents/{agent}/invitations"), trust::invite, "Make an invitation", &[])
        .add((Admin, "POST /v1/agents/{agent}/invitations/cancel"), trust::cancel, "Make one void", &[])
        .add((Admin, "POST /v1/agents/{agent}/invitations/accept"), trust::accept, "Accept another agent's", &[])
        .add((Operator, "GET /v1/agents/{agent}/contacts"), trust::contacts, "List its contacts", &[])
        .add((Admin, "DELETE /v1/agents/{agent}/contacts/{did}"), trust::remove_contact, "End one, and shut it out", &[])
        .add((Admin, "GET /v1/agents/{agent}/audit"), trust::audit, "Export its audit log", &[])
        .add((Operator, "GET /v1/approvals"), trust::approvals, "List the calls that wait for a person", &[])
        .add((Operator, "POST /v1/approvals/{id}"), trust::decide, "Approve or reject one", &[])
        .add((Admin, "POST /v1/revocations"), trust::publish, "Spread an owner's revocation", &[])
        .add((Admin, "POST /v1/agents/{agent}/export"), agents::export, "Move an agent into a file", &[])
        .add((Admin, "POST /v1/agents/{agent}/protocols"), agents::add_protocol, "Serve a document", &[])
        .add((Admin, "DELETE /v1/agents/{agent}/protocols/{hash}"), agents::remove_protocol, "Stop serving one", &[])
        .add((Admin, "GET /v1/agents/{agent}/tokens"), access::tokens, "List an agent's tokens", &[])
        .add((Admin, "POST /v1/agents/{agent}/tokens"), access::add_token, "Make a token for one agent", &[])
        .add((Admin, "DELETE /v1/agents/{agent}/tokens/{id}"), access::remove_token, "Revoke a token", &[])
        .add((Admin, "GET /v1/agents/{agent}/connections"), access::connections, "List MCP and A2A endpoints", &[])
        .add((Admin, "POST /v1/agents/{agent}/connections"), access::connect, "Get an endpoint for a remote agent", &[])
        .add((Admin, "DELETE /v1/agents/{agent}/connections/{did}"), access::disconnect, "Revoke its endpoints", &[])
        .add((Shown, "GET /v1/agents/{agent}/cards/{did}"), network::describe, "Another agent's card", &[])
        .add((Shown, "POST /v1/agents/{agent}/calls"), calls::call, "Call another agent", &[])
        .add((Own, "POST /v1/agents/{agent}/asks"), calls::ask, "Ask in natural language", &[])
        .add((Own, "POST /v1/agents/{agent}/mcp"), calls::mcp, "Make a request of MCP", &[])
        .add((Own, "POST /v1/agents/{agent}/serving"), calls::serve, "Serve skills while this request lasts", &[])
        .add((Own, "POST /v1/agents/{agent}/serving/{id}"), calls::reply, "Reply to a call", &[])
        .add((Own, "POST /v1/agents/{agent}/negotiations"), calls::negotiate, "Negotiate a task now", &[])
        .add((Shown, "GET /v1/agents/{agent}/routines"), calls::routines, "List the learned routines", &[])
        .add((Own, "GET /v1/agents/{agent}/routines/{id}"), calls::routine, "One protocol's routines", &[])
        .add((Admin, "POST /v1/agents/{agent}/routines/{id}"), calls::control, "Control a routine", &[])
        .add((Shown, "GET /v1/agents/{agent}/outbox"), messages::outbox, "List sent messages", &[LATEST])
        .add((Shown, "POST /v1/agents/{agent}/outbox"), messages::send, "Send messages or durable calls", &[])
        .add((Own, "POST /v1/agents/{agent}/outbox/file"), messages::send_file, "Send the body as a file", FILE)
        .add((Own, "POST /v1/agents/{agent}/outbox/wait"), messages::wait, "Wait for messages to reach a state", &[])
        .add((Own, "GET /v1/agents/{agent}/outbox/{id}"), messages::sent, "One sent message", &[])
        .add((Shown, "DELETE /v1/agents/{agent}/outbox/{id}"), messages::cancel, "Stop trying to deliver one", &[])
        .add((Shown, "GET /v1/agents/{agent}/inbox"), messages::inbox, "The unacknowledged messages", &[FOLLOW])
        .add((Shown, "POST /v1/agents/{agent}/inbox/ack"), messages::acknowledge, "Acknowledge messages", &[])
        .add((Admin, "GET /v1/inbox"), messages::every_inbox, "Every agent's unacknowledged messages", &[FOLLOW])
        .add((Own, "GET /v1/dids/{did}"), network::resolve, "An agent's DID document", &[])
        .add((Own, "GET /v1/dids/{did}/key"), trust::current_key, "An agent's present key, and its owner", &[])
        .add((Shown, "GET /v1/search"), network::find, "Search for agents that are open to anyone", &[WORDS, OWNER])
        .add((Own, "GET /v1/agents/{agent}/anp"), network::find_outside, "List ANP agents outside the network", &[PLACE, FILTER])
        .add((Admin, "GET /v1/protocols"), network::protocols, "List the node's documents", &[])
        .add((Shown, "GET /v1/protocols/{hash}"), network::protocol, "A document, fetched if need be", &[HOLDER])
        .into_router()
        .method_not_allowed_fallback(no_route)
        .fallback(no_route)
}

async fn status(params: Params) -> Reply<Status> {
    Ok(Json(params.shared.status().await?))
}

async fn limits(params: Params) -> Reply<Limits> {
    Ok(Json(params.node().limits().clone()))
}

async fn stop(params: Params) -> Reply<Done> {
    params.shared.stop_asked.cancel();
    Ok(Json(Done {}))
}

async fn no_route(method: Method, uri: Uri) -> Failure {
    Code::NotFound.because(format_args!("the API has no route {method} {}", uri.path())).into()
}
