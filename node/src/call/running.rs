//! A call under way: sending it, again where that is safe, and reading its replies.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use keryx_identity::{Blob, Did, Hash, Trace};
use keryx_messaging::{Code, Error, Path, Result, store::Txn};
use keryx_wire::{Ask, ConversationId, Notes, Reply, unexpected};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Calls, answer::Answer};
use crate::{
    agents::AgentState,
    audit::Proof,
    discovery::{DOCUMENTS, offers},
    protocol::Protocol,
    session::{Replies, Session},
    skill::Chain,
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
    pub(crate) calls: Arc<Calls>,
    pub(crate) agent: Arc<AgentState>,
    pub(crate) to: Did,
    pub(crate) target: Target,
    pub(crate) request: Value,
    pub(crate) chain: Arc<Chain>,
    pub(crate) trace: Option<Trace>,
    pub(crate) signed: bool,
    pub(crate) conversation: Option<ConversationId>,
    pub(crate) deadline: Instant,
    timeout: Duration,
    /// Whether each reply of a stream starts the timeout anew.
    pub(crate) limits_silence: bool,
    /// Whether the request may have reached the agent.
    sent: bool,
    negotiated: bool,
    replies: Option<(Replies, Path, Option<Hash>)>,
    /// Whether a reply has said that more follow.
    is_streaming: bool,
    finished: bool,
    _busy: TaskTrackerToken,
}

/// All of a call's replies as one. It is boxed because a routine on the calling side makes calls too.
pub(crate) fn collect(mut running: Running) -> BoxFuture<'static, Result<Answer>> {
    Box::pin(async move {
        let mut all = Vec::new();
        let mut bytes = 0;
        while let Some(answer) = running.next().await? {
            if running.finished && all.is_empty() {
                return Ok(answer);
            }
            bytes += answer.result.to_string().len();
            running.calls.config.limits.check_body("the stream of replies", bytes)?;
            all.push(answer.result);
        }
        running.answer(Value::Array(all), Notes::default())
    })
}

impl Running {
    pub(crate) fn new(
        calls: &Arc<Calls>,
        agent: &Arc<AgentState>,
        to: Did,
        target: Target,
        request: Value,
        timeout: Duration,
    ) -> Self {
        Self {
            calls: calls.clone(),
            agent: agent.clone(),
            to,
            target,
            request,
            chain: Chain::whole(&calls.config.limits),
            trace: None,
            signed: false,
            conversation: None,
            deadline: Instant::now() + timeout,
            timeout,
            limits_silence: false,
            sent: false,
            negotiated: false,
            replies: None,
            is_streaming: false,
            finished: false,
            _busy: calls.drain.hold(),
        }
    }

    /// The same call, by the same deadline, to another target.
    pub(crate) fn to(&self, target: Target) -> Self {
        let fresh = Self::new(&self.calls, &self.agent, self.to, target, self.request.clone(), self.timeout);
        Self { chain: self.chain.clone(), trace: self.trace, deadline: self.deadline, ..fresh }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Answer>> {
        if self.finished {
            return Ok(None);
        }
        if self.is_renewed() {
            self.deadline = Instant::now() + self.timeout;
        }
        let deadline = self.deadline;
        let step = async {
            match &mut self.replies {
                Some((replies, ..)) => self.calls.unless_revoked(self.to, replies).await,
                None => self.start().await,
            }
        };
        let (reply, more) = timeout_at(deadline, step).await.unwrap_or_else(|_| Err(self.late(self.sent)))?;
        self.finished = !more;
        self.is_streaming = more;
        match reply {
            Reply::Done if !more => Ok(None),
            Reply::Answer(keryx_wire::Answer { body, notes }) => {
                let limits = &self.calls.config.limits;
                let mut notes = notes.unwrap_or_default();
                self.chain.spend(notes.spent);
                let signature = notes.signature.take();
                let mut answer = self.answer(limits.parse_json("the reply", &body)?, notes)?;
                if self.signed {
                    let request = limits.write_json("the request", &self.request)?;
                    let named = self.replies.as_ref().and_then(|(.., named)| *named);
                    answer.proof =
                        Some(Proof::checked(signature, self.to, self.agent.did, named, &request, &body)?);
                }
                Ok(Some(answer))
            }
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn late(&self, sent: bool) -> Error {
        let Self { to, timeout, .. } = self;
        match sent {
            true if self.is_renewed() => Code::Timeout.because(format_args!(
                "the stream was silent for {timeout:?}; set a deadline for all of it with --timeout"
            )),
            true => Code::Timeout.because(format_args!(
                "the agent did not finish within {timeout:?}; allow it longer with --timeout"
            )),
            false => Code::Unreachable
                .because(format_args!("{to} could not be reached within {timeout:?}; nothing ran")),
        }
    }

    fn is_renewed(&self) -> bool {
        self.limits_silence && self.is_streaming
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
        let body = self.calls.config.limits.write_json("the request", &self.request)?;
        let mut dropped = None;
        let mut attempts = 0;
        let started = Instant::now();
        loop {
            let mut idempotent = false;
            let mut renegotiable = None;
            let repeat = self.sent;
            let first = async {
                self.to = self.calls.trust.current_key(self.to).await?;
                let session = self.calls.sessions.connect(&self.agent, self.to).await.map_err(advise_mail)?;
                let (protocol, draft) = match &self.target {
                    Target::Words => (None, None),
                    Target::Protocol(hash, _) => (Some(*hash), None),
                    Target::Task(task) => {
                        (Some(task.document.hash()), Some(task.document.text().as_bytes().into()))
                    }
                    Target::Skill(name) => {
                        let (agreed, negotiated) = self
                            .calls
                            .negotiator
                            .agree_on_skill(&self.agent, &session, (self.to, name), dropped)
                            .await?;
                        idempotent = agreed.idempotent;
                        // Even a fresh agreement: a new program may change the skill while the call waits.
                        renegotiable = Some(agreed.protocol);
                        self.negotiated = negotiated;
                        (Some(agreed.protocol), None)
                    }
                };
                let chain = Some(self.chain.left());
                let signed = self.signed;
                let conversation = self.conversation;
                let trace = self.trace;
                let silence_ms = self.limits_silence.then_some(self.timeout.as_millis() as u64);
                let call = |document: Option<Blob>, draft| keryx_wire::Call {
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
                    silence_ms,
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
                    if started.elapsed() < COMEBACK && self.calls.net.connections.peer_count() > 0 =>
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

    async fn send(&mut self, session: &Session, mut call: keryx_wire::Call) -> Result<(Reply, bool)> {
        let repeat = call.repeat;
        let named = if call.draft { None } else { call.protocol };
        let left = || self.deadline.saturating_duration_since(Instant::now());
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
        let first = self
            .calls
            .unless_revoked(self.to, &mut replies)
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
                self.calls.store.write(lend).await?
            }
            _ => None,
        };
        text.ok_or_else(|| {
            Code::NotUnderstood
                .because("the agent does not know the protocol, and this node does not have it")
        })
    }
}

fn advise_mail(error: Error) -> Error {
    if error.code() != Code::Unreachable {
        return error;
    }
    Code::Unreachable.because(format_args!(
        "{}. To reach the agent when it is back, use `send` or `call --durable`",
        error.message()
    ))
}

impl Calls {
    async fn unless_revoked(&self, to: Did, replies: &mut Replies) -> Result<(Reply, bool)> {
        tokio::select! {
            biased;
            error = self.trust.statuses.revocation(to) => Err(error),
            reply = replies.next() => reply,
        }
    }
}
