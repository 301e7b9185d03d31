//! Callers from outside the network, as a public bridge lets them in.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use keryx_identity::{AgentKey, Blob, Did, Hash, Presentation, Timestamp, WebDid};
use keryx_messaging::{
    Code, Content, Message, Outcome, Parcel, Path, Position, Result, StreamId, inbox::SenderStatus, outbox,
};
use keryx_meta_protocol::{
    Document,
    model::{Prompt, Turn},
    prompts::Toolbox,
};
use keryx_policy::{Act, Principal};
use keryx_wire::{ConversationId, Notes};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{agent::Agent, info::Card};
use crate::{
    admission::{Permit, Request, Source},
    agents::Profile,
    call::Answer,
    learn::{AvailableSkills, Conversation, RequestScope, conversations},
    mail::{DEFAULT_TTL, Labels, Origin},
    serve::{Served, Sink},
    skill::{Chain, Context},
    trust::Claims,
};

/// An outsider names no deadline.
const TIMEOUT: Duration = Duration::from_mins(3);
const LONGEST_STREAM: Duration = Duration::from_mins(30);

/// An outsider's way in to one agent. Its requests take the same path as any peer's.
#[derive(Debug, Clone)]
pub struct Guest {
    agent: Agent,
    claims: Arc<Claims>,
    caller: Arc<Principal>,
}

impl Agent {
    /// Lets an outsider in, if the agent is open to anyone. `origin` is whatever tells outsiders
    /// apart, such as an IP address: each origin gets a DID, a budget and conversations of its own.
    pub fn guest(&self, origin: &str) -> Result<Guest> {
        let seed = Hash::tagged("keryx/guest", &[self.serving()?.secrets().key.seed(), origin.as_bytes()]);
        let claims = Claims::none(AgentKey::from_seed(seed.as_bytes()).did());
        let guest = Guest { agent: self.clone(), caller: claims.bare(), claims };
        guest.profile().map(|_| guest)
    }

    /// Receives an outsider who has proved to the bridge that it holds `key`. It shows a domain name
    /// and a credential, or not, and the policy decides on each thing that it asks, as for a peer.
    pub async fn visitor(&self, key: Did, name: Option<WebDid>, credential: Option<&str>) -> Result<Guest> {
        let presentation =
            Presentation { name, credential: credential.map(Into::into), ..Presentation::default() };
        let claims = self.core().trust.seen.claims(key, presentation);
        let request = Request {
            agent: self.serving()?.clone(),
            claims: claims.clone(),
            path: Path::Https,
            source: Source::Guest(None),
        };
        let caller = self.core().admission.admit(request).await?.caller.clone();
        Ok(Guest { agent: self.clone(), claims, caller })
    }

    /// Fails if a rule denies the mail of one of these keys.
    #[doc(hidden)]
    pub fn ensure_not_denied(&self, keys: impl IntoIterator<Item = Did>) -> Result<()> {
        let agent = self.serving()?;
        let profile = agent.profile();
        for key in keys {
            let sender = Claims::none(key).bare();
            if let SenderStatus::Denied(reason) = profile.access().admit(&sender) {
                self.core().admission.refused.note(&agent.name, key, None, &reason);
                return Err(reason);
            }
        }
        Ok(())
    }
}

impl Guest {
    /// The DID that the agent and its back ends know this outsider by.
    pub fn did(&self) -> Did {
        self.caller.did
    }

    /// Fails unless the policy lets it in at all. A refusal goes into the audit log.
    pub async fn enter(&self) -> Result<()> {
        self.admit().await?.enter().await
    }

    /// Whether the policy lets it call a skill, limits aside.
    pub fn may_call(&self, skill: &str) -> bool {
        self.agent.state().profile.borrow().access().check(&self.caller, Act::Skill(skill)).is_ok()
    }

    /// The agent's card, with the skills that this outsider may call.
    pub fn card(&self) -> Result<Card> {
        Card::for_caller(&*self.profile()?, &self.caller)
    }

