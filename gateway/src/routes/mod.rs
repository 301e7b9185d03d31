//! The routes of the local API.

mod access;
mod agents;
mod calls;
mod extract;
mod files;
mod groups;
mod history;
mod jobs;
mod messages;
mod network;
mod openapi;
mod operations;
mod publishing;
mod receipts;
mod replicas;
mod search;
mod table;
mod things;
mod topics;
mod transfers;
mod trust;
mod waking;

use axum::{
    Router,
    http::{Method, Uri},
};
use keryx_node::Code;
use table::{
    Scope::{Admin, Agent, AgentOrConsole, Console, Serving},
    Table,
};

use crate::{http::Failure, state::Shared};

#[rustfmt::skip]
pub(crate) fn router() -> Router<Shared> {
    let table = Table::default()
        .add(Console, "GET /v1/status", operations::status, "The node's addresses, peers, agents and warnings")
        .add(AgentOrConsole, "GET /v1/limits", operations::limits, "The node's limits")
        .add(Console, "GET /v1/peers", operations::peers, "The connected nodes, and the path to each")
        .add(Console, "GET /v1/refusals", operations::refusals, "The callers that were lately turned away")
        .add(Console, "GET /v1/negotiations", operations::negotiations, "The latest negotiations, move by move")
        .add(Console, "GET /v1/nicknames", operations::nicknames, "List the nicknames")
        .add(Admin, "POST /v1/nicknames", operations::add_nickname, "Give a DID a nickname")
        .add(AgentOrConsole, "GET /v1/nicknames/{id}", operations::nickname, "What a nickname stands for")
        .add(Admin, "DELETE /v1/nicknames/{id}", operations::remove_nickname, "Drop a nickname")
        .add(Admin, "GET /v1/remote", access::remote, "The ways in from other machines")
        .add(Admin, "POST /v1/transfers", transfers::upload, "Put the body in a file on the node's machine")
        .add(Admin, "GET /v1/transfers/{id}", transfers::download, "The bytes of that file")
        .add(Admin, "DELETE /v1/transfers/{id}", transfers::delete, "Delete it")
        .add(Admin, "GET /v1/diagnosis", operations::diagnose, "Why the node cannot be reached, if so")
        .add(Admin, "GET /v1/agents/{agent}/diagnosis/{did}", operations::diagnose_peer, "Why another agent cannot be")
        .add(Admin, "POST /v1/console", operations::console, "Make a link that opens the console")
        .add(Admin, "POST /v1/stop", operations::stop, "Stop the node")
        .add(Admin, "POST /v1/backup", agents::backup, "Write a backup")
        .add(Admin, "POST /v1/import", agents::import, "Become the home of an exported agent, or a replica")
        .add(Admin, "POST /v1/apply", agents::apply, "Make and change many agents")
        .add(Console, "GET /v1/agents", agents::all, "List the agents")
        .add(Admin, "POST /v1/agents", agents::add, "Make an agent")
        .add(Agent, "GET /v1/agents/{agent}", agents::show, "An agent's card and rules")
        .add(Admin, "PATCH /v1/agents/{agent}", agents::update, "Change an agent")
        .add(Admin, "DELETE /v1/agents/{agent}", agents::remove, "Delete an agent")
        .add(Admin, "POST /v1/agents/{agent}/rekey", agents::rekey, "Start new prekeys")
        .add(Admin, "POST /v1/agents/{agent}/rotate", trust::rotate, "Replace its key")
        .add(Admin, "POST /v1/agents/{agent}/revoke", trust::revoke, "Revoke its key, for good")
        .add(Agent, "GET /v1/agents/{agent}/domain", trust::domain, "Its domain name and that name's files")
        .add(Admin, "POST /v1/agents/{agent}/domain", trust::set_domain, "Give it a domain name")
        .add(Admin, "DELETE /v1/agents/{agent}/domain", trust::deactivate, "Deactivate its domain name")
        .add(Console, "POST /v1/agents/{agent}/explain", trust::explain, "Why a caller would be let in or refused")
        .add(Admin, "POST /v1/agents/{agent}/preview", trust::preview, "What its model would be sent for a request")
        .add(Console, "POST /v1/agents/{agent}/invitations", trust::invite, "Make an invitation")
        .add(Console, "POST /v1/agents/{agent}/invitations/status", trust::invitation_status, "Who has accepted one")
        .add(Console, "POST /v1/agents/{agent}/invitations/cancel", trust::cancel, "Make one void")
        .add(Console, "POST /v1/agents/{agent}/invitations/accept", trust::accept, "Accept another agent's")
        .add(Console, "GET /v1/agents/{agent}/contacts", trust::contacts, "List its contacts")
        .add(Console, "DELETE /v1/agents/{agent}/contacts/{did}", trust::remove_contact, "End one, and shut it out")
        .add(Admin, "GET /v1/agents/{agent}/audit", trust::audit, "Export its audit log")
        .add(Console, "GET /v1/approvals", trust::approvals, "List the calls that wait for a person")
        .add(Console, "POST /v1/approvals/{id}", trust::decide, "Approve or reject one")
        .add(Admin, "POST /v1/revocations", trust::publish, "Spread an owner's revocation")
        .add(Admin, "POST /v1/agents/{agent}/export", agents::export, "Move an agent into a file")
        .add(Admin, "POST /v1/agents/{agent}/protocols", agents::add_protocol, "Serve a document")
        .add(Admin, "DELETE /v1/agents/{agent}/protocols/{hash}", agents::remove_protocol, "Stop serving one")
        .add(Admin, "GET /v1/agents/{agent}/tokens", access::tokens, "List an agent's tokens")
        .add(Admin, "POST /v1/agents/{agent}/tokens", access::add_token, "Make a token for one agent")
        .add(Admin, "DELETE /v1/agents/{agent}/tokens/{id}", access::remove_token, "Revoke a token")
        .add(Admin, "GET /v1/agents/{agent}/connections", access::connections, "List MCP and A2A endpoints")
        .add(Admin, "POST /v1/agents/{agent}/connections", access::connect, "Get an endpoint for a remote agent")
        .add(Admin, "DELETE /v1/agents/{agent}/connections/{did}", access::disconnect, "Revoke its endpoints")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/cards/{did}", network::describe, "Another agent's card")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/calls", calls::call, "Call another agent")
        .add(Agent, "GET /v1/agents/{agent}/things/{did}", things::describe, "Another agent's Thing Description")
        .add(Agent, "POST /v1/agents/{agent}/things/{did}", things::invoke, "Invoke one of that Thing's actions")
        .add(Agent, "POST /v1/agents/{agent}/asks", calls::ask, "Ask in natural language")
        .add(Agent, "POST /v1/agents/{agent}/mcp", calls::mcp, "Make a request of MCP")
        .add(Serving, "POST /v1/agents/{agent}/serving", calls::serve, "Serve skills and asks while this request lasts")
        .add(Serving, "POST /v1/agents/{agent}/serving/leave", calls::leave, "Take no more calls or asks")
        .add(Serving, "POST /v1/agents/{agent}/serving/{id}", calls::reply, "Reply to a call or an ask")
        .add(Serving, "POST /v1/agents/{agent}/handling", waking::attach, "Handle messages while this request lasts")
        .add(Serving, "POST /v1/agents/{agent}/handling/leave", waking::leave, "Take no more messages")
        .add(Serving, "POST /v1/agents/{agent}/handling/{id}", waking::finish, "Say what became of one")
        .add(Agent, "POST /v1/agents/{agent}/negotiations", calls::negotiate, "Negotiate a task now")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/routines", calls::routines, "List the learned routines")
        .add(Agent, "GET /v1/agents/{agent}/routines/{id}", calls::routine, "One protocol's routines")
        .add(Admin, "POST /v1/agents/{agent}/routines/{id}", calls::control, "Control a routine")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/outbox", messages::outbox, "List sent messages")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/outbox", messages::send, "Send messages or durable calls")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/outbox/file", messages::send_file, "Send the body as a file")
        .add(Agent, "POST /v1/agents/{agent}/outbox/wait", messages::wait, "Wait for messages to reach a state")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/outbox/{id}", messages::sent, "One sent message")
        .add(AgentOrConsole, "DELETE /v1/agents/{agent}/outbox/{id}", messages::cancel, "Stop trying to deliver one")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/inbox", messages::inbox, "The unacknowledged messages")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/inbox/ack", messages::acknowledge, "Acknowledge messages")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/inbox/{id}/file", files::download, "The bytes of a received file")
        .add(Agent, "DELETE /v1/agents/{agent}/inbox/{id}/file", files::delete, "Acknowledge one, and delete it")
        .add(Admin, "GET /v1/inbox", messages::every_inbox, "Every agent's unacknowledged messages")
        .add(Agent, "GET /v1/dids/{did}", network::resolve, "An agent's DID document")
        .add(Agent, "GET /v1/dids/{did}/key", trust::current_key, "An agent's present key, and its owner")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/search", search::find_as, "Search for agents that are open to anyone, or to it as a partner")
        .add(AgentOrConsole, "GET /v1/search", search::find, "Search for agents that are open to anyone")
        .add(Agent, "GET /v1/agents/{agent}/providers/{hash}", search::providers, "The agents that serve a Protocol Document")
        .add(AgentOrConsole, "GET /v1/agents/{agent}/vouches", search::vouches, "Those that it vouches for")
        .add(AgentOrConsole, "POST /v1/agents/{agent}/vouches", search::vouch, "Vouch for an agent, in public")
        .add(AgentOrConsole, "DELETE /v1/agents/{agent}/vouches/{did}", search::withdraw, "Take a vouch back")
        .add(Agent, "GET /v1/agents/{agent}/anp", network::find_outside, "List ANP agents outside the network")
        .add(Admin, "GET /v1/protocols", network::protocols, "List the node's documents")
        .add(AgentOrConsole, "GET /v1/protocols/{hash}", network::protocol, "A document, fetched if need be");
    [groups::routes, history::routes, jobs::routes, receipts::routes, replicas::routes, topics::routes]
        .into_iter()
        .fold(table, |table, add| add(table))
        .into_router()
        .method_not_allowed_fallback(no_route)
        .fallback(no_route)
}

