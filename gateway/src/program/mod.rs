//! Skills and answers that a program serves over the local API. The agent keeps them while the program is away.

mod ask;
mod call;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use call::Runner;
use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_node::{
    Agent, AgentOptions, Code, Context, Did, Document, Result, Skill,
    bridge::{Bridge, Forwarded, Server, Site},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::api::{Served, SkillReply, SkillSpec, Work};

pub(crate) const KIND: &str = "program";
const VERSION: u32 = 1;
/// A program that is restarting gets this long.
const RETURN: Duration = Duration::from_secs(1);
const OPEN_CALLS: usize = 1024;
/// Calls that wait for the program to read them, and replies that wait for their caller.
const QUEUE: usize = 16;
const NOT_CONNECTED: &str = "its program is not connected";

/// For each agent, the place of its program.
#[derive(Clone, Default)]
pub(crate) struct Programs(Arc<Mutex<HashMap<Did, Weak<Dock>>>>);

type Dock = watch::Sender<Option<Arc<Program>>>;

struct Program {
    skills: Vec<String>,
    /// Whether it takes asks.
    answers: bool,
    calls: mpsc::Sender<Work>,
    /// Each call holds a place here, so that cancelling it never has to wait.
    cancels: mpsc::Sender<Work>,
    open: Mutex<HashMap<String, (mpsc::Sender<SkillReply>, Context)>>,
    gone: CancellationToken,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    skills: Vec<SkillSpec>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    ask: bool,
}

struct ProgramSkills {
    dock: Arc<Dock>,
    skills: Vec<SkillSpec>,
    answers: bool,
}

impl Programs {
    /// Gives an agent these skills, and returns their calls. It takes the place of an earlier program.
    pub(crate) async fn attach(
        &self,
        agent: Agent,
        Served { skills, ask }: Served,
    ) -> Result<BoxStream<'static, Result<Work>>> {
        let names: Vec<_> = skills.iter().map(|skill| skill.name.clone()).collect();
        let is_taken = |(index, name): &(usize, &String)| names[..*index].contains(name);
        if let Some((_, name)) = names.iter().enumerate().find(is_taken) {
            return Err(Code::InvalidInput.because(format_args!("the skill name {name:?} is used twice")));
        }
        let dock = self.dock(agent.did());
        let settings = json!(Stored { version: VERSION, skills, ask }).to_string();
        match agent.bridge_kind() {
            Some(kind) if kind != KIND => {
                let name = agent.name();
                return Err(Code::InvalidInput.because(format_args!(
                    "{name} stands for an {kind} server; use another agent, or `keryx agent update {name} --detach`"
                )));
            }
            Some(_) if agent.bridge_settings().as_ref() == Some(&settings) => {}
            _ => agent.update(AgentOptions::default().bridge(KIND, &settings)).await?,
        }
        let (calls, new) = mpsc::channel(QUEUE);
        let (cancels, cancelled) = mpsc::channel(OPEN_CALLS);
        let gone = CancellationToken::new();
        let program = Program {
            skills: names,
            answers: ask,
            calls,
            cancels,
            open: Mutex::default(),
            gone: gone.clone(),
        };
        let program = Arc::new(program);
        dock.send_replace(Some(program.clone())).inspect(|earlier| earlier.gone.cancel());

        type Feed = (Agent, Arc<Program>, mpsc::Receiver<Work>, mpsc::Receiver<Work>, Arc<Dock>, DropGuard);
        let work = stream::try_unfold(
            (agent, program, new, cancelled, dock, gone.drop_guard()),
            async |mut feed: Feed| {
                let (agent, program, new, cancelled, ..) = &mut feed;
                let work = loop {
                    tokio::select! {
                        biased;
                        () = program.gone.cancelled() => return Err(Code::Cancelled.because("another program now serves this agent")),
                        () = agent.closed() => return Err(Code::NodeNotRunning.because("the node is stopping, or no longer has the agent")),
                        Some(cancel) = cancelled.recv() => break cancel,
                        Some(call) = new.recv() => if matches!(&call, Work::Call { id, .. } | Work::Ask { id, .. } if program.open.lock().contains_key(id)) {
                            break call;
                        },
                    }
                };
                Ok(Some((work, feed)))
            },
        );
        Ok(stream::iter([Ok(Work::Ready)]).chain(work).boxed())
    }

    /// Returns once the caller's side has room for the reply.
    pub(crate) async fn reply(&self, agent: Did, id: &str, reply: SkillReply) -> Result<()> {
        self.call(agent, id)?.0.send(reply).await.map_err(|_| ended(id))
    }

    pub(crate) fn context(&self, agent: Did, id: &str) -> Result<Context> {
        self.call(agent, id).map(|(_, context)| context)
    }

    fn call(&self, agent: Did, id: &str) -> Result<(mpsc::Sender<SkillReply>, Context)> {
        let program = self.dock(agent).borrow().clone();
        program.and_then(|program| program.open.lock().get(id).cloned()).ok_or_else(|| ended(id))
    }

    fn dock(&self, agent: Did) -> Arc<Dock> {
        let mut docks = self.0.lock();
        docks.get(&agent).and_then(Weak::upgrade).unwrap_or_else(|| {
            let dock = Arc::new(Dock::new(None));
            docks.retain(|_, dock| dock.strong_count() > 0);
            docks.insert(agent, Arc::downgrade(&dock));
            dock
        })
    }
}

