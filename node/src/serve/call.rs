//! Answering a call: protocol, schema, then the routine, the bridge or the model, and schema again.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture};
use keryx_identity::{Blob, Hash};
use keryx_labels::{Labels, Places, Source};
use keryx_messaging::{Code, Error, Result};
use keryx_meta_protocol::Routine;
use keryx_policy::Act;
use keryx_wire::{Answer, Call, Notes, Reply, unexpected};
use serde_json::Value;
use tokio::{
    sync::mpsc,
    time::{Instant, error::Elapsed, timeout_at},
};

use super::{Server, bridge, durable::run_tracked};
use crate::{
    admission::{
        Permit,
        run::{self, prepare, run_skill},
    },
    agents::{AgentState, Profile},
    audit::Proof,
    learn::{self, AvailableSkills, Conversation, Journal, Ran, RequestScope},
    limits::Limits,
    link::Responder,
    protocol::{self, Protocol},
    skill::{Chain, Context, LONGEST_CALL, ServedSkill},
};

#[expect(clippy::large_enum_variant, reason = "nearly every one is a reply")]
pub(crate) enum Served {
    Reply(Value, Notes),
    /// The replies of a stream have all gone to the sink.
    Streamed,
    /// The same, for a stream that costs something.
    Invoiced(Box<keryx_identity::Invoice>),
    /// The agent could answer if it had the document.
    Unknown,
}

/// Where the replies of a stream go, each as it comes.
#[derive(Clone, Copy)]
pub(crate) enum Sink<'a> {
    Peer(&'a Responder),
    Guest(&'a mpsc::Sender<Result<Value>>),
}

impl Sink<'_> {
    async fn send(self, reply: Value, limits: &Limits, context: &Context) -> Result<()> {
        match self {
            Self::Peer(peer) => {
                let body = limits.write_json("the reply", &reply)?;
                let permit = Permit::of(context).ok_or_else(unexpected)?;
                let invoice = permit.invoice_for_item(&body).await?;
                peer.item(encode(
                    body,
                    Notes { invoice, labelled: permit.labelled_places(), ..Notes::default() },
                ))
                .await
            }
            Self::Guest(guest) => guest.send(Ok(reply)).await.map_err(|_| unexpected()),
        }
    }
}

impl Server {
    pub(crate) async fn serve_call(
        self: &Arc<Self>,
        mut permit: Permit,
        mut call: Call,
        responder: &Responder,
    ) -> Result<Reply> {
        let agent = permit.agent.clone();
        let caller = permit.caller.did;
        let limits = &self.config.limits;
        let profile = agent.profile();
        if call.repeat && !call.protocol.is_some_and(|protocol| profile.is_idempotent(&protocol)) {
            return Err(Code::OutcomeUnknown
                .because("the connection broke after the call was sent, and its skill is not idempotent"));
        }
        permit.can_go_elsewhere = call.elsewhere == Some(true);
        let has_routine = call.protocol.is_some_and(|protocol| profile.routine(&protocol).is_ok());
        if permit.can_go_elsewhere && !has_routine && !profile.card.understands {
            permit.enter().await?;
            return Err(
                Code::NotFound.because("this node of the agent has no routine for the request, and no model")
            );
        }
        permit.trace = call.trace;
        permit.chained = call.chained.take();
        let wait = Duration::from_millis(call.timeout_ms).min(LONGEST_CALL);
        let context = permit.into_context(wait, Chain::next(limits, call.chain)?);
        // A signature covers one whole reply.
        let sink = if call.signed { None } else { Some(Sink::Peer(responder)) };
        match self.answer(&profile, &call, &context, sink).await? {
            Served::Reply(reply, mut notes) => {
                // The caller knows what it has named, and most replies then carry no notes at all.
                notes.protocol.take_if(|hash| !call.draft && call.protocol == Some(*hash));
                let body = limits.write_json("the reply", &reply)?;
                let what = (profile.skill_under(call.protocol), call.protocol);
                if profile.settings.leading.is_some() {
                    notes.sequence = agent.known.borrow().as_ref().map(|known| known.record.sequence);
                }
                let delegation = profile.card.presentation.delegation.as_deref();
                notes.signature = call
                    .signed
                    .then(|| Proof::sign(&agent.secrets().key, delegation, caller, what, &call.body, &body));
                notes.labelled = Permit::of(&context).and_then(Permit::labelled_places);
                Ok(encode(body, Notes { spent: context.chain.spent(), ..notes }))
            }
            Served::Streamed => Ok(Reply::Done),
            Served::Invoiced(invoice) => Ok(Reply::Invoiced(invoice)),
            Served::Unknown => Ok(Reply::Unknown),
        }
    }

