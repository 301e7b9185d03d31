//! The rules about whole organizations: who can find an agent, and what it will pay.

use keryx_identity::Price;
use keryx_labels::Labels;

use crate::{policy::Policy, principal::Principal, who::Who};

impl Who {
    /// The owner or the domain that it is about, unless it is about one agent or anyone.
    #[doc(hidden)]
    pub fn organization(&self) -> Option<Self> {
        match self {
            Self::Role(_, owner) | Self::Owner(owner) => Some(Self::Owner(owner.clone())),
            Self::Domain(_) => Some(self.clone()),
            _ => None,
        }
    }
}

impl Policy {
    /// The owners and domains of which it allows some agents, now or at another time.
    pub fn partners(&self) -> Vec<Who> {
        let allowed = self.by_who.iter().filter(|(_, index)| index.has_own_rule);
        let mut partners: Vec<Who> = allowed.filter_map(|(who, _)| who.organization()).collect();
        partners.sort();
        partners.dedup();
        partners
    }

    /// The most that the agent pays `peer` for a call. The most specific rule sets it.
    pub fn price_limit(&self, peer: &Principal) -> Option<&Price> {
        peer.aliases.iter().find_map(|who| self.pays.get(who))
    }

    /// Whether it pays anybody.
    pub fn pays(&self) -> bool {
        !self.pays.is_empty()
    }

    /// Whether what it pays depends on a name or a credential.
    pub fn pays_by_name_or_credential(&self) -> bool {
        self.pays.keys().any(|who| !matches!(who, Who::Anyone | Who::Did(_)))
    }

    /// What an agent that a skill calls is cleared for.
    pub fn clearance_of_callee(&self, peer: &Principal) -> Labels {
        let own = self.labels.agents.iter().filter(|(who, _)| peer.aliases.contains(who));
        own.map(|(_, labels)| labels).collect()
    }

    /// Whether that can depend on a name or a credential.
    pub fn clears_callees_by_name_or_credential(&self) -> bool {
        self.labels.agents.iter().any(|(who, _)| !matches!(who, Who::Anyone | Who::Did(_)))
    }
}