fn ended(id: &str) -> keryx_node::Error {
    Code::Cancelled.because(format_args!("no call {id:?} is open: it was answered, or its caller gave up"))
}

impl Bridge for Programs {
    fn open(&self, settings: &str, site: Site) -> Result<Arc<dyn Server>> {
        let stored = serde_json::from_str::<Stored>(settings).ok().filter(|stored| stored.version == VERSION);
        let stored = stored
            .ok_or_else(|| Code::InvalidInput.because("its skills are from a later version of keryx"))?;
        Ok(Arc::new(ProgramSkills {
            dock: self.dock(site.agent),
            skills: stored.skills,
            answers: stored.ask,
        }))
    }
}

impl Server for ProgramSkills {
    fn skills(self: Arc<Self>) -> Vec<Skill> {
        let skill = |spec: &SkillSpec| {
            let runner = Runner { dock: self.dock.clone(), skill: spec.name.clone() };
            let schema = |schema: &Option<Value>| schema.clone().unwrap_or_else(|| json!({}));
            let skill = Skill::with_backend(&spec.name, &spec.description, runner)
                .input(schema(&spec.input))
                .output(schema(&spec.output))
                .idempotent(spec.idempotent)
                .errors(&spec.errors)
                .streams(spec.stream)
                .approval(spec.approval);
            spec.concurrency.map(usize::from).into_iter().fold(skill, Skill::concurrency)
        };
        self.skills.iter().map(skill).collect()
    }

    fn understands(&self) -> bool {
        self.answers
    }

    fn chooses_skill(&self) -> bool {
        false
    }

    fn forward<'a>(
        &'a self,
        document: Option<&'a Document>,
        request: Forwarded,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Forwarded>> {
        Box::pin(ask::forward(&self.dock, document, request, context))
    }

    fn warning(&self) -> Option<String> {
        let away = self.dock.borrow().as_ref().is_none_or(|program| program.gone.is_cancelled());
        if away && !self.skills.is_empty() {
            return Some("has skills whose program is not connected".into());
        }
        (away && self.answers).then(|| "is answered by a program that is not connected".into())
    }
}

/// The agent's program, if one that `serves` the request is there or comes back soon.
async fn connected(dock: &Dock, serves: impl Fn(&Program) -> bool) -> Option<Arc<Program>> {
    let is_ready = |program: &Option<Arc<Program>>| {
        program.as_ref().is_some_and(|program| !program.gone.is_cancelled() && serves(program))
    };
    let mut dock = dock.subscribe();
    let program = tokio::time::timeout(RETURN, dock.wait_for(is_ready)).await.ok()?.ok()?;
    Option::clone(&program)
}