    /// The one path of every call, from the policy to the audit log.
    pub(crate) fn answer<'a>(
        self: &'a Arc<Self>,
        profile: &'a Arc<Profile>,
        call: &'a Call,
        context: &'a Context,
        sink: Option<Sink<'a>>,
    ) -> BoxFuture<'a, Result<Served>> {
        Box::pin(async move {
            let permit = Permit::of(context).ok_or_else(unexpected)?;
            let act = match profile.skill_under(protocol_outside_conversation(call)) {
                Some(skill) => Act::Skill(skill),
                None if profile.interpreter().is_some() => Act::Everything,
                None => Act::Enter,
            };
            if !matches!(act, Act::Skill(_))
                && permit.may(Act::Enter).is_ok()
                && Box::pin(self.lacks_document(permit, profile, call)).await?
            {
                return Ok(Served::Unknown);
            }
            if !matches!(act, Act::Skill(_)) && permit.is_audited() {
                Box::pin(self.note_labels_of_document(permit, profile, call)).await;
            }
            permit.begin(act, call.protocol, &call.body).await?;
            permit.open_bill(profile, call);
            let mut served = tokio::select! {
                biased;
                served = self.work(&permit.agent, profile, call, context.clone(), sink) => served,
                error = async { Box::pin(permit.cut_off(act)).await } => Err(error),
            };
            if permit.bill.is_open() {
                served = Box::pin(self.invoice(permit, served)).await;
            }
            let reply = served
                .as_ref()
                .map(|served| if let Served::Reply(reply, _) = served { Some(reply) } else { None });
            permit.end(reply).await;
            served
        })
    }

    /// The audit log gets a request before its document is compiled, and before any later round is read.
    async fn note_labels_of_document(&self, permit: &Permit, profile: &Profile, call: &Call) {
        let Some(hash) = call.protocol else { return };
        if let Some(known) = profile.protocols.get(&hash).cloned().or_else(|| self.learner.foreign.get(&hash))
        {
            return permit.note_loose(&known.labelled.labels().and(&known.reply_labels));
        }
        let lesson = self.learner.lesson(&permit.agent, hash).await.ok().flatten();
        let stored = lesson.iter().flat_map(|known| &known.lesson.documents).map(String::as_bytes);
        for document in stored.chain(call.document.as_deref()).filter_map(|text| protocol::parse(text).ok()) {
            for schema in document.schemas().iter().flat_map(|schemas| [&schemas.request, &schemas.reply]) {
                permit.note_loose(&Places::of_schema(schema, &[]).unwrap_or_default().labels());
            }
        }
    }

    /// Whether the caller must first send the document, and an error if the agent could not answer under it
    /// anyway. Either way the caller comes back with the same call, so this try is not counted or approved.
    async fn lacks_document(&self, permit: &Permit, profile: &Profile, call: &Call) -> Result<bool> {
        let (Some(hash), None) = (call.protocol, call.conversation) else { return Ok(false) };
        if profile.routine(&hash).is_ok() {
            return Ok(false);
        }
        let lesson = self.learner.lesson(&permit.agent, hash).await?;
        if lesson.is_some_and(|known| !known.lesson.documents.is_empty()) {
            return Ok(false);
        }
        if !profile.has_model() && profile.interpreter().is_none() {
            return Err(permit.not_understood("the agent has no routine for this request, and no model"));
        }
        Ok(call.document.is_none() && !profile.protocols.contains_key(&hash))
    }

    async fn work(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        profile: &Arc<Profile>,
        call: &Call,
        mut context: Context,
        sink: Option<Sink<'_>>,
    ) -> Result<Served> {
        let limits = &self.config.limits;
        let deadline = context.deadline;
        let request = limits.parse_json("the request", &call.body)?;
        let own = protocol_outside_conversation(call).and_then(|hash| profile.protocols.get(&hash));
        let own = own.map(|protocol| (protocol, &protocol.routine));
        if let (Some((_, Some(Routine::Skill(skill)))), Some(permit)) = (own, Permit::of(&context)) {
            context.holding = permit.hold(profile, skill, Labels::NONE, None);
        }
        let sink = if call.draft { None } else { sink };
        let notes = Notes { protocol: if call.draft { call.protocol } else { None }, ..Notes::default() };
        if let (Some((protocol, Some(Routine::Skill(skill)))), Some(sink)) = (own, sink)
            && let Ok(served) = profile.skill(skill)
            && served.skill.streams
        {
            protocol.check_request(&request)?;
            let silence = call.silence_ms.map(|silence| Duration::from_millis(silence).min(LONGEST_CALL));
            return Box::pin(stream(served, request, context, silence, sink, limits)).await;
        }
        let answer = async {
            let Some((protocol, Some(Routine::Skill(skill)))) = own else {
                let scope =
                    RequestScope::new(&self.learner, agent, AvailableSkills::Own(profile.clone()), context);
                return Box::pin(interpret(&scope, profile, call, request)).await;
            };
            protocol.check_request(&request)?;
            let served = profile.skill(skill)?;
            let reply = match Permit::of(&context).and_then(|permit| permit.job.clone()) {
                Some(tracker) => Box::pin(run_tracked(served, request, context, limits, tracker)).await,
                None => run_skill(served, request, context, limits).await,
            };
            reply.map(|reply| Served::Reply(reply, notes))
        };
        let mut served = timeout_at(deadline, answer).await.map_err(late)??;
        if let (Served::Reply(_, notes), Some(successor)) =
            (&mut served, call.protocol.and_then(|hash| profile.successor(&hash)))
        {
            notes.suggested = Some(successor.document.hash());
            notes.invite = true;
        }
        Ok(served)
    }
}

