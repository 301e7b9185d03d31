//! A call under way: sending it, again where that is safe, and reading its replies.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use keryx_discovery::Card;
use keryx_identity::{Blob, Did, Hash, Signed, Trace};
use keryx_messaging::{Code, Error, Path, Result, store::Txn};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    Answer, Chain,
    serve::{parse_json, to_body},
};
use crate::{
    ConversationId, Proof,
    agent::{AgentState, Protocol},
    core::Core,
    discovery::offers,
    learn::Case,
    link::{
        Replies, Session,
        wire::{self, Ask, Notes, Reply, unexpected},
    },
    negotiation::agree,
    store::tables::DOCUMENTS,
    trust::standing,
};

/// An agent that is restarting, or whose relay is, gets this long to come back.
const COMEBACK: Duration = Duration::from_secs(3);
/// Tries of a call that is harmless to repeat.
const ATTEMPTS: u32 = 3;

#[derive(Debug, Clone)]
pub(crate) enum Target {
    Skill(String),
    /// With the document, if it may not be in the store.
    Protocol(Hash, Option<Arc<Protocol>>),
    /// Its document is sent along, as nothing is agreed yet.
    Task(Arc<Protocol>),
    Words,
}

pub(crate) struct Running {
    pub(super) core: Arc<Core>,
    pub(super) agent: Arc<AgentState>,
    pub(super) to: Did,
    pub(super) target: Target,
    pub(super) request: Value,
    pub(super) chain: Arc<Chain>,
    pub(super) trace: Option<Trace>,
    pub(super) signed: bool,
    pub(super) conversation: Option<ConversationId>,
    pub(super) deadline: Instant,
    timeout: Duration,
    /// Whether the request may have reached the agent.
    sent: bool,
    negotiated: bool,
    replies: Option<(Replies, Path, Option<Hash>)>,
    finished: bool,
    _busy: TaskTrackerToken,
}

/// All of a call's replies as one. It is boxed because a routine on the calling side makes calls too.
pub(crate) fn collect(mut running: Running) -> BoxFuture<'static, Result<Answer>> {
    Box::pin(async move {
        let (mut all, mut bytes) = (Vec::new(), 0);
        while let Some(answer) = running.next().await? {
            if running.finished && all.is_empty() {
                return Ok(answer);
            }
            bytes += answer.result.to_string().len();
            running.core.config.limits.check_body("the stream of replies", bytes)?;
            all.push(answer.result);
        }
        running.answer(Value::Array(all), Notes::default())
    })
}

impl Running {
    pub(super) fn new(
        core: &Arc<Core>,
        agent: &Arc<AgentState>,
        to: Did,
        target: Target,
        request: Value,
        timeout: Duration,
    ) -> Self {
        Self {
            core: core.clone(),
            agent: agent.clone(),
            to,
            target,
            request,
            chain: Chain::whole(&core.config.limits),
            trace: None,
            signed: false,
            conversation: None,
            deadline: Instant::now() + timeout,
            timeout,
            sent: false,
            negotiated: false,
            replies: None,
            finished: false,
            _busy: core.drain.hold(),
        }
    }

    /// A call that a routine or the model makes on the calling side.
    pub(crate) fn within(case: &Case, to: Did, target: Target, request: Value) -> Self {
        Self {
            chain: case.context.chain.clone(),
            trace: case.context.trace,
            ..Self::new(&case.core, &case.agent, to, target, request, case.context.remaining())
        }
    }

