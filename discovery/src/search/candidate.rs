//! An agent as a searcher holds it, ready to be ranked.

use std::collections::{BTreeMap, BTreeSet};

use keryx_identity::{Blob, Did, Hash, Signed, Timestamp};

use super::terms::{Terms, spaced};
use crate::{Changes, Entry, Listing, Summary};

/// With so many distinct words, an agent scores 0.7 of what each of its texts would alone.
const WIDE_VOCABULARY: f32 = 300.0;
/// Skills with fewer words than this are cheap to list, so that each of many counts for less.
const FULL_TEXT: f32 = 8.0;
/// Of one agent, so that no card keeps a searcher's model busy for long.
const MOST_SENTENCES: usize = 128;
const OVERHEAD: usize = 256;

/// What one agent has said of itself.
#[derive(Debug)]
pub struct Candidate {
    pub(crate) did: Did,
    pub(crate) issued: Timestamp,
    pub(crate) digest: u64,
    /// In memory, roughly.
    pub(crate) size: usize,
    origin: Origin,
    /// None for an agent that is not open to the searcher.
    pub(super) texts: Box<[Text]>,
}

#[derive(Debug)]
enum Origin {
    /// Decoded when it is needed, which few are.
    Entry(Blob),
    Listings(Box<Summary>),
    Partner(Box<Summary>),
}

/// The agent's own name and description, or one skill's.
#[derive(Debug)]
pub(super) struct Text {
    pub(super) skill: Option<u16>,
    pub(super) terms: Terms,
    /// Of the sentence that a model reads.
    pub(super) hash: Hash,
    /// A factor of at most 1 on its score. Each further skill or word is one more chance to match, which must not pay.
    pub(super) focus: f32,
}

impl Candidate {
    /// From the catalogue.
    pub fn of_entry(entry: &Signed<Entry>) -> Self {
        let bytes = entry.bytes();
        let mut candidate = Self::new(entry.signer(), entry.summary.as_ref(), Origin::Entry(bytes.clone()));
        candidate.issued = entry.issued;
        candidate.digest = Changes::digest(bytes);
        candidate.size += bytes.len();
        candidate
    }

    /// From an agent that is open to the searcher as a partner.
    pub fn of_partner(did: Did, summary: &Summary) -> Self {
        Self::new(did, Some(summary), Origin::Partner(summary.clone().into()))
    }

    /// One for each agent that has not withdrawn all of these, from what they have of its card.
    pub fn of_listings(listings: impl IntoIterator<Item = Signed<Listing>>) -> Vec<Self> {
        let mut latest: BTreeMap<Did, BTreeMap<String, Signed<Listing>>> = BTreeMap::new();
        for listing in listings {
            let of_agent = latest.entry(listing.signer()).or_default();
            if of_agent.get(&listing.word).is_none_or(|held| held.issued < listing.issued) {
                of_agent.insert(listing.word.clone(), listing);
            }
        }
        let merge = |(did, by_word): (Did, BTreeMap<_, Signed<Listing>>)| {
            let open =
                || by_word.values().filter_map(|listing| Some((listing.issued, listing.summary.as_ref()?)));
            let (issued, newest) = open().max_by_key(|(issued, _)| *issued)?;
            let mut summary = newest.clone();
            for skill in open().flat_map(|(_, summary)| &summary.skills) {
                match summary.skills.iter_mut().find(|known| known.name == skill.name) {
                    Some(known) if known.description.is_empty() => known.clone_from(skill),
                    Some(_) => {}
                    None => summary.skills.push(skill.clone()),
                }
            }
            Some(Self { issued, ..Self::new(did, Some(&summary), Origin::Listings(summary.clone().into())) })
        };
        latest.into_iter().filter_map(merge).collect()
    }

    fn new(did: Did, summary: Option<&Summary>, origin: Origin) -> Self {
        let text = |(skill, name, description): (_, String, &str)| Text {
            skill,
            terms: Terms::of(&format!("{name} {description}")),
            hash: Hash::of(sentence(&name, description).as_bytes()),
            focus: 1.0,
        };
        let mut texts: Box<[_]> = summary.into_iter().flat_map(texts).map(text).collect();
        let stems = || texts.iter().flat_map(|text| text.terms.stems());
        let vocabulary = stems().collect::<BTreeSet<_>>().len() as f32;
        let size = OVERHEAD + size_of_val(&*texts) + 4 * stems().count();
        let skills = summary.map_or(0, |summary| summary.skills.len()).max(1) as f32;
        for text in &mut texts {
            let curtness = (1.0 - f32::from(text.terms.distinct) / FULL_TEXT).max(0.0);
            text.focus = skills.powf(-0.07 - 0.25 * curtness) / (vocabulary / WIDE_VOCABULARY).hypot(1.0);
        }
        Self { did, issued: Timestamp::default(), digest: 0, size, origin, texts }
    }

    /// Its agent.
    pub fn did(&self) -> Did {
        self.did
    }

    /// When it was signed.
    pub fn issued(&self) -> Timestamp {
        self.issued
    }

    /// Whether it is open to the searcher as a partner.
    pub fn is_partner(&self) -> bool {
        matches!(self.origin, Origin::Partner(_))
    }

    /// Its entry, if it is from the catalogue.
    pub fn entry(&self) -> Option<Signed<Entry>> {
        let Origin::Entry(bytes) = &self.origin else { return None };
        Signed::from_trusted(bytes.clone()).ok()
    }

    /// What it shows to the searcher.
    pub fn summary(&self) -> Option<Summary> {
        match &self.origin {
            Origin::Entry(_) => self.entry()?.summary.clone(),
            Origin::Listings(summary) | Origin::Partner(summary) => Some(Summary::clone(summary)),
        }
    }

    /// The hashes of its [sentences](Self::sentences).
    pub fn sentence_hashes(&self) -> impl Iterator<Item = Hash> {
        self.texts.iter().take(MOST_SENTENCES).map(|text| text.hash)
    }

    /// What a model reads of it, each after its hash.
    pub fn sentences(&self) -> Vec<(Hash, String)> {
        let Some(summary) = self.summary() else { return Vec::new() };
        self.sentence_hashes()
            .zip(texts(&summary).map(|(_, name, description)| sentence(&name, description)))
            .collect()
    }
}

/// Each with its skill, name and description. An agent that has no description lends its name to its skills.
fn texts(summary: &Summary) -> impl Iterator<Item = (Option<u16>, String, &str)> {
    let is_described = !summary.description.is_empty();
    let own = (is_described || summary.skills.is_empty())
        .then(|| (None, summary.name.clone(), &*summary.description));
    let skills = summary.skills.iter().zip(0..).map(move |(skill, index)| {
        let is_lent = !is_described && !spaced(&summary.name).eq_ignore_ascii_case(&spaced(&skill.name));
        let name = if is_lent { format!("{} {}", summary.name, skill.name) } else { skill.name.clone() };
        (Some(index), name, &*skill.description)
    });
    own.into_iter().chain(skills)
}

fn sentence(name: &str, description: &str) -> String {
    if description.is_empty() { spaced(name) } else { format!("{}: {description}", spaced(name)) }
}
