//! What a node does as a member of an encrypted group. Each message's text is a number that no other has.

use std::{collections::HashSet, ops::Range, time::Duration};

use futures::{TryStreamExt, future::ready};
use keryx_node::{Agent, Chat, Code, Did, GroupId, GroupState, HistoryQuery, Incoming, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const LOOK: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum GroupOrder {
    /// Makes a group, invites these, and gives its id.
    Create(Vec<Did>),
    /// Accepts the invitation once it has come, and waits until it knows of so many members.
    Join(GroupId, usize),
    /// Writes these messages together.
    Post(GroupId, Range<u64>),
    /// Waits until its inbox has these messages.
    Await(GroupId, Vec<u64>),
    /// Gives its [`Holdings`].
    Holdings(GroupId),
}

/// The messages that one member has.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Holdings {
    /// The others', as they came.
    pub(crate) inbox: Vec<u64>,
    /// Its own too, in the group's order.
    pub(crate) history: Vec<u64>,
}

pub(super) async fn execute(agent: &Agent, order: GroupOrder) -> Result<Value> {
    Ok(match order {
        GroupOrder::Create(others) => {
            json!(agent.create_group("testnet", false).await?.add(others).await?.group)
        }
        GroupOrder::Join(id, size) => json!(join(agent, id, size).await?),
        GroupOrder::Post(id, numbers) => {
            let messages = numbers.map(|number| number.to_string().into());
            json!(agent.group_with(id).send_all(messages).await?.len())
        }
        GroupOrder::Await(id, numbers) => json!(await_all(agent, id, numbers).await?),
        GroupOrder::Holdings(id) => {
            let inbox = agent.unread().try_filter_map(|mail| ready(Ok(number_of(&mail, id))));
            let history = agent
                .history(HistoryQuery::default().with(Chat::Group(id)))
                .try_filter_map(|entry| ready(Ok(entry.text().and_then(|text| text.parse::<u64>().ok()))));
            json!(Holdings { inbox: inbox.try_collect().await?, history: history.try_collect().await? })
        }
    })
}

async fn join(agent: &Agent, id: GroupId, size: usize) -> Result<()> {
    let group = agent.group_with(id);
    loop {
        match group.info().await {
            Ok(info) if info.state == GroupState::Invited => drop(group.join().await?),
            Ok(info) if info.members.len() == size && info.waiting.is_empty() => return Ok(()),
            Err(error) if error.code() != Code::NotFound => return Err(error),
            _ => tokio::time::sleep(LOOK).await,
        }
    }
}

/// It follows the inbox, since reading all of it again at each look would cost more than the delivery does.
async fn await_all(agent: &Agent, id: GroupId, numbers: Vec<u64>) -> Result<()> {
    let mut missing: HashSet<_> = numbers.into_iter().collect();
    let mut inbox = agent.inbox();
    while !missing.is_empty() {
        let mail = inbox.try_next().await?.ok_or_else(|| Code::NodeNotRunning.because("it has stopped"))?;
        if let Some(number) = number_of(&mail, id) {
            missing.remove(&number);
        }
    }
    Ok(())
}

fn number_of(mail: &Incoming, id: GroupId) -> Option<u64> {
    if mail.group == Some(id) { mail.text()?.parse().ok() } else { None }
}
