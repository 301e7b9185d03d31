//! Answering a call: protocol, schema, then the routine, the bridge or the model, and schema again.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use keryx_identity::{Blob, Hash};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::{
    Routine,
    json::{self, JsonError},
};
use serde_json::Value;
use tokio::{sync::mpsc, time::timeout_at};

use super::{Chain, bridge};
use crate::{
    Context, Limits, Proof,
    agent::{Profile, Protocol, ServedSkill},
    discovery::documents,
    learn::{self, Case, Journal, Kit, Ran, conversations::Conversation, lessons},
    link::{
        Responder,
        wire::{Answer, Call, Notes, Reply, unexpected},
    },
    policy::{Act, Visit},
    skill::Turn,
};

/// However long a caller says it will wait.
pub(super) const LONGEST_CALL: Duration = Duration::from_hours(24);

#[expect(clippy::large_enum_variant, reason = "nearly every one is a reply")]
pub(super) enum Served {
    Reply(Value, Notes),
    /// The replies of a stream have all gone to the sink.
    Streamed,
    /// The agent could answer if it had the document.
    Unknown,
}

/// Where the replies of a stream go, each as it comes.
#[derive(Clone, Copy)]
pub(super) enum Sink<'a> {
    Peer(&'a Responder),
    Guest(&'a mpsc::Sender<Result<Value>>),
}

impl Sink<'_> {
    async fn send(self, reply: Value, limits: &Limits) -> Result<()> {
        match self {
            Self::Peer(peer) => {
                peer.item(encode(to_body(limits, "the reply", &reply)?, Notes::default())).await
            }
            Self::Guest(guest) => guest.send(Ok(reply)).await.map_err(|_| unexpected()),
        }
    }
}

pub(crate) async fn serve(mut visit: Visit, call: Call, responder: &Responder) -> Result<Reply> {
    let (core, agent, caller) = (visit.core.clone(), visit.agent.clone(), visit.caller.did);
    let (limits, profile) = (&core.config.limits, agent.profile());
    if call.repeat && !call.protocol.is_some_and(|protocol| profile.is_idempotent(&protocol)) {
        return Err(Code::OutcomeUnknown
            .because("the connection broke after the call was sent, and its skill is not idempotent"));
    }
    visit.trace = call.trace;
    let wait = Duration::from_millis(call.timeout_ms).min(LONGEST_CALL);
    let context = Context::serving(visit, wait, Chain::next(limits, call.chain)?);
    match answer(&profile, &call, &context, Some(Sink::Peer(responder)).filter(|_| !call.signed)).await? {
        Served::Reply(reply, mut notes) => {
            // The caller knows what it has named, and most replies then carry no notes at all.
            notes.protocol.take_if(|hash| !call.draft && call.protocol == Some(*hash));
            let body = to_body(limits, "the reply", &reply)?;
            let what = (profile.skill_under(call.protocol), call.protocol);
            notes.signature =
                call.signed.then(|| Proof::sign(&agent.secrets().key, caller, what, &call.body, &body));
            Ok(encode(body, Notes { spent: context.chain.spent(), ..notes }))
        }
        Served::Streamed => Ok(Reply::Done),
        Served::Unknown => Ok(Reply::Unknown),
    }
}

/// The one path of every call, from the policy to the audit log.
pub(super) async fn answer(
    profile: &Arc<Profile>,
    call: &Call,
    context: &Context,
    sink: Option<Sink<'_>>,
) -> Result<Served> {
    let visit = context.visit.as_ref().ok_or_else(unexpected)?;
    let act = match profile.skill_under(call.protocol.filter(|_| call.conversation.is_none())) {
        Some(skill) => Act::Skill(skill),
        None if profile.interpreter().is_some() => Act::Everything,
        None => Act::Enter,
    };
    if !matches!(act, Act::Skill(_))
        && visit.may(Act::Enter).is_ok()
        && Box::pin(lacks_document(visit, profile, call)).await?
    {
        return Ok(Served::Unknown);
    }
    visit.begin(act, call.protocol, &call.body).await?;
    let served = tokio::select! {
        biased;
        served = work(visit, profile, call, context.clone(), sink) => served,
        error = async { Box::pin(visit.cut_off(act)).await } => Err(error),
    };
    let reply =
        served.as_ref().map(|served| if let Served::Reply(reply, _) = served { Some(reply) } else { None });
    visit.end(reply).await;
    served
}

/// Whether the caller must first send the document, and an error if the agent could not answer under it
/// anyway. Either way the caller comes back with the same call, so this try is not counted or approved.
async fn lacks_document(visit: &Visit, profile: &Profile, call: &Call) -> Result<bool> {
    let (Some(hash), None) = (call.protocol, call.conversation) else { return Ok(false) };
    if profile.routine(&hash).is_ok() {
        return Ok(false);
    }
    let lesson = lessons::get(&visit.core, &visit.agent, hash).await?;
    if lesson.is_some_and(|known| !known.lesson.documents.is_empty()) {
        return Ok(false);
    }
    if visit.core.config.model.is_none() && profile.interpreter().is_none() {
        return Err(visit.not_understood("the agent has no routine for this request, and no model"));
    }
    Ok(call.document.is_none() && !profile.protocols.contains_key(&hash))
}

