//! Calling with a task in the caller's own shape, and finding the cheapest way to have it done.

use std::sync::{Arc, atomic::Ordering};

use keryx_identity::{Did, Hash};
use keryx_messaging::{Code, Result};
use keryx_meta_protocol::{
    Document, Interface,
    negotiation::{Move, Negotiation},
    prompts::Brief,
};
use serde_json::Value;
use tokio::time::timeout_at;

use super::{Answer, Running, Target, collect, fetch_card};
use crate::{
    Agent, Context, ConversationId,
    agent::{AgentState, Protocol, interface_of},
    bridge::is_tunnel,
    call::Chain,
    core::Core,
    discovery::documents,
    learn::{self, Case, Kit, Remote},
    link::Session,
    model::{self, Meter, Payer},
    negotiation::{Side, Usage, agree},
    store::tables::{Standing, TASKS, Way},
    trust::standing,
};

/// Of an agent's added documents, a calling model is offered this many.
const DOCUMENTS_OFFERED: usize = 8;

/// What a caller wants done, in its own shape. Equal tasks have one Protocol Document on every node.
#[derive(Debug, Clone)]
pub struct Task(pub(super) Arc<Protocol>);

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

impl Agent {
    /// Negotiates a task's document with another agent now, and returns the one that both ratified.
    pub async fn negotiate(&self, to: Did, task: &Task) -> Result<Document> {
        let to = standing::follow(self.core(), to).await?;
        let pair = Pair { core: self.core(), agent: self.serving()?, to, task: &task.0 };
        let _turn = pair.agent.agreements.turns.of((to, task.document().hash())).lock_owned().await;
        pair.negotiate(&Meter::default()).await.map(Arc::unwrap_or_clone)
    }
}

/// One agent's task with another.
#[derive(Clone, Copy)]
struct Pair<'a> {
    core: &'a Arc<Core>,
    agent: &'a Arc<AgentState>,
    to: Did,
    task: &'a Arc<Protocol>,
}

pub(super) async fn call(task: Arc<Protocol>, mut running: Running) -> Result<Answer> {
    task.check_request(&running.request)?;
    running.to = standing::follow(&running.core, running.to).await?;
    let (pair, spent) =
        (Pair { core: &running.core, agent: &running.agent, to: running.to, task: &task }, Meter::default());
    let (mut way, mut negotiated) = (pair.standing().await?, false);
    if way.way.is_none() || way.invited {
        let prepared = timeout_at(running.deadline, Box::pin(pair.negotiate_if_due(&spent))).await;
        (way, negotiated) = prepared.map_err(|_| running.late(false))??;
    }
    let answer = match way.way {
        Some(Way::Direct(hash)) => {
            collect(running.to(Target::Protocol(hash, (hash == task.document.hash()).then(|| task.clone()))))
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
            pair.update(|standing| standing.way = Some(Way::Adapted(None))).await?;
            Box::pin(pair.adapt(&running, None)).await
        }
        Err(error)
            if error.code() == Code::NotUnderstood
                && way.way.is_some()
                && way.way != Some(Way::Adapted(None)) =>
        {
            // The agent may have dropped what was agreed, so the next call negotiates again.
            pair.update(|standing| standing.invited = true).await.and(Err(error))
        }
        answer => answer,
    }?;
    if way.way.is_none() || answer.invites {
        let (adopted, invited, tokens) =
            (answer.protocol.filter(|hash| *hash == task.document.hash()), answer.invites, answer.tokens);
        let noted = pair.update(move |standing| {
            standing.way = standing.way.or(adopted.map(Way::Direct));
            (standing.invited, standing.tokens) = (invited, standing.tokens.saturating_add(tokens));
        });
        // The reply stands even if the disk will not take the note.
        let _ = noted.await;
    }
    if answer.suggested_protocol == Some(task.document.hash()) {
        // Neither side has stored a draft, and the caller may now name it by its hash.
        let _ = Box::pin(documents::keep(pair.core, &task.document, |_| ())).await;
    }
    if answer.question.is_none() {
        task.check_reply(&answer.result).map_err(|error| error.about("the agent"))?;
    }
    spent.add((answer.model_calls, answer.tokens));
    ((answer.model_calls, answer.tokens), answer.negotiated) = (spent.read(), negotiated);
    Ok(answer)
}

