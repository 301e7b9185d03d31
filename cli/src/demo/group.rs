//! The demo's three agents make a group, talk and hold a vote.

use futures::future::try_join_all;
use keryx_gateway::api::Received;
use keryx_node::{Code, GroupInfo, GroupState, Result, Tally};
use serde_json::{Value, json};

use super::{Demo, failed, process::Process, timed, until};
use crate::output::Outcome;

const PROPOSAL: &str = "Dinner this week?";
const OPTIONS: [&str; 2] = ["Friday", "Saturday"];

impl Demo<'_> {
    /// Alice is the first of the `members`.
    pub(super) async fn hold_a_vote(&mut self, members: [&Process; 3]) -> Outcome {
        self.title("Alice, Bob and the host's own agent make an encrypted group. No server runs it")?;
        let (info, ms) = timed(form(members)).await?;
        let group = info.group.to_string();
        self.say(format!("group {group} has {} members", info.members.len()), ms)?;
        let (text, ms) = timed(talk(members, &group)).await?;
        self.say(format!("Alice writes once, and both others read {text:?}"), ms)?;
        let (result, ms) = timed(vote(members, &group)).await?;
        let counts: Vec<_> = result.tally.iter().map(|(option, count)| format!("{option} {count}")).collect();
        self.say(format!("a vote with signed ballots: all three count {}", counts.join(", ")), ms)
    }
}

async fn form([admin, others @ ..]: [&Process; 3]) -> Result<GroupInfo> {
    let dids = others.iter().map(|other| other.did()).collect::<Result<Vec<_>>>()?;
    let request = json!({"name": "dinner", "members": dids});
    let made: GroupInfo = admin.client.post(&["agents", "default", "groups"], &request).one().await?;
    let group = made.group.to_string();
    try_join_all(others.map(|other| join(other, &group))).await?;
    admin.client.get(&["agents", "default", "groups", &group]).one().await
}

/// Alice is a stranger to the others, so her invitation waits for their answer.
async fn join(member: &Process, group: &str) -> Result<()> {
    let path = ["agents", "default", "groups", group, "join"];
    until(async || match member.client.post(&path, &json!({})).one::<GroupInfo>().await {
        Err(error) if error.code() == Code::NotFound => Ok(None),
        info => Ok((info?.state == GroupState::Member).then_some(())),
    })
    .await
}

async fn talk([author, readers @ ..]: [&Process; 3], group: &str) -> Result<String> {
    let request = json!({"messages": [{"text": PROPOSAL}]});
    author.client.post(&["agents", "default", "groups", group, "messages"], &request).one::<Value>().await?;
    let read = async |reader: &Process| {
        until(async || {
            let inbox = reader.client.get(&["agents", "default", "inbox"]).all::<Received>().await?;
            Ok(inbox.into_iter().find_map(|mail| mail.group.and(mail.body.text)))
        })
        .await
    };
    the_same(try_join_all(readers.map(read)).await?, "the members read different texts")
}

async fn vote(voters: [&Process; 3], group: &str) -> Result<Tally> {
    let request = json!({"question": "Which day?", "options": OPTIONS});
    let opened: Tally =
        voters[0].client.post(&["agents", "default", "groups", group, "votes"], &request).one().await?;
    let vote = opened.vote.to_string();
    let path = ["agents", "default", "votes", &vote];
    let take_part = async |(voter, option): (&Process, &str)| {
        until(async || match voter.client.post(&path, &json!({"option": option})).one::<Tally>().await {
            Err(error) if error.code() == Code::NotFound => Ok(None),
            cast => cast.map(Some),
        })
        .await?;
        until(async || {
            let tally: Tally = voter.client.get(&path).one().await?;
            Ok(tally.closed.then_some(tally))
        })
        .await
    };
    let choices = voters.into_iter().zip(OPTIONS.into_iter().cycle());
    the_same(try_join_all(choices.map(take_part)).await?, "the members count different results")
}

fn the_same<T: PartialEq>(mut all: Vec<T>, otherwise: &str) -> Result<T> {
    match all.pop() {
        Some(last) if all.iter().all(|other| *other == last) => Ok(last),
        _ => Err(failed(otherwise)),
    }
}
