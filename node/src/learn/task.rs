//! Calling with a task in the caller's own shape, and finding the cheapest way to have it done.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering},
};

use hashlink::LruCache;
use keryx_identity::{Did, Hash};
use keryx_messaging::{Code, Result, store::Table};
use keryx_meta_protocol::{
    Document, Interface,
    negotiation::{Move, Negotiation},
    prompts::Brief,
};
use keryx_wire::ConversationId;
use minicbor::{Decode, Encode};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::timeout_at;

use super::{
    Learner,
    available::{AvailableSkills, Remote},
    scope::RequestScope,
};
use crate::{
    agents::{AgentState, profile::interface_of},
    call::{Answer, Running, Target, running::collect},
    learn,
    model::{Bill, Meter, Payer, Role},
    negotiation::{Agreements, Side, Usage},
    protocol::{self, Protocol},
    skill::{Chain, Context, Handling, declaring},
};

/// Of an agent's added documents, a calling model is offered this many.
const DOCUMENTS_OFFERED: usize = 8;
/// By local agent, peer, and the hash of a task's document.
const TASKS: Table<(Did, Did, Hash), TaskState> = Table::inherited(0x44);
const STATES: usize = 4096;
const REMOTES: usize = 64;

/// How one of a local agent's tasks stands with one peer.
#[derive(Debug, Clone, Default, Encode, Decode)]
#[cbor(map)]
pub(crate) struct TaskState {
    #[n(0)]
    pub(crate) way: Option<Way>,
    /// Calls made while a negotiation was due, and their tokens.
    #[n(1)]
    pub(crate) calls: u64,
    #[n(2)]
    pub(crate) tokens: u64,
    #[n(3)]
    pub(crate) invited: bool,
    /// After a failed negotiation, the count of calls at which to try again.
    #[n(4)]
    pub(crate) try_again_at: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub(crate) enum Way {
    /// Under this document, which has the task's own schemas.
    #[n(0)]
    Direct(#[n(0)] Hash),
    /// Through this node's model and routines: under this document, or any that the peer serves.
    #[n(1)]
    Adapted(#[n(0)] Option<Hash>),
}

/// What a caller wants done, in its own shape. Equal tasks have one Protocol Document on every node.
#[derive(Debug, Clone)]
pub struct Task(pub(crate) Arc<Protocol>);

impl Task {
    /// A task with the JSON Schemas of its request and its reply.
    pub fn new(description: &str, input: Value, output: Value) -> Result<Self> {
        Self::named("task", description, input, output)
    }

    /// The same with a name, which is part of its document.
    pub fn named(name: &str, description: &str, input: Value, output: Value) -> Result<Self> {
        if description.trim().is_empty() {
            return Err(Code::InvalidInput
                .because("a task needs a description, as its schemas do not say what to do"));
        }
        let interface = Interface { name: name.into(), description: description.into(), input, output };
        Protocol::of_task(&interface).map(Self)
    }

    /// Its document.
    pub fn document(&self) -> &Document {
        &self.0.document
    }
}

/// What an agent has in memory about its tasks, by peer and the hash of the task's document.
struct TaskCache {
    states: Mutex<LruCache<(Did, Hash), TaskState>>,
    /// The peer's skills, which this agent's own model and routines call.
    remotes: Mutex<LruCache<(Did, Hash), Arc<Remote>>>,
}

impl Default for TaskCache {
    fn default() -> Self {
        Self { states: Mutex::new(LruCache::new(STATES)), remotes: Mutex::new(LruCache::new(REMOTES)) }
    }
}

/// One agent's task with another.
#[derive(Clone, Copy)]
struct Pair<'a> {
    learner: &'a Arc<Learner>,
    agent: &'a Arc<AgentState>,
    to: Did,
    task: &'a Arc<Protocol>,
}

impl Learner {
    pub(crate) async fn negotiate_task(
        self: &Arc<Self>,
        agent: &Arc<AgentState>,
        to: Did,
        task: &Arc<Protocol>,
    ) -> Result<Document> {
        let to = self.sessions.key_to_call(to).await?;
        let _turn = agent.extension::<Agreements>().turns.of((to, task.document.hash())).lock_owned().await;
        Pair { learner: self, agent, to, task }.negotiate(&Meter::default()).await.map(Arc::unwrap_or_clone)
    }

    pub(crate) async fn call_task(
        self: &Arc<Self>,
        task: Arc<Protocol>,
        mut running: Running,
    ) -> Result<Answer> {
        task.check_request(&running.request)?;
        running.to = self.sessions.key_to_call(running.to).await?;
        let pair = Pair { learner: self, agent: &running.agent, to: running.to, task: &task };
        let spent = Meter::default();
        let mut way = pair.state().await?;
        let mut negotiated = false;
        if way.way.is_none() || way.invited {
            let prepared = timeout_at(running.deadline, Box::pin(pair.negotiate_if_due(&spent))).await;
            (way, negotiated) = prepared.map_err(|_| running.late(false))??;
        }
        let answer = match way.way {
            Some(Way::Direct(hash)) => {
                collect(
                    running.to(Target::Protocol(hash, (hash == task.document.hash()).then(|| task.clone()))),
                )
                .await
            }
            Some(Way::Adapted(only)) => Box::pin(pair.adapt(&running, only)).await,
            None => collect(running.to(Target::Task(task.clone()))).await,
        };
        let mut answer = match answer {
            Err(error)
                if error.code() == Code::NotUnderstood
                    && !matches!(way.way, Some(Way::Adapted(_)))
                    && pair.only_we_have_a_model().await =>
            {
                pair.update(|state| state.way = Some(Way::Adapted(None))).await?;
                Box::pin(pair.adapt(&running, None)).await
            }
            Err(error)
                if error.code() == Code::NotUnderstood
                    && way.way.is_some()
                    && way.way != Some(Way::Adapted(None)) =>
            {
                // The agent may have dropped what was agreed, so the next call negotiates again.
                pair.update(|state| state.invited = true).await.and(Err(error))
            }
            answer => answer,
        }?;
        if way.way.is_none() || answer.invites {
            let adopted = answer.protocol.filter(|hash| *hash == task.document.hash());
            let invited = answer.invites;
            let tokens = answer.tokens;
            let noted = pair.update(move |state| {
                state.way = state.way.or(adopted.map(Way::Direct));
                state.invited = invited;
                state.tokens = state.tokens.saturating_add(tokens);
            });
            // The reply stands even if the disk will not take the note.
            let _ = noted.await;
        }
        if answer.suggested_protocol == Some(task.document.hash()) {
            // Neither side has stored a draft, and the caller may now name it by its hash.
            let _ = Box::pin(pair.learner.documents.keep(&task.document, |_| ())).await;
        }
        if answer.question.is_none() {
            task.check_reply(&answer.result).map_err(|error| error.about("the agent"))?;
        }
        spent.add((answer.model_calls, answer.tokens));
        ((answer.model_calls, answer.tokens), answer.negotiated) = (spent.read(), negotiated);
        Ok(answer)
    }

    /// The next round of a conversation, which is with this node's own model if that asked the question.
    pub(crate) async fn continue_conversation(
        self: &Arc<Self>,
        running: Running,
        id: ConversationId,
    ) -> Result<Answer> {
        let conversations = &self.conversations;
        let key = (running.agent.did, running.agent.did, id);
        let Some(available) = conversations.get(key).ok().and_then(|conversation| conversation.remote) else {
            return collect(running).await;
        };
        let scope = self.own_scope(&running, available);
        let text = running.request.as_str().map_or_else(|| running.request.to_string(), str::to_owned);
        let round = async {
            let _turn = conversations.turn(key).await;
            learn::talk(&scope, conversations.get(key)?, id, text).await
        };
        finish(&running, round).await
    }

    fn own_scope(self: &Arc<Self>, running: &Running, available: AvailableSkills) -> RequestScope {
        let context = Context {
            caller: running.agent.did,
            deadline: running.deadline,
            chain: running.chain.clone(),
            trace: running.trace,
            rights: None,
            holding: running.holding.clone(),
        };
        let mut scope = RequestScope::new(self, &running.agent, available, context);
        scope.chained.clone_from(&running.chained);
        scope
    }
}

/// Bounds the calling side's own work, and makes an answer of it.
async fn finish(
    running: &Running,
    work: impl Future<Output = Result<(Value, keryx_wire::Notes)>>,
) -> Result<Answer> {
    let work = async {
        let path = running.calls.sessions.connect_any(&running.agent, running.to).await?.path();
        work.await.map(|(result, notes)| Answer::new(result, notes, path))
    };
    timeout_at(running.deadline, work).await.map_err(|_| running.late(true))?
}

impl Pair<'_> {
    async fn state(self) -> Result<TaskState> {
        let subject = (self.to, self.task.document.hash());
        let did = self.agent.did;
        if let Some(state) = self.agent.extension::<TaskCache>().states.lock().get(&subject) {
            return Ok(state.clone());
        }
        let stored =
            Box::pin(self.learner.store.read(move |db| TASKS.get(db, &(did, subject.0, subject.1)))).await?;
        let mut cache = self.agent.extension::<TaskCache>().states.lock();
        let state = cache.get(&subject).cloned().or(stored).unwrap_or_default();
        cache.insert(subject, state.clone());
        Ok(state)
    }

    async fn update(self, change: impl FnOnce(&mut TaskState) + Send + 'static) -> Result<TaskState> {
        let key = (self.agent.did, self.to, self.task.document.hash());
        let agent = self.agent.clone();
        let rule = move |txn: &mut keryx_messaging::store::Txn<'_>| {
            let mut state = TASKS.get(txn, &key)?.unwrap_or_default();
            change(&mut state);
            TASKS.put(txn, &key, &state);
            Ok(state)
        };
        let cache = move |state: &TaskState| {
            agent.extension::<TaskCache>().states.lock().insert((key.1, key.2), state.clone());
        };
        Box::pin(self.learner.store.write_then(rule, cache)).await
    }