    /// Calls a skill, and gives each reply as it comes. A refusal or a failure may be the stream's last
    /// item. Dropping the stream cancels the call.
    pub async fn call_skill(&self, name: &str, request: Value) -> Result<BoxStream<'static, Result<Value>>> {
        let call = self.call_of(name, &request)?;
        let context = self.context(LONGEST_STREAM).await?;
        let guest = self.clone();
        let (replies, mut received) = mpsc::channel(1);
        let work = async move {
            let last = match guest.serve(&call, &context, Some(Sink::Guest(&replies))).await {
                Ok(Served::Streamed) => return,
                served => served.and_then(answer).map(|answer| answer.result),
            };
            let _ = replies.send(last).await;
        };
        let working = stream::once(work).filter_map(async |()| None);
        Ok(stream::select(stream::poll_fn(move |waker| received.poll_recv(waker)), working).boxed())
    }

    /// Calls a skill for one reply. Those of a stream come as one array.
    pub async fn call_once(&self, name: &str, request: &Value) -> Result<Value> {
        let call = self.call_of(name, request)?;
        Ok(answer(self.serve(&call, &self.context(TIMEOUT).await?, None).await?)?.result)
    }

    /// Puts a message into the agent's inbox, and returns once it is synced. For 7 days, one with the
    /// same `key` is not taken again.
    pub async fn deliver(&self, key: &str, content_type: &str, body: Vec<u8>) -> Result<()> {
        self.deliver_labelled(key, content_type, body, Labels::default()).await
    }

    /// As [`Guest::deliver`], and keeps what a reply needs.
    #[doc(hidden)]
    pub async fn deliver_labelled(
        &self,
        key: &str,
        content_type: &str,
        body: Vec<u8>,
        labels: Labels,
    ) -> Result<()> {
        let core = self.agent.core();
        let agent = self.agent.serving()?;
        let now = Timestamp::now();
        let stream = StreamId::from_bytes(Hash::tagged("keryx/outside", &[key.as_bytes()]).short());
        let position = Position { stream, sequence: 0 };
        let sender = self.claims.presentation.name.clone();
        let answered = match labels.reply_to {
            Some(id) => {
                let from = agent.did;
                let entry = core.store.read(move |db| Ok(outbox::entry(db, from, id).ok())).await?;
                entry.filter(|entry| entry.to_name.is_some() && entry.to_name == sender)
            }
            None => None,
        };
        let is_heard = match agent.profile().access().admit(&self.caller) {
            SenderStatus::Allowed | SenderStatus::Stranger => true,
            SenderStatus::RepliesOnly(_) => answered.is_some(),
            SenderStatus::Deferred(reason) => return Err(reason),
            SenderStatus::Denied(_) => false,
        };
        // First, as the reply may come the moment that the message is in the inbox.
        if is_heard && let Some(name) = sender.clone() {
            let origin = Origin { key: self.did(), name, labels };
            // With the storage full, the message is still taken, and can be answered by its sender's name.
            let _ = origin.keep(&self.agent.storage(), position.id(&self.did(), &agent.did)).await;
        }
        let content = Content {
            content_type: content_type.into(),
            body: body.into(),
            reply_to: answered.as_ref().map(|entry| entry.id),
            thread: answered.map(|entry| entry.thread.unwrap_or(entry.id)),
            sender,
            ..Content::default()
        };
        let message = Message {
            position,
            after: None,
            cancelled: None,
            sent_at: now,
            expires: now + DEFAULT_TTL,
            content,
        };
        let parcel = Parcel { messages: vec![message], ..Parcel::default() };
        let intake = core.mail.receive_now(agent, self.claims.clone(), Path::Https, parcel).await?.0;
        match (intake.receipts.into_iter().next().map(|receipt| receipt.outcome), intake.deferred) {
            (Some(Outcome::Refused(error)), _) | (_, Some(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// The documents that the agent serves by routine or was given by its operator, as far as this outsider
    /// may use them.
    pub fn protocols(&self) -> Result<Vec<Document>> {
        let profile = self.profile()?;
        let offered =
            profile.protocols.iter().filter(|(hash, _)| profile.offers_protocol(&self.caller, **hash));
        let mut all: Vec<_> = offered.map(|(_, protocol)| protocol.document.clone()).collect();
        all.sort_by_key(Document::hash);
        Ok(all)
    }

    /// Makes a request under a document, or without one in natural language.
    pub async fn call(
        &self,
        document: Option<&Document>,
        request: &Value,
        conversation: Option<ConversationId>,
    ) -> Result<Answer> {
        let call = keryx_wire::Call {
            protocol: document.map(Document::hash),
            document: document.map(|document| document.text().as_bytes().into()),
            conversation,
            body: self.body(request)?,
            ..keryx_wire::Call::default()
        };
        answer(self.serve(&call, &self.context(TIMEOUT).await?, None).await?)
    }

    /// One round of a talk in prose about which document to use. No skill runs in it. Without a
    /// model, the agent offers the documents that it has.
    pub async fn discuss(&self, text: &str, id: Option<ConversationId>) -> Result<Answer> {
        let profile = self.profile()?;
        let context = self.context(TIMEOUT).await?;
        let permit = Permit::of(&context).ok_or_else(keryx_wire::unexpected)?;
        permit.begin(Act::Enter, None, text.as_bytes()).await?;
        let answer = self.negotiate(profile, context.clone(), text, id).await;
        permit.end(answer.as_ref().map(|answer| Some(&answer.result))).await;
        answer
    }

    async fn negotiate(
        &self,
        profile: Arc<Profile>,
        context: Context,
        text: &str,
        id: Option<ConversationId>,
    ) -> Result<Answer> {
        let core = self.agent.core();
        let scope = RequestScope::new(
            &core.learner,
            self.agent.serving()?,
            AvailableSkills::Own(profile.clone()),
            context,
        );
        if !scope.has_model() {
            let offered: Vec<_> =
                self.protocols()?.iter().take(16).map(|document| document.text().to_owned()).collect();
            let offer =
                format!("I serve only these protocols. Use one as it stands.\n\n{}", offered.join("\n\n"));
            return Ok(Answer::new(offer.into(), Notes::default(), Path::Https));
        }
        let key = id.map(|id| (self.agent.did(), self.did(), id));
        let _turn = match key {
            Some(key) => Some(core.learner.conversations.turn(key).await),
            None => None,
        };
        let earlier = key.map(|key| core.learner.conversations.get(key));
        let mut conversation = earlier.transpose()?.unwrap_or_else(|| Conversation::new(None));
        // A round is two turns. Twice the usual rounds are allowed, as Agora's library may need ten.
        if conversation.turns.len() > 4 * core.config.limits.negotiation_rounds as usize {
            return Err(Code::NotUnderstood
                .because("the rounds ran out without agreement (limits.negotiation_rounds)"));
        }
        conversation.hear(&scope, text.into())?;
        let mut prompt = Prompt::default();
        prompt.instructions =
            profile.brief().agora_negotiation(&Toolbox::shortlist(&scope.offered_skills(), text));
        prompt.turns = conversation.turns.clone();
        let mut said = scope.complete(prompt).await?;
        said.calls.clear();
        let reply = said.answer().into();
        conversation.turns.push(Turn::Model(said));
        let conversation = conversations::keep(&scope, id, Some(conversation), false);
        Ok(Answer::new(reply, Notes { conversation, ..scope.notes() }, Path::Https))
    }

    /// Ends a conversation.
    pub fn end(&self, id: ConversationId) {
        self.agent.core().learner.conversations.end((self.agent.did(), self.did(), id));
    }

    fn call_of(&self, skill: &str, request: &Value) -> Result<keryx_wire::Call> {
        let profile = self.profile()?;
        if !profile.skills.contains_key(skill) {
            // A skill that is hidden must not be told from one that does not exist.
            profile.access().check(&self.caller, Act::Skill(skill))?;
        }
        let protocol = Some(profile.skill(skill)?.protocol.document.hash());
        Ok(keryx_wire::Call { protocol, body: self.body(request)?, ..keryx_wire::Call::default() })
    }

    fn body(&self, request: &Value) -> Result<Blob> {
        self.agent.core().config.limits.write_json("the request", request)
    }

    async fn serve(
        &self,
        call: &keryx_wire::Call,
        context: &Context,
        sink: Option<Sink<'_>>,
    ) -> Result<Served> {
        let agent = self.agent.serving()?;
        agent.tasks.guard(self.agent.core().server.answer(&agent.profile(), call, context, sink)).await
    }

    async fn admit(&self) -> Result<Permit> {
        let source = Source::Guest(Some(self.caller.clone()));
        let request = Request {
            agent: self.agent.serving()?.clone(),
            claims: self.claims.clone(),
            path: Path::Https,
            source,
        };
        self.agent.core().admission.admit(request).await
    }

    async fn context(&self, wait: Duration) -> Result<Context> {
        let mut permit = self.admit().await?;
        permit.trace = self.agent.trace;
        Ok(permit.into_context(wait, Chain::next(&self.agent.core().config.limits, None)?))
    }

    /// Checked for each request, as the rules may have changed.
    fn profile(&self) -> Result<Arc<Profile>> {
        let profile = self.agent.serving()?.profile();
        profile.access().check(&self.caller, Act::Enter)?;
        Ok(profile)
    }
}

fn answer(served: Served) -> Result<Answer> {
    let Served::Reply(reply, notes) = served else { return Err(keryx_wire::unexpected()) };
    Ok(Answer::new(reply, notes, Path::Https))
}
