//! Listings: an open agent's signed claim to be found under one word.

use std::{collections::BTreeMap, time::Duration};

use keryx_identity::{Blob, Did, Hash, Presentation, Signed, Statement, StatementError, Timestamp, hex_id};
use minicbor::{Decode, Encode};

use crate::{Card, record::CLOCK_SLACK, words};

/// Keeps a listing small enough that a page of them is one frame.
const MOST_SKILLS: usize = 8;
/// For a partner, which gets one summary of an agent and not one for each word.
const MOST_PARTNER_SKILLS: usize = 256;
pub(crate) const LONGEST_DESCRIPTION: usize = 1024;
/// Each word costs a DHT lookup at every republication.
const MOST_WORDS_PER_AGENT: usize = 2048;

hex_id! {
    /// A place in the directory. The nodes closest to it hold its postings.
    pub struct Topic([u8; 32]), "a topic"
}

impl Topic {
    /// Where agents with this search word are listed.
    pub fn word(network: &str, word: &str) -> Self {
        Self(*Hash::tagged("keryx/word", &[network.as_bytes(), word.as_bytes()]).as_bytes())
    }

    /// Where one part of the catalogue is held.
    pub fn shard(network: &str, shard: u8) -> Self {
        Self(*Hash::tagged("keryx/catalogue", &[network.as_bytes(), &[shard]]).as_bytes())
    }

    /// Where the notices about a key are held. It does not reveal the key.
    pub fn notices(network: &str, subject: &Did) -> Self {
        Self(*Hash::tagged("keryx/notices", &[network.as_bytes(), subject.as_bytes()]).as_bytes())
    }

    /// Where the nodes are listed that have agents for this owner or domain.
    pub fn partner(network: &str, partner: &str) -> Self {
        Self(*Hash::tagged("keryx/partner", &[network.as_bytes(), partner.as_bytes()]).as_bytes())
    }

    /// Where the holders of a Protocol Document are listed. It does not reveal the document's hash.
    pub fn protocol(network: &str, hash: &Hash) -> Self {
        Self(*Hash::tagged("keryx/protocol", &[network.as_bytes(), hash.as_bytes()]).as_bytes())
    }
}

/// An agent's entry under one search word.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Listing {
    /// The network it is valid in.
    #[n(0)]
    pub network: String,
    /// The word, as [`words`] gives it.
    #[n(1)]
    pub word: String,
    /// When it was signed. The agent's latest listing for a word replaces its others.
    #[n(2)]
    pub issued: Timestamp,
    /// What searchers see. Without it, the listing withdraws an earlier one.
    #[n(3)]
    pub summary: Option<Summary>,
    /// Whether the agent also has an [entry](crate::Entry). Those of `keryx 1` have none.
    #[n(4)]
    pub is_catalogued: Option<bool>,
}

/// The part of a card that a searcher needs.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Summary {
    /// The agent's name.
    #[n(0)]
    pub name: String,
    /// The start of the agent's description.
    #[n(1)]
    pub description: String,
    /// The skills that have the word, then others while there is room.
    #[n(2)]
    pub skills: Vec<SkillSummary>,
    /// The agent's domain name, credential and earlier keys.
    #[n(3)]
    pub presentation: Presentation,
}

/// A skill without its schemas.
#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct SkillSummary {
    /// The skill's name.
    #[n(0)]
    pub name: String,
    /// The start of its description; empty for a skill that lacks the listing's word.
    #[n(1)]
    pub description: String,
}

/// Why a listing was not accepted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ListingError {
    /// It is forged or does not decode.
    #[error("the listing is invalid: {0}")]
    Statement(#[from] StatementError),
    /// It is over the size limit.
    #[error("the listing is too large")]
    TooLarge,
    /// It is for another network or word, or its text lacks the word.
    #[error("the listing does not belong under this topic")]
    WrongTopic,
    /// It has expired, or is dated ahead.
    #[error("the listing has expired or is dated more than a day ahead")]
    OutOfDate,
}

impl Listing {
    const MAX_BYTES: usize = 24 * 1024;
    /// As long as mail is kept: an agent can be found for as long as writing to it makes sense.
    pub const LIFETIME: Duration = Duration::from_hours(7 * 24);

