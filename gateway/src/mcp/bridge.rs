//! An agent that stands for an MCP server. Its tools are typed skills, and one more skill carries MCP itself.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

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
    catalog::{self, Catalog, Pinned},
    failure::junk,
    no_method,
    upstream::{Live, Upstream},
};
use crate::{
    backend::{Backend, Behalf, skill_name},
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
    upstream: Arc<Upstream>,
    only: Option<Vec<String>>,
    largest: usize,
    state: Mutex<State>,
    /// When the tools were last compared. It is held meanwhile, so that no call slips by.
    compared: tokio::sync::Mutex<Option<Instant>>,
}

struct State {
    pinned: Pinned,
    problem: Option<String>,
}

/// Runs one tool, or without one the tunnel.
struct Runner(Arc<Mcp>, Option<String>);

/// Starts a server, to learn what it offers.
pub(crate) async fn inspect(backend: &Backend, limits: &Limits) -> Result<Value> {
    let unusable =
        |cause: &str| Code::InvalidInput.because(format_args!("the MCP server cannot be used: {cause}"));
    let live = Upstream::new(backend, limits)?.live().await.map_err(|error| unusable(error.message()))?;
    Ok(json!(live.catalog(limits.body_bytes).await.map_err(|fault| unusable(&fault.message))?))
}

impl Bridge for McpBridge {
    fn open(&self, settings: &str, site: Site) -> Result<Arc<dyn Server>> {
        let backend = Backend::read(settings)?;
        let catalog: Catalog = serde_json::from_value(backend.pinned.clone()).unwrap_or_default();
        let unknown = backend.tools.iter().flatten().find(|name| catalog.tool(name).is_none());
        if let Some(name) = unknown.filter(|_| !backend.pinned.is_null()) {
            let names = catalog.tools.iter().map(catalog::name).collect::<Vec<_>>().join(", ");
            return Err(Code::InvalidInput
                .because(format_args!("the MCP server has no tool {name:?}; its tools: {names}")));
        }
        Ok(Arc::new(Mcp {
            upstream: Upstream::new(&backend, &site.limits)?,
            state: Mutex::new(State {
                pinned: Pinned::new(catalog.only(backend.tools.as_deref())),
                problem: None,
            }),
            only: backend.tools,
            largest: site.limits.body_bytes,
            compared: tokio::sync::Mutex::default(),
        }))
    }
}

impl Server for Mcp {
    fn skills(self: Arc<Self>) -> Vec<Skill> {
        let (mut tools, mut skills) = (self.state.lock().pinned.accepted.tools.clone(), BTreeMap::new());
        // A tool keeps its own name, should another's be made into the same.
        tools.sort_by_key(|tool| skill_name(catalog::name(tool)) != catalog::name(tool));
        for tool in &tools {
            let (name, hints) = (skill_name(catalog::name(tool)), &tool["annotations"]);
            let runner = Runner(self.clone(), Some(catalog::name(tool).into()));
            let untyped =
                Skill::with_backend(&name, tool["description"].as_str().unwrap_or_default(), runner)
                    .idempotent(hints["readOnlyHint"] == true || hints["idempotentHint"] == true);
            let output = tool.get("outputSchema").cloned().unwrap_or_else(|| json!({}));
            let typed = untyped.clone().input(tool["inputSchema"].clone()).output(output);
            // A schema that does not compile is left for the server to enforce.
            if let Some(skill) = [typed, untyped].into_iter().find(|skill| skill.check().is_ok()) {
                skills.entry(name).or_insert(skill);
            }
        }
        let tunnel = Skill::with_backend(TUNNEL, "MCP", Runner(self, None))
            .input(tunnel::request_schema())
            .streams(true);
        skills.into_values().chain([tunnel]).collect()
    }

    fn description(&self) -> Option<String> {
        let server = &self.state.lock().pinned.accepted.server;
        ["description", "title", "name"].iter().find_map(|field| server[field].as_str()).map(Into::into)
    }

    fn warning(&self) -> Option<String> {
        let state = self.state.lock();
        let changed = |report| {
            format!(
                "withholds what has changed at its MCP server, until `keryx agent update NAME --accept`: {report}"
            )
        };
        let problem = state.problem.as_ref().map(|problem| format!("cannot use its MCP server: {problem}"));
        problem.or_else(|| state.pinned.report().map(changed))
    }
}

