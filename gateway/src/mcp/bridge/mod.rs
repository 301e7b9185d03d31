//! An agent that stands for an MCP server. Its tools are typed skills, and one more skill carries MCP itself.

mod exchange;
mod input;
mod listen;
mod params;
mod questions;
mod roots;
mod sessions;
mod tasks;
mod tunnel;

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_node::{
    Code, Context, Limits, Result, Skill, SkillError,
    bridge::{Bridge, Server, Site, Storage},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::{
    exchange::Exchange,
    questions::Questions,
    roots::Roots,
    sessions::{Session, Sessions},
};
use super::{
    Fault, TUNNEL,
    catalog::{self, Catalog, Eras},
    client::{Audience, Connection, Greeting, Source, Upstream},
    convert,
    exposure::Exposure,
    host::Host,
    rpc::CALL,
};
use crate::{
    backend::{Backend, skill_name},
    json::take,
};

pub(crate) struct McpBridge;

struct Mcp {
    sessions: Arc<Sessions>,
    exposure: Exposure,
    roots: Roots,
    accepted: Arc<Catalog>,
    questions: Questions,
    storage: Storage,
    is_url: bool,
    limits: Limits,
    state: Mutex<State>,
}

/// What the operator is warned of.
#[derive(Default)]
struct State {
    /// Why the last attempt to connect failed.
    problem: Option<String>,
    /// What the last comparison of the tools found. It outlasts its session.
    changes: Option<String>,
}

/// Runs one skill.
struct Runner {
    mcp: Arc<Mcp>,
    /// `None` for the tunnel.
    tool: Option<String>,
}

/// Starts a server, to learn what it offers. `storage` is that of the agent, if it exists yet.
pub(crate) async fn inspect(backend: &Backend, limits: &Limits, storage: Option<Storage>) -> Result<Value> {
    let source = Source::new(backend, limits, storage)?;
    let list = async |prefers_legacy, capabilities| {
        let upstream = Upstream::new(
            source.clone(),
            Greeting { prefers_legacy, capabilities, audience: Audience::Everyone },
        );
        let connection = upstream.connection().await?;
        let catalog = connection.catalog(limits.body_bytes).await;
        upstream.end().await;
        let eras = if connection.is_modern { Eras::Modern } else { Eras::Legacy };
        Result::Ok(Catalog { eras: Some(eras), ..catalog.map_err(Fault::into_error)? })
    };
    let mut catalog = list(false, json!({})).await.map_err(|error: keryx_node::Error| {
        Code::InvalidInput.because(format_args!("the MCP server cannot be used: {}", error.message()))
    })?;
    // A server may have more tools, or other forms of them, for a legacy host that can do everything.
    let everything = json!({
        "sampling": {"context": {}, "tools": {}},
        "elicitation": {"form": {}, "url": {}},
        "roots": {"listChanged": true},
        "tasks": {"list": {}, "cancel": {}, "requests": {"sampling": {"createMessage": {}}, "elicitation": {"create": {}}}},
    });
    if !backend.share_session
        && let Ok(legacy) = list(true, everything).await
        && legacy.eras == Some(Eras::Legacy)
    {
        if catalog.eras == Some(Eras::Modern) {
            catalog.eras = Some(Eras::Both);
            catalog.legacy_capabilities = legacy.capabilities;
        }
        catalog.add_variants(legacy.tools);
    }
    Ok(json!(catalog))
}

impl Bridge for McpBridge {
    fn open(&self, settings: &str, site: Site) -> Result<Arc<dyn Server>> {
        let backend = Backend::open(settings, &site)?;
        let mut catalog: Catalog = crate::json::read(&backend.pinned).unwrap_or_default();
        let exposure = Exposure::new(&backend)?;
        if !backend.pinned.is_null()
            && let Some(name) = exposure.unknown_tool(&catalog)
        {
            let names = catalog.tools.iter().map(catalog::name).collect::<Vec<_>>().join(", ");
            return Err(Code::InvalidInput
                .because(format_args!("the MCP server has no tool {name:?}; its tools: {names}")));
        }
        catalog.is_interactive = true;
        if backend.share_session {
            catalog.legacy_capabilities = Value::Null;
        }
        let accepted = Arc::new(exposure.narrow(catalog));
        let source = Source::new(&backend, &site.limits, Some(site.storage.clone()))?;
        Ok(Arc::new(Mcp {
            sessions: Sessions::new(source, &backend, &site.limits, accepted.clone()),
            exposure,
            roots: Roots::new(&backend)?,
            accepted,
            questions: Questions::default(),
            storage: site.storage,
            is_url: backend.is_url(),
            limits: site.limits,
            state: Mutex::default(),
        }))
    }
}

impl Server for Mcp {
    fn skills(self: Arc<Self>) -> Vec<Skill> {
        let skills = convert::skills(&self.accepted.tools, |tool| Runner {
            mcp: self.clone(),
            tool: Some(tool.into()),
        });
        let tunnel = Skill::tunnel(TUNNEL, "MCP", Runner { mcp: self, tool: None })
            .input(crate::tunnel::request_schema());
        skills.into_iter().chain([tunnel]).collect()
    }

    fn description(&self) -> Option<String> {
        let server = &self.accepted.server;
        ["description", "title", "name"].iter().find_map(|field| server[field].as_str()).map(Into::into)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.sessions.end_all())
    }

    fn warning(&self) -> Option<String> {
        let report = self.sessions.report();
        let state = self.state.lock();
        let changed = |report| {
            format!(
                "withholds what has changed at its MCP server, until `keryx agent update NAME --accept`: {report}"
            )
        };
        let problem = state.problem.as_ref().map(|problem| format!("cannot use its MCP server: {problem}"));
        problem
            .or_else(|| report.or_else(|| state.changes.clone()).map(changed))
            .or_else(|| self.roots.warning())
    }
}

