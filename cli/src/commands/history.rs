//! `keryx history`.

use futures::TryStreamExt;
use indicatif::HumanBytes;
use keryx_gateway::api::{ConversationLine, HistoryInfo, HistoryLine, HistorySwitch};
use keryx_node::{Code, Deleted, Direction, GroupId, MessageId, Result};

use super::{
    Invocation,
    inbox::{GroupNames, labels},
};
use crate::{
    args::history::{HistoryArgs, HistoryCommand},
    client::Client,
    input,
    output::{Outcome, block, inline},
};

/// What a list of conversations shows of each last message, so that it fits a line.
const PREVIEW_CHARS: usize = 100;

pub(super) async fn run(it: &Invocation, mut args: HistoryArgs) -> Outcome {
    let client = it.client()?;
    let Some(command) = args.command.take() else { return messages(it, &client, args).await };
    let HistoryArgs { with: None, thread: None, since: None, until: None, search: None, limit: None, .. } =
        args
    else {
        // `history bob --search x delete` must not delete more than it seems to.
        return Err(Code::InvalidInput.because("that command takes no WHO before it, and no filter").into());
    };
    let path = ["agents", &it.agent, "history", "status"];
    let request = match command {
        HistoryCommand::List => return conversations(it, &client).await,
        HistoryCommand::Delete { what, ack, .. } => return delete(it, &client, what, ack).await,
        HistoryCommand::On => client.patch(&path, &HistorySwitch { on: true }),
        HistoryCommand::Off => client.patch(&path, &HistorySwitch { on: false }),
        HistoryCommand::Status => client.get(&path),
    };
    it.output.item(&request.one::<HistoryInfo>().await?, |info| {
        let size = format!("It has {} ({}).", count(info.messages), HumanBytes(info.bytes));
        match info {
            HistoryInfo { on: true, .. } => format!("History is on for {}. {size}", info.agent),
            HistoryInfo { messages: 0, .. } => format!("History is off for {}.", info.agent),
            _ => format!(
                "History is off for {}. {size} `keryx history delete --all` deletes them.",
                info.agent
            ),
        }
    })
}

async fn messages(it: &Invocation, client: &Client, args: HistoryArgs) -> Outcome {
    let thread = match args.thread {
        Some(id) => Some(first_of_thread(it, client, id.parse()?).await?),
        None => None,
    };
    let request = it.timed(client.get(&["agents", &it.agent, "history"]));
    let request = request
        .with("with", args.with)
        .with("thread", thread)
        .with("since", args.since)
        .with("until", args.until)
        .with("search", args.search)
        .with("limit", args.limit);
    let name = it.namer();
    let mut groups = GroupNames::default();
    let mut lines = request.lines::<HistoryLine>().await?;
    let mut any = false;
    while let Some(mut line) = lines.try_next().await? {
        line.file.iter_mut().for_each(input::from_node);
        let group = groups.describe(it, client, &line.agent, line.group).await;
        it.output.item(&line, |line| describe(line, group, &name))?;
        any = true;
    }
    if any { Ok(()) } else { explain_nothing(it, client, "No messages.").await }
}

/// A person has the id of any message at hand, and seldom that of the first.
async fn first_of_thread(it: &Invocation, client: &Client, id: MessageId) -> Result<MessageId> {
    match client.get(&["agents", &it.agent, "history", &id.to_string()]).one::<HistoryLine>().await {
        Err(error) if error.code() == Code::NotFound => Ok(id),
        line => Ok(line?.thread),
    }
}

async fn conversations(it: &Invocation, client: &Client) -> Outcome {
    let name = it.namer();
    let mut before = None;
    loop {
        let request = client.get(&["agents", &it.agent, "conversations"]).with("before", before);
        let page = request.all::<ConversationLine>().await?;
        page.iter().try_for_each(|line| it.output.item(line, |line| summarize(line, &name)))?;
        match page.last() {
            Some(last) => before = Some(last.cursor),
            None if before.is_some() => return Ok(()),
            None => return explain_nothing(it, client, "No conversations.").await,
        }
    }
}