async fn no_route(method: Method, uri: Uri) -> Failure {
    Code::NotFound.because(format_args!("the API has no route {method} {}", uri.path())).into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{Bridges, Gateway, Options, testing::OfflineNode};

    async fn request(gateway: &Gateway, line: &str, body: Vec<u8>) -> (u16, Value) {
        let endpoint = &gateway.shared.endpoint;
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("{}{path}", endpoint.url).parse().unwrap();
        let client = keryx_io::proxy::Proxy::default().client(&url).unwrap().build().unwrap();
        let request = client.request(method.parse().unwrap(), url).bearer_auth(&endpoint.token).body(body);
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    async fn start(offline: &OfflineNode) -> Gateway {
        Gateway::start(offline.node.clone(), Bridges::default(), Options::default()).await.unwrap()
    }

    #[tokio::test]
    async fn the_openapi_document_has_the_query_that_a_handler_takes() {
        let offline = OfflineNode::start().await;
        let (_, document) = request(&start(&offline).await, "GET /v1/openapi.json", Vec::new()).await;
        let parameters =
            document["paths"]["/v1/agents/{agent}/inbox"]["get"]["parameters"].as_array().unwrap();
        assert_eq!(
            parameters.iter().map(|one| &one["name"]).collect::<Vec<_>>(),
            ["agent", "follow", "timeout"]
        );
        assert_eq!(parameters[1]["description"], "Goes on with each new message.");
        assert_eq!(parameters[1]["schema"], json!({"type": "boolean"}));
    }

    #[tokio::test]
    async fn a_bad_timeout_is_refused_before_anything_is_changed() {
        let offline = OfflineNode::start().await;
        let body = br#"{"name": "shop"}"#.into();
        let (status, _) = request(&start(&offline).await, "POST /v1/agents?timeout=soon", body).await;
        assert_eq!(status, 400);
        assert!(offline.node.agent("shop").is_err());
    }

    #[tokio::test]
    async fn a_client_that_is_still_sending_hears_why_it_was_refused() {
        let offline = OfflineNode::start().await;
        let file = vec![0; 32 << 20];
        let (status, failure) =
            request(&start(&offline).await, "POST /v1/agents/nobody/outbox/file?to=ann", file).await;
        assert_eq!(status, 404);
        assert_eq!(failure["error"]["code"], "not_found");
    }
}
