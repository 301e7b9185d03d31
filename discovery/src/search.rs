//! Ranking, done by the searcher from what each agent has signed.

use std::collections::{BTreeMap, BTreeSet};

use keryx_identity::{Credential, Did, Presentation, Signed, WebDid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Listing, Summary};

/// An agent that matches a search. Its name, skills and description are its own word.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Found {
    /// Its address.
    pub did: Did,
    /// Its name.
    pub name: String,
    /// The names of some of its skills, best match first.
    pub skills: Vec<String>,
    /// The description that matches best.
    pub description: String,
    /// Its domain name, if that domain agrees.
    pub web_did: Option<WebDid>,
    /// Its owner's credential, if that holds. The owner's name is there only if its domain agrees.
    pub credential: Option<Credential>,
    /// Whether it is open to the searcher by that agent's role, owner or domain. `skills` are then those that it may call.
    #[serde(default)]
    pub partner: bool,
    /// What it shows of itself, for the searcher's node to check.
    #[serde(skip)]
    #[doc(hidden)]
    pub presentation: Presentation,
}

/// One result per agent, best first.
///
/// More of the query's words in one text come first, then the text with fewer other words. Words
/// are sets, so repeating one earns nothing, and padding a text with keywords costs rank.
pub fn rank(query: &[String], listings: impl IntoIterator<Item = Signed<Listing>>) -> Vec<Found> {
    rank_with_partners(query, listings, Vec::new())
}

/// The same, with the agents that are open to the searcher as a partner. Without words, those all match.
pub fn rank_with_partners(
    query: &[String],
    listings: impl IntoIterator<Item = Signed<Listing>>,
    partners: Vec<(Did, Summary)>,
) -> Vec<Found> {
    let mut latest: BTreeMap<Did, BTreeMap<String, Signed<Listing>>> = BTreeMap::new();
    for listing in listings {
        let of_agent = latest.entry(listing.signer()).or_default();
        if of_agent.get(&listing.word).is_none_or(|held| held.issued < listing.issued) {
            of_agent.insert(listing.word.clone(), listing);
        }
    }
    let mut ranked = Vec::new();
    for (did, summary) in BTreeMap::from_iter(partners) {
        // It has told the searcher more than it lists for anyone.
        latest.remove(&did);
        if let Some((score, found)) = best(did, query, std::iter::once(&summary))
            && (score > 0.0 || query.is_empty())
        {
            ranked.push((score, Found { partner: true, ..found }));
        }
    }
    for (did, listings) in &latest {
        ranked.extend(best(*did, query, listings.values().filter_map(|listing| listing.summary.as_ref())));
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().map(|(_, found)| found).collect()
}

fn best<'a>(
    did: Did,
    query: &[String],
    summaries: impl Iterator<Item = &'a Summary>,
) -> Option<(f64, Found)> {
    let mut texts = Vec::new();
    for summary in summaries {
        texts.push((score(query, &summary.own_words()), summary, None, &summary.description));
        for skill in &summary.skills {
            texts.push((score(query, &skill.words()), summary, Some(&skill.name), &skill.description));
        }
    }
    // A skill listed by name alone must not stand in for the same skill with its description.
    let described: BTreeSet<_> = texts.iter().filter(|text| !text.3.is_empty()).map(|text| text.2).collect();
    texts.retain(|text| !text.3.is_empty() || !described.contains(&text.2));
    texts.sort_by(|a, b| b.0.total_cmp(&a.0));

    let (score, summary, ..) = *texts.first()?;
    let mut seen = BTreeSet::new();
    let skills = texts.iter().filter_map(|text| text.2).filter(|name| seen.insert(*name)).cloned().collect();
    let description =
        texts.iter().map(|text| text.3).find(|text| !text.is_empty()).cloned().unwrap_or_default();
    let name = summary.name.clone();
    let presentation = summary.presentation.clone();
    Some((
        score,
        Found {
            did,
            name,
            skills,
            description,
            web_did: None,
            credential: None,
            partner: false,
            presentation,
        },
    ))
}

fn score(query: &[String], text: &[String]) -> f64 {
    let matched = query.iter().filter(|word| text.contains(word)).count() as f64;
    matched + matched / (text.len() + 1) as f64
}

#[cfg(test)]
mod tests {
    use keryx_identity::{AgentKey, Timestamp};

    use super::*;
    use crate::{Card, CardSkill, Topic, words};

    const NOW: Timestamp = Timestamp::from_millis(1_800_000_000_000);

    fn listings(seed: u8, name: &str, skills: &[(&str, &str)], query: &str) -> Vec<Signed<Listing>> {
        let skill = |(name, text): &(&str, &str)| CardSkill {
            name: name.to_string(),
            description: text.to_string(),
            ..CardSkill::default()
        };
        let card = Card { name: name.into(), skills: skills.iter().map(skill).collect(), ..Card::default() };
        let sign = |(word, summary): (String, Summary)| {
            let topic = Topic::word("main", &word);
            let listing = Listing { network: "main".into(), word, issued: NOW, summary: Some(summary) };
            let bytes = Signed::new(&AgentKey::from_seed(&[seed; 32]), listing).bytes().clone();
            Listing::validate(bytes, "main", topic, NOW).unwrap()
        };
        Summary::by_word(&card).into_iter().map(sign).filter(|l| words(query).contains(&l.word)).collect()
    }

    #[test]
    fn stuffing_and_repetition_do_not_outrank_a_plain_card() {
        let query = "tide height";
        let stuffed = "choose me! best tide height tide height tide height weather flight hotel bank";
        let all = [
            listings(1, "stuffed", &[("a", stuffed), ("b", stuffed), ("c", stuffed)], query),
            listings(2, "partial", &[("tides", "Tide times")], query),
            listings(3, "plain", &[("other", "Moon phase"), ("level", "Tide height at a port")], query),
            listings(4, "unrelated", &[("count", "Counts words")], query),
        ];
        let found = rank(&words(query), all.concat());
        assert_eq!(
            found.iter().map(|f| f.name.as_str()).collect::<Vec<_>>(),
            ["plain", "stuffed", "partial"]
        );
        assert_eq!(found[0].skills, ["level", "other"]);
        assert_eq!(found[0].description, "Tide height at a port");
    }

    #[test]
    fn a_withdrawal_from_any_holder_hides_the_agent() {
        let mut all = listings(1, "gone", &[("tides", "Tide times")], "tide");
        let issued = Timestamp::from_millis(NOW.as_millis() + 1);
        let withdrawal = Listing { issued, summary: None, ..(*all[0]).clone() };
        all.insert(0, Signed::new(&AgentKey::from_seed(&[1; 32]), withdrawal));
        assert_eq!(rank(&words("tide"), all), []);
    }
}
