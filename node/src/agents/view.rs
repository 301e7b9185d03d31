//! What a caller is shown of an agent: only what it may use.

use keryx_discovery::Card;
use keryx_identity::{AgentKey, Hash, Signed};
use keryx_policy::{Act, Principal};

use super::profile::Profile;

impl Profile {
    /// What a caller must be allowed for a skill of this name to be of use to it.
    pub(crate) fn rights_for<'a>(&self, skill: &'a str) -> [Act<'a>; 2] {
        if self.is_tunnel(skill) {
            [Act::Enter; 2]
        } else if self.interpreter().is_some_and(|server| server.chooses_skill()) {
            [Act::Everything, Act::Skill(skill)]
        } else {
            [Act::Skill(skill); 2]
        }
    }

    /// Whether the caller may call a skill, limits aside.
    pub(crate) fn offers(&self, caller: &Principal, skill: &str) -> bool {
        self.rights_for(skill).into_iter().all(|act| self.access().permits(caller, act))
    }

    /// The same for a call under a document.
    pub(crate) fn offers_protocol(&self, caller: &Principal, hash: Hash) -> bool {
        match self.skill_under(Some(hash)) {
            Some(skill) => self.offers(caller, skill),
            None => self.access().permits(caller, Act::Enter),
        }
    }

    /// The card, without what the caller may not use.
    pub(crate) fn card_for(&self, caller: &Principal) -> Card {
        let mut card = Card::clone(&self.card);
        card.skills.retain(|skill| self.offers(caller, &skill.name));
        card.protocols.retain(|protocol| self.offers_protocol(caller, protocol.hash));
        let asking = if self.interpreter().is_some() { Act::Everything } else { Act::Enter };
        card.understands &= self.access().permits(caller, asking);
        card
    }

    pub(crate) fn signed_card_for(&self, caller: &Principal, key: &AgentKey) -> Signed<Card> {
        let card = self.card_for(caller);
        if card == *self.card { self.card.clone() } else { Signed::new(key, card) }
    }

    /// What search may list of it, if it is open to anyone. A replica is found as its agent.
    pub(crate) fn public_card(&self) -> Option<Card> {
        (self.access().is_open() && !self.is_replica()).then(|| self.card_for(&Principal::stranger()))
    }
}
