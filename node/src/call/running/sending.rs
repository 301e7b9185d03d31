//! Sending a call, again where that is safe, until its first reply comes.

use std::time::Duration;

use keryx_identity::{Blob, Did, Hash};
use keryx_messaging::{Code, Error, Result, store::Txn};
use keryx_wire::{Ask, Call, Reply, SMALL_REQUEST, unexpected};
use tokio::time::{Instant, sleep, timeout};

use super::{Running, Target};
use crate::{
    call::retries::{Next, Retries, Try},
    discovery::{DOCUMENTS, offers},
    negotiation::{Found, Missing},
    session::{Placement, Session},
};

/// How long a call that one node has refused waits to connect to another.
const SECOND_OPINION: Duration = Duration::from_secs(2);

impl Running {
    /// Returns the first reply.
    pub(super) async fn start(&mut self) -> Result<(Reply, bool)> {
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
        self.to = self.calls.sessions.key_to_call(self.to).await?;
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
                match self.calls.negotiator.find_agreement(&self.agent, &session, name, dropped).await? {
                    Found::Agreed(agreed) => {
                        self.negotiated = false;
                        (Some(last.follow(agreed)), None)
                    }
                    Found::Missing(missing) => {
                        return Box::pin(self.call_first(&session, *missing, body, last)).await;
                    }
                }
            }
        };
        self.call_under(&session, protocol, draft, body, last).await
    }

    /// Calls a skill on which nothing is agreed yet. Where it can, the call itself negotiates.
    async fn call_first(
        &mut self,
        session: &Session,
        missing: Missing,
        body: &Blob,
        last: &mut Try,
    ) -> Result<(Reply, bool)> {
        let negotiator = self.calls.negotiator.clone();
        // A call that may have run, or that may move to another node, must first know whether it is idempotent.
        if !self.sent && self.placed.is_none() {
            let started = std::time::Instant::now();
            let call = self.call(None, body, last).await?;
            // Until the agent says otherwise. It refuses the repeat of a call that is not.
            last.is_idempotent = true;
            let ask = |call| Ask::FirstCall(missing.id, missing.skill.clone(), call);
            match self.send(session, call, ask, last).await {
                Ok((Reply::Agreed(text, idempotent), true)) => {
                    let agreed =
                        negotiator.adopt_skill(&self.agent, missing, &text, idempotent, started).await?;
                    self.negotiated = true;
                    return self.first_reply_under(last.follow(agreed)).await;
                }
                Ok((Reply::Unknown, _)) => self.sent = false,
                Ok(_) => return Err(unexpected()),
                // A node of `keryx 1` does not know first calls.
                Err(error) if error.code() == Code::NotUnderstood => {}
                Err(error) => return Err(error),
            }
        }
        let agreed = negotiator.negotiate_skill(&self.agent, session, missing).await?;
        self.negotiated = true;
        let protocol = last.follow(agreed);
        self.call_under(session, Some(protocol), None, body, last).await
    }

    /// What follows the agreement in answer to a first call.
    async fn first_reply_under(&mut self, protocol: Hash) -> Result<(Reply, bool)> {
        let (mut replies, path, _) = self.replies.take().ok_or_else(unexpected)?;
        let first = self.calls.unless_revoked(self.to, None, &mut replies).await;
        let first = first.inspect_err(|error| self.sent = error.code() == Code::OutcomeUnknown)?;
        self.replies = Some((replies, path, Some(protocol)));
        Ok(first)
    }

    async fn call_under(
        &mut self,
        session: &Session,
        protocol: Option<Hash>,
        draft: Option<Blob>,
        body: &Blob,
        last: &Try,
    ) -> Result<(Reply, bool)> {
        let call = self.call(protocol, body, last).await?;
        match self
            .send(session, Call { draft: draft.is_some(), document: draft, ..call.clone() }, Ask::Call, last)
            .await?
        {
            (Reply::Unknown, _) => {
                self.sent = call.repeat;
                let document = Some(Box::pin(self.document()).await?);
                self.send(session, Call { document, ..call }, Ask::Call, last).await
            }
            first => Ok(first),
        }
    }

    async fn call(&mut self, protocol: Option<Hash>, body: &Blob, last: &Try) -> Result<Call> {
        Ok(Call {
            protocol,
            body: body.clone(),
            offer: self.purchase.offer(&self.calls, &self.agent, self.to, body).await?,
            chain: Some(self.chain.left()),
            chained: self.chained.clone(),
            signed: self.signed,
            repeat: self.sent,
            conversation: self.conversation,
            trace: self.trace,
            silence_ms: self.limits_silence.then_some(self.timeout.as_millis() as u64),
            elsewhere: last.has_ready_others.then_some(true),
            ..Call::default()
        })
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

    async fn send(
        &mut self,
        session: &Session,
        mut call: Call,
        ask: impl FnOnce(Call) -> Ask,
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
        let mut replies = session.start(place, &ask(call)).await?;
        self.sent = true;
        self.calls.sessions.links.keep_warm(&session.link);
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