async fn work(
    Visit { core, agent, .. }: &Visit,
    profile: &Arc<Profile>,
    call: &Call,
    context: Context,
    sink: Option<Sink<'_>>,
) -> Result<Served> {
    let (limits, deadline) = (&core.config.limits, context.deadline);
    let request = parse_json(limits, "the request", &call.body)?;
    let own =
        call.protocol.filter(|_| call.conversation.is_none()).and_then(|hash| profile.protocols.get(&hash));
    let (own, sink) = (own.map(|protocol| (protocol, &protocol.routine)), sink.filter(|_| !call.draft));
    let notes = Notes { protocol: call.protocol.filter(|_| call.draft), ..Notes::default() };
    let answer = async {
        let Some((protocol, Some(Routine::Skill(skill)))) = own else {
            let case = Case::new(core, agent, Kit::Own(profile.clone()), context);
            return Box::pin(interpret(&case, profile, call, request)).await;
        };
        protocol.check_request(&request)?;
        let served = profile.skill(skill)?;
        let Some(sink) = sink.filter(|_| served.skill.streams) else {
            return run_skill(served, request, context, limits)
                .await
                .map(|reply| Served::Reply(reply, notes));
        };
        let _turn = prepare(served, &request, &context).await?;
        let mut replies = std::pin::pin!(replies(served, request, context));
        while let Some(reply) = replies.next().await {
            sink.send(reply?, limits).await?;
        }
        Ok(Served::Streamed)
    };
    let late = |_| {
        Code::Timeout.because("the agent did not finish by the call's deadline, and its work was stopped")
    };
    let mut served = timeout_at(deadline, answer).await.map_err(late)??;
    if let (Served::Reply(_, notes), Some(successor)) =
        (&mut served, call.protocol.and_then(|hash| profile.successor(&hash)))
    {
        (notes.suggested, notes.invite) = (Some(successor.document.hash()), true);
    }
    Ok(served)
}

/// Whatever is not a plain call of a skill.
async fn interpret(case: &Case, profile: &Profile, call: &Call, request: Value) -> Result<Served> {
    if profile.interpreter().is_some() {
        case.context.clear_any("natural language", &request).await?;
    }
    let (reply, notes) = match (call.conversation, call.protocol) {
        (None, Some(hash)) => match find(case, profile, hash, call.document.as_ref()).await? {
            Some(protocol) => under(case, profile, &protocol, request, !call.draft).await?,
            None => return Ok(Served::Unknown),
        },
        _ => Box::pin(in_words(case, profile, call, request)).await?,
    };
    Ok(Served::Reply(reply, notes))
}

async fn under(
    case: &Case,
    profile: &Profile,
    protocol: &Arc<Protocol>,
    request: Value,
    chosen: bool,
) -> Result<(Value, Notes)> {
    protocol.check_request(&request)?;
    let mut journal = Journal::default();
    match (&protocol.routine, profile.interpreter()) {
        (Some(routine), _) => match journal.run(case, protocol, routine, None, &request).await {
            Ran::Reply(reply) => {
                Ok((reply, Notes { protocol: Some(protocol.document.hash()), ..Notes::default() }))
            }
            Ran::Deferred(_) if case.core.config.model.is_some() => {
                Box::pin(learn::fall_back(case, protocol, request, journal, true)).await
            }
            Ran::Deferred(error) | Ran::Broke(error) | Ran::Failed(error) => {
                Err(journal.explain(case, error))
            }
        },
        (None, Some(server)) => {
            Box::pin(bridge::forward(case, server, Some(protocol.clone()), None, request)).await
        }
        (None, None) => learn::answer(case, protocol, request, chosen).await,
    }
}

/// Natural language, or a later round of any conversation.
async fn in_words(case: &Case, profile: &Profile, call: &Call, request: Value) -> Result<(Value, Notes)> {
    let (conversation, _turn) = match call.conversation {
        Some(id) => {
            let key = (case.agent.did, case.context.caller, id);
            let turn = case.core.conversations.turn(key).await;
            (case.core.conversations.get(key)?, Some(turn))
        }
        None => (Conversation::new(None), None),
    };
    if let Some(server) = profile.interpreter() {
        let id = call.conversation.map(|id| (id, conversation.bridged));
        return bridge::forward(case, server, conversation.protocol, id, request).await;
    }
    let text = request.as_str().map_or_else(|| request.to_string(), str::to_owned);
    if text.trim().is_empty() {
        return Err(Code::InvalidInput.because("the request has no text"));
    }
    let (reply, notes) = learn::talk(case, conversation, call.conversation, text).await?;
    // The caller must be able to fetch what is suggested. The reply stands even if it cannot.
    if let Some(suggested) = notes.suggested.and_then(|hash| profile.protocols.get(&hash)) {
        let _ = documents::keep(&case.core, &suggested.document, |_| ()).await;
    }
    Ok((reply, notes))
}

