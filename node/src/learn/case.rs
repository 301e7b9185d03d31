//! One request being answered: for whom, with which skills, and at what cost.

use std::sync::{Arc, atomic::Ordering};

use hashlink::LruCache;
use keryx_identity::{Did, Hash};
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{Document, Interface, learn::Lesson};
use parking_lot::Mutex;
use serde_json::Value;

use super::Kit;
use crate::{
    Context,
    agent::{AgentState, Protocol},
    call,
    core::Core,
    discovery::documents,
    link::wire::Notes,
    model::{self, Completion, Meter, Payer, Prompt},
    negotiation::{Side, Usage},
};

/// Peers' documents that are kept compiled.
const COMPILED: usize = 128;

#[derive(Clone)]
pub(crate) struct Case {
    pub(crate) core: Arc<Core>,
    pub(crate) agent: Arc<AgentState>,
    pub(crate) kit: Kit,
    pub(crate) context: Context,
    pub(crate) meter: Arc<Meter>,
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

impl Case {
    pub(crate) fn new(core: &Arc<Core>, agent: &Arc<AgentState>, kit: Kit, context: Context) -> Self {
        Self { core: core.clone(), agent: agent.clone(), kit, context, meter: Arc::default() }
    }

    /// The same, with its cost counted apart.
    pub(super) fn apart(&self) -> Self {
        Self { meter: Arc::default(), ..self.clone() }
    }

    pub(crate) fn notes(&self) -> Notes {
        let (model_calls, tokens) = self.meter.read();
        Notes { by_model: model_calls > 0, model_calls, tokens, ..Notes::default() }
    }

    /// The key of the lesson about a document.
    pub(super) fn subject(&self, document: &Document) -> Hash {
        subject(document.hash(), self.kit.peer())
    }

    pub(super) fn usage(&self, protocol: &Protocol, calls: u64, tokens: u64) -> Usage {
        let (side, peer) =
            self.kit.peer().map_or((Side::Serving, self.context.caller), |peer| (Side::Calling, peer));
        Usage { side, peer, protocol: protocol.document.hash(), calls, tokens, invited: false }
    }

    pub(crate) async fn complete(&self, prompt: Prompt) -> Result<Completion> {
        model::complete(&self.core, self.payer(), &self.meter, &self.context.chain, prompt).await
    }

    pub(super) fn payer(&self) -> Payer {
        match &self.kit {
            Kit::Own(profile) => Payer::of(&self.core, profile, &self.context),
            Kit::Remote(_) => Payer::Own(self.agent.did),
        }
    }

    pub(crate) fn ensure_model(&self) -> Result<()> {
        let cause = "the agent has no routine for this request, and no model";
        match (&self.core.config.model, &self.context.visit) {
            (Some(_), _) => Ok(()),
            (None, Some(visit)) => Err(visit.not_understood(cause)),
            (None, None) => Err(self.kit.not_understood(cause)),
        }
    }

    /// Whether the caller may call a skill, and so may hear of it.
    pub(crate) fn offers(&self, skill: &str) -> bool {
        match (&self.kit, &self.context.visit) {
            (Kit::Own(profile), Some(visit)) => profile.offers(&visit.caller, skill),
            _ => true,
        }
    }

    /// The skills for a model that talks to the caller.
    pub(crate) fn offered_skills(&self) -> Vec<Interface> {
        self.kit.skills().into_iter().filter(|skill| self.offers(&skill.name)).collect()
    }

    /// A document, ready to be served, with its imports fetched.
    pub(crate) async fn protocol(&self, document: &Document) -> Result<Arc<Protocol>> {
        if let Some(protocol) = self.compiled(&document.hash()) {
            return Ok(protocol);
        }
        let imports = documents::imports(&self.core, document, Some(self.context.caller)).await?;
        self.compile(document.clone(), imports).await
    }

    pub(crate) async fn protocol_of(&self, lesson: &Lesson) -> Result<Arc<Protocol>> {
        let mut imports = lesson
            .documents
            .iter()
            .map(|text| documents::parse(text.as_bytes()))
            .collect::<Result<Vec<_>>>()?;
        let document = imports.drain(..imports.len().min(1)).next();
        let document = document.ok_or_else(|| Code::Internal.because("the database has lost a document"))?;
        match self.compiled(&document.hash()) {
            Some(protocol) => Ok(protocol),
            None => self.compile(document, imports).await,
        }
    }

    fn compiled(&self, hash: &Hash) -> Option<Arc<Protocol>> {
        let Kit::Own(profile) = &self.kit else { return self.core.foreign.get(hash) };
        profile.protocols.get(hash).cloned().or_else(|| self.core.foreign.get(hash))
    }

    async fn compile(&self, document: Document, imports: Vec<Document>) -> Result<Arc<Protocol>> {
        let protocol = self.core.tasks.blocking(move || Protocol::foreign(document, imports)).await?;
        self.core.foreign.0.lock().insert(protocol.document.hash(), protocol.clone());
        Ok(protocol)
    }

    /// Whether a skill may be given this. If not, nothing has run.
    pub(super) fn check_input(&self, skill: &str, input: &Value) -> Result<()> {
        match &self.kit {
            Kit::Own(profile) => profile.skill(skill)?.protocol.check_request(input),
            Kit::Remote(_) if self.kit.hash_of(skill).is_some() => Ok(()),
            Kit::Remote(_) => Err(self.kit.not_understood(format_args!("there is no skill {skill:?}"))),
        }
    }

    pub(super) async fn run_skill(&self, skill: &str, input: Value) -> Result<Value> {
        let remote = match &self.kit {
            Kit::Own(profile) => {
                return call::run_skill(
                    profile.skill(skill)?,
                    input,
                    self.context.clone(),
                    &self.core.config.limits,
                )
                .await;
            }
            Kit::Remote(remote) => remote,
        };
        let found = remote.skills.iter().find(|(interface, ..)| interface.name == skill);
        let (_, hash, target) = found.ok_or_else(|| self.kit.not_understood("there is no such skill"))?;
        let answer = call::collect(call::Running::within(self, remote.peer, target.clone(), input)).await;
        let changed = answer
            .as_ref()
            .map_or_else(|error| error.code() == Code::NotFound, |answer| answer.protocol != Some(*hash));
        remote.stale.fetch_or(changed, Ordering::Relaxed);
        let answer = answer?;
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
pub(super) fn subject(document: Hash, peer: Option<Did>) -> Hash {
    peer.map_or(document, |peer| Hash::tagged("keryx/calling", &[document.as_bytes(), peer.as_bytes()]))
}