/// Sends each reply as it comes. With `silence`, the call's deadline is only for the first.
async fn stream(
    served: &ServedSkill,
    request: Value,
    mut context: Context,
    silence: Option<Duration>,
    sink: Sink<'_>,
    limits: &Limits,
) -> Result<Served> {
    let mut next_by = context.deadline;
    let _turn = timeout_at(next_by, prepare(served, &request, &context)).await.map_err(late)??;
    if silence.is_some() {
        context.deadline = Instant::now() + LONGEST_CALL;
    }
    let end = context.deadline;
    let mut replies = std::pin::pin!(run::replies(served, request, context.clone()));
    while let Some(reply) = timeout_at(next_by, replies.next()).await.map_err(late)? {
        timeout_at(end, sink.send(reply?, limits, &context)).await.map_err(late)??;
        next_by = silence.map_or(end, |silence| end.min(Instant::now() + silence));
    }
    Ok(Served::Streamed)
}

fn late(_: Elapsed) -> Error {
    Code::Timeout.because("the agent did not finish by the call's deadline, and its work was stopped")
}

/// Whatever is not a plain call of a skill.
async fn interpret(scope: &RequestScope, profile: &Profile, call: &Call, request: Value) -> Result<Served> {
    if profile.interpreter().is_some() {
        scope.context.clear_any("natural language", &request).await?;
        // If the server then fails, so does the call, which costs nothing.
        scope.context.charge();
    }
    let (reply, notes) = match (call.conversation, call.protocol) {
        (None, Some(hash)) => match find(scope, profile, hash, call.document.as_ref()).await? {
            Some(protocol) => under(scope, profile, &protocol, request, !call.draft).await?,
            None => return Ok(Served::Unknown),
        },
        _ => Box::pin(in_words(scope, profile, call, request)).await?,
    };
    Ok(Served::Reply(reply, notes))
}

