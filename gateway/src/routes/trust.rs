//! Names, keys, invitations, approvals and the audit log.

use std::time::Duration;

use axum::Json;
use keryx_node::{
    Agent, AgentInfo, Code, Contact, Did, Domain, Explanation, Invitation, Notice, Result, SkillSet,
    nicknames,
};
use serde_json::Value;

use super::agents::{settle, settled};
use super::params::{JsonBody, Params};
use crate::{
    anp,
    api::{
        Accept, Accepted, CurrentKey, Decision, Done, Explain, Invite, Invited, Named, Pasted,
        RemovedContact, Revocation, Revoked, Waiting, seconds,
    },
    http::{Replies, Reply, lines, list},
    public,
};

const INVITATION: Duration = Duration::from_hours(7 * 24);

pub(super) async fn set_domain(params: Params, JsonBody(domain): JsonBody<Domain>) -> Reply<Named> {
    let agent = params.agent()?;
    domain.path.as_deref().map(public::check_free).transpose()?;
    agent.set_domain(domain).await?;
    settle(&params, &agent).await?;
    named(&params, &agent)
}

pub(super) async fn domain(params: Params) -> Reply<Named> {
    named(&params, &params.agent()?)
}

pub(super) async fn deactivate(params: Params) -> Reply<Named> {
    params.agent()?.deactivate_domain().await?;
    domain(params).await
}

pub(super) async fn rotate(params: Params) -> Reply<AgentInfo> {
    settled(&params, &params.agent()?.rotate().await?).await
}

pub(super) async fn revoke(params: Params) -> Reply<Revoked> {
    let agent = params.agent()?;
    Ok(Json(Revoked { holders: agent.revoke().await?, did: agent.did(), by: agent.did() }))
}

pub(super) async fn publish(params: Params, JsonBody(given): JsonBody<Revocation>) -> Reply<Revoked> {
    let notice = Notice::from_text(&given.revocation)?;
    Ok(Json(Revoked {
        did: notice.subject,
        by: notice.issuer,
        holders: params.node().publish(notice).await?,
    }))
}

pub(super) async fn current_key(params: Params) -> Reply<CurrentKey> {
    let (did, owner) = params.within(params.node().current_key(&params.required("did")?)).await?;
    Ok(Json(CurrentKey { did, owner }))
}

pub(super) async fn explain(params: Params, JsonBody(asked): JsonBody<Explain>) -> Reply<Explanation> {
    let agent = params.agent()?;
    Ok(Json(
        params
            .within(agent.explain(&asked.caller, asked.skill.as_deref(), asked.credential.as_deref()))
            .await?,
    ))
}

pub(super) async fn invite(params: Params, JsonBody(asked): JsonBody<Invite>) -> Reply<Invited> {
    let agent = params.agent()?;
    let ttl = asked.ttl.map_or(Ok(INVITATION), |ttl| seconds("ttl", ttl))?;
    settle(&params, &agent).await?;
    let skills = asked.skills.unwrap_or(SkillSet::All);
    let invitation = agent.invite_to(asked.uses.unwrap_or(1), ttl, skills.clone()).await?;
    Ok(Json(Invited {
        invitation: invitation.to_string(),
        did: invitation.did(),
        expires_at: invitation.expires(),
        rights: agent.invitee_rights(&skills)?,
        skills,
    }))
}

pub(super) async fn cancel(params: Params, JsonBody(pasted): JsonBody<Pasted>) -> Reply<Done> {
    params.agent()?.cancel_invitation(&pasted.invitation.parse()?).await?;
    Ok(Json(Done {}))
}

pub(super) async fn accept(params: Params, JsonBody(asked): JsonBody<Accept>) -> Reply<Accepted> {
    let agent = params.agent()?;
    let invitation: Invitation = asked.invitation.parse()?;
    let did = invitation.did();
    // First, so that a name which cannot be used does not spend the invitation.
    let new_name = match &asked.name {
        Some(name) => give_nickname(&params, name, did)?.then_some(name),
        None => None,
    };
    let sent = match asked.skills {
        Some(skills) => agent.accept_with(&invitation, skills).await,
        None => agent.accept(&invitation).await,
    };
    if let (Err(_), Some(name)) = (&sent, new_name) {
        nicknames::write(params.node().home(), name, None)?;
    }
    let state = sent?.state;
    settle(&params, &agent).await?;
    let Contact { may_write, skills, .. } = agent.as_contact(did).await?;
    Ok(Json(Accepted { did, state, nickname: asked.name, may_write, skills }))
}

pub(super) async fn contacts(params: Params) -> Replies<Contact> {
    list(params.agent()?.contacts().await?)
}

pub(super) async fn remove_contact(params: Params) -> Reply<RemovedContact> {
    let did = params.key("did").await?;
    params.agent()?.remove_contact(did).await?;
    Ok(Json(RemovedContact { did }))
}

pub(super) async fn approvals(params: Params) -> Replies<Waiting> {
    let of = |agent: Agent| {
        agent.approvals().into_iter().map(move |call| Waiting { agent: agent.name().into(), call })
    };
    list(params.node().agents().into_iter().flat_map(of).collect())
}

pub(super) async fn decide(
    params: Params,
    JsonBody(Decision { approve }): JsonBody<Decision>,
) -> Reply<Waiting> {
    let id = params.required::<String>("id")?;
    let node = params.node();
    let is_its = |agent: &Agent| agent.approvals().iter().any(|call| call.id == id.trim());
    let agent = node.agents().into_iter().find(is_its).unwrap_or_else(|| node.default_agent());
    Ok(Json(Waiting { call: agent.decide(&id, approve)?, agent: agent.name().into() }))
}

pub(super) async fn audit(params: Params) -> Replies<Value> {
    lines(params.agent()?.audit_log().await?)
}

/// Returns whether the nickname is new.
fn give_nickname(params: &Params, name: &str, did: Did) -> Result<bool> {
    let home = params.node().home();
    let is_new = nicknames::read(home)?.iter().all(|(taken, _)| taken != name);
    nicknames::write(home, name, Some(did.into())).map(|_| is_new)
}

fn named(params: &Params, agent: &Agent) -> Reply<Named> {
    let files =
        agent.web_files(params.shared.public_url.as_ref().map(|url| anp::base_url(url, agent)).as_deref());
    let first = files.first().ok_or_else(|| {
        Code::NotFound.because("the agent has no domain name; give it one by naming a domain")
    })?;
    let served = params.shared.public_url == Some(format!("https://{}", first.host));
    Ok(Json(Named { name: agent.name().into(), did: agent.did(), web_did: agent.web_did(), files, served }))
}
