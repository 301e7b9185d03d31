//! From an agent's settings in the API to what is stored about the server that it stands for.

use keryx_identity::pasted;
use keryx_node::{Code, Node, RequestSigner, Result, bridge::Storage};
use serde_json::{Value, json};

use crate::{a2a, agora, anp, api::AgentSettings, backend::Backend, mcp, openapi};

/// How new settings combine with those that an agent has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// What they leave out stays.
    Update,
    /// What they leave out is cleared.
    Exact,
    /// The same, and a server that cannot be read is `unreachable`.
    TellingOutages,
    /// As `Exact`, with no server started or contacted.
    DryRun,
}

/// The servers that a setting applies to.
#[derive(Clone, Copy)]
enum AppliesTo {
    Any,
    McpCommand,
    McpUrl,
    /// ANP is left out because its requests are signed instead.
    UrlExceptAnp,
    Mcp,
    McpOrOpenApi,
    A2a,
    OpenApi,
}

/// The kind and the stored form of the bridge that `settings` ask for, unless they say nothing of one.
///
/// `current` is the agent's present bridge, in the same form. A new server is contacted, to record what it offers.
pub(crate) async fn resolve_settings(
    settings: &AgentSettings,
    current: Option<(String, String)>,
    mode: Mode,
    node: &Node,
    signer: Option<RequestSigner>,
    storage: Option<Storage>,
) -> Result<Option<(String, String)>> {
    let sources = [
        (mcp::KIND, &settings.mcp),
        (a2a::KIND, &settings.a2a),
        (anp::KIND, &settings.anp),
        (agora::KIND, &settings.agora),
        (openapi::KIND, &settings.openapi),
    ];
    let mut all_named =
        sources.into_iter().filter_map(|(kind, source)| Some((kind, clean_source(source.as_ref()?))));
    let named = all_named.next();
    if all_named.next().is_some() || (named.is_some() && settings.detach) {
        return Err(Code::InvalidInput.because("give only one of mcp, a2a, anp, agora, openapi and detach"));
    }
    let current = current.and_then(|(kind, stored)| {
        let (kind, _) = sources.into_iter().find(|(known, _)| *known == kind)?;
        Some((kind, Backend::read(&stored).ok()?))
    });
    let given = server_settings(settings);

    let (kind, mut backend) = match (named, current) {
        (Some((kind, source)), Some((current_kind, current)))
            if kind == current_kind && source == current.source =>
        {
            if mode == Mode::Update {
                (kind, current)
            } else {
                let mut cleared = Backend::new(source);
                cleared.pinned = current.pinned;
                // No file can declare one.
                cleared.login = current.login;
                (kind, cleared)
            }
        }
        // Another server gets none of this one's secrets.
        (Some((kind, source)), current) => {
            let mut backend = Backend::new(source);
            // A new version of a command must not run free because the update did not repeat the limits.
            if mode == Mode::Update && kind == mcp::KIND && !backend.is_url() {
                backend.confine = current.and_then(|(_, current)| current.confine);
            }
            (kind, backend)
        }
        (None, _) if given.is_empty() => return Ok(None),
        (None, Some(current)) if mode == Mode::Update && !settings.detach => current,
        (None, _) => {
            let (name, _) = given[0];
            let cause = format!("`{name}` is for an agent with mcp, a2a, anp, agora or openapi");
            return Err(Code::InvalidInput.because(cause));
        }
    };

    let is_command = kind == mcp::KIND && !backend.is_url();
    for (name, applies_to) in given {
        let server = match applies_to {
            AppliesTo::McpCommand if !is_command => "an MCP server that is a command",
            AppliesTo::UrlExceptAnp if is_command || kind == anp::KIND => {
                "a REST service, or an MCP, A2A or Agora server that has a URL"
            }
            AppliesTo::McpUrl if kind != mcp::KIND || is_command => "an MCP server that has a URL",
            AppliesTo::Mcp if kind != mcp::KIND => "an MCP server",
            AppliesTo::McpOrOpenApi if kind != mcp::KIND && kind != openapi::KIND => {
                "an MCP server or a REST service"
            }
            AppliesTo::OpenApi if kind != openapi::KIND => "a REST service",
            AppliesTo::A2a if kind != a2a::KIND => "an A2A server",
            _ => continue,
        };
        return Err(Code::InvalidInput.because(format_args!("`{name}` is for {server}")));
    }
    backend.overlay(settings, named.is_some() && is_command)?;

    if mode != Mode::DryRun && (backend.pinned.is_null() || settings.accept) {
        let limits = node.limits();
        backend.proxy = node.proxy().clone();
        backend.home = node.home().into();
        let inspected = match kind {
            mcp::KIND => mcp::inspect(&backend, limits, storage).await,
            a2a::KIND => a2a::inspect(&backend, limits).await,
            anp::KIND => anp::inspect(&backend, limits, signer).await,
            openapi::KIND => openapi::inspect(&backend).await,
            _ => Ok(Value::Null),
        };
        let is_outage = mode == Mode::TellingOutages && (backend.is_url() || is_command);
        backend.pinned = inspected
            .map_err(|error| if is_outage { Code::Unreachable.because(error.message()) } else { error })?;
    }
    Ok(Some((kind.into(), json!(backend).to_string())))
}

/// The names of the settings that are set, of those that concern a server.
fn server_settings(settings: &AgentSettings) -> Vec<(&'static str, AppliesTo)> {
    let all = [
        (!settings.env.is_empty()).then_some(("env", AppliesTo::McpCommand)),
        settings.confine.is_some().then_some(("confine", AppliesTo::McpCommand)),
        (!settings.headers.is_empty()).then_some(("headers", AppliesTo::UrlExceptAnp)),
        settings.tools.is_some().then_some(("tools", AppliesTo::McpOrOpenApi)),
        settings.server.is_some().then_some(("server", AppliesTo::OpenApi)),
        settings.resources.is_some().then_some(("resources", AppliesTo::Mcp)),
        settings.prompts.is_some().then_some(("prompts", AppliesTo::Mcp)),
        settings.roots.is_some().then_some(("roots", AppliesTo::Mcp)),
        settings.login.is_some().then_some(("login", AppliesTo::McpUrl)),
        settings.share_session.is_some().then_some(("share_session", AppliesTo::Mcp)),
        settings.file_bytes.is_some().then_some(("file_bytes", AppliesTo::A2a)),
        settings.rerun_repeats.is_some().then_some(("rerun_repeats", AppliesTo::A2a)),
        settings.backend_timeout.is_some().then_some(("backend_timeout", AppliesTo::Any)),
        settings.accept.then_some(("accept", AppliesTo::Any)),
    ];
    all.into_iter().flatten().collect()
}

/// Strips the quotes or brackets around a pasted URL. A command line keeps its quotes, which have a meaning.
fn clean_source(source: &str) -> &str {
    let bare = pasted::bare(source);
    if bare.starts_with("http://") || bare.starts_with("https://") { bare } else { source.trim() }
}
