//! A search as it is asked for, and the page of checked results that it gives.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use keryx_discovery::{Candidate, Found, Ranked, Ranking};
use keryx_policy::Owner;
use libp2p::PeerId;

use super::Searcher;
use crate::trust::Claims;

/// Without a limit, a page has so many, and reaches to the last agent that has every word.
const USUAL_PAGE: usize = 100;
/// Each of these costs a lookup, and up to two fetches.
const MOST_CONFIRMED: usize = 32;
/// The same among the agents that are open to the searcher, or that claim the owner whom it asks for.
const MOST_PARTNERS_CONFIRMED: usize = 256;
const CONFIRMING: Duration = Duration::from_secs(3);
/// The results whose nodes are pinged, without a limit and with one.
const PINGED: (usize, usize) = (10, 32);

/// What to search for, and which of the results to give.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Search {
    /// A sentence, or some words. Without it, all agents that are open to the searcher as a partner match.
    pub text: Option<String>,
    /// Only agents with a credential from this owner.
    pub owner: Option<Owner>,
    /// How many of the best to leave out.
    pub offset: usize,
    /// The most to give. The default is 100, or as many as it takes to give each agent that has every word.
    pub limit: Option<usize>,
}

/// Some of a search's results, best first.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SearchPage {
    /// The agents.
    pub found: Vec<Found>,
    /// Whether more match after these.
    pub more: bool,
    /// Why the search model has not had its full say, if so.
    pub warning: Option<String>,
}

impl Search {
    /// For a sentence, or some words.
    pub fn new(text: Option<&str>) -> Self {
        Self { text: text.map(Into::into), ..Self::default() }
    }
}

/// A result, and the node that its entry names.
type Explained = (Found, Option<PeerId>);

/// The results to check, and whether more match. For an owner they start at the first, as any may fail the check.
pub(super) fn choose(search: &Search, ranking: &Ranking, mut ranked: Vec<Ranked>) -> (Vec<Explained>, bool) {
    let explain = |candidate: &Candidate| {
        let home = candidate.entry().and_then(|entry| PeerId::from_bytes(entry.home.as_ref()?).ok());
        Some((ranking.explain(candidate)?, home))
    };
    if let Some(owner) = &search.owner {
        let claims_owner = |ranked: &&Ranked| {
            let claims = ranked
                .candidate
                .summary()
                .map(|summary| Claims::new(ranked.candidate.did(), summary.presentation));
            claims
                .is_some_and(|claims| claims.claimed().credential.as_ref().is_some_and(|it| owner.issued(it)))
        };
        let claiming = ranked.iter().filter(claims_owner).take(MOST_CONFIRMED + MOST_PARTNERS_CONFIRMED);
        return (claiming.filter_map(|ranked| explain(&ranked.candidate)).collect(), false);
    }
    ranked.drain(..search.offset.min(ranked.len()));
    let with_all_words = ranked.iter().rposition(|ranked| ranked.has_all_words).map_or(0, |last| last + 1);
    let limit = search.limit.unwrap_or(USUAL_PAGE.max(with_all_words));
    (
        ranked.iter().take(limit).filter_map(|ranked| explain(&ranked.candidate)).collect(),
        ranked.len() > limit,
    )
}

impl Searcher {
    pub(super) async fn check(
        self: &Arc<Self>,
        search: &Search,
        (chosen, mut more): (Vec<Explained>, bool),
    ) -> (Vec<Found>, bool) {
        let mut page = self.confirm(chosen, search.owner.is_some()).await;
        if let Some(owner) = &search.owner {
            page.retain(|(found, _)| {
                found.credential.as_ref().is_some_and(|credential| owner.issued(credential))
            });
            page.drain(..search.offset.min(page.len()));
            more = search.limit.is_some_and(|limit| page.len() > limit);
            page.truncate(search.limit.unwrap_or(usize::MAX));
        }
        let pinged = page.iter_mut().take(if search.limit.is_none() { PINGED.0 } else { PINGED.1 });
        let ping = async |(found, home): &mut Explained| {
            found.online = Some(found.partner || self.is_online(found.did, *home).await);
        };
        join_all(pinged.map(ping)).await;
        let fill = |(mut found, _): Explained| {
            found.online = found.online.or(found.partner.then_some(true));
            found
        };
        (page.into_iter().map(fill).collect(), more)
    }

    /// Checks the names and credentials of the first results, or of all, and drops the agents that are revoked.
    async fn confirm(&self, all: Vec<Explained>, checks_all: bool) -> Vec<Explained> {
        let mut open_room = MOST_CONFIRMED;
        let mut partner_room = MOST_PARTNERS_CONFIRMED;
        let check = |(mut found, home): Explained| {
            let presentation = std::mem::take(&mut found.presentation);
            let room = if found.partner { &mut partner_room } else { &mut open_room };
            let is_checked = (presentation.name.is_some() || presentation.credential.is_some())
                && (*room > 0 || checks_all);
            *room = room.saturating_sub(is_checked.into());
            async move {
                if is_checked
                    && let Ok(caller) = tokio::time::timeout(
                        CONFIRMING,
                        Claims::new(found.did, presentation).confirm(&self.trust, false),
                    )
                    .await
                {
                    let caller = caller.ok()?;
                    found.web_did = caller.name.clone();
                    found.credential = caller.credential.clone();
                }
                Some((found, home))
            }
        };
        join_all(all.into_iter().map(check)).await.into_iter().flatten().collect()
    }
}
