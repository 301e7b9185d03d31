//! Callers from outside the network, as a public bridge lets them in.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use keryx_identity::{AgentKey, Did, Hash, Papers, Timestamp, WebDid};
use keryx_messaging::{Code, Content, Message, Outcome, Parcel, Path, Position, Result, StreamId};
use keryx_meta_protocol::{Document, prompts::Toolbox};
use serde_json::Value;

use super::{
    Answer, Chain,
    serve::{self, Served, to_body},
};
use crate::{
    Agent, Card, Context, ConversationId,
    agent::{DEFAULT_TTL, Profile},
    learn::{
        Case, Kit,
        conversations::{self, Conversation},
    },
    link::wire::{self, Notes},
    mail,
    model::{Prompt, Turn},
    policy::{Act, Visit},
    tasks::stopping,
    trust::{Claims, Principal},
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
        let papers = Papers { name, credential: credential.map(Into::into), lineage: Vec::new() };
        let claims = self.core().seen.claims(key, papers);
        let caller =
            Visit::open(self.core(), self.serving()?, claims.clone(), Path::Https).await?.caller.clone();
        Ok(Guest { agent: self.clone(), claims, caller })
    }
}

impl Guest {
    /// The DID that the agent and its back ends know this outsider by.
    pub fn did(&self) -> Did {
        self.caller.did
    }

    /// Fails unless the policy lets it in at all. A refusal goes into the audit log.
    pub async fn enter(&self) -> Result<()> {
        self.visit()?.enter().await
    }

    /// Whether the policy lets it call a skill, limits aside.
    pub fn may_call(&self, skill: &str) -> bool {
        self.agent.state().profile.borrow().policy.check(&self.caller, Act::Skill(skill)).is_ok()
    }

    /// The agent's card.
    pub fn card(&self) -> Result<Card> {
        Card::of_local(&*self.profile()?)
    }

