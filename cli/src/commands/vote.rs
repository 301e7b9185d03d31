//! `keryx vote`, and checking its result.

use data_encoding::BASE64;
use keryx_gateway::api::{Cast, OpenVote, Vote};
use keryx_node::{Ballot, Code, Group, MessageId, Result, Tally};

use super::Invocation;
use crate::{
    args::groups::VoteCommand,
    output::{Outcome, inline, rows},
};

pub(super) async fn run(it: &Invocation, command: VoteCommand) -> Outcome {
    let client = it.client()?;
    let id = |vote: &str| {
        vote.parse::<MessageId>().map(|id| id.to_string()).map_err(|error| {
            Code::InvalidInput.because(format_args!("{error}; `keryx vote list GROUP` shows each vote's id"))
        })
    };
    let request = match command {
        VoteCommand::List { group } => {
            let request = client.get(&["agents", &it.agent, "groups", &group, "votes"]);
            return it.print_all(request, "No votes.", |vote: &Vote| summarize(&vote.tally)).await;
        }
        VoteCommand::Open { group, question, options, weights, quorum, ttl } => {
            let vote = OpenVote { question, options, weights: weights.into_iter().collect(), quorum, ttl };
            client.post(&["agents", &it.agent, "groups", &group, "votes"], &vote)
        }
        VoteCommand::Cast { vote, option } => {
            client.post(&["agents", &it.agent, "votes", &id(&vote)?], &Cast { option })
        }
        VoteCommand::Show { vote } => client.get(&["agents", &it.agent, "votes", &id(&vote)?]),
    };
    it.output.item(&request.one().await?, |vote: &Vote| describe(&vote.tally, it.namer()))
}

/// What the signatures say, if the rest of the file says the same.
pub(super) fn verify(Vote { mut tally, proof }: Vote) -> Result<Tally> {
    let wrong = |cause: &str| Code::InvalidInput.because(cause);
    let proof = proof.ok_or_else(|| wrong("the vote had not closed, so it has no signed result"))?;
    let proof = BASE64.decode(proof.as_bytes()).map_err(|_| wrong("its `proof` is not base64"))?;
    let signed = Group::verify_vote(&proof)?;
    // Only the member that exported it knows of these.
    tally.uncounted.clear();
    if tally != signed {
        return Err(wrong("its question, ballots or tally are not those that were signed"));
    }
    Ok(signed)
}

pub(super) fn describe(tally: &Tally, name: impl Fn(String) -> String) -> String {
    let ballot = |ballot: &Ballot| {
        let weight = if ballot.weight == 1 { String::new() } else { format!("  weight {}", ballot.weight) };
        format!("{}  {}{weight}", name(ballot.voter.to_string()), inline(&ballot.option))
    };
    let option = |option: &String| format!("{}  {}", tally.tally.get(option).unwrap_or(&0), inline(option));
    let silent = tally.voters.keys().filter(|voter| tally.ballots.iter().all(|cast| cast.voter != **voter));
    let is_met = if tally.quorum_met { "met" } else { "not met" };
    let sections = [
        rows("Vote", [tally.vote.to_string()]),
        rows("Question", [inline(&tally.question)]),
        rows("State", [state(tally)]),
        rows("Quorum", (tally.quorum > 0).then(|| format!("{}, {is_met}", tally.quorum))),
        rows("Tally", tally.options.iter().map(option)),
        rows("Ballots", tally.ballots.iter().map(ballot)),
        rows("No ballot", silent.map(|voter| name(voter.to_string()))),
        rows("Uncounted", tally.uncounted.iter().map(ballot)),
        rows("Closed by", tally.closed_by.map(|did| name(did.to_string()))),
    ];
    sections.concat().join("\n")
}

fn summarize(tally: &Tally) -> String {
    format!("{}  \"{}\"  {}", tally.vote, inline(&tally.question), state(tally))
}

fn state(tally: &Tally) -> String {
    match &tally.winner {
        Some(winner) => format!("closed; \"{}\" has won", inline(winner)),
        None if tally.closed && tally.quorum_met => "closed; a tie".into(),
        None if tally.closed => "closed; the quorum was missed".into(),
        None if tally.deadline < keryx_node::Timestamp::now() => {
            "past its deadline; it closes when its author or the admin is online".into()
        }
        None => format!("open until {}", tally.deadline.to_the_second()),
    }
}
