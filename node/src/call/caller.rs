//! Making a call.

use std::time::Duration;

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_discovery::Card;
use keryx_identity::{Did, Hash, Signed};
use keryx_messaging::{Code, Error, Path, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    agree::agreement,
    serve::{parse_json, to_body},
};
use crate::{
    Agent, Context,
    link::{
        Replies, Session,
        wire::{self, Ask, Reply, unexpected},
    },
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// An agent that is restarting, or whose relay is, gets this long to come back.
const COMEBACK: Duration = Duration::from_secs(3);
/// Tries of a call that is harmless to repeat.
const ATTEMPTS: u32 = 3;

/// What answered a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AnsweredBy {
    /// A deterministic routine, with no model call.
    Routine,
    /// The serving agent's model.
    Model,
}

/// One reply to a call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// The reply. Under a prose-only Protocol Document it is a string.
    pub result: Value,
    /// The hash of the Protocol Document that the call was made under.
    pub protocol: Option<Hash>,
    /// What answered.
    pub answered_by: AnsweredBy,
    /// Model calls on both sides.
    pub model_calls: u32,
    /// The way the call took.
    pub path: Path,
    /// Whether the protocol was negotiated for this very call.
    pub negotiated: bool,
}

#[derive(Debug)]
pub(crate) enum Target {
    Skill(String),
    Protocol(Hash),
}

/// A call that has not been made yet. Await it for its reply, or [stream](Call::stream) its replies.
/// Dropping either cancels it.
#[derive(Debug)]
#[must_use = "a call is made only when it is awaited or streamed"]
pub struct Call {
    agent: Agent,
    to: Did,
    target: Target,
    request: Value,
    timeout: Duration,
    hops: u32,
}

/// A call under way.
struct Running {
    call: Call,
    deadline: Instant,
    /// Whether the request may have reached the agent.
    sent: bool,
    replies: Option<(Replies, Answer)>,
    finished: bool,
}

impl Call {
    pub(crate) fn new(agent: Agent, to: Did, target: Target, request: Value) -> Self {
        Self { agent, to, target, request, timeout: DEFAULT_TIMEOUT, hops: 0 }
    }

    /// Bounds the whole call, the other side's work included. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(Duration::from_hours(24 * 365));
        self
    }

    /// Makes it part of the call that a skill is serving: it ends by that call's deadline, and
    /// counts as one more hop.
    pub fn within(mut self, context: &Context) -> Self {
        (self.timeout, self.hops) = (context.remaining(), context.hops);
        self
    }

    /// Each reply as it comes. The other side produces them only as fast as they are read.
    pub fn stream(self) -> BoxStream<'static, Result<Answer>> {
        let next = async |mut running: Running| Ok(running.next().await?.map(|answer| (answer, running)));
        stream::try_unfold(self.begin(), next).boxed()
    }

    fn begin(self) -> Running {
        Running {
            deadline: Instant::now() + self.timeout,
            call: self,
            sent: false,
            replies: None,
            finished: false,
        }
    }
}

impl IntoFuture for Call {
    type Output = Result<Answer>;
    type IntoFuture = BoxFuture<'static, Result<Answer>>;

    /// The replies of a skill that streams come as one array.
    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let mut running = self.begin();
            let (mut all, mut bytes) = (Vec::new(), 0);
            while let Some(answer) = running.next().await? {
                if running.finished && all.is_empty() {
                    return Ok(answer);
                }
                bytes += answer.result.to_string().len();
                running.call.agent.core().config.limits.check_body("the stream of replies", bytes)?;
                all.push(answer.result);
            }
            running
                .replies
                .map(|(_, blank)| Answer { result: Value::Array(all), ..blank })
                .ok_or_else(unexpected)
        })
    }
}

impl Running {
    async fn next(&mut self) -> Result<Option<Answer>> {
        if self.finished {
            return Ok(None);
        }
        let deadline = self.deadline;
        let step = async {
            match &mut self.replies {
                Some((replies, _)) => replies.next().await,
                None => self.start().await,
            }
        };
        let (reply, more) = timeout_at(deadline, step).await.unwrap_or_else(|_| Err(self.late()))?;
        self.finished = !more;
        match (reply, &self.replies) {
            (Reply::Done, _) if !more => Ok(None),
            (Reply::Answer(wire::Answer { body, model_calls }), Some((_, blank))) => {
                let result = parse_json(&self.call.agent.core().config.limits, "the reply", &body)?;
                let answered_by = if model_calls == 0 { AnsweredBy::Routine } else { AnsweredBy::Model };
                Ok(Some(Answer { result, answered_by, model_calls, ..blank.clone() }))
            }
            _ => Err(unexpected()),
        }
    }

    /// Sends the request, again where that is safe, and returns the first reply.
    async fn start(&mut self) -> Result<(Reply, bool)> {
        let Call { agent, to, target, request, hops, .. } = &self.call;
        let (core, state) = (agent.core(), agent.serving()?);
        let body = to_body(&core.config.limits, "the request", request)?;
        let (mut dropped, mut attempts, started) = (None, 0, Instant::now());
        loop {
            let (mut idempotent, mut renegotiable, repeat) = (false, None, self.sent);
            let first = async {
                let session = Session::connect(core, state, *to).await?;
                let (protocol, negotiated) = match target {
                    Target::Protocol(hash) => (*hash, false),
                    Target::Skill(name) => {
                        let (agreed, negotiated) =
                            agreement(core, state, &session, (*to, name), dropped).await?;
                        (idempotent, renegotiable) =
                            (agreed.idempotent, (!negotiated).then_some(agreed.protocol));
                        (agreed.protocol, negotiated)
                    }
                };
                let timeout_ms =
                    self.deadline.saturating_duration_since(Instant::now()).as_millis() as u64 + 1;
                let mut replies = session
                    .start(&Ask::Call(wire::Call {
                        protocol,
                        body: body.clone(),
                        timeout_ms,
                        hops: *hops,
                        repeat,
                    }))
                    .await?;
                self.sent = true;
                let first = replies
                    .next()
                    .await
                    .inspect_err(|error| self.sent = repeat || error.code() == Code::OutcomeUnknown)?;
                let (path, protocol) = (session.path(), Some(protocol));
                self.replies = Some((
                    replies,
                    Answer {
                        result: Value::Null,
                        protocol,
                        answered_by: AnsweredBy::Routine,
                        model_calls: 0,
                        path,
                        negotiated,
                    },
                ));
                Ok(first)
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
                    if started.elapsed() < COMEBACK && core.net.connections.peer_count() > 0 =>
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

    fn late(&self) -> Error {
        let Call { to, timeout, .. } = &self.call;
        match self.sent {
            true => Code::Timeout.because(format_args!(
                "the agent did not finish within {timeout:?}; allow it longer with --timeout"
            )),
            false => Code::Unreachable
                .because(format_args!("{to} could not be reached within {timeout:?}; nothing ran")),
        }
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
