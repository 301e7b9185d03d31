//! A search's result, and what the searcher knows of an agent at first hand.

use keryx_identity::{Credential, Did, Presentation, WebDid};
use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    pub partner: bool,
    /// The skill that matches best, if any does.
    pub skill: Option<String>,
    /// The query's words that its best text has, in some form.
    pub matched: Vec<String>,
    /// Whether the search model finds that text near the query.
    pub by_meaning: bool,
    /// Whether its node answers now. Only the first results of a page are checked.
    pub online: Option<bool>,
    /// Those that vouch for it, of the searcher and its contacts.
    pub vouched_by: Vec<Did>,
    /// How this node's latest calls to it have ended, if there were any.
    pub outcomes: Option<Outcomes>,
    /// What it shows of itself, for the searcher's node to check.
    #[serde(skip)]
    #[doc(hidden)]
    pub presentation: Presentation,
}

/// How calls to an agent have ended. Both counts are halved whenever they pass 64 together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
#[non_exhaustive]
pub struct Outcomes {
    /// With a reply, or an error that the skill declares.
    #[n(0)]
    pub answered: u8,
    /// With another error of the agent's, or with none in time.
    #[n(1)]
    pub failed: u8,
}

impl Found {
    pub(super) fn new(did: Did, name: String, presentation: Presentation) -> Self {
        Self {
            did,
            name,
            skills: Vec::new(),
            description: String::new(),
            web_did: None,
            credential: None,
            partner: false,
            skill: None,
            matched: Vec::new(),
            by_meaning: false,
            online: None,
            vouched_by: Vec::new(),
            outcomes: None,
            presentation,
        }
    }
}

impl Outcomes {
    /// Counts one more call.
    #[doc(hidden)]
    pub fn add(&mut self, is_answered: bool) {
        if self.answered.saturating_add(self.failed) >= 64 {
            *self = Self { answered: self.answered / 2, failed: self.failed / 2 };
        }
        *(if is_answered { &mut self.answered } else { &mut self.failed }) += 1;
    }

    /// The factor on the score of an agent with so many vouches: from 0.75 to 1.75. It reorders agents
    /// that match about equally, and cannot lift one that hardly does.
    #[doc(hidden)]
    pub fn standing(self, vouches: usize) -> f32 {
        let [answered, failed] = [self.answered, self.failed].map(f32::from);
        let vouches = vouches as f32;
        (1.0 + 0.25 * (answered - failed) / (answered + failed + 2.0))
            * (1.0 + 0.4 * vouches / (vouches + 1.0))
    }
}
