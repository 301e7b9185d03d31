//! Ways in for other programs: `keryx console`, `token`, `connect`, `disconnect` and `mcp`.

use futures::{StreamExt, TryStreamExt, stream};
use keryx_gateway::{
    api::{Change, Connect, Connection, ConsoleLink, Kind, McpRequest, NewToken, Token},
    mcp::{self, Event},
};

use super::Invocation;
use crate::{
    args::{ConnectArgs, Start, TokenCommand},
    browser,
    client::Client,
    launch,
    output::{Outcome, inline, rows},
};

pub(super) async fn console(it: &Invocation, no_open: bool) -> Outcome {
    let link: ConsoleLink = it.client()?.post(&["console"], &()).one().await?;
    it.output.item(&link, |link| link.url.clone())?;
    if no_open || it.output.json || !browser::open(&link.url) {
        let port = reqwest::Url::parse(&link.url).ok().and_then(|url| url.port()).unwrap_or(80);
        it.output.note(&format!(
            "Open this link within five minutes; it works once. From another machine, first: ssh -L {port}:127.0.0.1:{port} THIS_HOST"
        ));
    }
    Ok(())
}

pub(super) async fn token(it: &Invocation, command: TokenCommand) -> Outcome {
    let client = it.client()?;
    let tokens = ["agents", &it.agent, "tokens"];
    match command {
        TokenCommand::Add { label } => {
            let made: Token = client.post(&tokens, &NewToken { label }).one().await?;
            it.output.item(&made, |made| made.token.clone().unwrap_or_default())?;
            it.output
                .note(&format!("It acts as {}, and is not shown again. Its id is {}.", made.agent, made.id));
            Ok(())
        }
        TokenCommand::List => {
            let line = |token: &Token| {
                format!("{}  {}  {}", token.id, token.created, inline(token.label.as_deref().unwrap_or("")))
            };
            it.print_all(client.get(&tokens), "The agent has no tokens.", line).await
        }
        TokenCommand::Remove { id } => {
            let removed: Token = client.delete(&["agents", &it.agent, "tokens", &id]).one().await?;
            it.output.item(&removed, |removed| format!("Revoked {}.", removed.id))
        }
    }
}

pub(super) async fn connect(it: &Invocation, args: ConnectArgs) -> Outcome {
    let to = it.address(&args.did)?;
    let kind = if args.mcp { Kind::Mcp } else { Kind::A2a };
    let asked = Connect { to, kind, share: args.share, accept: args.accept };
    let client = launch::ensure(&it.launcher(), &args.start.join).await?;
    let made: Connection = client.post(&["agents", &it.agent, "connections"], &asked).one().await?;
    it.output.item(&made, |made| if made.token.is_some() { describe(made) } else { made.url.clone() })?;
    if let Some(problem) = &made.problem {
        it.output.note(&format!("The endpoint does not work yet: {}", inline(problem)));
    }
    if !made.changes.is_empty() {
        let changes: Vec<_> = made.changes.iter().map(change).collect();
        it.output.note(&format!(
            "{}\nThese are withheld. Add --accept to take them as they are now.",
            changes.join("\n")
        ));
    }
    Ok(())
}

pub(super) async fn connections(it: &Invocation) -> Outcome {
    let request = it.client()?.get(&["agents", &it.agent, "connections"]);
    it.print_all(request, "There are none. Make one with `keryx connect`.", describe).await
}

pub(super) async fn disconnect(it: &Invocation, did: &str) -> Outcome {
    let request = it.client()?.delete(&["agents", &it.agent, "connections", &it.address(did)?.to_string()]);
    it.print_all(request, "Forgot its tools.", |gone: &Connection| format!("Revoked {}", gone.url)).await
}

/// Each request finds the node anew, so the host notices nothing of a restart.
pub(super) async fn serve_mcp(it: &Invocation, did: Option<String>, start: Start) -> Outcome {
    let to = did.map(|did| it.address(&did)).transpose()?;
    let launcher = it.launcher();
    let home = it.home.clone();
    let agent = it.agent.clone();
    launch::ensure(&launcher, &start.join).await?.get(&["agents", &agent]).one::<serde_json::Value>().await?;
    let forward = move |request: McpRequest| {
        let launcher = launcher.clone();
        let agent = agent.clone();
        let home = home.clone();
        let join = start.join.clone();
        let events = async move {
            // An idle host must not undo `keryx stop`, or take the place of a node that is restarting.
            let client = if mcp::is_in_background(&request) {
                Client::connect(&home)?
            } else {
                launch::ensure(&launcher, &join).await?
            };
            client.post(&["agents", &agent, "mcp"], &request).lines().await
        };
        stream::once(events)
            .try_flatten()
            .map(|event| event.unwrap_or_else(|error| Event::Failure(error.into())))
            .boxed()
    };
    Ok(mcp::serve_stdio(to, forward).await?)
}

fn describe(connection: &Connection) -> String {
    let sections = [
        rows(if connection.kind == Kind::Mcp { "MCP" } else { "A2A" }, [connection.url.clone()]),
        rows("Shared", connection.shared_url.clone()),
        rows("Token", connection.token.clone()),
    ];
    sections.concat().join("\n")
}

fn change(change: &Change) -> String {
    let what = change
        .tool
        .as_deref()
        .map_or_else(|| "The instructions".into(), |tool| format!("The tool {}", inline(tool)));
    format!(
        "{what}\n  was {}\n  is  {}",
        inline(&change.before.to_string()),
        inline(&change.after.to_string())
    )
}