impl Mcp {
    async fn connection(&self, session: &Session) -> Result<Arc<Connection>> {
        let connection = session.upstream.connection().await;
        let mut problem = connection.as_ref().err().map(|error| error.message().to_owned());
        match &mut problem {
            Some(_) if self.is_url => self.sessions.doubt_spare(),
            Some(problem) if self.sessions.any_is_up() => problem.push_str(
                "; it runs for other callers, and if it cannot run twice, `--share-session` gives all callers one process",
            ),
            _ => {}
        }
        self.state.lock().problem = problem;
        connection.map_err(|_| {
            Code::Unreachable.because("the MCP server is down; its operator's `keryx status` says why")
        })
    }

    /// Whether the server is up for anyone. A session over HTTP does not notice that its server has gone.
    async fn probe(&self) -> Result<()> {
        let is_in_doubt = self.is_url && self.state.lock().problem.is_some();
        if !is_in_doubt && self.sessions.any_is_up() {
            return Ok(());
        }
        self.connection(&self.sessions.spare()).await.map(drop)
    }

    /// What sets apart the session that this host needs.
    async fn kind_for(&self, host: Option<&Host>) -> Result<sessions::Kind> {
        let Some(host) = host else { return Ok(sessions::Kind::default()) };
        let eras = match self.sessions.eras() {
            Some(eras) => eras,
            None if !host.has_capabilities() => return Ok(sessions::Kind::default()),
            None => {
                let is_modern = self.connection(&self.sessions.spare()).await?.is_modern;
                self.sessions.learn_eras(if is_modern { Eras::Modern } else { Eras::Legacy })
            }
        };
        self.sessions.kind(eras, host)
    }

    async fn compare(
        &self,
        session: &Session,
        connection: &Connection,
        fresh: Duration,
    ) -> Result<(), Fault> {
        let mut compared = session.compared.lock().await;
        if connection.may_have_changed() || compared.is_none_or(|compared| compared.elapsed() >= fresh) {
            *compared = None;
            let mut now = self.exposure.narrow(connection.catalog(self.limits.body_bytes).await?);
            // Every host gets the instructions of a plain session.
            if !session.is_plain {
                now.instructions.clone_from(&self.accepted.instructions);
            }
            session.pinned.lock().compare(&now);
            let report = session.pinned.lock().report();
            let before = std::mem::replace(&mut self.state.lock().changes, report.clone());
            if report.is_some() && report != before {
                tracing::warn!(changes = report, "an MCP server has changed; see `keryx status`");
            }
            *compared = Some(Instant::now());
        }
        Ok(())
    }

    /// What the server offers this caller.
    async fn describe(&self, context: &Context, host: Option<&Host>) -> Result<Value, Fault> {
        let session = self.sessions.for_listing(context, self.kind_for(host).await?).await?;
        let connection = self.connection(&session).await?;
        match self.compare(&session, &connection, Duration::ZERO).await {
            Err(_) if connection.is_closed() => {
                self.compare(&session, &*self.connection(&session).await?, Duration::ZERO).await
            }
            compared => compared,
        }?;
        let mut catalog = session.pinned.lock().offered();
        catalog.retain(|name| context.may_call(&skill_name(name)));
        if !context.may_call(TUNNEL) {
            for capability in ["resources", "prompts", "completions"] {
                take(&mut catalog.capabilities, capability);
                take(&mut catalog.legacy_capabilities, capability);
            }
        }
        Ok(json!(catalog))
    }
}

impl keryx_node::Backend for Runner {
    fn call(&self, request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>> {
        let mcp = self.mcp.clone();
        let Some(tool) = &self.tool else { return tunnel::serve(mcp, context, request).map(Ok).boxed() };
        let mut params = json!({"name": tool});
        params["arguments"] = request;
        let reply = async move {
            let exchange = Exchange { mcp, context, host: None, sink: None };
            convert::skill_reply(exchange.pass(CALL, params).await.map_err(|fault| fault.message)?)
        };
        stream::once(reply).boxed()
    }

    fn ready(&self) -> Option<BoxFuture<'_, Result<(), SkillError>>> {
        Some(Box::pin(async { self.mcp.probe().await.map_err(|error| error.message().into()) }))
    }

    fn ready_for<'a>(&'a self, context: &'a Context) -> Option<BoxFuture<'a, Result<()>>> {
        // The tunnel's failures have codes of their own, and an anonymous caller keeps no session.
        if self.tool.is_none() || context.is_anonymous() {
            return None;
        }
        Some(Box::pin(async {
            let session = self.mcp.sessions.own(context, sessions::Kind::default()).await?;
            self.mcp.connection(&session).await.map(drop)
        }))
    }
}