    /// Counts a call. Calls at the same moment wait for one negotiation.
    async fn negotiate_if_due(self, spent: &Meter) -> Result<(TaskState, bool)> {
        let protocol = self.task.document.hash();
        let _turn = self.agent.extension::<Agreements>().turns.of((self.to, protocol)).lock_owned().await;
        let state = self.update(|state| state.calls += 1).await?;
        let TaskState { calls, tokens, invited, .. } = state;
        let usage = Usage { side: Side::Calling, peer: self.to, protocol, calls, tokens, invited };
        let open = (state.way.is_none() || invited) && calls >= state.try_again_at;
        if !open || !self.learner.negotiator.policy.negotiate(&usage).await {
            return Ok((state, false));
        }
        match self.negotiate(spent).await {
            Ok(_) => Ok((self.state().await?, true)),
            Err(error) => {
                tracing::info!(agent = self.agent.name, peer = %self.to, error = ?error.message(), "agreed on no protocol");
                // The call goes on as before. Each refusal doubles the wait for the next try.
                let again = if error.retry() { calls } else { calls.saturating_mul(2) };
                Ok((self.update(move |state| state.try_again_at = again).await?, false))
            }
        }
    }

    async fn negotiate(self, spent: &Meter) -> Result<Arc<Document>> {
        let learner = self.learner;
        let proposal = &self.task.document;
        let session = learner.sessions.connect_any(self.agent, self.to).await?;
        let play = move |table: Arc<Document>, so_far| async move { self.play(&table, &so_far, spent).await };
        let document = learner.negotiator.propose(&session, proposal, play).await?;
        let hash = document.hash();
        let way = if document.schemas() == proposal.schemas() {
            Way::Direct(hash)
        } else {
            Way::Adapted(Some(hash))
        };
        learner.documents.keep(&document, |_| ()).await?;
        self.update(move |state| {
            *state = TaskState { way: Some(way), calls: state.calls, ..TaskState::default() }
        })
        .await?;
        self.agent.extension::<TaskCache>().remotes.lock().remove(&(self.to, proposal.hash()));
        learner.negotiator.note_agreement(self.agent, self.to, &document);
        Ok(document)
    }

