//! One request being answered: for whom, with which skills, and at what cost.

use std::sync::{Arc, atomic::Ordering};

use hashlink::LruCache;
use keryx_identity::{Did, Hash};
use keryx_labels::{Chained, Labels, Place};
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{
    Document, Interface,
    learn::Lesson,
    model::{Completion, Prompt},
};
use keryx_wire::Notes;
use parking_lot::Mutex;
use serde_json::Value;

use super::{Learner, available::AvailableSkills};
use crate::{
    admission::{Permit, run, without_text},
    agents::AgentState,
    call::{Running, Target, running},
    model::{Bill, Meter, Payer, Role},
    negotiation::{Side, Usage},
    protocol::{self, Protocol},
    skill::Context,
};

/// Peers' documents that are kept compiled.
const COMPILED: usize = 128;

#[derive(Clone)]
pub(crate) struct RequestScope {
    pub(crate) learner: Arc<Learner>,
    pub(crate) agent: Arc<AgentState>,
    pub(crate) available: AvailableSkills,
    pub(crate) context: Context,
    pub(crate) meter: Arc<Meter>,
    /// On the calling side, what the call says of labels if a skill has made it.
    pub(super) chained: Option<Box<Chained>>,
    role: Role,
}

/// Documents that no agent's operator has added.
pub(crate) struct Foreign(Mutex<LruCache<Hash, Arc<Protocol>>>);

impl Default for Foreign {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(COMPILED)))
    }
}

impl Foreign {
    pub(crate) fn get(&self, hash: &Hash) -> Option<Arc<Protocol>> {
        self.0.lock().get(hash).cloned()
    }
}

impl RequestScope {
    pub(crate) fn new(
        learner: &Arc<Learner>,
        agent: &Arc<AgentState>,
        available: AvailableSkills,
        context: Context,
    ) -> Self {
        Self {
            learner: learner.clone(),
            agent: agent.clone(),
            available,
            context,
            meter: Arc::default(),
            chained: None,
            role: Role::Answering,
        }
    }

    /// The same, with the learning model, and with its cost counted apart.
    pub(super) fn for_learning(&self) -> Self {
        Self { meter: Arc::default(), role: Role::Learning, ..self.clone() }
    }

    pub(crate) fn notes(&self) -> Notes {
        let (model_calls, tokens) = self.meter.read();
        Notes { by_model: model_calls > 0, model_calls, tokens, ..Notes::default() }
    }

    /// The key of the lesson about a document.
    pub(super) fn subject(&self, document: &Document) -> Hash {
        subject(document.hash(), self.available.peer())
    }

    pub(super) fn usage(&self, protocol: &Protocol, calls: u64, tokens: u64) -> Usage {
        let (side, peer) =
            self.available.peer().map_or((Side::Serving, self.context.caller), |peer| (Side::Calling, peer));
        Usage { side, peer, protocol: protocol.document.hash(), calls, tokens, invited: false }
    }

    pub(crate) async fn complete(&self, prompt: Prompt) -> Result<Completion> {
        self.ensure_model()?;
        let bill = Bill { payer: self.payer(), meter: &self.meter, chain: &self.context.chain };
        self.learner.models.complete(bill, self.role, prompt).await
    }

    /// `None` where an agent works for itself.
    pub(crate) fn permit(&self) -> Option<&Permit> {
        Permit::of(&self.context)
    }

    pub(super) fn payer(&self) -> Payer {
        let caller = self.context.caller;
        match &self.available {
            AvailableSkills::Own(_) if self.learner.agents.get(&caller).is_some() => Payer::Own(caller),
            AvailableSkills::Own(profile)
                if self.permit().is_some_and(|permit| profile.access().knows(&permit.caller.aliases)) =>
            {
                Payer::Known(caller)
            }
            AvailableSkills::Own(_) => Payer::Stranger(caller),
            AvailableSkills::Remote(_) => Payer::Own(self.agent.did),
        }
    }

    pub(crate) fn ensure_model(&self) -> Result<()> {
        let cause = "the agent has no routine for this request, and no model";
        match (self.has_model(), self.permit()) {
            (true, _) => Ok(()),
            (false, Some(permit)) => Err(permit.not_understood(cause)),
            (false, None) => Err(self.available.not_understood(cause)),
        }
    }

    /// Whether the caller may call a skill, and so may hear of it.
    pub(crate) fn offers(&self, skill: &str) -> bool {
        match (&self.available, self.permit()) {
            (AvailableSkills::Own(profile), Some(permit)) => profile.offers(&permit.caller, skill),
            _ => true,
        }
    }

    /// The skills for a model that talks to the caller.
    pub(crate) fn offered_skills(&self) -> Vec<Interface> {
        self.available.skills().into_iter().filter(|skill| self.offers(&skill.name)).collect()
    }

