//! A call under way: its deadline, and reading its replies.

mod sending;

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, OptionFuture};
use keryx_discovery::TUNNEL_PREFIX;
use keryx_identity::{Did, Hash, Trace};
use keryx_labels::{Chained, Place};
use keryx_messaging::{Code, Error, Path, Result};
use keryx_wire::{ConversationId, Notes, Reply, unexpected};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Calls, answer::Answer, purchase::Purchase};
use crate::{
    agents::AgentState,
    audit::Proof,
    protocol::Protocol,
    session::{Placed, Placement, Replies},
    skill::{Chain, Holding},
};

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

    /// The replica that has the call, unless the home has.
    fn replica(&self) -> Option<Did> {
        self.placed.as_ref().map(Placed::key).filter(|key| *key != self.to)
    }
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