async fn under(
    scope: &RequestScope,
    profile: &Profile,
    protocol: &Arc<Protocol>,
    request: Value,
    chosen: bool,
) -> Result<(Value, Notes)> {
    protocol.check_request(&request)?;
    // A caller's own document says nothing of what that caller may have.
    if let Some(permit) = scope.permit()
        && !protocol.reply_labels.is_empty()
        && profile.added.contains_key(&protocol.document.hash())
    {
        let source = Source::Document(protocol.document.name().into());
        if let Err(refusal) = permit.check_reply(Act::Everything, &source, &protocol.reply_labels) {
            return Err(permit.refuse_flow(None, refusal).await);
        }
        permit.note_reply(&protocol.reply_labels);
    }
    let mut journal = Journal::default();
    match (&protocol.routine, profile.interpreter()) {
        (Some(routine), _) => match journal.run(scope, protocol, routine, None, &request).await {
            Ran::Reply(reply) => {
                Ok((reply, Notes { protocol: Some(protocol.document.hash()), ..Notes::default() }))
            }
            Ran::Deferred(_) if scope.has_model() => {
                Box::pin(learn::fall_back(scope, protocol, request, journal, true)).await
            }
            Ran::Deferred(error) | Ran::Broke(error) | Ran::Failed(error) => {
                Err(journal.explain(scope, error))
            }
        },
        (None, Some(server)) => {
            Box::pin(bridge::forward(scope, server, Some(protocol.clone()), None, request)).await
        }
        (None, None) => learn::answer(scope, protocol, request, chosen).await,
    }
}

/// Natural language, or a later round of any conversation.
async fn in_words(
    scope: &RequestScope,
    profile: &Profile,
    call: &Call,
    request: Value,
) -> Result<(Value, Notes)> {
    let (conversation, _turn) = match call.conversation {
        Some(id) => {
            let key = (scope.agent.did, scope.context.caller, id);
            let turn = scope.learner.conversations.turn(key).await;
            (scope.learner.conversations.get(key)?, Some(turn))
        }
        None => (Conversation::new(None), None),
    };
    if let Some(server) = profile.interpreter() {
        let id = call.conversation.map(|id| (id, conversation.bridged));
        return bridge::forward(scope, server, conversation.protocol, id, request).await;
    }
    let text = request.as_str().map_or_else(|| request.to_string(), str::to_owned);
    if text.trim().is_empty() {
        return Err(Code::InvalidInput.because("the request has no text"));
    }
    let (reply, notes) = match call.conversation {
        Some(id) => learn::talk(scope, conversation, id, text).await?,
        None => learn::ask(scope, text).await?,
    };
    // The caller must be able to fetch what is suggested. The reply stands even if it cannot.
    if let Some(suggested) = notes.suggested.and_then(|hash| profile.protocols.get(&hash)) {
        let _ = scope.learner.documents.keep(&suggested.document, |_| ()).await;
    }
    Ok((reply, notes))
}

/// The document with this hash: the agent's own, one that it has learned about, or the one `sent`.
async fn find(
    scope: &RequestScope,
    profile: &Profile,
    hash: Hash,
    sent: Option<&Blob>,
) -> Result<Option<Arc<Protocol>>> {
    if let Some(protocol) = profile.protocols.get(&hash) {
        return Ok(Some(protocol.clone()));
    }
    // Only with a lesson: whether another agent of this node knows a document is not the caller's business.
    if let Some(known) =
        scope.learner.lesson(&scope.agent, hash).await?.filter(|known| !known.lesson.documents.is_empty())
    {
        return match scope.learner.foreign.get(&hash) {
            Some(protocol) => Ok(Some(protocol)),
            None => Box::pin(scope.protocol_of(&known.lesson)).await.map(Some),
        };
    }
    match sent {
        Some(text) if Hash::of(text) == hash => {
            Box::pin(scope.protocol(&protocol::parse(text)?)).await.map(Some)
        }
        Some(_) => Err(Code::InvalidInput.because("the document does not have the hash that the call names")),
        None => Ok(None),
    }
}

fn encode(body: Blob, notes: Notes) -> Reply {
    Reply::Answer(Answer { body, notes: (notes != Notes::default()).then_some(notes) })
}

/// A call that continues a conversation goes to the model, whatever protocol it names.
fn protocol_outside_conversation(call: &Call) -> Option<Hash> {
    if call.conversation.is_none() { call.protocol } else { None }
}
