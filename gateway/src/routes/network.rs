//! Asking the network: search, records, cards and documents.

use axum::Json;
use keryx_node::{Address, Card, Found, Located, support::Nicknames};
use serde_json::Value;

use crate::{
    api::{Match, Protocol},
    http::{Params, Replies, Reply, list},
};

pub(super) async fn resolve(params: Params) -> Reply<Value> {
    Ok(Json(match Nicknames::spell_out(params.node().home(), params.required("did")?)? {
        Address::Key(did) => params.within(params.node().resolve(did)).await?,
        name => params.within(params.node().web_document(&name)).await?.json().clone(),
    }))
}

pub(super) async fn describe(params: Params) -> Reply<Card> {
    Ok(Json(params.within(async { params.agent()?.describe(params.key("did").await?).await }).await?))
}

pub(super) async fn find(params: Params) -> Replies<Match> {
    let owner = params.optional::<String>("owner")?;
    let owner = owner.map(|owner| Nicknames::owner_in(params.node().home(), &owner)).transpose()?;
    let mut all = params.within(params.node().find(&params.required::<String>("q")?)).await?;
    all.retain(|found| {
        owner
            .as_ref()
            .is_none_or(|owner| found.credential.as_ref().is_some_and(|credential| owner.issued(credential)))
    });
    let matched = |Found { did, name, skills, description, web_did, credential, .. }| Match {
        did: did.to_string(),
        name,
        skills,
        description,
        web_did,
        credential,
        ..Match::default()
    };
    list(all.into_iter().map(matched).collect())
}

pub(super) async fn find_outside(params: Params) -> Replies<Match> {
    let (place, words) =
        (params.required("at")?, params.optional::<String>("q")?.unwrap_or_default().to_lowercase());
    let found = params.within(async {
        let place = match params.node().locate(&place).await? {
            Located::Network(did) => {
                let Card { did, name, description, skills, web_did, credential, .. } =
                    params.agent()?.describe(did).await?;
                let skills = skills.into_iter().map(|skill| skill.name).collect();
                return Ok(vec![Match {
                    did: did.to_string(),
                    name,
                    skills,
                    description,
                    web_did,
                    credential,
                    ..Match::default()
                }]);
            }
            place => place,
        };
        let mut agents = params.anp()?.agents(&place).await?;
        agents.retain(|agent| {
            let texts = agent
                .methods
                .iter()
                .flat_map(|method| [&method.name, &method.description])
                .chain([&agent.name, &agent.description]);
            words.trim().is_empty()
                || texts
                    .map(|text| text.to_lowercase())
                    .any(|text| words.split_whitespace().any(|word| text.contains(word)))
        });
        Ok(agents
            .into_iter()
            .map(|agent| Match {
                did: agent.did.unwrap_or_else(|| agent.url.clone()),
                skills: agent.methods.iter().map(|method| method.name.clone()).collect(),
                inputs: agent.methods.into_iter().map(|method| (method.name, method.input)).collect(),
                name: agent.name,
                description: agent.description,
                url: Some(agent.url),
                ..Match::default()
            })
            .collect())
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
