//! What each of an agent's skills costs.

use std::{collections::BTreeMap, sync::Arc};

use keryx_identity::Price;
use keryx_messaging::{Code, Result};
use keryx_policy::Policy;

use super::profile::Parts;
use crate::{bridge::Server, skill::ServedSkill};

/// By skill. A free skill has none.
pub(crate) struct Prices(BTreeMap<String, Price>);

impl Prices {
    /// The policy file's price replaces a skill's own, and at a replica so does the one that the skill has at the home.
    pub(super) fn new(
        skills: &BTreeMap<String, Arc<ServedSkill>>,
        policy: &Policy,
        parts: &Parts,
    ) -> Result<Self> {
        let own =
            skills.iter().filter_map(|(name, served)| Some((name.clone(), served.skill.price.clone()?)));
        let at_home = parts.settings.following.iter().flat_map(|following| following.home.prices.clone());
        let at_home = at_home.filter(|(name, _)| skills.contains_key(name));
        let mut prices = Self(own.chain(at_home).chain(policy.prices.clone()).collect());
        let is_tunnel = |name: &str| skills.get(name).is_some_and(|served| served.skill.is_tunnel);
        if let Some(name) = prices.0.keys().find(|name| is_tunnel(name)) {
            return Err(Code::InvalidInput
                .because(format_args!("{name} is a tunnel, and has no price; price the skills behind it")));
        }
        prices.0.retain(|_, price| !price.is_free());
        // Whichever skill is called, such a server may run any.
        if parts.interpreter().is_some_and(Server::chooses_skill)
            && let Some(dearest) = prices.dearest().cloned()
        {
            if Price::total(prices.0.values()).is_none() {
                return Err(Code::InvalidInput.because(
                    "the agent's server chooses the skill, so all of its prices must be in one unit",
                ));
            }
            for name in skills.keys().filter(|name| !is_tunnel(name)) {
                prices.0.insert(name.clone(), dearest.clone());
            }
        }
        Ok(prices)
    }

    pub(crate) fn of(&self, skill: &str) -> Option<&Price> {
        self.0.get(skill)
    }

    pub(crate) fn dearest(&self) -> Option<&Price> {
        self.0.values().max_by_key(|price| price.amount())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
