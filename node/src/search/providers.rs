//! Finding an agent that serves a Protocol Document, among those that the caller would give its request to.

use std::{collections::HashSet, sync::Arc, time::Duration};

use keryx_identity::{Did, Hash};
use keryx_messaging::Result;
use keryx_policy::{Owner, Principal, Who};
use rand::seq::SliceRandom;

use super::Searcher;
use crate::{agents::AgentState, trust::Claims};

/// Each is asked for its card.
const MOST_ASKED: usize = 256;
pub(crate) const CARD_TIMEOUT: Duration = Duration::from_secs(3);

/// Whom a request may go to.
pub(crate) struct Among {
    allowed: Vec<Who>,
    denied: Vec<Who>,
}

impl Among {
    /// Without a filter, the agent's contacts and the other agents of its owner.
    pub(crate) fn new(agent: &AgentState, mut allowed: Vec<Who>) -> Self {
        let profile = agent.profile();
        let rules = &profile.settings.policy;
        if allowed.is_empty() {
            allowed.extend(rules.contacts.keys().copied().map(Who::Did));
            allowed
                .extend(profile.credential.iter().map(|credential| Who::Owner(Owner::Key(credential.owner))));
        }
        let removed = rules.removed.keys().copied().map(Who::Did);
        Self {
            allowed,
            denied: rules.deny.iter().cloned().chain(removed).chain([Who::Did(profile.address())]).collect(),
        }
    }

    pub(crate) fn has(&self, peer: &Principal) -> bool {
        let names = |who: &Who| *who != Who::Anyone && peer.aliases.contains(who);
        self.allowed.iter().any(|who| *who == Who::Anyone || names(who)) && !self.denied.iter().any(names)
    }

    fn keys(&self) -> impl Iterator<Item = Did> {
        self.allowed.iter().filter_map(Who::key)
    }
}

impl Searcher {
    /// The agents that may be among them and may serve the document, in the order to try them. Neither is checked yet.
    pub(crate) async fn possible_providers(
        self: &Arc<Self>,
        agent: &AgentState,
        protocol: Hash,
        among: &Arc<Among>,
    ) -> Result<Vec<Did>> {
        let mut all: Vec<Did> = among.keys().collect();
        if all.len() < among.allowed.len() {
            let (_, partners) = tokio::join!(self.update_copy(true), self.directory.open_to(agent));
            let (partners, listed, among) = (partners?, self.listed(), among.clone());
            let claiming = self.tasks.blocking(move || {
                let entries = listed.iter().filter_map(|candidate| candidate.entry());
                let serving = entries.filter(|entry| entry.protocols.contains(&protocol));
                let summaries = serving
                    .filter_map(|entry| Some((entry.signer(), entry.summary.clone()?)))
                    .chain(partners);
                let among_them = summaries.filter(|(did, summary)| {
                    among.has(Claims::new(*did, summary.presentation.clone()).claimed())
                });
                Ok(among_them.map(|(did, _)| did).collect::<Vec<_>>())
            });
            all.extend(claiming.await?);
            all.extend(agent.profile().settings.policy.contacts.keys());
        }
        let mut seen = HashSet::new();
        let mut all: Vec<_> =
            all.into_iter().filter_map(|key| self.current_key(key)).filter(|key| seen.insert(*key)).collect();
        // So that callers spread over equals.
        all.shuffle(&mut rand::rng());
        let standing = self.standing(Some(agent));
        all.sort_by(|a, b| standing.factor(b).total_cmp(&standing.factor(a)));
        all.truncate(MOST_ASKED);
        Ok(all)
    }
}