/// The next round of a conversation, which is with this node's own model if that asked the question.
pub(super) async fn go_on(running: Running, id: ConversationId) -> Result<Answer> {
    let conversations = &running.core.conversations;
    let key = (running.agent.did, running.agent.did, id);
    let Some(kit) = conversations.get(key).ok().and_then(|conversation| conversation.remote) else {
        return collect(running).await;
    };
    let case = own_case(&running, kit);
    let text = running.request.as_str().map_or_else(|| running.request.to_string(), str::to_owned);
    let round = async {
        let _turn = conversations.turn(key).await;
        learn::talk(&case, conversations.get(key)?, Some(id), text).await
    };
    finish(&running, round).await
}

fn own_case(running: &Running, kit: Kit) -> Case {
    let context = Context {
        caller: running.agent.did,
        deadline: running.deadline,
        chain: running.chain.clone(),
        trace: running.trace,
        visit: None,
    };
    Case::new(&running.core, &running.agent, kit, context)
}

/// Bounds the calling side's own work, and makes an answer of it.
async fn finish(
    running: &Running,
    work: impl Future<Output = Result<(Value, crate::link::wire::Notes)>>,
) -> Result<Answer> {
    let work = async {
        let path = Session::connect(&running.core, &running.agent, running.to).await?.path();
        work.await.map(|(result, notes)| Answer::new(result, notes, path))
    };
    timeout_at(running.deadline, work).await.map_err(|_| running.late(true))?
}