    async fn play(self, table: &Document, so_far: &Negotiation, spent: &Meter) -> Result<Move> {
        if let Some(played) = self.learner.negotiator.by_policy(Side::Calling, self.to, table, so_far).await {
            return Ok(played);
        }
        let has_model = self.agent.profile().has_model();
        Ok(match so_far.open_question() {
            Some(question) if has_model => {
                let prompt = Brief::default().clarification(self.task.subject(), question);
                let chain = Chain::whole(&self.learner.config.limits);
                let bill = Bill { payer: Payer::Own(self.agent.did), meter: spent, chain: &chain };
                Move::Clarify(
                    self.learner.models.complete(bill, Role::Answering, prompt).await?.answer().into(),
                )
            }
            Some(_) => Move::Clarify("The document says all that the caller knows.".into()),
            // The serving side would be the one to read the task's meaning in any case.
            None if has_model || table.schemas() == self.task.document.schemas() => {
                Move::Ratify(table.hash())
            }
            None => Move::Reject("the caller has no model to adapt its task to other schemas".into()),
        })
    }

    /// A refusal by the agent's own model is final: going round it would go round its rules.
    async fn only_we_have_a_model(self) -> bool {
        let card = self.learner.sessions.card(self.agent, self.to);
        self.agent.profile().has_model()
            && Box::pin(card).await.is_ok_and(|card| {
                !card.understands && (!card.skills.is_empty() || !card.protocols.is_empty())
            })
    }

