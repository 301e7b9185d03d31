//! An agent that stands for an MCP server. Its tools are typed skills, and one more skill carries MCP itself.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_node::{
    Code, Context, Limits, Result, Skill, SkillError,
    bridge::{Bridge, Server, Site},
};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::{
    CALL, DESCRIBE, Event, Fault, TUNNEL,
    catalog::{self, Catalog},
    convert,
    exposure::Exposure,
    no_method,
    sessions::{Session, Sessions},
    upstream::{Live, Upstream},
};
use crate::{
    backend::{Backend, CallerInfo, skill_name},
    json::take,
    tunnel,
};

/// Not every server says when its tools change, so a call lists them again after this long.
const FRESH: Duration = Duration::from_secs(10);
const PASSED: [&str; 7] = [
    CALL,
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "prompts/list",
    "prompts/get",
    "completion/complete",
];
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

pub(crate) struct McpBridge;

struct Mcp {
    sessions: Arc<Sessions>,
    exposure: Exposure,
    accepted: Arc<Catalog>,
    is_url: bool,
    largest: usize,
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

/// A request, as the server gets it.
struct Request {
    method: String,
    params: Value,
    meta: Map<String, Value>,
}

/// Runs one skill.
struct Runner {
    mcp: Arc<Mcp>,
    /// `None` for the tunnel.
    tool: Option<String>,
}

/// Starts a server, to learn what it offers.
pub(crate) async fn inspect(backend: &Backend, limits: &Limits) -> Result<Value> {
    let unusable =
        |cause: &str| Code::InvalidInput.because(format_args!("the MCP server cannot be used: {cause}"));
    let upstream = Upstream::new(backend, limits)?;
    let live = upstream.live().await.map_err(|error| unusable(error.message()))?;
    let catalog = live.catalog(limits.body_bytes).await;
    upstream.end().await;
    Ok(json!(catalog.map_err(|fault| unusable(&fault.message))?))
}

impl Bridge for McpBridge {
    fn open(&self, settings: &str, site: Site) -> Result<Arc<dyn Server>> {
        let backend = Backend::read(settings)?;
        let catalog: Catalog = crate::json::read(&backend.pinned).unwrap_or_default();
        let exposure = Exposure::new(&backend)?;
        if !backend.pinned.is_null()
            && let Some(name) = exposure.unknown_tool(&catalog)
        {
            let names = catalog.tools.iter().map(catalog::name).collect::<Vec<_>>().join(", ");
            return Err(Code::InvalidInput
                .because(format_args!("the MCP server has no tool {name:?}; its tools: {names}")));
        }
        let accepted = Arc::new(exposure.narrow(catalog));
        Ok(Arc::new(Mcp {
            sessions: Sessions::new(&backend, &site.limits, accepted.clone())?,
            exposure,
            accepted,
            is_url: backend.is_url(),
            largest: site.limits.body_bytes,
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
        let tunnel =
            Skill::tunnel(TUNNEL, "MCP", Runner { mcp: self, tool: None }).input(tunnel::request_schema());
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
        problem.or_else(|| report.or_else(|| state.changes.clone()).map(changed))
    }
}

impl Mcp {
    async fn live(&self, session: &Session) -> Result<Arc<Live>> {
        let live = session.upstream.live().await;
        let mut problem = live.as_ref().err().map(|error| error.message().to_owned());
        match &mut problem {
            Some(_) if self.is_url => self.sessions.doubt_spare(),
            Some(problem) if self.sessions.any_is_up() => problem.push_str(
                "; it runs for other callers, and if it cannot run twice, `--share-session` gives all callers one process",
            ),
            _ => {}
        }
        self.state.lock().problem = problem;
        live.map_err(|_| {
            Code::Unreachable.because("the MCP server is down; its operator's `keryx status` says why")
        })
    }

    /// Whether the server is up for anyone. A session over HTTP does not notice that its server has gone.
    async fn probe(&self) -> Result<()> {
        let is_in_doubt = self.is_url && self.state.lock().problem.is_some();
        if !is_in_doubt && self.sessions.any_is_up() {
            return Ok(());
        }
        self.live(&self.sessions.spare()).await.map(drop)
    }

    async fn compare(&self, session: &Session, live: &Arc<Live>, fresh: Duration) -> Result<(), Fault> {
        let mut compared = session.compared.lock().await;
        if live.may_have_changed() || compared.is_none_or(|compared| compared.elapsed() >= fresh) {
            *compared = None;
            let now = self.exposure.narrow(live.catalog(self.largest).await?);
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
    async fn describe(&self, context: &Context) -> Result<Value, Fault> {
        let session = self.sessions.for_listing(context);
        let live = self.live(&session).await?;
        match self.compare(&session, &live, Duration::ZERO).await {
            Err(_) if live.is_dead() => {
                self.compare(&session, &self.live(&session).await?, Duration::ZERO).await
            }
            compared => compared,
        }?;
        let mut catalog = session.pinned.lock().offered();
        catalog.tools.retain(|tool| context.may_call(&skill_name(catalog::name(tool))));
        if !context.may_call(TUNNEL) {
            for capability in ["resources", "prompts", "completions"] {
                take(&mut catalog.capabilities, capability);
            }
        }
        Ok(json!(catalog))
    }

    /// Passes on a request that the policy has let in.
    async fn request(
        self: Arc<Self>,
        context: Context,
        method: String,
        mut params: Value,
    ) -> Result<BoxStream<'static, Event>, Fault> {
        if !PASSED.contains(&method.as_str()) {
            return Err(no_method(&method));
        }
        self.exposure.check(&method, &params)?;
        if let Some(listing) = self.exposure.listing(&method)
            && listing.is_closed()
        {
            return Ok(tunnel::once(Ok(json!({listing.field: []}))));
        }
        let meta = meta(take(&mut params, "_meta").unwrap_or_default(), CallerInfo::from(&context));
        let request = Request { method, params, meta };
        let session = self.sessions.own(&context).await?;
        // Only a request shows that a server has gone away or hangs.
        let live = self.live(&session).await?;
        let events = match self.begin(&session, &live, &request).await {
            Err(_) if live.is_dead() => self.begin(&session, &self.live(&session).await?, &request).await,
            begun => begun,
        }?;
        let method = request.method;
        let events = events.map(move |mut event| {
            let _in_use = &session;
            if let Event::Result(page) = &mut event
                && let Some(listing) = self.exposure.listing(&method)
            {
                listing.narrow(page);
            }
            event
        });
        Ok(events.boxed())
    }

    /// After an error, nothing has run.
    async fn begin(
        &self,
        session: &Session,
        live: &Arc<Live>,
        request: &Request,
    ) -> Result<BoxStream<'static, Event>, Fault> {
        if request.method == CALL {
            self.compare(session, live, FRESH).await?;
            session.pinned.lock().check(&request.params["name"])?;
        }
        let mut events = live.request(&request.method, request.params.clone(), request.meta.clone());
        match events.next().await {
            Some(Event::Failure(fault)) if live.is_dead() && fault.cause() == Some(Code::Unreachable) => {
                Err(fault)
            }
            first => Ok(stream::iter(first).chain(events).boxed()),
        }
    }
}

/// What the caller sent along, without what describes its own connection, and with who it is.
fn meta(theirs: Value, caller: CallerInfo) -> Map<String, Value> {
    let mut meta = if let Value::Object(meta) = theirs { meta } else { Map::new() };
    let is_ours = |key: &str| {
        ["io.modelcontextprotocol/", "keryx/"].iter().any(|prefix| key.to_lowercase().starts_with(prefix))
    };
    meta.retain(|key, value| (key == CAPABILITIES && value.is_object()) || !is_ours(key));
    // Extensions bring methods that the tunnel does not carry.
    meta.get_mut(CAPABILITIES)
        .and_then(Value::as_object_mut)
        .map(|offered| offered.shift_remove("extensions"));
    meta.insert("keryx/caller".into(), json!(caller.did));
    meta.extend(caller.trace.map(|trace| (crate::http::TRACEPARENT.into(), json!(trace))));
    meta
}

impl keryx_node::Backend for Runner {
    fn call(&self, mut request: Value, context: Context) -> BoxStream<'static, Result<Value, SkillError>> {
        let mcp = self.mcp.clone();
        let Some(tool) = &self.tool else {
            let method: String = request["method"].as_str().unwrap_or_default().into();
            let params = request["params"].take();
            let events = tunnel::later(async move {
                // Else the tunnel would be a way round the rules for each tool.
                match params["name"].as_str() {
                    Some(tool) if method == CALL => {
                        context.clear(&skill_name(tool), &params["arguments"]).await?
                    }
                    _ if method == DESCRIBE => return Ok(tunnel::once(mcp.describe(&context).await)),
                    _ if method == "ping" => {}
                    _ => context.clear(TUNNEL, &params).await?,
                }
                mcp.request(context, method, params).await
            });
            return events.map(|event| Ok(json!(event))).boxed();
        };
        let events =
            tunnel::later(mcp.request(context, CALL.into(), json!({"name": tool, "arguments": request})));
        stream::once(async {
            convert::skill_reply(tunnel::first(events).await.map_err(|fault| fault.message)?)
        })
        .boxed()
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
            let session = self.mcp.sessions.own(context).await?;
            self.mcp.live(&session).await.map(drop)
        }))
    }
}
