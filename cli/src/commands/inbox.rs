//! `keryx inbox`.

use std::{collections::BTreeMap, time::Duration};

use futures::StreamExt;
use indicatif::HumanBytes;
use keryx_gateway::api::{Acknowledge, Received};
use keryx_node::{MessageId, Result};
use serde_json::json;

use super::Invocation;
use crate::{
    args::{InboxArgs, InboxCommand},
    client::Client,
    output::{Outcome, block, inline},
};

/// Messages that are ready together are acknowledged with one sync, up to this many.
const AT_ONCE: usize = 256;

pub(super) async fn run(it: &Invocation, args: InboxArgs) -> Outcome {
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
    let mut any = false;
    while let Some(batch) = batches.next().await {
        let mut printed: BTreeMap<String, Vec<MessageId>> = BTreeMap::new();
        let outcome = batch.into_iter().try_for_each(|message| -> Outcome {
            let message = message?;
            it.output.item(&message, |message| describe(message, args.all, &name))?;
            printed.entry(message.agent).or_default().push(message.id);
            Ok(())
        });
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
    }
    Ok(())
}

async fn acknowledge(client: &Client, agent: &str, ids: Vec<MessageId>) -> Result<()> {
    client.post(&["agents", agent, "inbox", "ack"], &Acknowledge { ids }).one::<Acknowledge>().await.map(drop)
}

fn describe(message: &Received, name_agent: bool, name: impl Fn(String) -> String) -> String {
    let to = if name_agent { format!("  to {}", message.agent) } else { String::new() };
    let to = message.reply_to.iter().fold(to, |to, parent| format!("{to}  answers {parent}"));
    let body = match (&message.file, &message.body.text) {
        (Some(file), _) => {
            format!("    file \"{}\", {}, in {}", inline(&file.file_name), HumanBytes(file.size), file.file)
        }
        (None, Some(text)) => block(text, "    "),
        (None, None) => format!("    ({}; --json gives its bytes in base64)", inline(&message.content_type)),
    };
    let from = name(message.from_name.as_ref().map_or_else(|| message.from.to_string(), ToString::to_string));
    format!("{}  from {from}{to}  {}  path {}\n{body}", message.id, message.sent_at, message.path)
}