    /// Calls a skill, and gives each reply as it comes. Dropping the stream cancels the call.
    pub async fn call_skill(&self, name: &str, request: Value) -> Result<BoxStream<'static, Result<Value>>> {
        let (served, agent) = (self.profile()?.skill(name)?.clone(), self.agent.clone());
        let (context, skill) = (self.context(LONGEST_STREAM)?, name.to_owned());
        let visit = context.visit.clone().ok_or_else(wire::unexpected)?;
        let body = to_body(&agent.core().config.limits, "the request", &request)?;
        visit.begin(Act::Skill(name), Some(served.protocol.document.hash()), &body).await?;
        served.protocol.check_request(&request)?;
        let turn = serve::prepare(&served, &request, &context).await?;
        let watched = visit.clone();
        let ended = tokio::time::timeout_at(context.deadline, async move {
            tokio::select! {
                () = agent.closed() => stopping(),
                error = watched.cut_off(Act::Skill(&skill)) => error,
            }
        });
        let is_single = !served.skill.streams;
        let replies = serve::replies(served, request, context).inspect(move |_| {
            let _held = &turn;
        });
        let state = (replies.boxed(), Box::pin(ended), visit);
        let replies = stream::try_unfold(state, move |(mut replies, mut ended, visit)| async move {
            let next = tokio::select! {
                next = replies.next() => next.transpose(),
                cause = &mut ended => Err(cause.unwrap_or_else(|_| Code::Timeout.because("the call took too long"))),
            };
            if is_single || !matches!(next, Ok(Some(_))) {
                visit.end(next.as_ref().map(Option::as_ref)).await;
            }
            Ok(next?.map(|reply| (reply, (replies, ended, visit))))
        });
        Ok(replies.boxed())
    }

    /// Calls a skill for one reply. Those of a stream come as one array.
    pub async fn call_once(&self, name: &str, request: &Value) -> Result<Value> {
        let protocol = self.profile()?.skill(name)?.protocol.document.hash();
        self.answer(wire::Call { protocol: Some(protocol), ..wire::Call::default() }, request)
            .await
            .map(|answer| answer.result)
    }

    /// Puts a message into the agent's inbox, and returns once it is synced. For 7 days, one with the
    /// same `key` is not taken again.
    pub async fn deliver(&self, key: &str, content_type: &str, body: Vec<u8>) -> Result<()> {
        let (core, agent, now) = (self.agent.core(), self.agent.serving()?, Timestamp::now());
        let stream = StreamId::from_bytes(Hash::tagged("keryx/outside", &[key.as_bytes()]).short());
        let sender = self.claims.papers.name.clone();
        let content =
            Content { content_type: content_type.into(), body: body.into(), sender, ..Content::default() };
        let message = Message {
            position: Position { stream, sequence: 0 },
            after: None,
            sent_at: now,
            expires: now + DEFAULT_TTL,
            content,
        };
        let parcel = Parcel { messages: vec![message], ..Parcel::default() };
        let intake = mail::receive_now(core, agent, self.claims.clone(), Path::Https, parcel).await?.0;
        match (intake.receipts.into_iter().next().map(|receipt| receipt.outcome), intake.deferred) {
            (Some(Outcome::Refused(error)), _) | (_, Some(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// The documents that the agent serves by routine or was given by its operator.
    pub fn protocols(&self) -> Result<Vec<Document>> {
        let mut all: Vec<_> =
            self.profile()?.protocols.values().map(|protocol| protocol.document.clone()).collect();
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
        let call = wire::Call {
            protocol: document.map(Document::hash),
            document: document.map(|document| document.text().as_bytes().into()),
            conversation,
            ..wire::Call::default()
        };
        self.answer(call, request).await
    }

    /// One round of a talk in prose about which document to use. No skill runs in it. Without a
    /// model, the agent offers the documents that it has.
    #[doc(hidden)]
    pub async fn discuss(&self, text: &str, id: Option<ConversationId>) -> Result<Answer> {
        let (core, profile) = (self.agent.core(), self.profile()?);
        let context = self.context(TIMEOUT)?;
        context.visit.as_ref().ok_or_else(wire::unexpected)?.begin(Act::Enter, None, text.as_bytes()).await?;
        let case = Case::new(core, self.agent.serving()?, Kit::Own(profile.clone()), context);
        if core.config.model.is_none() {
            let offered: Vec<_> =
                self.protocols()?.iter().take(16).map(|document| document.text().to_owned()).collect();
            let offer =
                format!("I serve only these protocols. Use one as it stands.\n\n{}", offered.join("\n\n"));
            return Ok(Answer::new(offer.into(), Notes::default(), Path::Direct));
        }
        let earlier = id.map(|id| core.conversations.get((self.agent.did(), self.did(), id)));
        let mut conversation = earlier.transpose()?.unwrap_or_else(|| Conversation::new(None));
        // An outsider's library may take ten turns of its own, and opens with one.
        if conversation.turns.len() > 4 * core.config.limits.negotiation_rounds as usize {
            return Err(Code::NotUnderstood.because("the rounds ran out without agreement"));
        }
        conversation.hear(&case, text.into())?;
        let mut prompt = Prompt::default();
        prompt.instructions =
            profile.brief().agora_negotiation(&Toolbox::shortlist(&case.kit.skills(), text));
        prompt.turns = conversation.turns.clone();
        let mut said = case.complete(prompt).await?;
        said.calls.clear();
        let reply = said.answer().into();
        conversation.turns.push(Turn::Model(said));
        let conversation = conversations::keep(&case, id, Some(conversation), false);
        Ok(Answer::new(reply, Notes { conversation, ..case.notes() }, Path::Direct))
    }

    /// Ends a conversation.
    pub fn end(&self, id: ConversationId) {
        self.agent.core().conversations.end((self.agent.did(), self.did(), id));
    }

    async fn answer(&self, call: wire::Call, request: &Value) -> Result<Answer> {
        let (agent, context) = (self.agent.serving()?, self.context(TIMEOUT)?);
        let call =
            wire::Call { body: to_body(&self.agent.core().config.limits, "the request", request)?, ..call };
        match agent.tasks.guard(serve::answer(&agent.profile(), &call, &context, None)).await? {
            Served::Reply(reply, notes) => Ok(Answer::new(reply, notes, Path::Direct)),
            _ => Err(wire::unexpected()),
        }
    }

    fn visit(&self) -> Result<Visit> {
        Ok(Visit::new(
            self.agent.core(),
            self.agent.serving()?,
            self.claims.clone(),
            self.caller.clone(),
            Path::Https,
        ))
    }

    fn context(&self, wait: Duration) -> Result<Context> {
        let (core, mut visit) = (self.agent.core(), self.visit()?);
        core.drain.ensure_open()?;
        visit.trace = self.agent.trace;
        Ok(Context::serving(visit, wait, Chain::next(&core.config.limits, None)?))
    }

    /// Checked for each request, as the rules may have changed.
    fn profile(&self) -> Result<Arc<Profile>> {
        let profile = self.agent.serving()?.profile();
        profile.policy.check(&self.caller, Act::Enter)?;
        Ok(profile)
    }
}
