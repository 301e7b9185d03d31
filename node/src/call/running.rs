//! A call under way: sending it, again where that is safe, and reading its replies.

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, OptionFuture};
use keryx_discovery::TUNNEL_PREFIX;
use keryx_identity::{Blob, Did, Hash, Trace};
use keryx_labels::{Chained, Place};
use keryx_messaging::{Code, Error, Path, Result, store::Txn};
use keryx_wire::{Ask, ConversationId, Notes, Reply, SMALL_REQUEST, unexpected};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::purchase::Purchase;
use super::{
    Calls,
    answer::Answer,
    retries::{Next, Retries, Try},
};
use crate::{
    agents::AgentState,
    audit::Proof,
    discovery::{DOCUMENTS, offers},
    protocol::Protocol,
    session::{Placed, Placement, Replies, Session},
    skill::{Chain, Holding},
};

/// How long a call that one node has refused waits to connect to another.
const SECOND_OPINION: Duration = Duration::from_secs(2);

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
    /// What it says of labels, if a skill, a routine or a model makes it.
    pub(crate) chained: Option<Box<Chained>>,
    /// That of the skill which makes it.
    pub(crate) holding: Option<Arc<Holding>>,
    pub(crate) trace: Option<Trace>,
    pub(crate) signed: bool,
    pub(crate) purchase: Purchase,
    pub(crate) conversation: Option<ConversationId>,
    /// In place of the usual one for its target.
    pub(crate) placement: Option<Placement>,
    pub(crate) deadline: Instant,
    timeout: Duration,
    /// Whether each reply of a stream starts the timeout anew.
    pub(crate) limits_silence: bool,
    /// Whether the request may have reached the agent.
    sent: bool,
    negotiated: bool,
    placed: Option<Placed>,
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
        let mut labelled = None;
        while let Some(answer) = running.next().await? {
            if running.finished && all.is_empty() {
                return Ok(answer);
            }
            bytes += answer.result.to_string().len();
            running.calls.config.limits.check_body("the stream of replies", bytes)?;
            all.push(answer.result);
            // Each reply repeats the places of those before it.
            labelled = Some(answer.labelled);
        }
        running.answer(Value::Array(all), Notes { labelled, ..Notes::default() })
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
            chained: None,
            holding: None,
            trace: None,
            signed: false,
            purchase: Purchase::default(),
            conversation: None,
            placement: None,
            placed: None,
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
        Self {
            purchase: self.purchase.again(),
            chain: self.chain.clone(),
            chained: self.chained.clone(),
            holding: self.holding.clone(),
            trace: self.trace,
            deadline: self.deadline,
            placement: Some(self.placement()),
            ..fresh
        }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Answer>> {
        if self.finished {
            return Ok(None);
        }
        if self.is_renewed() {
            self.deadline = Instant::now() + self.timeout;
        }
        let deadline = self.deadline;
        let replica = self.replica();
        let step = async {
            match &mut self.replies {
                Some((replies, ..)) => self.calls.unless_revoked(self.to, replica, replies).await,
                None => self.start().await,
            }
        };
        let step = timeout_at(deadline, step).await.unwrap_or_else(|_| Err(self.late(self.sent)));
        if !matches!(step, Ok((_, true))) {
            self.calls.note_outcome(self.to, step.as_ref().err());
        }
        let (reply, more) = self.purchase.observe(step).await?;
        self.finished = !more;
        self.is_streaming = more;
        match reply {
            Reply::Done if !more => Ok(None),
            Reply::Answer(keryx_wire::Answer { body, notes }) => {
                let limits = &self.calls.config.limits;
                let mut notes = notes.unwrap_or_default();
                self.chain.spend(notes.spent);
                if let Some(places) = &notes.labelled
                    && self.chained.as_ref().is_some_and(|chained| chained.takes.is_some())
                {
                    Holding::fetch(self.holding.as_deref(), &places.iter().map(Place::labels).collect())?;
                }
                if let Some(sequence) = notes.sequence {
                    self.calls.sessions.resolver.expect(self.to, sequence);
                }
                if let (Some(placed), Some(id)) = (&self.placed, notes.conversation) {
                    self.calls.sessions.balancer.remember(self.agent.did, self.to, Some(id), placed.key());
                }
                let signature = notes.signature.take();
                let mut answer = self.answer(limits.parse_json("the reply", &body)?, notes)?;
                if self.signed {
                    let request = limits.write_json("the request", &self.request)?;
                    let named = self.replies.as_ref().and_then(|(.., named)| *named);
                    answer.proof = Some(Proof::checked(
                        signature,
                        self.to,
                        self.agent.profile().address(),
                        named,
                        &request,
                        &body,
                    )?);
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
            receipt: self.purchase.receipt.clone(),
            replica: self.replica(),
            ..Answer::new(result, notes, *path)
        })
    }

    /// Returns the first reply.
    async fn start(&mut self) -> Result<(Reply, bool)> {
        let body = self.calls.config.limits.write_json("the request", &self.request)?;
        let mut retries = Retries::new();
        let mut again = None;
        loop {
            let repeat = self.sent;
            let mut last = Try::default();
            let error = match self.try_once(&body, again.take(), &mut retries, &mut last).await {
                Ok(first) => return Ok(first),
                Err(error) => error,
            };
            last.is_placed = self.placed.is_some();
            if let Some(placed) = self.placed.take()
                && matches!(error.code(), Code::Unreachable | Code::OutcomeUnknown)
            {
                placed.fail();
            }
            match retries.after(&last, error, self.calls.net.connections.peer_count() > 0) {
                Next::Again(key) => again = Some(key),
                Next::Retry => {}
                Next::RetryAfter(pause) => sleep(pause).await,
                // After a try that may have run, no later failure can say that nothing did.
                Next::Fail(error) if repeat && error.code() != Code::SkillFailed => {
                    return Err(Code::OutcomeUnknown.because(error.message()));
                }
                Next::Fail(error) => return Err(error),
            }
        }
    }

    async fn try_once(
        &mut self,
        body: &Blob,
        again: Option<Did>,
        retries: &mut Retries,
        last: &mut Try,
    ) -> Result<(Reply, bool)> {
        self.to = self.calls.trust.current_key(self.to).await?;
        if let Some(chained) = &self.chained {
            Box::pin(self.calls.check_callee(&self.agent, self.to, &chained.carries)).await?;
        }
        let session = self.connect(again, retries, last).await?;
        let (protocol, draft) = match &self.target {
            Target::Words => (None, None),
            Target::Protocol(hash, _) => (Some(*hash), None),
            Target::Task(task) => (Some(task.document.hash()), Some(task.document.text().as_bytes().into())),
            Target::Skill(name) => {
                let dropped = retries.dropped(session.pair.1);
                let (agreed, negotiated) =
                    self.calls.negotiator.agree_on_skill(&self.agent, &session, name, dropped).await?;
                last.is_idempotent = agreed.idempotent;
                // Even a fresh agreement: a new program may change the skill while the call waits.
                last.agreed = Some(agreed.protocol);
                self.negotiated = negotiated;
                (Some(agreed.protocol), None)
            }
        };
        let repeat = self.sent;
        let plain = keryx_wire::Call {
            protocol,
            offer: self.purchase.offer(&self.calls, &self.agent, self.to, body).await?,
            chain: Some(self.chain.left()),
            chained: self.chained.clone(),
            signed: self.signed,
            repeat,
            conversation: self.conversation,
            trace: self.trace,
            silence_ms: self.limits_silence.then_some(self.timeout.as_millis() as u64),
            elsewhere: last.has_ready_others.then_some(true),
            ..keryx_wire::Call::default()
        };
        let call = |document: Option<Blob>, draft| keryx_wire::Call {
            body: body.clone(),
            document,
            draft,
            ..plain.clone()
        };
        let is_draft = draft.is_some();
        match self.send(&session, call(draft, is_draft), last).await? {
            (Reply::Unknown, _) => {
                self.sent = repeat;
                let document = Box::pin(self.document()).await?;
                self.send(&session, call(Some(document), false), last).await
            }
            first => Ok(first),
        }
    }

    async fn connect(
        &mut self,
        again: Option<Did>,
        retries: &mut Retries,
        last: &mut Try,
    ) -> Result<Session> {
        let placement = self.placement();
        let wanted = match (placement, again) {
            (Placement::Spread | Placement::Prefer(_), Some(key)) => Placement::Prefer(key),
            _ => placement,
        };
        let has_answer = retries.refusal.is_some();
        let place = self.calls.sessions.place(&self.agent, self.to, wanted, &mut retries.tried);
        let placed = if has_answer {
            let slow = |_| Err(Code::Unreachable.because("no other node of the agent answers"));
            Box::pin(timeout(SECOND_OPINION, place)).await.unwrap_or_else(slow)
        } else {
            place.await
        };
        let (session, placed) = placed.map_err(advise_mail)?;
        last.key = Some(session.pair.1);
        if let Some(placed) = &placed {
            last.has_others = placed.has_others;
            last.has_ready_others = placed.has_ready_others;
            last.is_sticky = placement == Placement::Sticky;
        }
        self.placed = placed;
        Ok(session)
    }

    fn placement(&self) -> Placement {
        if let Some(placement) = self.placement {
            return placement;
        }
        if let Some(id) = self.conversation {
            let holder = self.calls.sessions.balancer.holder(self.agent.did, self.to, id);
            return holder.map_or(Placement::Prefer(self.to), Placement::Only);
        }
        match &self.target {
            Target::Skill(name) if name.starts_with(TUNNEL_PREFIX) => Placement::Sticky,
            // Each node would pay its own model to learn the routine.
            Target::Task(_) => Placement::Prefer(self.to),
            Target::Skill(_) | Target::Protocol(..) | Target::Words => Placement::Spread,
        }
    }

    async fn send(
        &mut self,
        session: &Session,
        mut call: keryx_wire::Call,
        last: &Try,
    ) -> Result<(Reply, bool)> {
        let repeat = call.repeat;
        let named = if call.draft { None } else { call.protocol };
        // A large request holds up a ping, and so makes a slow link look dead.
        let is_watched = last.has_others && call.body.len() <= SMALL_REQUEST;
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
        let reply = self.calls.unless_revoked(self.to, self.replica(), &mut replies);
        let first = match &self.placed {
            Some(placed) if is_watched => tokio::select! {
                biased;
                reply = reply => reply,
                error = Box::pin(self.calls.sessions.gone(session, placed, last.is_idempotent)) => Err(error),
            },
            _ => reply.await,
        };
        let first = first.inspect_err(|error| self.sent = repeat || error.code() == Code::OutcomeUnknown)?;
        self.replies = Some((replies, session.path(), named));
        Ok(first)
    }

    /// The replica that has the call, unless the home has.
    fn replica(&self) -> Option<Did> {
        self.placed.as_ref().map(Placed::key).filter(|key| *key != self.to)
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
    async fn unless_revoked(
        &self,
        to: Did,
        replica: Option<Did>,
        replies: &mut Replies,
    ) -> Result<(Reply, bool)> {
        let replica_revoked = OptionFuture::from(replica.map(|key| self.trust.statuses.revocation(key)));
        tokio::select! {
            biased;
            error = self.trust.statuses.revocation(to) => Err(error),
            Some(error) = replica_revoked => {
                Err(Code::OutcomeUnknown.because(format_args!("the replica that had the call is cut off: {}", error.message())))
            }
            reply = replies.next() => reply,
        }
    }
}
