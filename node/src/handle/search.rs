//! Searching for agents, and vouching for them.

use std::sync::Arc;

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use keryx_discovery::{Entry, Found};
use keryx_identity::{Did, Hash};
use keryx_messaging::{Code, Result};
use keryx_policy::Who;

use super::{Node, agent::Agent};
use crate::{
    agents::profile::interface_of,
    search::{Among, CARD_TIMEOUT, Search, SearchPage},
    trust::Claims,
};

const CARDS_AT_ONCE: usize = 8;

impl Node {
    /// The agents open to anyone that match a sentence or some words, best first: one [page](Search::limit) of them.
    pub async fn find(&self, text: &str) -> Result<Vec<Found>> {
        Ok(self.find_page(Search::new(Some(text))).await?.found)
    }

    /// The same, with a choice of results.
    pub fn find_page(&self, search: Search) -> BoxFuture<'_, Result<SearchPage>> {
        Box::pin(self.core().tasks.guard(self.core().searcher.search(search, None)))
    }
}

impl Agent {
    /// As [`Node::find`], and also the agents that are open to this one by its role, its owner or its domain.
    /// Without words, it gives all of those. Its own and its contacts' vouches count.
    pub async fn search(&self, text: Option<&str>) -> Result<Vec<Found>> {
        Ok(self.search_page(Search::new(text)).await?.found)
    }

    /// The same, with a choice of results.
    pub fn search_page(&self, search: Search) -> BoxFuture<'_, Result<SearchPage>> {
        Box::pin(async move {
            let searcher = self.serving()?;
            let shown = searcher.profile().card.presentation.clone();
            if search.text.is_none() && shown.name.is_none() && shown.credential.is_none() {
                return Err(Code::InvalidInput.because(format_args!(
                    "give words to search for: the agent {} has no credential or domain name, so it is nobody's partner",
                    self.name()
                )));
            }
            self.core().tasks.guard(self.core().searcher.search(search, Some(searcher))).await
        })
    }

    /// The agents that are online, let this one in, and serve a Protocol Document, best first.
    ///
    /// They are `among` these. With none given, they are its contacts and the other agents of its owner.
    /// Only [`Who::Anyone`] lets strangers in, and any of them can say that it serves any document.
    pub async fn providers(&self, protocol: Hash, among: Vec<Who>) -> Result<BoxStream<'static, Did>> {
        let among = Arc::new(Among::new(self.serving()?, among));
        let possible =
            Box::pin(self.core().searcher.possible_providers(self.state(), protocol, &among)).await?;
        let this = self.clone();
        let check = move |did| {
            let (this, among) = (this.clone(), among.clone());
            async move {
                let checked = tokio::time::timeout(CARD_TIMEOUT, this.provides(did, protocol, &among)).await;
                let checked = checked.unwrap_or_else(|_| Err(Code::Unreachable.because("no card came")));
                // So that the next call does not wait for it again.
                checked
                    .inspect_err(|error| this.core().calls.note_outcome(did, Some(error)))
                    .ok()?
                    .then_some(did)
            }
        };
        Ok(stream::iter(possible).map(check).buffered(CARDS_AT_ONCE).filter_map(std::future::ready).boxed())
    }

    async fn provides(&self, did: Did, protocol: Hash, among: &Among) -> Result<bool> {
        let signed = self.core().sessions.card(self.state(), did).await?;
        let is_it =
            |skill| interface_of(skill).is_ok_and(|it| it.render().is_ok_and(|text| text.hash() == protocol));
        if !signed.protocols.iter().any(|added| added.hash == protocol) && !signed.skills.iter().any(is_it) {
            return Ok(false);
        }
        Ok(among
            .has(&*Claims::new(did, signed.presentation.clone()).confirm(&self.core().trust, true).await?))
    }

    /// Says in public, under its signature, that another agent does good work. That agent then ranks higher in the
    /// searches of this one and of its contacts.
    pub async fn vouch(&self, other: Did) -> Result<()> {
        if other == self.at_home("cannot vouch")?.did {
            return Err(Code::InvalidInput.because("an agent cannot vouch for itself"));
        }
        self.edit(move |_, parts| {
            let vouches = parts.settings.vouches.get_or_insert_default();
            vouches.insert(other);
            if vouches.len() > Entry::MOST_VOUCHES {
                return Err(
                    Code::TooLarge.because("an agent vouches for at most 256 others; withdraw one first")
                );
            }
            Ok(())
        })
        .await
    }

    /// Takes a vouch back.
    pub async fn withdraw_vouch(&self, other: Did) -> Result<()> {
        self.edit(move |_, parts| match parts.settings.vouches.get_or_insert_default().remove(&other) {
            true => Ok(()),
            false => Err(Code::NotFound
                .because(format_args!("the agent does not vouch for {other}; see `keryx vouch`"))),
        })
        .await
    }

    /// Those that it vouches for.
    pub fn vouches(&self) -> Vec<Did> {
        self.state().profile().settings.vouches.iter().flatten().copied().collect()
    }
}
