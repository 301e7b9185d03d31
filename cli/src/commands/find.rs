//! Looking agents up: `keryx find`, `describe` and `resolve`.

use keryx_gateway::api::Match;
use keryx_identity::pasted;
use serde_json::Value;

use super::{Invocation, agent, owner};
use crate::{
    args::CardFormat,
    output::{Outcome, block, inline, pretty},
};

pub(super) async fn run(
    it: &Invocation,
    mut words: Vec<String>,
    owner: Option<String>,
    at: Option<String>,
) -> Outcome {
    let named = (at.is_none() && owner.is_none() && words.first().is_some_and(|word| is_place(word)))
        .then(|| words.remove(0));
    let (request, none) = match at.or(named) {
        Some(place) => {
            let request =
                it.client()?.get(&["agents", &it.agent, "anp"]).with("at", Some(it.address(&place)?));
            (request, "No ANP agent there matches.")
        }
        None => {
            let request = it.client()?.get(&["agents", &it.agent, "search"]).with("owner", owner);
            (request, "No agent that is open to anyone, or to this agent as a partner, matches.")
        }
    };
    let words = (!words.is_empty()).then(|| words.join(" "));
    it.print_all(it.timed(request).with("q", words), none, summary).await
}

pub(super) async fn describe(it: &Invocation, did: &str, format: CardFormat) -> Outcome {
    let did = it.address(did)?.to_string();
    let client = it.client()?;
    let get = |kind| it.timed(client.get(&["agents", &it.agent, kind, &did]));
    match format {
        CardFormat::Card => it.output.item(&get("cards").one().await?, agent::card),
        CardFormat::Thing => it.output.item(&get("things").one::<Value>().await?, pretty),
    }
}

pub(super) async fn resolve(it: &Invocation, did: &str) -> Outcome {
    let did = it.address(did)?.to_string();
    it.output.item(&it.timed(it.client()?.get(&["dids", &did])).one::<Value>().await?, pretty)
}

fn is_place(word: &str) -> bool {
    ["did:", "wba://", "https://", "http://"].iter().any(|start| pasted::bare(word).starts_with(start))
}

fn summary(found: &Match) -> String {
    let skills = if found.skills.is_empty() { "no skills".into() } else { inline(&found.skills.join(", ")) };
    let facts = [
        found.web_did.as_ref().map(|name| format!("\n  name  {name}")),
        found.credential.as_ref().map(|credential| format!("\n  owner {}", owner::owner_of(credential))),
        found.partner.then(|| "\n  open  to this agent as a partner".to_owned()),
        found.url.as_ref().map(|url| format!("\n  at    {}", inline(url))),
    ];
    let inputs = found
        .inputs
        .iter()
        .map(|(skill, input)| format!("\n  takes {} {}", inline(skill), inline(&input.to_string())));
    let facts: String = facts.into_iter().flatten().chain(inputs).collect();
    format!(
        "{}  {}  ({skills}){facts}\n{}",
        inline(&found.did),
        inline(&found.name),
        block(&found.description, "    ")
    )
    .trim_end()
    .into()
}
