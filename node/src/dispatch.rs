//! Where each request from a peer goes. Every one takes the same path: open, policy, protocol,
//! routine or model, reply.

use std::sync::Arc;

use keryx_messaging::Result;

use crate::{
    call,
    core::Core,
    discovery::{directory, documents},
    link::{
        Caller, Client, Responder,
        wire::{Ask, Reply, Request, Response, unexpected},
    },
    mail::{self, host},
    negotiation,
};

/// Answers what one agent asks of another.
pub(crate) async fn ask(core: &Arc<Core>, caller: Caller, ask: Ask, responder: &Responder) -> Result<Reply> {
    let profile = caller.agent.profile();
    // A parcel has its own check: its receipts are let in by matching the outbox.
    if !matches!(ask, Ask::Deliver(_)) {
        profile.settings.policy.check(&caller.did).inspect_err(|_| {
            tracing::info!(agent = caller.agent.name, caller = %caller.did, "refused a caller that is not allowed");
        })?;
    }
    match ask {
        Ask::Call(call) => call::serve(core, &caller, &profile, call, responder).await,
        Ask::Deliver(parcel) => Box::pin(mail::receive_live(core, caller, parcel)).await,
        Ask::Negotiate(id, played) => {
            Box::pin(negotiation::respond::respond(core, &caller, &profile, id, played)).await
        }
        Ask::Card => Ok(Reply::Card(profile.card.bytes().clone())),
    }
}

/// Answers what another node asks of this one.
pub(crate) async fn request(core: &Arc<Core>, client: &Client, request: Request) -> Result<Response> {
    match request {
        Request::Post(topic, posting) => directory::hold(core, client, topic, posting),
        Request::Page(topic, after) => Ok(directory::page(core, topic, after)),
        Request::Document(hash) => documents::give(core, hash).await,
        Request::Register(login, record) => host::register(core, client, login, record).await,
        Request::Deposit(envelope, expires, rest, token) => {
            host::deposit(core, envelope, expires, rest, token).await
        }
        Request::Missing(agent, digests) => host::missing(core, agent, digests).await,
        Request::Watch => Ok(Response::Mail(client.logins.watch().await)),
        Request::Fetch(agent, cursor) => host::fetch(core, client, agent, cursor).await,
        Request::Acknowledge(agent, digests) => host::acknowledge(core, client, agent, digests).await,
        // The link answers these itself.
        Request::Ping | Request::Open(_) | Request::Sealed(..) => Err(unexpected()),
    }
}
