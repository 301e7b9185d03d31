//! Searching for agents by their words.

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, try_join_all};
use keryx_discovery::{Found, Listing, Posting, Topic, rank_with_partners, words};
use keryx_identity::Timestamp;
use keryx_messaging::{Code, Result};

use super::agent::Agent;
use crate::{agents::AgentState, core::Core, net, trust::Claims};

const MOST_QUERY_WORDS: usize = 8;
/// Each of these costs a lookup, and up to two fetches.
const MOST_CONFIRMED: usize = 32;
/// The same among the agents that are open to the searcher, which `find --owner` should not miss.
const MOST_PARTNERS_CONFIRMED: usize = 256;
const CONFIRMING: Duration = Duration::from_secs(3);

impl Agent {
    /// As [`Node::find`](crate::Node::find), and also the agents that are open to this one by its role, its owner
    /// or its domain. Without words, it gives all of those.
    pub fn search<'a>(&'a self, words: Option<&'a str>) -> BoxFuture<'a, Result<Vec<Found>>> {
        Box::pin(async move {
            let searcher = self.serving()?;
            let shown = searcher.profile().card.presentation.clone();
            if words.is_none() && shown.name.is_none() && shown.credential.is_none() {
                return Err(Code::InvalidInput.because(format_args!(
                    "give words to search for: the agent {} has no credential or domain name, so it is nobody's partner",
                    self.name()
                )));
            }
            self.core().tasks.guard(search(self.core(), words, Some(searcher))).await
        })
    }
}

/// The agents open to anyone that match any word of `text`, best first.
pub(crate) async fn find(core: &Arc<Core>, text: &str) -> Result<Vec<Found>> {
    search(core, Some(text), None).await
}

async fn search(core: &Arc<Core>, text: Option<&str>, searcher: Option<&AgentState>) -> Result<Vec<Found>> {
    let mut query = text.map(words).unwrap_or_default();
    query.truncate(MOST_QUERY_WORDS);
    if query.is_empty() && text.is_some() {
        return Err(Code::InvalidInput
            .because("give at least one word to search for, other than the likes of \"the\" and \"a\""));
    }
    let network = core.config.network.clone();
    let topics: Vec<_> = query.iter().map(|word| Topic::word(&network, word)).collect();
    let partners = async {
        match searcher {
            Some(searcher) => core.directory.open_to(searcher).await,
            None => Ok(Vec::new()),
        }
    };
    let pages = try_join_all(topics.iter().map(|topic| core.directory.read(*topic)));
    let (pages, partners) = tokio::try_join!(pages, partners)?;
    let ranked = core.tasks.blocking(move || {
        let now = Timestamp::now();
        let postings = topics
            .into_iter()
            .zip(pages)
            .flat_map(|(topic, page)| page.into_iter().map(move |(posting, _)| (topic, posting)));
        let listings = postings.filter_map(|(topic, posting)| match posting {
            Posting::Listing(bytes) => Listing::validate(bytes, &network, topic, now).ok(),
            Posting::Pointer(_) => None,
        });
        Ok(rank_with_partners(&query, listings, partners))
    });
    match ranked.await? {
        found if found.is_empty() && core.net.connections.peer_count() == 0 => Err(net::no_peers()),
        found => Ok(confirm(core, found).await),
    }
}

/// Checks the names and credentials of the best results, and drops the agents that are revoked.
async fn confirm(core: &Arc<Core>, all: Vec<Found>) -> Vec<Found> {
    let mut open_room = MOST_CONFIRMED;
    let mut partner_room = MOST_PARTNERS_CONFIRMED;
    let check = |mut found: Found| {
        let presentation = std::mem::take(&mut found.presentation);
        let room = if found.partner { &mut partner_room } else { &mut open_room };
        let is_checked = (presentation.name.is_some() || presentation.credential.is_some()) && *room > 0;
        *room -= usize::from(is_checked);
        let core = core.clone();
        async move {
            core.trust.statuses.known(found.did).ok().filter(Option::is_none)?;
            if is_checked
                && let Ok(caller) = tokio::time::timeout(
                    CONFIRMING,
                    Claims::new(found.did, presentation).confirm(&core.trust, false),
                )
                .await
            {
                let caller = caller.ok()?;
                found.web_did = caller.name.clone();
                found.credential = caller.credential.clone();
            }
            Some(found)
        }
    };
    futures::future::join_all(all.into_iter().map(check)).await.into_iter().flatten().collect()
}
