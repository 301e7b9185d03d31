//! Skills and answers that programs serve over the local API. The agent keeps them while its programs are away.

mod ask;
mod call;
mod offer;
mod pool;
mod route;

use std::{
    sync::{Arc, Weak},
    task::Poll,
    time::Duration,
};

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_node::{
    Agent, AgentOptions, Code, Context, Did, Document, Result, Skill,
    bridge::{Bridge, Forwarded, Server, Site},
};
use offer::{Offer, Wanted};
use parking_lot::Mutex;
use pool::{Pool, ProgramId};
use route::Route;
use serde_json::json;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use weak_table::WeakValueHashMap;

use crate::api::{Served, SkillReply, Work, check_program_name, no_program};

pub(crate) const KIND: &str = "program";
/// Silence is counted in these, and not by the clock, so that a pause of the node is not held against a program.
const TICK: Duration = Duration::from_secs(1);

/// For each agent, its programs.
#[derive(Clone, Default)]
pub(crate) struct Programs(Arc<Mutex<WeakValueHashMap<Did, Weak<Pool>>>>);

/// A program's place in its agent's pool, for as long as its request lasts.
struct Connection {
    agent: Agent,
    pool: Arc<Pool>,
    id: ProgramId,
    wake: Arc<Notify>,
    /// A task of its own, since nothing polls the request of a program that has stopped reading.
    _watch: Option<AbortOnDropHandle<()>>,
}

struct ProgramSkills {
    pool: Arc<Pool>,
    offer: Offer,
    asks: Arc<Route>,
}

impl Programs {
    /// Gives an agent these skills, and returns this program's share of their calls.
    pub(crate) async fn attach(
        &self,
        agent: Agent,
        Served { skills, ask, program, pings }: Served,
    ) -> Result<BoxStream<'static, Result<Work>>> {
        program.as_deref().map(check_program_name).transpose()?;
        let offer = Arc::new(Offer::new(skills, ask)?);
        if let Some(kind) = agent.bridge_kind().filter(|kind| kind != KIND) {
            let name = agent.name();
            return Err(Code::InvalidInput.because(format_args!(
                "{name} stands for an {kind} server; use another agent, or `keryx agent update {name} --detach`"
            )));
        }
        let pool = self.pool(agent.did());
        let _offering = pool.offering.lock().await;
        // It joins first, so that no call of a new skill finds the agent without a program for it.
        let (id, wake) = pool.state.lock().join(program, offer.clone());
        let watch = || AbortOnDropHandle::new(tokio::spawn(watch(pool.clone(), id, agent.name().into())));
        let _watch = pings.then(watch);
        let connection = Connection { agent, pool: pool.clone(), id, wake, _watch };
        update_offer(&connection.agent, &pool, offer).await?;

        let work = stream::try_unfold(connection, Connection::next);
        Ok(stream::iter([Ok(Work::Ready)]).chain(work).boxed())
    }

    /// Sends the program no more calls. Its request ends once it has finished those that it has.
    pub(crate) async fn leave(&self, agent: &Agent, program: &str) -> Result<()> {
        let pool = self.pool(agent.did());
        if !pool.state.lock().leave(program) {
            return Err(no_program(program));
        }
        pool.changed.notify_waiters();
        after_departure(agent.clone(), pool).await;
        Ok(())
    }

    /// Returns once the caller's side has room for the reply.
    pub(crate) async fn reply(&self, agent: Did, id: &str, reply: SkillReply) -> Result<()> {
        let pool = self.pool(agent);
        let heard = pool.state.lock().hear(id).ok_or_else(|| ended(id))?;
        if heard.was_hung {
            pool.changed.notify_waiters();
        }
        let Some(replies) = heard.replies else { return Ok(()) };
        replies.send(reply).await.map_err(|_| ended(id))
    }

    pub(crate) fn context(&self, agent: Did, id: &str) -> Result<Context> {
        self.pool(agent).state.lock().context(id).ok_or_else(|| ended(id))
    }

    fn pool(&self, agent: Did) -> Arc<Pool> {
        self.0.lock().entry(agent).or_insert_with(Arc::default)
    }
}