async fn delete(it: &Invocation, client: &Client, what: Option<String>, ack: bool) -> Outcome {
    let request = |key: &str, value: &str| {
        let request = it.timed(client.delete(&["agents", &it.agent, "history"]));
        request.with(key, Some(value)).with("acknowledge", Some(ack)).one::<Deleted>()
    };
    let deleted = match what.as_deref() {
        None => request("all", "true").await?,
        // The ids of messages and of groups look alike.
        Some(id) if id.parse::<GroupId>().is_ok() => match request("id", id).await {
            Err(error) if error.code() == Code::NotFound => {
                let deleted = request("with", id).await?;
                let group = client.get(&["agents", &it.agent, "groups", id]).one::<serde_json::Value>();
                if deleted.deleted == 0 && group.await.is_err() {
                    return Err(error.into());
                }
                deleted
            }
            deleted => deleted?,
        },
        Some(who) => request("with", who).await?,
    };
    it.output.item(&deleted, |deleted| match deleted.in_inbox {
        0 => format!("Deleted {}.", count(deleted.deleted)),
        left => format!(
            "Deleted {}. The inbox still has {left} of them, unacknowledged, with any files; --ack deletes those too.",
            count(deleted.deleted)
        ),
    })
}

async fn explain_nothing(it: &Invocation, client: &Client, if_on: &str) -> Outcome {
    let info: HistoryInfo = client.get(&["agents", &it.agent, "history", "status"]).one().await?;
    if info.on {
        it.output.note(if_on);
    } else {
        // Also with --json, where an empty listing would pass for an agent that has had no mail.
        let text =
            format!("History is off for {}. `keryx history on` keeps its messages from then on.", info.agent);
        crate::output::Output::new(false).note(&text);
    }
    Ok(())
}

fn describe(line: &HistoryLine, group: Option<String>, name: impl Fn(String) -> String) -> String {
    let from = line.from_name.as_ref().map_or_else(|| line.from.to_string(), ToString::to_string);
    let to = line.to_name.as_ref().map_or_else(|| line.to.to_string(), ToString::to_string);
    let mut parts = vec![line.id.to_string()];
    parts.push(match line.direction {
        Direction::In => format!("from {}", name(from)),
        Direction::Out if line.group.is_some() || line.topic.is_some() => "from you".into(),
        Direction::Out => format!("to {}", name(to)),
    });
    parts.extend(labels(group, line.topic.as_deref(), line.vote, line.reply_to));
    parts.push(line.at.to_string());
    parts.extend(line.state.map(|state| state.to_string()));
    parts.extend(line.reason.as_deref().map(|reason| format!("({})", inline(reason))));
    let body =
        line.body.text.as_deref().map_or_else(|| format!("    {}", gist(line)), |text| block(text, "    "));
    format!("{}\n{body}", parts.join("  "))
}

fn summarize(line: &ConversationLine, name: impl Fn(String) -> String) -> String {
    let who = match (&line.group_name, line.group) {
        (Some(title), Some(id)) => format!("group \"{}\" ({id})", inline(title)),
        (None, Some(id)) => format!("group {id}"),
        _ => name(line.name.as_ref().map_or_else(|| line.with.clone(), ToString::to_string)),
    };
    format!("{who}  {}  {}\n    {}", count(line.messages), line.last.at, gist(&line.last))
}

/// A message in one line.
fn gist(line: &HistoryLine) -> String {
    match (&line.file_name, &line.body.text) {
        (Some(name), _) => {
            let place = line.file.as_ref().map(|path| format!(", in {path}")).unwrap_or_default();
            format!("file \"{}\", {}{place}", inline(name), HumanBytes(line.size.unwrap_or(0)))
        }
        (None, Some(text)) => inline(&text.chars().take(PREVIEW_CHARS).collect::<String>()),
        (None, None) => format!("({}; --json gives its bytes in base64)", inline(&line.content_type)),
    }
}

fn count(messages: u64) -> String {
    if messages == 1 { "1 message".into() } else { format!("{messages} messages") }
}
