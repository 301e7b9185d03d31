//! `keryx inbox`.

use std::{collections::BTreeMap, path::Path, time::Duration};

use futures::StreamExt;
use indicatif::HumanBytes;
use keryx_gateway::api::{Acknowledge, Received};
use keryx_node::{Code, GroupId, GroupInfo, MessageId, Result};
use serde_json::json;

use super::Invocation;
use crate::{
    args::{InboxArgs, InboxCommand},
    client::Client,
    input,
    output::{Outcome, block, inline},
};

/// Messages that are ready together are acknowledged with one sync, up to this many.
const AT_ONCE: usize = 256;

pub(super) async fn run(it: &Invocation, args: InboxArgs) -> Outcome {
    if let Some(InboxCommand::Save { id, file }) = &args.command {
        return save(it, id.parse()?, file).await;
    }
    if let Some(InboxCommand::Ack { ids }) = args.command {
        let ids = ids.iter().map(|id| id.parse()).collect::<Result<Vec<MessageId>, _>>()?;
        acknowledge(&it.client()?, &it.agent, ids.clone()).await?;
        return ids.iter().try_for_each(|id| {
            it.output.item(&json!({"id": id, "state": "processed"}), |_| format!("{id}  acknowledged"))
        });
    }
    let client = it.client()?;
    let name = it.namer();
    let request = if args.all { client.get(&["inbox"]) } else { client.get(&["agents", &it.agent, "inbox"]) };
    let timeout = match it.timeout {
        Some(seconds) if args.follow => Duration::from_secs_f64(seconds),
        _ => Duration::MAX,
    };
    let messages = request.with("follow", Some(args.follow)).lines::<Received>().await?;
    let mut batches = std::pin::pin!(messages.ready_chunks(AT_ONCE).take_until(tokio::time::sleep(timeout)));
    let mut groups = GroupNames::default();
    let mut any = false;
    let mut has_files = false;
    while let Some(batch) = batches.next().await {
        let mut printed: BTreeMap<String, Vec<MessageId>> = BTreeMap::new();
        let print = async {
            for message in batch {
                let mut message = message?;
                if let Some(file) = &mut message.file {
                    input::from_node(&mut file.file);
                    has_files = true;
                }
                let group = groups.describe(it, &client, &message.agent, message.group).await;
                it.output.item(&message, |message| describe(message, group, args.all, &name))?;
                printed.entry(message.agent).or_default().push(message.id);
            }
            Ok(())
        };
        let outcome: Outcome = print.await;
        any = true;
        if args.ack {
            for (agent, ids) in printed {
                acknowledge(&client, &agent, ids).await?;
            }
        }
        outcome?;
    }
    if !any {
        it.output.note("No unacknowledged messages.");
        if !args.all {
            it.note_if_replica().await?;
        }
    }
    if has_files && it.is_remote() {
        it.output.note("The files are on the node's machine. `keryx inbox save ID FILE` fetches one.");
    }
    Ok(())
}

async fn save(it: &Invocation, id: MessageId, file: &Path) -> Outcome {
    if file.symlink_metadata().is_ok() {
        return Err(Code::InvalidInput
            .because(format_args!("{} exists; name a new file", file.display()))
            .into());
    }
    let path = input::whole(file)?;
    let spinner = it.output.spinner("fetching the file".into());
    let size = it.client()?.get(&["agents", &it.agent, "inbox", &id.to_string(), "file"]).save(file).await?;
    drop(spinner);
    it.output.item(&json!({"id": id, "file": path, "size": size}), |_| {
        format!("Wrote {path} ({}).", HumanBytes(size))
    })
}

async fn acknowledge(client: &Client, agent: &str, ids: Vec<MessageId>) -> Result<()> {
    client.post(&["agents", agent, "inbox", "ack"], &Acknowledge { ids }).one::<Acknowledge>().await.map(drop)
}

/// The names of the groups that a listing has come across, by agent.
#[derive(Default)]
pub(super) struct GroupNames(BTreeMap<(String, GroupId), String>);

impl GroupNames {
    /// A group as a person is shown it. Its name is a peer's text, so its id comes with it.
    pub(super) async fn describe(
        &mut self,
        it: &Invocation,
        client: &Client,
        agent: &str,
        group: Option<GroupId>,
    ) -> Option<String> {
        if it.output.json {
            return None;
        }
        let id = group?;
        let key = (agent.to_owned(), id);
        if !self.0.contains_key(&key) {
            let info = client.get(&["agents", agent, "groups", &id.to_string()]).one::<GroupInfo>().await;
            let shown =
                info.map_or_else(|_| id.to_string(), |info| format!("\"{}\" ({id})", inline(&info.name)));
            self.0.insert(key.clone(), shown);
        }
        self.0.get(&key).cloned()
    }
}

/// What a message belongs to, for its first line.
pub(super) fn labels(
    group: Option<String>,
    topic: Option<&str>,
    vote: Option<MessageId>,
    reply_to: Option<MessageId>,
) -> impl Iterator<Item = String> + use<> {
    let all = [
        group.map(|group| format!("in group {group}")),
        topic.map(|topic| format!("topic {}", inline(topic))),
        vote.map(|vote| format!("vote {vote}")),
        reply_to.map(|parent| format!("answers {parent}")),
    ];
    all.into_iter().flatten()
}

fn describe(
    message: &Received,
    group: Option<String>,
    name_agent: bool,
    name: impl Fn(String) -> String,
) -> String {
    let to = if name_agent { format!("  to {}", message.agent) } else { String::new() };
    let labels = labels(group, message.topic.as_deref(), message.vote, message.reply_to);
    let to = labels.fold(to, |line, label| format!("{line}  {label}"));
    let mut body = match (&message.file, &message.body.text) {
        (Some(file), _) => {
            format!("    file \"{}\", {}, in {}", inline(&file.file_name), HumanBytes(file.size), file.file)
        }
        (None, Some(text)) => block(text, "    "),
        (None, None) => format!("    ({}; --json gives its bytes in base64)", inline(&message.content_type)),
    };
    if let Some(schema) = &message.schema {
        body += &format!("\n  Answer with --reply-to, and JSON that fits {}", inline(&schema.to_string()));
    }
    let from = name(message.from_name.as_ref().map_or_else(|| message.from.to_string(), ToString::to_string));
    format!("{}  from {from}{to}  {}  path {}\n{body}", message.id, message.sent_at, message.path)
}