    /// Has this node's own routine or model do the task, with the other agent's skills.
    async fn adapt(self, running: &Running, only: Option<Hash>) -> Result<Answer> {
        let key = (self.to, self.task.document.hash());
        let work = async {
            let cached = self
                .agent
                .extension::<TaskCache>()
                .remotes
                .lock()
                .get(&key)
                .filter(|remote| !remote.stale.load(Ordering::Relaxed))
                .cloned();
            let remote = match cached {
                Some(remote) => remote,
                None => self.remote(only).await?,
            };
            self.agent.extension::<TaskCache>().remotes.lock().insert(key, remote.clone());
            let scope = self.learner.own_scope(running, AvailableSkills::Remote(remote.clone()));
            let answered = learn::answer(&scope, self.task, running.request.clone(), true).await;
            // Whatever went wrong, the next call starts from what the agent serves then.
            remote.stale.fetch_or(answered.is_err(), Ordering::Relaxed);
            answered
        };
        finish(running, work).await
    }

    async fn remote(self, only: Option<Hash>) -> Result<Arc<Remote>> {
        let card = self.learner.sessions.card(self.agent, self.to).await?;
        let mut remote = Remote {
            peer: self.to,
            skills: Vec::new(),
            idempotent: Vec::new(),
            handling: HashMap::new(),
            stale: false.into(),
        };
        for skill in card.skills.iter().filter(|skill| !skill.is_tunnel()) {
            let interface = interface_of(skill)?;
            let hash = interface.render().map_err(protocol::invalid)?.hash();
            remote.idempotent.extend(skill.idempotent.then(|| skill.name.clone()));
            remote
                .handling
                .insert(skill.name.clone(), Handling::of_schemas(&interface, skill.streams)?.into());
            let interface = declaring(interface, skill.errors.as_deref().unwrap_or_default());
            remote.skills.push((interface, hash, Target::Skill(skill.name.clone())));
        }
        remote.skills.retain(|(_, hash, _)| only.is_none_or(|only| only == *hash));
        let listed = card.protocols.iter().map(|listed| listed.hash).take(DOCUMENTS_OFFERED);
        let hashes: Vec<Hash> = only.map_or_else(
            || listed.collect(),
            |only| Vec::from_iter(remote.skills.is_empty().then_some(only)),
        );
        for hash in hashes {
            let document = self.learner.documents.get(hash, Some(self.to)).await?;
            let text = || serde_json::json!({"type": "string"});
            let (input, output) = document
                .schemas()
                .map_or_else(|| (text(), text()), |schemas| (schemas.request.clone(), schemas.reply.clone()));
            let name = format!("protocol-{}", &hash.to_string()[..8]);
            let interface = Interface { name, description: document.text().into(), input, output };
            remote.handling.insert(interface.name.clone(), Handling::of_schemas(&interface, false)?.into());
            remote.skills.push((interface, hash, Target::Protocol(hash, None)));
        }
        Ok(Arc::new(remote))
    }
}