    /// A document, ready to be served, with its imports fetched.
    pub(crate) async fn protocol(&self, document: &Document) -> Result<Arc<Protocol>> {
        if let Some(protocol) = self.compiled(&document.hash()) {
            return Ok(protocol);
        }
        let imports = self.learner.documents.imports(document, Some(self.context.caller)).await?;
        self.compile(document.clone(), imports).await
    }

    pub(crate) async fn protocol_of(&self, lesson: &Lesson) -> Result<Arc<Protocol>> {
        let mut imports = lesson
            .documents
            .iter()
            .map(|text| protocol::parse(text.as_bytes()))
            .collect::<Result<Vec<_>>>()?;
        let document = imports.drain(..imports.len().min(1)).next();
        let document = document.ok_or_else(|| Code::Internal.because("the database has lost a document"))?;
        match self.compiled(&document.hash()) {
            Some(protocol) => Ok(protocol),
            None => self.compile(document, imports).await,
        }
    }

    fn compiled(&self, hash: &Hash) -> Option<Arc<Protocol>> {
        let AvailableSkills::Own(profile) = &self.available else { return self.learner.foreign.get(hash) };
        profile.protocols.get(hash).cloned().or_else(|| self.learner.foreign.get(hash))
    }

    async fn compile(&self, document: Document, imports: Vec<Document>) -> Result<Arc<Protocol>> {
        let protocol = self.learner.tasks.blocking(move || Protocol::foreign(document, imports)).await?;
        self.learner.foreign.0.lock().insert(protocol.document.hash(), protocol.clone());
        Ok(protocol)
    }

    /// Whether a skill may be given this. If not, nothing has run.
    pub(super) fn check_input(&self, skill: &str, input: &Value) -> Result<()> {
        match &self.available {
            AvailableSkills::Own(profile) => profile.skill(skill)?.protocol.check_request(input),
            AvailableSkills::Remote(_) if self.available.hash_of(skill).is_some() => Ok(()),
            AvailableSkills::Remote(_) => {
                Err(self.available.not_understood(format_args!("there is no skill {skill:?}")))
            }
        }
    }

    /// A call that a routine or the model makes on the calling side.
    fn call_to(&self, to: Did, target: Target, request: Value) -> Running {
        let mut running =
            Running::new(&self.learner.calls, &self.agent, to, target, request, self.context.remaining());
        running.chain = self.context.chain.clone();
        running.trace = self.context.trace;
        // Either way the other agent says which places are labelled, and withholds its errors' texts.
        running.chained = Some(self.chained.clone().unwrap_or_default());
        running.holding.clone_from(&self.context.holding);
        running
    }

    /// `given` are the labels of the input. `labelled` gets the places of the result that no schema shows.
    pub(super) async fn run_skill(
        &self,
        skill: &str,
        input: Value,
        given: Labels,
        approval: Option<String>,
        labelled: &mut Vec<Place>,
    ) -> Result<Value> {
        let remote = match &self.available {
            AvailableSkills::Own(profile) => {
                let holding = self.permit().and_then(|permit| permit.hold(profile, skill, given, approval));
                let context = Context { holding: holding.clone(), ..self.context.clone() };
                let result =
                    run::run_skill(profile.skill(skill)?, input, context, &self.learner.config.limits).await;
                labelled.extend(holding.and_then(|holding| holding.places_of_fetched()));
                return result;
            }
            AvailableSkills::Remote(remote) => remote,
        };
        let found = remote.skills.iter().find(|(interface, ..)| interface.name == skill);
        let (_, hash, target) =
            found.ok_or_else(|| self.available.not_understood("there is no such skill"))?;
        let answer = running::collect(self.call_to(remote.peer, target.clone(), input)).await;
        let changed = answer
            .as_ref()
            .map_or_else(|error| error.code() == Code::NotFound, |answer| answer.protocol != Some(*hash));
        remote.stale.fetch_or(changed, Ordering::Relaxed);
        let mut answer = answer.map_err(|error| match error.code() {
            Code::SkillFailed if !given.is_empty() => {
                without_text(&error, format_args!("the skill {skill}"), &given)
            }
            _ => error,
        })?;
        *labelled = std::mem::take(&mut answer.labelled);
        self.meter.add((answer.model_calls, answer.tokens));
        match answer.question {
            Some(question) => {
                Err(Code::NotUnderstood.because(format_args!("the agent asks: {}", question.text)))
            }
            None => Ok(answer.result),
        }
    }
}

/// A calling side learns about its task for each peer.
pub(crate) fn subject(document: Hash, peer: Option<Did>) -> Hash {
    peer.map_or(document, |peer| Hash::tagged("keryx/calling", &[document.as_bytes(), peer.as_bytes()]))
}