impl Pair<'_> {
    async fn standing(self) -> Result<Standing> {
        let (subject, did) = ((self.to, self.task.document.hash()), self.agent.did);
        if let Some(standing) = self.agent.agreements.tasks.lock().get(&subject) {
            return Ok(standing.clone());
        }
        let stored =
            Box::pin(self.core.store.read(move |db| TASKS.get(db, &(did, subject.0, subject.1)))).await?;
        let mut cache = self.agent.agreements.tasks.lock();
        let standing = cache.get(&subject).cloned().or(stored).unwrap_or_default();
        cache.insert(subject, standing.clone());
        Ok(standing)
    }

    async fn update(self, change: impl FnOnce(&mut Standing) + Send + 'static) -> Result<Standing> {
        let (key, agent) = ((self.agent.did, self.to, self.task.document.hash()), self.agent.clone());
        let rule = move |txn: &mut keryx_messaging::store::Txn<'_>| {
            let mut standing = TASKS.get(txn, &key)?.unwrap_or_default();
            change(&mut standing);
            TASKS.put(txn, &key, &standing);
            Ok(standing)
        };
        let cache = move |standing: &Standing| {
            agent.agreements.tasks.lock().insert((key.1, key.2), standing.clone());
        };
        Box::pin(self.core.store.write_then(rule, cache)).await
    }

    /// Counts a call. Calls at the same moment wait for one negotiation.
    async fn negotiate_if_due(self, spent: &Meter) -> Result<(Standing, bool)> {
        let protocol = self.task.document.hash();
        let _turn = self.agent.agreements.turns.of((self.to, protocol)).lock_owned().await;
        let standing = self.update(|standing| standing.calls += 1).await?;
        let Standing { calls, tokens, invited, .. } = standing;
        let usage = Usage { side: Side::Calling, peer: self.to, protocol, calls, tokens, invited };
        let open = (standing.way.is_none() || invited) && calls >= standing.try_again_at;
        if !open || !self.core.config.policy.negotiate(&usage).await {
            return Ok((standing, false));
        }
        match self.negotiate(spent).await {
            Ok(_) => Ok((self.standing().await?, true)),
            Err(error) => {
                tracing::info!(agent = self.agent.name, peer = %self.to, error = ?error.message(), "agreed on no protocol");
                // The call goes on as before. Each refusal doubles the wait for the next try.
                let again = if error.retry() { calls } else { calls.saturating_mul(2) };
                Ok((self.update(move |standing| standing.try_again_at = again).await?, false))
            }
        }
    }

    async fn negotiate(self, spent: &Meter) -> Result<Arc<Document>> {
        let (core, proposal) = (self.core, &self.task.document);
        let session = Session::connect(core, self.agent, self.to).await?;
        let play = move |table: Arc<Document>, so_far| async move { self.play(&table, &so_far, spent).await };
        let document = agree::propose(core, &session, proposal, play).await?;
        let hash = document.hash();
        let way = if document.schemas() == proposal.schemas() {
            Way::Direct(hash)
        } else {
            Way::Adapted(Some(hash))
        };
        documents::keep(core, &document, |_| ()).await?;
        self.update(move |standing| {
            *standing = Standing { way: Some(way), calls: standing.calls, ..Standing::default() }
        })
        .await?;
        self.agent.remotes.lock().remove(&(self.to, proposal.hash()));
        agree::agreed(core, self.agent, self.to, &document);
        Ok(document)
    }

    async fn play(self, table: &Document, so_far: &Negotiation, spent: &Meter) -> Result<Move> {
        if let Some(played) = agree::by_policy(self.core, Side::Calling, self.to, table, so_far).await {
            return Ok(played);
        }
        let has_model = self.core.config.model.is_some();
        Ok(match so_far.open_question() {
            Some(question) if has_model => {
                let prompt = Brief::default().clarification(self.task.subject(), question);
                Move::Clarify(
                    model::complete(
                        self.core,
                        Payer::Own(self.agent.did),
                        spent,
                        &Chain::whole(&self.core.config.limits),
                        prompt,
                    )
                    .await?
                    .answer()
                    .into(),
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
        let card =
            async { fetch_card(&Session::connect(self.core, self.agent, self.to).await?, self.to).await };
        self.core.config.model.is_some()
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
                .remotes
                .lock()
                .get(&key)
                .filter(|remote| !remote.stale.load(Ordering::Relaxed))
                .cloned();
            let remote = match cached {
                Some(remote) => remote,
                None => self.remote(only).await?,
            };
            self.agent.remotes.lock().insert(key, remote.clone());
            let case = own_case(running, Kit::Remote(remote.clone()));
            let answered = learn::answer(&case, self.task, running.request.clone(), true).await;
            // Whatever went wrong, the next call starts from what the agent serves then.
            remote.stale.fetch_or(answered.is_err(), Ordering::Relaxed);
            answered
        };
        finish(running, work).await
    }

    async fn remote(self, only: Option<Hash>) -> Result<Arc<Remote>> {
        let card = fetch_card(&Session::connect(self.core, self.agent, self.to).await?, self.to).await?;
        let mut remote =
            Remote { peer: self.to, skills: Vec::new(), idempotent: Vec::new(), stale: false.into() };
        for skill in card.skills.iter().filter(|skill| !is_tunnel(&skill.name)) {
            let interface = interface_of(skill)?;
            let hash = interface.render().map_err(documents::invalid)?.hash();
            remote.idempotent.extend(skill.idempotent.then(|| skill.name.clone()));
            remote.skills.push((interface, hash, Target::Skill(skill.name.clone())));
        }
        remote.skills.retain(|(_, hash, _)| only.is_none_or(|only| only == *hash));
        let listed = card.protocols.iter().map(|listed| listed.hash).take(DOCUMENTS_OFFERED);
        let hashes: Vec<Hash> = only.map_or_else(
            || listed.collect(),
            |only| Vec::from_iter(remote.skills.is_empty().then_some(only)),
        );
        for hash in hashes {
            let document = documents::get(self.core, hash, Some(self.to)).await?;
            let text = || serde_json::json!({"type": "string"});
            let (input, output) = document
                .schemas()
                .map_or_else(|| (text(), text()), |schemas| (schemas.request.clone(), schemas.reply.clone()));
            let name = format!("protocol-{}", &hash.to_string()[..8]);
            remote.skills.push((
                Interface { name, description: document.text().into(), input, output },
                hash,
                Target::Protocol(hash, None),
            ));
        }
        Ok(Arc::new(remote))
    }
}
