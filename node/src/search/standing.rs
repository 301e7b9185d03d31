//! What a searcher knows of other agents at first hand: its node's outcomes, and its own and its contacts' vouches.

use std::collections::{BTreeSet, HashMap};

use keryx_discovery::{Found, Outcomes};
use keryx_identity::Did;
use keryx_policy::Who;

use super::Searcher;
use crate::agents::AgentState;

pub(super) struct Standing {
    outcomes: HashMap<Did, Outcomes>,
    vouchers: HashMap<Did, BTreeSet<Did>>,
    denied: BTreeSet<Did>,
}

impl Searcher {
    /// A vouch counts only at first hand. Those of the agents that a contact vouches for do not.
    pub(super) fn standing(&self, searcher: Option<&AgentState>) -> Standing {
        let mut vouchers = HashMap::<_, BTreeSet<_>>::new();
        let mut denied = BTreeSet::new();
        if let Some(searcher) = searcher {
            let profile = searcher.profile();
            denied.extend(profile.settings.policy.deny.iter().filter_map(Who::key));
            let own = profile.settings.vouches.iter().flatten().map(|subject| (profile.address(), *subject));
            let contacts = profile.settings.policy.contacts.keys().filter_map(|key| self.current_key(*key));
            let of_contacts =
                contacts.filter_map(|contact| self.copy.catalogue.lock().get(&contact)?.entry());
            let of_contacts = of_contacts.flat_map(|entry| {
                entry.vouches.iter().map(|subject| (entry.signer(), *subject)).collect::<Vec<_>>()
            });
            for (voucher, subject) in own.chain(of_contacts) {
                if let Some(subject) = self.current_key(subject).filter(|subject| *subject != voucher) {
                    vouchers.entry(subject).or_default().insert(voucher);
                }
            }
        }
        Standing { outcomes: self.experience.all(), vouchers, denied }
    }

    /// As far as this node knows, and unless it is revoked.
    pub(super) fn current_key(&self, key: Did) -> Option<Did> {
        Some(self.trust.statuses.known(key).ok()?.unwrap_or(key))
    }
}

impl Standing {
    /// The factor on the score of each agent of which anything is known.
    pub(super) fn factors(&self) -> HashMap<Did, f32> {
        self.outcomes
            .keys()
            .chain(self.vouchers.keys())
            .chain(&self.denied)
            .map(|did| (*did, self.factor(did)))
            .collect()
    }

    pub(super) fn factor(&self, did: &Did) -> f32 {
        if self.denied.contains(did) {
            return 0.0;
        }
        self.outcomes
            .get(did)
            .copied()
            .unwrap_or_default()
            .standing(self.vouchers.get(did).map_or(0, BTreeSet::len))
    }

    pub(super) fn show(&self, found: &mut Found) {
        found.outcomes = self.outcomes.get(&found.did).copied();
        found.vouched_by = self.vouchers.get(&found.did).into_iter().flatten().copied().collect();
    }
}