    /// Checks a listing that was offered or returned under `topic`.
    pub fn validate(
        bytes: Blob,
        network: &str,
        topic: Topic,
        now: Timestamp,
    ) -> Result<Signed<Self>, ListingError> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(ListingError::TooLarge);
        }
        let listing = Signed::<Self>::verify(bytes)?;
        if listing.summary.as_ref().is_some_and(|summary| summary.skills.len() > MOST_SKILLS) {
            return Err(ListingError::TooLarge);
        }
        let has_word = |summary: &Summary| summary.texts().any(|text| text.contains(&listing.word));
        if listing.network != network
            || Topic::word(network, &listing.word) != topic
            || !listing.summary.as_ref().is_none_or(has_word)
        {
            return Err(ListingError::WrongTopic);
        }
        Self::check_date(listing.issued, now).map(|()| listing)
    }

    pub(crate) fn check_date(issued: Timestamp, now: Timestamp) -> Result<(), ListingError> {
        if issued + Self::LIFETIME <= now || issued > now + CLOCK_SLACK {
            return Err(ListingError::OutOfDate);
        }
        Ok(())
    }
}

impl Statement for Listing {
    const TAG: &'static str = "listing";
    const FIELDS: u32 = 5;
}

impl Summary {
    /// What a partner is told of a card: its skills, without their schemas.
    pub fn of(card: &Card) -> Self {
        let skills = card.skills.iter().filter(|skill| !skill.is_tunnel()).take(MOST_PARTNER_SKILLS);
        Self {
            skills: skills
                .map(|skill| SkillSummary {
                    name: skill.name.clone(),
                    description: start(&skill.description),
                })
                .collect(),
            ..Self::bare(card)
        }
    }

    /// Without the skills.
    pub(crate) fn bare(card: &Card) -> Self {
        Self {
            name: card.name.clone(),
            description: start(&card.description),
            skills: Vec::new(),
            presentation: card.presentation.clone(),
        }
    }

    /// Whether it is no larger than [`Summary::of`] makes one.
    pub fn is_bounded(&self) -> bool {
        self.is_within(MOST_PARTNER_SKILLS)
    }

    pub(crate) fn is_within(&self, most_skills: usize) -> bool {
        let of_skills = self.skills.iter().flat_map(|skill| [&skill.name, &skill.description]);
        self.skills.len() <= most_skills
            && of_skills.chain([&self.name, &self.description]).all(|text| text.len() <= LONGEST_DESCRIPTION)
    }

    /// What to list under each word of a card.
    pub fn by_word(card: &Card) -> BTreeMap<String, Self> {
        let bare = Self::bare(card);
        let mut index: BTreeMap<_, _> =
            bare.own_words().into_iter().map(|word| (word, bare.clone())).collect();
        for skill in &card.skills {
            let skill = SkillSummary { name: skill.name.clone(), description: start(&skill.description) };
            for word in skill.words() {
                if index.len() < MOST_WORDS_PER_AGENT || index.contains_key(&word) {
                    index.entry(word).or_insert_with(|| bare.clone()).add(&skill);
                }
            }
        }
        for summary in index.values_mut() {
            for skill in card.skills.iter().take(MOST_SKILLS) {
                summary.add(&SkillSummary { name: skill.name.clone(), description: String::new() });
            }
        }
        index
    }

    fn add(&mut self, skill: &SkillSummary) {
        if self.skills.len() < MOST_SKILLS && self.skills.iter().all(|other| other.name != skill.name) {
            self.skills.push(skill.clone());
        }
    }

    fn own_words(&self) -> Vec<String> {
        words(&format!("{} {}", self.name, self.description))
    }

    fn texts(&self) -> impl Iterator<Item = Vec<String>> {
        [self.own_words()].into_iter().chain(self.skills.iter().map(SkillSummary::words))
    }
}

impl SkillSummary {
    fn words(&self) -> Vec<String> {
        words(&format!("{} {}", self.name, self.description))
    }
}

fn start(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_DESCRIPTION)].to_owned()
}
