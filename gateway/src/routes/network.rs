//! Asking the network: search, records, cards and documents.

use axum::Json;
use keryx_node::{Address, Card, Found, Located, nicknames};
use serde_json::Value;

use super::params::Params;
use crate::{
    anp::Described,
    api::{Match, Protocol},
    http::{Replies, Reply, list},
    tunnel::plain_skills,
};

pub(super) async fn resolve(params: Params) -> Reply<Value> {
    Ok(Json(match nicknames::spell_out(params.node().home(), params.required("did")?)? {
        Address::Key(did) => params.within(params.node().resolve(did)).await?,
        name => params.within(params.node().web_document(&name)).await?.json().clone(),
    }))
}

pub(super) async fn describe(params: Params) -> Reply<Card> {
    Ok(Json(params.within(async { params.agent()?.describe(params.key("did").await?).await }).await?))
}

pub(super) async fn find(params: Params) -> Replies<Match> {
    let owner = params.optional::<String>("owner")?;
    let owner = owner.map(|owner| nicknames::owner(params.node().home(), &owner)).transpose()?;
    let mut all = params.within(params.node().find(&params.required::<String>("q")?)).await?;
    all.retain(|found| {
        owner
            .as_ref()
            .is_none_or(|owner| found.credential.as_ref().is_some_and(|credential| owner.issued(credential)))
    });
    list(all.into_iter().map(Match::from).collect())
}

pub(super) async fn find_outside(params: Params) -> Replies<Match> {
    let place = params.required("at")?;
    let words = params.optional::<String>("q")?.unwrap_or_default().to_lowercase();
    let found = params.within(async {
        Ok(match params.node().locate(&place).await? {
            Located::Network(did) => vec![params.agent()?.describe(did).await?.into()],
            place => {
                let agents = params.anp()?.agents(&place).await?;
                agents.into_iter().filter(|agent| mentions(agent, &words)).map(Match::from).collect()
            }
        })
    });
    list(found.await?)
}

pub(super) async fn protocols(params: Params) -> Replies<Protocol> {
    list(params.node().protocols().await?.iter().map(Protocol::from).collect())
}

pub(super) async fn protocol(params: Params) -> Reply<Protocol> {
    let holder = match params.optional("holder")? {
        Some(holder) => Some(params.node().key_of(&holder).await?),
        None => None,
    };
    let document = params.within(params.node().protocol(params.required("hash")?, holder)).await?;
    Ok(Json(Protocol { text: Some(document.text().into()), ..Protocol::from(&document) }))
}

/// Whether it has any of these lower-case words, if there are any.
fn mentions(agent: &Described, words: &str) -> bool {
    let texts = agent.methods.iter().flat_map(|method| [&method.name, &method.description]);
    let mut texts = texts.chain([&agent.name, &agent.description]).map(|text| text.to_lowercase());
    words.trim().is_empty() || texts.any(|text| words.split_whitespace().any(|word| text.contains(word)))
}

impl From<Found> for Match {
    fn from(Found { did, name, skills, description, web_did, credential, .. }: Found) -> Self {
        Self { did: did.to_string(), name, skills, description, web_did, credential, ..Self::default() }
    }
}

impl From<Card> for Match {
    fn from(card: Card) -> Self {
        Self {
            did: card.did.to_string(),
            skills: plain_skills(&card).map(|skill| skill.name.clone()).collect(),
            name: card.name,
            description: card.description,
            web_did: card.web_did,
            credential: card.credential,
            ..Self::default()
        }
    }
}

impl From<Described> for Match {
    fn from(agent: Described) -> Self {
        Self {
            did: agent.did.unwrap_or_else(|| agent.url.clone()),
            skills: agent.methods.iter().map(|method| method.name.clone()).collect(),
            inputs: agent.methods.into_iter().map(|method| (method.name, method.input)).collect(),
            name: agent.name,
            description: agent.description,
            url: Some(agent.url),
            ..Self::default()
        }
    }
}
