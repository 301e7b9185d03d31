//! `run --apply`. A mistake in the file ends the node, and a server that is down does not.

use std::{mem::take, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use keryx_gateway::api::{AgentSettings, Applied, Apply};
use keryx_node::{Agent, AgentInfo, Code, Node, Result};

use crate::client::Client;

/// Each may start a server to read its tools.
const AT_ONCE: usize = 8;
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// How late a server that is back may be noticed.
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// An agent whose server is down gets its other settings now, so that its rules hold, and its server later.
pub(super) async fn apply(node: &Node, agents: Vec<AgentSettings>) -> Result<()> {
    apply_all(node, agents).await.map_err(|error| error.about("the agents file"))
}

async fn apply_all(node: &Node, agents: Vec<AgentSettings>) -> Result<()> {
    let client = Client::connect(node.home())?;
    let whole = Apply { agents, dry_run: true, tell_outages: true };
    client.post(&["apply"], &whole).all::<Applied>().await?;

    let (with_server, mut rest): (Vec<_>, Vec<_>) = whole.agents.into_iter().partition(has_server);
    let tries = stream::iter(with_server).map(|agent| apply_unless_down(&client, agent)).buffered(AT_ONCE);
    let mut waiting = Vec::new();
    for mut agent in tries.try_collect::<Vec<_>>().await?.into_iter().flatten() {
        waiting.push(take_server(&mut agent));
        rest.push(agent);
    }
    send(&client, &Apply { agents: rest, dry_run: false, tell_outages: true }).await?;
    for server in waiting {
        tokio::spawn(keep_trying(client.clone(), node.agent(&server.name)?, server));
    }
    Ok(())
}

/// Gives the settings back if their server is down.
async fn apply_unless_down(client: &Client, agent: AgentSettings) -> Result<Option<AgentSettings>> {
    let mut one = Apply { agents: vec![agent], dry_run: false, tell_outages: true };
    match send(client, &one).await {
        Err(error) if error.code() == Code::Unreachable => {
            tracing::warn!(cause = error.message(), "an agent waits for its server; the node goes on trying");
            Ok(one.agents.pop())
        }
        sent => sent.map(|()| None),
    }
}

async fn send(client: &Client, apply: &Apply) -> Result<()> {
    for applied in client.post(&["apply"], apply).all::<Applied>().await? {
        tracing::info!(agent = applied.name, action = applied.action, "applied the agents file");
    }
    Ok(())
}

/// It sets the server alone, so it undoes no rule that the operator has changed meanwhile.
async fn keep_trying(client: Client, agent: Agent, server: AgentSettings) {
    let before = agent.bridge_settings();
    let mut pause = FIRST_RETRY;
    loop {
        tokio::select! {
            () = tokio::time::sleep(pause) => {}
            () = agent.closed() => return,
        }
        if agent.bridge_settings() != before {
            return;
        }
        match client.patch(&["agents", agent.name()], &server).one::<AgentInfo>().await {
            Ok(_) => return tracing::info!(agent = agent.name(), "it has its server now"),
            Err(error) => {
                tracing::warn!(
                    agent = agent.name(),
                    cause = error.message(),
                    "it still waits for its server"
                );
            }
        }
        pause = LONGEST_RETRY.min(pause * 2);
    }
}

fn has_server(agent: &AgentSettings) -> bool {
    [&agent.mcp, &agent.a2a, &agent.anp, &agent.openapi].iter().any(|source| source.is_some())
}

fn take_server(agent: &mut AgentSettings) -> AgentSettings {
    AgentSettings {
        name: agent.name.clone(),
        folder: agent.folder.clone(),
        mcp: agent.mcp.take(),
        a2a: agent.a2a.take(),
        anp: agent.anp.take(),
        openapi: agent.openapi.take(),
        server: agent.server.take(),
        env: take(&mut agent.env),
        confine: agent.confine.take(),
        headers: take(&mut agent.headers),
        tools: agent.tools.take(),
        resources: agent.resources.take(),
        prompts: agent.prompts.take(),
        roots: agent.roots.take(),
        share_session: agent.share_session.take(),
        file_bytes: agent.file_bytes.take(),
        backend_timeout: agent.backend_timeout.take(),
        rerun_repeats: agent.rerun_repeats.take(),
        ..AgentSettings::default()
    }
}
