//! `keryx find`.

use keryx_gateway::api::Match;

use super::{Invocation, identity};
use crate::output::{Outcome, block, inline};

pub(super) async fn run(
    it: &Invocation,
    mut words: Vec<String>,
    owner: Option<String>,
    at: Option<String>,
) -> Outcome {
    let is_place =
        |word: &String| ["did:", "wba://", "https://", "http://"].iter().any(|start| word.starts_with(start));
    let named =
        (at.is_none() && owner.is_none() && words.first().is_some_and(is_place)).then(|| words.remove(0));
    let (request, none) = match at.or(named) {
        Some(place) => {
            let request =
                it.client()?.get(&["agents", &it.agent, "anp"]).with("at", Some(it.address(&place)?));
            (request, "No ANP agent there matches.")
        }
        None => {
            (it.client()?.get(&["search"]).with("owner", owner), "No agent that is open to anyone matches.")
        }
    };
    it.print_all(it.timed(request).with("q", Some(words.join(" "))), none, describe).await
}

fn describe(found: &Match) -> String {
    let skills = if found.skills.is_empty() { "no skills".into() } else { inline(&found.skills.join(", ")) };
    let facts = [
        found.web_did.as_ref().map(|name| format!("\n  name  {name}")),
        found.credential.as_ref().map(|credential| format!("\n  owner {}", identity::owner_of(credential))),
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
