//! Votes in groups.

use keryx_node::{Code, MessageId, NewVote, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Assistant, PAGE,
    contacts::Names,
    groups::member,
    tool::{Effect, Tool},
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Votes {
    /// A vote's id, as a message's `vote` gives it. Give either this or `group`.
    vote: Option<MessageId>,
    /// A group's id or name, for its latest 20 votes.
    group: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Open {
    /// The group's id or name.
    group: String,
    /// What is asked.
    question: String,
    /// The two or more choices.
    options: Vec<String>,
    /// Weights other than 1, each as a member's nickname or DID, "=" and a whole number, such as "ann=2".
    #[serde(default)]
    weights: Vec<String>,
    /// The weight that must be cast for there to be a winner, as a whole number. The default is 0.
    quorum: Option<Value>,
    /// The seconds until it closes, as a whole number. The default is 7 days.
    seconds: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cast {
    /// The vote's id.
    vote: MessageId,
    /// One of its options, exactly as it is written.
    option: String,
}

pub(super) fn tools() -> Vec<Tool> {
    let showing = "Shows how one vote stands, or a group's votes: the options, the ballots, the tally, and once it \
        is `closed` the `winner`.";
    let opening = "Opens a vote in a group. It closes when all members have voted, or at its deadline.";
    let casting = "Casts this agent's signed ballot, in place of any earlier one. Every member sees it.";
    vec![
        Tool::new("votes", Effect::Reads, votes, showing),
        Tool::new("open_vote", Effect::Adds, open, opening),
        Tool::new("cast_vote", Effect::Destroys, cast, casting),
    ]
}

async fn votes(it: Assistant, input: Votes) -> Result<Value> {
    let names = Names::of(&it).await?;
    match (input.vote, input.group) {
        (Some(vote), None) => Ok(names.label(it.agent.vote(vote).await?)),
        (None, Some(group)) => {
            let all = it.agent.group(&group).await?.votes().await?;
            Ok(all.iter().skip(all.len().saturating_sub(PAGE)).map(|tally| names.label(tally)).collect())
        }
        _ => Err(Code::InvalidInput.because("give either `vote` or `group`")),
    }
}

async fn open(it: Assistant, input: Open) -> Result<Value> {
    let group = it.agent.group(&input.group).await?;
    let info = group.info().await?;
    let mut vote = NewVote::new(&input.question, input.options);
    if let Some(quorum) = &input.quorum {
        vote.quorum = whole_number("`quorum`", quorum)?;
    }
    if let Some(seconds) = &input.seconds {
        vote.duration = std::time::Duration::from_secs(whole_number("`seconds`", seconds)?);
    }
    for entry in &input.weights {
        let (who, weight) = entry
            .rsplit_once('=')
            .ok_or_else(|| Code::InvalidInput.because("write each weight as in \"ann=2\""))?;
        let weight = whole_number("a weight", &weight.into())?;
        vote.weights.insert(member(&it, &info, &who.trim().parse()?).await?, weight);
    }
    let tally = group.open_vote(vote).await?;
    Ok(Names::of(&it).await?.label(tally))
}

async fn cast(it: Assistant, input: Cast) -> Result<Value> {
    let tally = it.agent.cast(input.vote, &input.option).await?;
    Ok(Names::of(&it).await?.label(tally))
}

/// Hosts are told that it is a string, and a model may still give a number.
fn whole_number(what: &str, given: &Value) -> Result<u64> {
    let number = given.as_u64().or_else(|| given.as_str()?.trim().parse().ok());
    number.ok_or_else(|| Code::InvalidInput.because(format_args!("{what} must be a whole number")))
}
