//! Ways in for other programs: `keryx console`, `remote`, `token`, `connect`, `disconnect` and `mcp`.

use futures::{StreamExt, TryStreamExt, stream};
use keryx_gateway::{
    api::{Change, Connect, Connection, ConsoleLink, Kind, McpRequest, NewToken, RemoteAccess, Token},
    mcp::{self, Event},
};
use keryx_node::Code;

use super::Invocation;
use crate::{
    args::{ConnectArgs, Start, TokenCommand},
    browser,
    client::Client,
    launch,
    output::{Outcome, inline, rows},
};

pub(super) async fn console(it: &Invocation, no_open: bool) -> Outcome {
    it.ensure_local("console", "the console is served only on that machine's loopback")?;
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

pub(super) async fn remote(it: &Invocation) -> Outcome {
    let ways: RemoteAccess = it.client()?.get(&["remote"]).one().await?;
    let Some(first) = ways.url.as_ref().or(ways.api.as_ref()) else {
        return Err(Code::InvalidInput
            .because("the node takes no commands from other machines; run it with --remote or --remote-api")
            .into());
    };
    it.output.item(&ways, |_| first.clone())?;
    if ways.url.is_some() {
        it.output.note("That is KERYX_URL for another machine.");
    }
    if let Some(api) = &ways.api {
        it.output.note(&format!("The API listens on {api}. KERYX_URL is the https URL that leads there."));
    }
    it.output.note("`keryx token add --admin` makes a KERYX_TOKEN.");
    Ok(())
}

pub(super) async fn token(it: &Invocation, command: TokenCommand) -> Outcome {
    let client = it.client()?;
    let tokens = ["agents", &it.agent, "tokens"];
    match command {
        TokenCommand::Add { label, admin } => {
            let made: Token = client.post(&tokens, &NewToken { label, admin }).one().await?;
            it.output.item(&made, |made| made.token.clone().unwrap_or_default())?;
            let right =
                if made.admin { "can do everything".into() } else { format!("acts as {}", made.agent) };
            it.output.note(&format!("It {right}, and is not shown again. Its id is {}.", made.id));
            Ok(())
        }
        TokenCommand::List => {
            let line = |token: &Token| {
                let right = if token.admin { "(admin)  " } else { "" };
                let label = inline(token.label.as_deref().unwrap_or(""));
                format!("{}  {}  {right}{label}", token.id, token.created)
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
    if !args.share {
        let reason = "without --share its endpoint is only on that machine's loopback; `keryx mcp DID` serves MCP here";
        it.ensure_local("connect", reason)?;
    }
    let to = it.address(&args.did)?;
    let kind = if args.mcp { Kind::Mcp } else { Kind::A2a };
    let asked = Connect { to, kind, share: args.share, accept: args.accept };
    let client = launch::ensure(&it.launcher(), &args.start.join).await?;
    let made: Connection = client.post(&["agents", &it.agent, "connections"], &asked).one().await?;
    it.output.item(&made, |made| if made.token.is_some() { describe(made) } else { made.url.clone() })?;
    note_loopback(it);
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
    it.print_all(request, "There are none. Make one with `keryx connect`.", describe).await?;
    note_loopback(it);
    Ok(())
}

fn note_loopback(it: &Invocation) {
    if it.is_remote() {
        it.output.note("Only a shared URL works from this machine. The others are on the node's loopback.");
    }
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
                Client::of_command(&home)?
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
