//! Where each request that arrives on a link goes.

use std::sync::{Arc, Weak};

use keryx_identity::{Did, Presentation, Timestamp};
use keryx_messaging::{
    Code, Result,
    channel::{self, ChannelError, Live, Offer},
};
use keryx_policy::Act;
use keryx_wire::{Ask, Reply, Request, Response, unexpected};
use parking_lot::Mutex;

use crate::{
    admission::Caller,
    agents::AgentState,
    core::Core,
    link::{Client, Handler, Responder},
    mail::Couriers,
    mailbox,
    trust::Claims,
};

/// A channel that another agent has opened to one of this node's.
pub(crate) struct OpenChannel {
    caller: Did,
    claims: Arc<Mutex<Arc<Claims>>>,
    agent: Weak<AgentState>,
}

impl Handler for Arc<Core> {
    type Channel = OpenChannel;
    type Caller = Caller;

    fn open(&self, client: &Client, id: u64, offer: &Offer) -> Result<(Live, OpenChannel), Response> {
        let gone = || {
            Response::Failed(
                Code::NotFound.because("its node no longer serves it; ask its operator where it has moved"),
            )
        };
        let agent = self.agents.serving(&offer.header.to).ok_or_else(gone)?;
        let secrets = agent.secrets();
        let accepted = channel::accept_live(
            secrets.local(&self.config.network),
            offer,
            client.binding,
            id,
            Timestamp::now(),
        );
        let live = accepted.map_err(|error| match agent.record() {
            Some(record) if error == ChannelError::UnknownPrekey => {
                Response::Outdated(record.bytes().clone())
            }
            _ => Response::Failed(error.into()),
        })?;
        agent.extension::<Couriers>().nudge(&live.peer);
        let claims = Arc::new(Mutex::new(Claims::none(live.peer)));
        let channel = OpenChannel { caller: live.peer, claims, agent: Arc::downgrade(&agent) };
        Ok((live, channel))
    }

    fn caller(&self, client: &Client, channel: &OpenChannel) -> Option<Caller> {
        let agent = channel.agent.upgrade().filter(|agent| agent.is_serving())?;
        Some(Caller {
            did: channel.caller,
            claims: channel.claims.clone(),
            agent,
            node: client.peer,
            path: client.path,
        })
    }

    async fn ask(&self, caller: Caller, ask: Ask, responder: &Responder) -> Result<Reply> {
        let admit = || self.admission.admit(caller.request());
        match ask {
            Ask::Present(presentation, has_request) => {
                if presentation != Presentation::default() {
                    *caller.claims.lock() = self.trust.seen.live_claims(caller.did, presentation);
                }
                if has_request == Some(true) {
                    let claims = caller.claims.lock().clone();
                    Box::pin(claims.begin_check(&self.trust, &caller.agent.profile().policy)).await;
                }
                Ok(Reply::Done)
            }
            // Its claims are its agent's, and it has a delegation only for live calls.
            Ask::Deliver(_) | Ask::Jobs(_) | Ask::CancelJob(_) if caller.claims.lock().is_replica() => {
                Err(Code::Refused.because("a replica sends no mail"))
            }
            Ask::Deliver(parcel) => Box::pin(self.mail.receive_live(caller, parcel)).await,
            Ask::Call(call) => self.server.serve_call(admit().await?, call, responder).await,
            Ask::FirstCall(id, skill, call) => {
                Box::pin(self.server.serve_first_call(admit().await?, id, &skill, call, responder)).await
            }
            Ask::Negotiate(id, played) => Box::pin(self.server.answer_move(admit().await?, id, played)).await,
            Ask::Card => {
                let permit = admit().await?;
                permit.enter_to(Act::Write).await?;
                let card =
                    permit.agent.profile().signed_card_for(&permit.caller, &permit.agent.secrets().key);
                Ok(Reply::Card(card.bytes().clone()))
            }
            Ask::Jobs(_) | Ask::CancelJob(_) => Box::pin(self.server.answer_about_jobs(caller, ask)).await,
            Ask::Ready => self.drain.ensure_open().and(caller.agent.ensure_current()).map(|()| Reply::Done),
            Ask::Home(ask) => Box::pin(self.replication.answer(caller, ask)).await,
            Ask::Countersign(pairs) => Box::pin(self.server.take_signatures(caller, pairs)).await,
            Ask::Connect(number, token) => {
                Box::pin(self.remote.connect(admit().await?, number, token, responder)).await
            }
            Ask::Write(number, bytes) => Box::pin(self.remote.write(admit().await?, number, bytes)).await,
            Ask::MayCall(skill) => admit().await?.ask_for(&skill).await.map(|()| Reply::Done),
        }
    }

    async fn request(&self, client: &Client, callers: Vec<Caller>, request: Request) -> Result<Response> {
        let mailboxes = &self.mailboxes;
        match request {
            Request::Post(topic, posting) => self.directory.hold(client, topic, posting),
            Request::Page(topic, after) => Ok(self.directory.page(topic, after)),
            Request::Enter((shard, entry)) => self.directory.hold_entry(client, shard, entry),
            Request::Changes((shard, after)) => Ok(self.directory.changes(shard, after)),
            Request::Entries((shard, digests)) => Ok(self.directory.entries(shard, &digests)),
            Request::Uncatalogued(()) => Ok(self.directory.shelf.doubt()),
            Request::Document(hash) => self.server.give_document(client.peer, callers, hash).await,
            Request::Register(login, record) => mailboxes.register(client, login, record).await,
            Request::Deposit(envelope, expires, rest, token) => {
                mailboxes.deposit(envelope, expires, rest, token).await
            }
            Request::Missing(agent, digests) => mailboxes.missing(agent, digests).await,
            Request::Replace((old, envelope, token)) => mailboxes.replace(old, envelope, token).await,
            Request::Withdraw((agent, digests)) => mailboxes.withdraw(agent, digests).await,
            Request::Watch => Ok(mailbox::watch(client).await),
            Request::Fetch(agent, cursor) => mailboxes.fetch(client, agent, cursor).await,
            Request::Acknowledge(agent, digests) => mailboxes.acknowledge(client, agent, digests).await,
            Request::RemoteRecord(()) => self.remote.give_record(&self.agents),
            Request::Time(()) => Ok(self.timekeeper.tell()),
            Request::Standing(topic, issuers) => self.trust.give_notices(client.peer, topic, issuers).await,
            Request::Notice(bytes) => self.trust.take_notice(bytes).await,
            Request::Expelled(digest) => Ok(self.trust.give_expelled(digest)),
            Request::Inquire((inquiry, after)) => {
                Box::pin(self.server.introduce(client, inquiry, after)).await
            }
            Request::Rival(record) => self.publisher.receive_rival(record),
            // The link answers these itself.
            Request::Ping | Request::Open(_) | Request::Sealed(..) => Err(unexpected()),
        }
    }
}
