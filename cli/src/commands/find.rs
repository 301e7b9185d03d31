//! Looking agents up: `keryx find`, `vouch`, `describe` and `resolve`.

use keryx_gateway::api::{Done, Match, NamedAgent};
use keryx_identity::pasted;
use serde_json::Value;

use super::{Invocation, agent, owner};
use crate::{
    args::{
        CardFormat,
        search::{FindArgs, VouchArgs},
    },
    output::{Outcome, block, inline, pretty},
};

/// For a person.
const PAGE: usize = 10;

pub(super) async fn run(it: &Invocation, args: FindArgs) -> Outcome {
    let FindArgs { mut words, owner, limit, offset, at } = args;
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
            let limit = limit.or((!it.output.json && !words.is_empty()).then_some(PAGE));
            let none = match offset {
                Some(1..) => "No more agents match.",
                _ => "No agent that is open to anyone, or to this agent as a partner, matches.",
            };
            (request.with("limit", limit).with("offset", offset), none)
        }
    };
    let words = (!words.is_empty()).then(|| words.join(" "));
    let spinner = it.output.spinner("searching".into());
    let all = it.timed(request).with("q", words).all::<Match>().await?;
    drop(spinner);
    let name = it.namer();
    all.iter().try_for_each(|found| it.output.item(found, |found| summary(found, &name)))?;
    let Some(last) = all.last() else {
        it.output.note(none);
        return Ok(());
    };
    if last.more {
        it.output.note(&format!(
            "More agents match; add --offset {} for the next.",
            offset.unwrap_or(0) + limit.unwrap_or(all.len())
        ));
    }
    last.warning.iter().for_each(|warning| it.output.note(&format!("Warning: {warning}")));
    Ok(())
}

pub(super) async fn vouch(it: &Invocation, VouchArgs { did, withdraw }: VouchArgs) -> Outcome {
    let client = it.client()?;
    let route = ["agents", &it.agent, "vouches"];
    let name = it.namer();
    let Some(did) = did else {
        let line = |other: &NamedAgent| name(other.did.to_string());
        return it.print_all(client.get(&route), "This agent vouches for nobody.", line).await;
    };
    let other = NamedAgent { did: it.address(&did)? };
    if withdraw {
        it.timed(client.delete(&["agents", &it.agent, "vouches", &other.did.to_string()]))
            .one::<Done>()
            .await?;
        return it
            .output
            .item(&other, |other| format!("Withdrew the vouch for {}.", name(other.did.to_string())));
    }
    it.output.item(&it.timed(client.post(&route, &other)).one().await?, |other: &NamedAgent| {
        format!(
            "Vouched for {}. Anyone can see that, and it counts in your contacts' searches.",
            name(other.did.to_string())
        )
    })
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

fn reason(found: &Match) -> Option<String> {
    let words = (!found.matched.is_empty()).then(|| inline(&found.matched.join(", ")));
    let how = match (words, found.by_meaning) {
        (Some(words), true) => format!("in meaning, and in the words {words}"),
        (Some(words), false) => format!("in the words {words}"),
        (None, true) => "in meaning".into(),
        (None, false) => return None,
    };
    Some(format!(
        "\n  match {}{how}",
        found.skill.as_ref().map_or_else(String::new, |skill| format!("{}, ", inline(skill)))
    ))
}

fn summary(found: &Match, name: impl Fn(String) -> String) -> String {
    let vouchers: Vec<_> = found.vouched_by.iter().map(|did| name(did.to_string())).collect();
    let state = found.online.map_or("", |is_online| if is_online { "  online" } else { "  offline" });
    let skills = if found.skills.is_empty() { "no skills".into() } else { inline(&found.skills.join(", ")) };
    let facts = [
        found.web_did.as_ref().map(|name| format!("\n  name  {name}")),
        found.credential.as_ref().map(|credential| format!("\n  owner {}", owner::owner_of(credential))),
        found.partner.then(|| "\n  open  to this agent as a partner".to_owned()),
        reason(found),
        (!vouchers.is_empty()).then(|| format!("\n  vouch {}", vouchers.join(", "))),
        found.outcomes.map(|calls| format!("\n  calls {} answered, {} failed", calls.answered, calls.failed)),
        found.url.as_ref().map(|url| format!("\n  at    {}", inline(url))),
    ];
    let inputs = found
        .inputs
        .iter()
        .map(|(skill, input)| format!("\n  takes {} {}", inline(skill), inline(&input.to_string())));
    let facts: String = facts.into_iter().flatten().chain(inputs).collect();
    format!(
        "{}  {}  ({skills}){state}{facts}\n{}",
        inline(&found.did),
        inline(&found.name),
        block(&found.description.split_whitespace().collect::<Vec<_>>().join(" "), "    ")
    )
    .trim_end()
    .into()
}