/// Has the agent offer what its programs serve, and what the `latest` to attach declared. Hold `pool.offering`.
async fn update_offer(agent: &Agent, pool: &Pool, latest: Arc<Offer>) -> Result<()> {
    let offer = Offer::merge(pool.state.lock().offers().chain([&*latest]));
    let settings = json!(offer).to_string();
    if agent.bridge_settings().as_ref() != Some(&settings) {
        agent.update(AgentOptions::default().bridge(KIND, &settings)).await?;
    }
    let mut state = pool.state.lock();
    state.latest = Some(latest);
    state.offered = Some(offer);
    pool.changed.notify_waiters();
    Ok(())
}

async fn watch(pool: Arc<Pool>, program: ProgramId, agent: String) {
    loop {
        tokio::time::sleep(TICK).await;
        if pool.state.lock().tick(program) {
            tracing::warn!(agent, "one of its programs does not answer, and gets no calls until it does");
            pool.hung.notify_waiters();
            pool.changed.notify_waiters();
        }
    }
}

/// Withdraws what only the program that has gone served.
async fn after_departure(agent: Agent, pool: Arc<Pool>) {
    let _offering = pool.offering.lock().await;
    let latest = pool.state.lock().latest.clone();
    // The operator may have detached the skills.
    if let Some(latest) = latest
        && agent.bridge_kind().as_deref() == Some(KIND)
        && let Err(error) = update_offer(&agent, &pool, latest).await
    {
        tracing::warn!(agent = agent.name(), %error, "it still offers the skills of a program that has gone");
    }
}

impl Connection {
    async fn next(self) -> Result<Option<(Work, Self)>> {
        loop {
            let next = self.pool.state.lock().next(self.id);
            if let Poll::Ready(work) = next {
                return Ok(work.map(|work| (work, self)));
            }
            tokio::select! {
                () = self.wake.notified() => {}
                () = self.agent.closed() => {
                    return Err(Code::NodeNotRunning.because("the node is stopping, or no longer has the agent"));
                }
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.pool.state.lock().remove(self.id);
        self.pool.changed.notify_waiters();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(after_departure(self.agent.clone(), self.pool.clone()));
        }
    }
}

fn ended(id: &str) -> keryx_node::Error {
    Code::Cancelled.because(format_args!("no call {id:?} is open: it was answered, or its caller gave up"))
}

impl Bridge for Programs {
    fn open(&self, settings: &str, site: Site) -> Result<Arc<dyn Server>> {
        let offer = Offer::read(settings)?;
        let pool = self.pool(site.agent);
        let asks = Route::new(&pool, Wanted::Ask);
        Ok(Arc::new(ProgramSkills { pool, offer, asks }))
    }
}

impl Server for ProgramSkills {
    fn skills(self: Arc<Self>) -> Vec<Skill> {
        self.offer.skills.iter().map(|spec| call::skill(&self.pool, spec)).collect()
    }

    fn understands(&self) -> bool {
        self.offer.ask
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
        Box::pin(ask::forward(&self.asks, document, request, context))
    }

    fn programs(&self) -> Option<usize> {
        Some(self.pool.state.lock().count())
    }

    fn warning(&self) -> Option<String> {
        let state = self.pool.state.lock();
        let is_served = |name: &str| state.offers().any(|offer| offer.skill(name).is_some());
        if !self.offer.skills.iter().all(|skill| is_served(&skill.name)) {
            return Some("has skills whose program is not connected".into());
        }
        if state.has_hung() {
            return Some("has a program that does not answer".into());
        }
        (self.offer.ask && !state.serves(&Wanted::Ask))
            .then(|| "is answered by a program that is not connected".into())
    }
}