impl Mcp {
    async fn live(&self) -> Result<Arc<Live>> {
        let live = self.upstream.live().await;
        self.state.lock().problem = live.as_ref().err().map(|error| error.message().into());
        live.map_err(|_| {
            Code::Unreachable.because("the MCP server is down; its operator's `keryx status` says why")
        })
    }

    async fn compare(&self, live: &Arc<Live>, fresh: Duration) -> Result<(), Fault> {
        let mut compared = self.compared.lock().await;
        if live.may_have_changed() || compared.is_none_or(|compared| compared.elapsed() >= fresh) {
            *compared = None;
            let now = live.catalog(self.largest).await?.only(self.only.as_deref());
            let pinned = &mut self.state.lock().pinned;
            let before = pinned.report();
            pinned.compare(&now);
            if let Some(changes) = pinned.report().filter(|report| Some(report) != before.as_ref()) {
                tracing::warn!(changes, "an MCP server has changed; see `keryx status`");
            }
            *compared = Some(Instant::now());
        }
        Ok(())
    }

    fn request(
        self: Arc<Self>,
        caller: Behalf,
        method: String,
        mut params: Value,
    ) -> BoxStream<'static, Event> {
        let theirs = params.as_object_mut().and_then(|params| params.shift_remove("_meta"));
        let meta = meta(theirs.unwrap_or_default(), caller);
        tunnel::later(async move {
            // Only a request shows that a server has gone away or hangs.
            let live = self.live().await?;
            match self.begin(&live, &method, &params, &meta).await {
                Err(_) if live.is_dead() => self.begin(&self.live().await?, &method, &params, &meta).await,
                begun => begun,
            }
        })
    }

    /// After an error, nothing has run.
    async fn begin(
        &self,
        live: &Arc<Live>,
        method: &str,
        params: &Value,
        meta: &Map<String, Value>,
    ) -> Result<BoxStream<'static, Event>, Fault> {
        if method == DESCRIBE {
            self.compare(live, Duration::ZERO).await?;
            return Ok(tunnel::once(Ok(json!(self.state.lock().pinned.offered()))));
        }
        if !PASSED.contains(&method) {
            return Err(no_method(method));
        }
        if method == CALL {
            self.compare(live, FRESH).await?;
            self.state.lock().pinned.check(&params["name"])?;
        }
        let mut events = live.request(method, params.clone(), meta.clone());
        match events.next().await {
            Some(Event::Failure(fault)) if live.is_dead() && fault.cause() == Some(Code::Unreachable) => {
                Err(fault)
            }
            first => Ok(stream::iter(first).chain(events).boxed()),
        }
    }
}

/// What the caller sent along, without what describes its own connection, and with who it is.
fn meta(theirs: Value, caller: Behalf) -> Map<String, Value> {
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
        let (mcp, caller) = (self.0.clone(), Behalf::from(&context));
        let Some(tool) = &self.1 else {
            let method: String = request["method"].as_str().unwrap_or_default().into();
            let params = request["params"].take();
            let events = tunnel::later(async move {
                // Else the tunnel would be a way round the rules for each tool.
                match params["name"].as_str().filter(|_| method == CALL) {
                    Some(tool) => context.clear(&skill_name(tool), &params["arguments"]).await?,
                    None if method == DESCRIBE || method == "ping" => {}
                    None => context.clear(TUNNEL, &params).await?,
                }
                Ok(mcp.request(caller, method, params))
            });
            return events.map(|event| Ok(json!(event))).boxed();
        };
        let events = mcp.request(caller, CALL.into(), json!({"name": tool, "arguments": request}));
        stream::once(async { reply(tunnel::first(events).await.map_err(|fault| fault.message)?) }).boxed()
    }

    fn ready(&self) -> Option<BoxFuture<'_, Result<(), SkillError>>> {
        Some(Box::pin(async { self.0.live().await.map(drop).map_err(|error| error.message().into()) }))
    }
}

/// A tool's result as a skill's reply.
fn reply(result: Value) -> Result<Value, SkillError> {
    if result["resultType"] == "input_required" {
        return Err("the tool asks for more input, which only an MCP host can give".into());
    }
    let content = result["content"].as_array().ok_or_else(|| junk().message)?;
    if result["isError"] == true {
        return Err(content
            .iter()
            .filter_map(|block| block["text"].as_str())
            .collect::<Vec<_>>()
            .join("\n")
            .into());
    }
    Ok(match (result.get("structuredContent"), content.as_slice()) {
        (Some(structured), _) => structured.clone(),
        (None, [block]) if block["type"] == "text" => block["text"].clone(),
        _ => result["content"].clone(),
    })
}
