//! Callers from outside the network, as a public bridge lets them in.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use keryx_identity::{AgentKey, Did, Hash};
use keryx_messaging::{Code, Path, Result};
use keryx_meta_protocol::{Document, prompts::Toolbox};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Answer,
    serve::{self, Served, to_body},
};
use crate::{
    Agent, Card, Context, ConversationId,
    agent::Profile,
    learn::{
        Case, Kit,
        conversations::{self, Conversation},
    },
    link::wire::{self, Notes},
    model::{Prompt, Turn},
};

/// An outsider names no deadline.
const TIMEOUT: Duration = Duration::from_mins(3);
const LONGEST_STREAM: Duration = Duration::from_mins(30);

/// An outsider's way in to one agent. Its requests take the same path as any peer's.
#[derive(Debug, Clone)]
pub struct Guest {
    agent: Agent,
    did: Did,
}

impl Agent {
    /// Lets an outsider in, if the agent is open to anyone. `origin` is whatever tells outsiders
    /// apart, such as an IP address: each origin gets a DID, a budget and conversations of its own.
    pub fn guest(&self, origin: &str) -> Result<Guest> {
        let seed = Hash::tagged("keryx/guest", &[self.serving()?.secrets().key.seed(), origin.as_bytes()]);
        let guest = Guest { agent: self.clone(), did: AgentKey::from_seed(seed.as_bytes()).did() };
        guest.profile().map(|_| guest)
    }
}

impl Guest {
    /// The DID that the agent and its back ends know this outsider by.
    pub fn did(&self) -> Did {
        self.did
    }

    /// The agent's card.
    pub fn card(&self) -> Result<Card> {
        Card::new(&self.profile()?.card)
    }

    /// Calls a skill, and gives each reply as it comes. Dropping the stream cancels the call.
    pub async fn call_skill(&self, name: &str, request: Value) -> Result<BoxStream<'static, Result<Value>>> {
        let (profile, agent) = (self.profile()?, self.agent.clone());
        let served = profile.skill(name)?.clone();
        to_body(&agent.core().config.limits, "the request", &request)?;
        served.protocol.check_request(&request)?;
        served.skill.ready().await?;
        let context = Context { deadline: Instant::now() + LONGEST_STREAM, ..self.context() };
        let ended = tokio::time::timeout_at(context.deadline, async move { agent.closed().await });
        Ok(serve::replies(served, request, context).take_until(ended).boxed())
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
        let (core, profile) = (self.agent.core(), self.profile()?);
        let call = wire::Call {
            protocol: document.map(Document::hash),
            document: document.map(|document| document.text().as_bytes().into()),
            body: to_body(&core.config.limits, "the request", request)?,
            conversation,
            ..wire::Call::default()
        };
        let agent = self.agent.serving()?;
        match agent.tasks.guard(serve::answer(core, agent, &profile, &call, self.context(), None)).await? {
            Served::Reply(reply, notes) => Ok(Answer::new(reply, notes, Path::Direct)),
            _ => Err(wire::unexpected()),
        }
    }

    /// One round of a talk in prose about which document to use. No skill runs in it. Without a
    /// model, the agent offers the documents that it has.
    pub async fn discuss(&self, text: &str, id: Option<ConversationId>) -> Result<Answer> {
        let (core, profile) = (self.agent.core(), self.profile()?);
        let case = Case::new(core, self.agent.serving()?, Kit::Own(profile.clone()), self.context());
        if core.config.model.is_none() {
            let offered: Vec<_> =
                self.protocols()?.iter().take(16).map(|document| document.text().to_owned()).collect();
            let offer =
                format!("I serve only these protocols. Use one as it stands.\n\n{}", offered.join("\n\n"));
            return Ok(Answer::new(offer.into(), Notes::default(), Path::Direct));
        }
        let earlier = id.map(|id| core.conversations.get((self.agent.did(), self.did, id)));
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
        self.agent.core().conversations.end((self.agent.did(), self.did, id));
    }

    fn context(&self) -> Context {
        Context { caller: self.did, deadline: Instant::now() + TIMEOUT, hops: 1 }
    }

    /// Checked for each request, as the rules may have changed.
    fn profile(&self) -> Result<Arc<Profile>> {
        let profile = self.agent.serving()?.profile();
        profile.settings.policy.check(&self.did).map(|()| profile)
    }
}