    /// The same call, by the same deadline, to another target.
    pub(super) fn to(&self, target: Target) -> Self {
        let fresh = Self::new(&self.core, &self.agent, self.to, target, self.request.clone(), self.timeout);
        Self { chain: self.chain.clone(), trace: self.trace, deadline: self.deadline, ..fresh }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Answer>> {
        if self.finished {
            return Ok(None);
        }
        let deadline = self.deadline;
        let step = async {
            match &mut self.replies {
                Some((replies, ..)) => unless_revoked(&self.core, self.to, replies).await,
                None => self.start().await,
            }
        };
        let (reply, more) = timeout_at(deadline, step).await.unwrap_or_else(|_| Err(self.late(self.sent)))?;
        self.finished = !more;
        match reply {
            Reply::Done if !more => Ok(None),
            Reply::Answer(wire::Answer { body, notes }) => {
                let (limits, mut notes) = (&self.core.config.limits, notes.unwrap_or_default());
                self.chain.spend(notes.spent);
                let signature = notes.signature.take();
                let mut answer = self.answer(parse_json(limits, "the reply", &body)?, notes)?;
                if self.signed {
                    let (request, named) = (
                        to_body(limits, "the request", &self.request)?,
                        self.replies.as_ref().and_then(|(.., named)| *named),
                    );
                    answer.proof =
                        Some(Proof::checked(signature, (self.to, self.agent.did, named), &request, &body)?);
                }
                Ok(Some(answer))
            }
            _ => Err(unexpected()),
        }
    }

    pub(super) fn late(&self, sent: bool) -> Error {
        let Self { to, timeout, .. } = self;
        match sent {
            true => Code::Timeout.because(format_args!(
                "the agent did not finish within {timeout:?}; allow it longer with --timeout"
            )),
            false => Code::Unreachable
                .because(format_args!("{to} could not be reached within {timeout:?}; nothing ran")),
        }
    }

    fn answer(&self, result: Value, notes: Notes) -> Result<Answer> {
        let (_, path, named) = self.replies.as_ref().ok_or_else(unexpected)?;
        Ok(Answer {
            protocol: named.or(notes.protocol),
            negotiated: self.negotiated,
            ..Answer::new(result, notes, *path)
        })
    }

    /// Returns the first reply.
    async fn start(&mut self) -> Result<(Reply, bool)> {
        let body = to_body(&self.core.config.limits, "the request", &self.request)?;
        let (mut dropped, mut attempts, started) = (None, 0, Instant::now());
        loop {
            let (mut idempotent, mut renegotiable, repeat) = (false, None, self.sent);
            let first = async {
                self.to = standing::follow(&self.core, self.to).await?;
                let session = Session::connect(&self.core, &self.agent, self.to).await?;
                let (protocol, draft) = match &self.target {
                    Target::Words => (None, None),
                    Target::Protocol(hash, _) => (Some(*hash), None),
                    Target::Task(task) => {
                        (Some(task.document.hash()), Some(task.document.text().as_bytes().into()))
                    }
                    Target::Skill(name) => {
                        let (agreed, negotiated) =
                            agree::on_skill(&self.core, &self.agent, &session, (self.to, name), dropped)
                                .await?;
                        (idempotent, renegotiable) =
                            (agreed.idempotent, (!negotiated).then_some(agreed.protocol));
                        self.negotiated = negotiated;
                        (Some(agreed.protocol), None)
                    }
                };
                let (chain, signed, conversation) = (Some(self.chain.left()), self.signed, self.conversation);
                let trace = self.trace;
                let call = |document: Option<Blob>, draft| wire::Call {
                    protocol,
                    body: body.clone(),
                    timeout_ms: 0,
                    chain,
                    signed,
                    repeat,
                    document,
                    draft,
                    conversation,
                    trace,
                };
                let is_draft = draft.is_some();
                match self.send(&session, call(draft, is_draft)).await? {
                    (Reply::Unknown, _) => {
                        self.sent = repeat;
                        let document = Box::pin(self.document()).await?;
                        self.send(&session, call(Some(document), false)).await
                    }
                    first => Ok(first),
                }
            };
            let error: Error = match first.await {
                Ok(first) => return Ok(first),
                Err(error) => error,
            };
            attempts += 1;
            match error.code() {
                Code::NotUnderstood if renegotiable.is_some() && dropped.is_none() => dropped = renegotiable,
                Code::OutcomeUnknown if idempotent && attempts < ATTEMPTS => {}
                Code::Unreachable
                    if started.elapsed() < COMEBACK && self.core.net.connections.peer_count() > 0 =>
                {
                    sleep(COMEBACK / 10).await
                }
                // After a try that may have run, no later failure can say that nothing did.
                code if repeat && code != Code::SkillFailed => {
                    return Err(Code::OutcomeUnknown.because(error.message()));
                }
                _ => return Err(error),
            }
        }
    }

    async fn send(&mut self, session: &Session, mut call: wire::Call) -> Result<(Reply, bool)> {
        let (repeat, named, left) = (call.repeat, call.protocol.filter(|_| !call.draft), || {
            self.deadline.saturating_duration_since(Instant::now())
        });
        // A call that got its place at the last moment would be run for nobody.
        let crowded =
            |_| Code::Overloaded.because("more calls wait for the agent's node than it takes; nothing ran");
        let place = match session.link.free_place() {
            Some(place) => place,
            None => Box::pin(timeout(left() / 2, session.link.place())).await.map_err(crowded)??,
        };
        call.timeout_ms = left().as_millis() as u64 + 1;
        let mut replies = session.start(place, &Ask::Call(call)).await?;
        self.sent = true;
        let first = unless_revoked(&self.core, self.to, &mut replies)
            .await
            .inspect_err(|error| self.sent = repeat || error.code() == Code::OutcomeUnknown)?;
        self.replies = Some((replies, session.path(), named));
        Ok(first)
    }

    /// For an agent that has asked for it. A skill's is never sent: the skill has changed, and is
    /// negotiated anew.
    async fn document(&self) -> Result<Blob> {
        let text = match self.target {
            Target::Protocol(_, Some(ref protocol)) => Some(protocol.document.text().as_bytes().into()),
            Target::Protocol(hash, None) => {
                let to = self.to;
                // The agent's node will ask for what the document imports.
                let lend = move |txn: &mut Txn<'_>| {
                    offers::lend(txn, hash, to).and_then(|()| DOCUMENTS.get(txn, &hash))
                };
                self.core.store.write(lend).await?
            }
            _ => None,
        };
        text.ok_or_else(|| {
            Code::NotUnderstood
                .because("the agent does not know the protocol, and this node does not have it")
        })
    }
}

async fn unless_revoked(core: &Core, to: Did, replies: &mut Replies) -> Result<(Reply, bool)> {
    tokio::select! {
        biased;
        error = core.standings.revocation(to) => Err(error),
        reply = replies.next() => reply,
    }
}

/// Asks an agent for its card, and checks that it signed it.
pub(crate) async fn fetch_card(session: &Session, peer: Did) -> Result<Signed<Card>> {
    let Reply::Card(bytes) = session.ask(&Ask::Card).await? else { return Err(unexpected()) };
    if bytes.len() > Card::MAX_BYTES {
        return Err(Code::TooLarge.because("the agent's card is over 1 MiB"));
    }
    let card = Signed::<Card>::verify(bytes).ok().filter(|card| card.signer() == peer);
    card.ok_or_else(|| Code::Internal.because("the agent's card is not signed by it"))
}
