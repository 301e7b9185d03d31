//! Entries: all that an agent tells searchers, in one signed statement.

use keryx_identity::{Blob, Did, Hash, Signed, Statement, Timestamp, cbor};
use minicbor::{Decode, Encode};

use crate::{Card, Listing, ListingError, SkillSummary, Summary, Topic, listing::LONGEST_DESCRIPTION};

const MOST_SKILLS: usize = 1024;
/// For the descriptions of all skills together.
const DESCRIPTION_BYTES: usize = 128 * 1024;
const SUMMARY_BYTES: usize = 192 * 1024;

/// An agent's place in the catalogue.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Entry {
    /// The network it is valid in.
    #[n(0)]
    pub network: String,
    /// When it was signed. The agent's latest entry replaces its others.
    #[n(1)]
    pub issued: Timestamp,
    /// Absent unless the agent is open to anyone.
    #[n(2)]
    pub summary: Option<Summary>,
    /// The Protocol Documents under which it serves anyone.
    #[n(3)]
    pub protocols: Vec<Hash>,
    /// The peer id of its node, if it has a summary.
    #[n(4)]
    pub home: Option<Blob>,
    /// The agents that it vouches for.
    #[n(5)]
    pub vouches: Vec<Did>,
}

impl Entry {
    /// The catalogue has so many parts, each under a topic of its own.
    pub const SHARDS: u8 = 8;
    /// Of one agent.
    pub const MOST_VOUCHES: usize = 256;
    /// Of one agent.
    pub const MOST_PROTOCOLS: usize = 1024;
    const MAX_BYTES: usize = 256 * 1024;

    /// The part of the catalogue that has an agent's entry.
    pub fn shard_of(agent: &Did) -> u8 {
        agent.as_bytes()[0] % Self::SHARDS
    }

    /// Whether it only takes back an earlier one.
    pub fn is_withdrawal(&self) -> bool {
        self.summary.is_none() && self.vouches.is_empty()
    }

    /// Checks an entry that was offered or returned under `topic`.
    pub fn validate(
        bytes: Blob,
        network: &str,
        topic: Topic,
        now: Timestamp,
    ) -> Result<Signed<Self>, ListingError> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(ListingError::TooLarge);
        }
        let entry = Signed::<Self>::verify(bytes)?;
        if entry.vouches.len() > Self::MOST_VOUCHES
            || entry.protocols.len() > Self::MOST_PROTOCOLS
            || entry.summary.as_ref().is_some_and(|summary| !summary.is_within(MOST_SKILLS))
        {
            return Err(ListingError::TooLarge);
        }
        if entry.network != network || Topic::shard(network, Self::shard_of(&entry.signer())) != topic {
            return Err(ListingError::WrongTopic);
        }
        Listing::check_date(entry.issued, now).map(|()| entry)
    }
}

impl Statement for Entry {
    const TAG: &'static str = "entry";
    const FIELDS: u32 = 6;
}

impl Summary {
    /// For an [`Entry`]. The more skills a card has, the less is kept of each description.
    pub fn for_entry(card: &Card) -> Self {
        let skills: Vec<_> =
            card.skills.iter().filter(|skill| !skill.is_tunnel()).take(MOST_SKILLS).collect();
        let longest = (DESCRIPTION_BYTES / skills.len().max(1)).min(LONGEST_DESCRIPTION);
        let mut summary = Self::bare(card);
        let mut bytes = cbor::to_vec(&summary).len();
        for skill in skills {
            let description = skill.description[..skill.description.floor_char_boundary(longest)].into();
            let skill = SkillSummary { name: skill.name.clone(), description };
            bytes += cbor::to_vec(&skill).len();
            if bytes > SUMMARY_BYTES {
                break;
            }
            summary.skills.push(skill);
        }
        summary
    }
}
