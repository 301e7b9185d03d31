//! Where each request from a peer goes. Every one takes the same path: open, policy, protocol,
//! routine or model, reply.

use std::sync::Arc;

use keryx_messaging::{Code, Result};

use crate::{
    call,
    core::Core,
    discovery::{directory, offers, rivals},
    link::{
        Caller, Client, Responder,
        wire::{Ask, Reply, Request, Response, unexpected},
    },
    mail::{self, host},
    negotiation,
    policy::{Act, Visit},
    timekeeping,
    trust::{holder, members},
};

/// Answers what one agent asks of another.
pub(crate) async fn ask(core: &Arc<Core>, caller: Caller, ask: Ask, responder: &Responder) -> Result<Reply> {
    // The node's own agents may be finishing a call with each other's help.
    core.drain.ensure_open().or_else(|error| core.agents.get(&caller.did).map(drop).ok_or(error))?;
    let claims = caller.claims.lock().clone();
    let visit = async || {
        if let Some(successor) = caller.agent.profile().settings.successor {
            return Err(Code::Unreachable.because(format_args!("the agent has a new key, {successor}")));
        }
        let mut visit = Visit::open(core, &caller.agent, claims.clone(), caller.path).await?;
        visit.node = Some(caller.node);
        Ok(visit)
    };
    match ask {
        Ask::Present(papers) => {
            *caller.claims.lock() = core.seen.claims(caller.did, papers);
            Ok(Reply::Done)
        }
        // A parcel has its own check: its receipts are let in by matching the outbox.
        Ask::Deliver(parcel) => Box::pin(mail::receive_live(core, caller, claims, parcel)).await,
        Ask::Call(call) => call::serve(visit().await?, call, responder).await,
        Ask::Negotiate(id, played) => {
            let visit = visit().await?;
            visit.enter().await?;
            Box::pin(negotiation::respond::respond(visit, id, played)).await
        }
        Ask::Card => {
            let visit = visit().await?;
            visit.enter_to(Act::Write).await?;
            let card = caller.agent.profile().signed_card_for(&visit.caller, &caller.agent.secrets().key);
            Ok(Reply::Card(card.bytes().clone()))
        }
        Ask::MayCall(skill) => visit().await?.ask_for(&skill).await.map(|()| Reply::Done),
    }
}

/// Answers what another node asks of this one. For a document, `callers` are its open channels.
pub(crate) async fn request(
    core: &Arc<Core>,
    client: &Client,
    callers: Vec<Caller>,
    request: Request,
) -> Result<Response> {
    match request {
        Request::Post(topic, posting) => directory::hold(core, client, topic, posting),
        Request::Page(topic, after) => Ok(directory::page(core, topic, after)),
        Request::Document(hash) => offers::give(core, client.peer, callers, hash).await,
        Request::Register(login, record) => host::register(core, client, login, record).await,
        Request::Deposit(envelope, expires, rest, token) => {
            host::deposit(core, envelope, expires, rest, token).await
        }
        Request::Missing(agent, digests) => host::missing(core, agent, digests).await,
        Request::Replace(old, envelope, token) => host::replace(core, old, envelope, token).await,
        Request::Withdraw(agent, digests) => host::withdraw(core, agent, digests).await,
        Request::Time => Ok(timekeeping::tell(core)),
        Request::Watch => Ok(Response::Mail(client.logins.watch().await)),
        Request::Fetch(agent, cursor) => host::fetch(core, client, agent, cursor).await,
        Request::Acknowledge(agent, digests) => host::acknowledge(core, client, agent, digests).await,
        Request::Standing(topic, issuers) => holder::give(core, client.peer, topic, issuers).await,
        Request::Notice(bytes) => holder::take(core, bytes).await,
        Request::Expelled(digest) => Ok(members::give(core, digest)),
        Request::Rival(record) => rivals::receive(core, record),
        // The link answers these itself.
        Request::Ping | Request::Open(_) | Request::Sealed(..) => Err(unexpected()),
    }
}
