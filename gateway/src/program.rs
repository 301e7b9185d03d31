//! Skills that a program serves over the local API. The agent keeps them while the program is away.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{
    StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_node::{
    Agent, AgentOptions, Backend, Code, Context, DeclaredError, Did, Result, Skill, SkillError,
    bridge::{Bridge, Server, Site},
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

/// For each agent, the place of its program.
#[derive(Clone, Default)]
pub(crate) struct Programs(Arc<Mutex<HashMap<Did, Weak<Dock>>>>);

type Dock = watch::Sender<Option<Arc<Program>>>;

struct Program {
    skills: Vec<String>,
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
}

struct ProgramSkills {
    dock: Arc<Dock>,
    skills: Vec<SkillSpec>,
}

struct Runner {
    dock: Arc<Dock>,
    skill: String,
}

/// A call that the program has been given.
struct Running {
    id: String,
    program: Arc<Program>,
    replies: mpsc::Receiver<SkillReply>,
    /// Taken once the program has finished.
    cancel: Option<mpsc::OwnedPermit<Work>>,
}

impl Programs {
    /// Gives an agent these skills, and returns their calls. It takes the place of an earlier program.
    pub(crate) async fn attach(
        &self,
        agent: Agent,
        Served { skills }: Served,
    ) -> Result<BoxStream<'static, Result<Work>>> {
        let names: Vec<_> = skills.iter().map(|skill| skill.name.clone()).collect();
        let is_taken = |(index, name): &(usize, &String)| names[..*index].contains(name);
        if let Some((_, name)) = names.iter().enumerate().find(is_taken) {
            return Err(Code::InvalidInput.because(format_args!("the skill name {name:?} is used twice")));
        }
        let dock = self.dock(agent.did());
        let settings = json!(Stored { version: VERSION, skills }).to_string();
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
        let program = Program { skills: names, calls, cancels, open: Mutex::default(), gone: gone.clone() };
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
                        Some(call) = new.recv() => if matches!(&call, Work::Call { id, .. } if program.open.lock().contains_key(id)) {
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
        Ok(Arc::new(ProgramSkills { dock: self.dock(site.agent), skills: stored.skills }))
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

    fn warning(&self) -> Option<String> {
        let away = self.dock.borrow().as_ref().is_none_or(|program| program.gone.is_cancelled());
        (away && !self.skills.is_empty()).then(|| "has skills whose program is not connected".into())
    }
}

impl Backend for Runner {
    fn call(&self, request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>> {
        let program = self.dock.borrow().clone();
        let skill = self.skill.clone();
        let start = async move {
            let program = program.ok_or(DISCONNECTED)?;
            let cancel = program.cancels.clone().reserve_owned().await.map_err(|_| DISCONNECTED)?;
            let id = format!("{:016x}", rand::random::<u64>());
            let (sender, replies) = mpsc::channel(QUEUE);
            let caller = context.caller();
            let timeout = context.remaining().as_secs_f64();
            let trace = context.trace();
            program.open.lock().insert(id.clone(), (sender, context));
            let running = Running { id: id.clone(), program, replies, cancel: Some(cancel) };
            let call = Work::Call { id, skill, request, caller, timeout, trace };
            running.program.calls.send(call).await.map_err(|_| DISCONNECTED)?;
            Ok::<_, SkillError>(stream::try_unfold(running, Running::next))
        };
        stream::once(start).try_flatten().boxed()
    }

    fn ready(&self) -> Option<BoxFuture<'_, Result<(), SkillError>>> {
        let serves = |program: &Option<Arc<Program>>| {
            program
                .as_ref()
                .is_some_and(|program| !program.gone.is_cancelled() && program.skills.contains(&self.skill))
        };
        Some(Box::pin(async move {
            let mut dock = self.dock.subscribe();
            let back = tokio::time::timeout(RETURN, dock.wait_for(serves)).await.is_ok();
            if back { Ok(()) } else { Err("its program is not connected".into()) }
        }))
    }
}

const DISCONNECTED: &str = "its program disconnected before it had answered";

impl Running {
    async fn next(mut self) -> Result<Option<(Value, Self)>, SkillError> {
        if self.cancel.is_none() {
            return Ok(None);
        }
        let SkillReply { result, more, error, error_name } = tokio::select! {
            biased;
            Some(reply) = self.replies.recv() => reply,
            () = self.program.gone.cancelled() => return Err(DISCONNECTED.into()),
        };
        self.cancel.take_if(|_| !more || error.is_some() || result.is_none());
        match (error, error_name) {
            (Some(message), Some(name)) => Err(DeclaredError::new(&name, &message).into()),
            (Some(message), None) => Err(message.into()),
            (None, _) => Ok(result.map(|result| (result, self))),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.program.open.lock().remove(&self.id);
        self.cancel.take().map(|place| place.send(Work::Cancel { id: self.id.clone() }));
    }
}