/// The document with this hash: the agent's own, one that it has learned about, or the one `sent`.
async fn find(
    case: &Case,
    profile: &Profile,
    hash: Hash,
    sent: Option<&Blob>,
) -> Result<Option<Arc<Protocol>>> {
    if let Some(protocol) = profile.protocols.get(&hash) {
        return Ok(Some(protocol.clone()));
    }
    // Only with a lesson: whether another agent of this node knows a document is not the caller's business.
    if let Some(known) =
        lessons::get(&case.core, &case.agent, hash).await?.filter(|known| !known.lesson.documents.is_empty())
    {
        return match case.core.foreign.get(&hash) {
            Some(protocol) => Ok(Some(protocol)),
            None => Box::pin(case.protocol_of(&known.lesson)).await.map(Some),
        };
    }
    match sent {
        Some(text) if Hash::of(text) == hash => {
            Box::pin(case.protocol(&documents::parse(text)?)).await.map(Some)
        }
        Some(_) => Err(Code::InvalidInput.because("the document does not have the hash that the call names")),
        None => Ok(None),
    }
}

/// Runs a skill on a request that fits its schema. The replies of a stream come as one array.
pub(crate) async fn run_skill(
    served: &ServedSkill,
    request: Value,
    context: Context,
    limits: &Limits,
) -> Result<Value> {
    let _turn = prepare(served, &request, &context).await?;
    let mut replies = std::pin::pin!(replies(served, request, context));
    if !served.skill.streams {
        return replies.next().await.unwrap_or_else(|| Err(failed(served, &"it gave no reply")));
    }
    let (mut all, mut bytes) = (Vec::new(), 0);
    while let Some(reply) = replies.next().await.transpose()? {
        bytes += reply.to_string().len();
        limits.check_body("the stream of replies", bytes)?;
        all.push(reply);
    }
    Ok(Value::Array(all))
}

/// What comes before every run of a skill, whoever asks for it.
async fn prepare(served: &ServedSkill, request: &Value, context: &Context) -> Result<Turn> {
    let (skill, visit) = (&served.skill, context.visit.as_deref());
    let (name, is_named) =
        (&skill.interface.name, visit.is_some_and(|visit| visit.names(&skill.interface.name)));
    context.clear(name, request).await?;
    let turn = match (
        skill.ready_for(context).await,
        visit.and_then(|visit| visit.turn.lock().take_if(|_| is_named)),
    ) {
        (Err(error), _) => Err(error),
        (Ok(()), Some(taken)) => Ok(taken),
        (Ok(()), None) => {
            skill.turn((visit.and_then(|visit| visit.node), context.caller), context.remaining() / 2).await
        }
    };
    if let Some(visit) = visit.filter(|_| is_named && turn.is_err()) {
        Box::pin(visit.refund(name)).await;
    }
    turn
}

/// Every failure becomes `skill_failed`: other codes would tell the caller that nothing ran.
fn replies(
    served: &ServedSkill,
    request: Value,
    context: Context,
) -> impl stream::Stream<Item = Result<Value>> {
    let started = stream::once(async move { served.skill.backend.call(request, context) }).flatten();
    AssertUnwindSafe(started).catch_unwind().map(move |reply| {
        let reply =
            reply.map_err(|_| failed(served, &"it panicked"))?.map_err(|error| failed(served, &error))?;
        served.protocol.check_reply(&reply).map(|()| reply).map_err(|error| failed(served, &error.message()))
    })
}

fn failed(served: &ServedSkill, cause: &dyn std::fmt::Display) -> Error {
    Code::SkillFailed.because(format_args!("the skill {} failed: {cause}", served.skill.interface.name))
}

/// Parses a body within the limits on size and nesting.
pub fn parse_json(limits: &Limits, what: &str, body: &[u8]) -> Result<Value> {
    limits.check_body(what, body.len())?;
    json::parse(body, limits.json_depth).map_err(|error| json_error(what, error))
}

fn encode(body: Blob, notes: Notes) -> Reply {
    Reply::Answer(Answer { body, notes: (notes != Notes::default()).then_some(notes) })
}

pub(super) fn to_body(limits: &Limits, what: &str, value: &Value) -> Result<Blob> {
    json::check_depth(value, limits.json_depth).map_err(|error| json_error(what, error))?;
    let mut body = Vec::with_capacity(128);
    json::write(value, &mut body);
    limits.check_body(what, body.len()).map(|()| body.into())
}

fn json_error(what: &str, error: JsonError) -> Error {
    match error {
        JsonError::TooDeep(_) => {
            Code::TooLarge.because(format_args!("{what} was refused: {error} (limits.json_depth)"))
        }
        _ => Code::InvalidInput.because(format_args!("{what} was refused: {error}")),
    }
}
