//! Names, keys, invitations, approvals and the audit log.

use std::time::Duration;

use axum::{Json, extract::State};
use keryx_node::{
    Address, Agent, AgentInfo, Code, Contact, CurrentKey, Did, Domain, Explanation, Invitation,
    InvitationStatus, Node, Notice, Result, SkillSet, nicknames,
};
use serde_json::Value;

use super::{
    extract::{JsonBody, PathAgent, PathParam, Timeout},
    publishing::{published_info, wait_published},
};
use crate::{
    anp,
    api::{
        Accept, Accepted, Decision, Done, EditContact, Explain, Invite, Invited, Named, Pasted, Preview,
        RemovedContact, Revocation, Revoked, Waiting, seconds,
    },
    http::{Replies, Reply, lines, list},
    public,
    state::Shared,
};

const DEFAULT_INVITATION_TTL: Duration = Duration::from_hours(7 * 24);

pub(super) async fn set_domain(
    State(shared): State<Shared>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(domain): JsonBody<Domain>,
) -> Reply<Named> {
    if let Some(path) = &domain.path {
        public::check_free(path)?;
    }
    agent.set_domain(domain).await?;
    wait_published(&shared.node, &agent, timeout).await?;
    named(&shared, &agent)
}

pub(super) async fn domain(State(shared): State<Shared>, PathAgent(agent): PathAgent) -> Reply<Named> {
    named(&shared, &agent)
}

pub(super) async fn deactivate(State(shared): State<Shared>, PathAgent(agent): PathAgent) -> Reply<Named> {
    agent.deactivate_domain().await?;
    named(&shared, &agent)
}

pub(super) async fn rotate(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
) -> Reply<AgentInfo> {
    let successor = agent.rotate().await?;
    published_info(&node, &successor, timeout).await
}

pub(super) async fn revoke(PathAgent(agent): PathAgent) -> Reply<Revoked> {
    Ok(Json(Revoked { holders: agent.revoke().await?, did: agent.did(), by: agent.did() }))
}

pub(super) async fn publish(
    State(node): State<Node>,
    JsonBody(given): JsonBody<Revocation>,
) -> Reply<Revoked> {
    let notice = Notice::from_text(&given.revocation)?;
    Ok(Json(Revoked { did: notice.subject, by: notice.issuer, holders: node.publish(notice).await? }))
}

pub(super) async fn current_key(
    State(node): State<Node>,
    PathParam(address): PathParam<Address>,
    timeout: Timeout,
) -> Reply<CurrentKey> {
    Ok(Json(timeout.run(node.current_key(&address)).await?))
}

pub(super) async fn explain(
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(asked): JsonBody<Explain>,
) -> Reply<Explanation> {
    let explaining = agent.explain(&asked.caller, asked.skill.as_deref(), asked.credential.as_deref());
    Ok(Json(timeout.run(explaining).await?))
}

pub(super) async fn preview(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(asked): JsonBody<Preview>,
) -> Reply<serde_json::Value> {
    let task = asked.task.as_ref().map(|spec| super::calls::task(node.limits(), spec)).transpose()?;
    Ok(Json(timeout.run(agent.preview(&asked.caller, &asked.request, task.as_ref(), asked.results)).await?))
}

pub(super) async fn invite(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(asked): JsonBody<Invite>,
) -> Reply<Invited> {
    let ttl = asked.ttl.map_or(Ok(DEFAULT_INVITATION_TTL), |ttl| seconds("ttl", ttl))?;
    wait_published(&node, &agent, timeout).await?;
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

pub(super) async fn invitation_status(
    PathAgent(agent): PathAgent,
    JsonBody(pasted): JsonBody<Pasted>,
) -> Reply<InvitationStatus> {
    Ok(Json(agent.invitation_status(&pasted.invitation.parse()?).await?))
}

pub(super) async fn cancel(PathAgent(agent): PathAgent, JsonBody(pasted): JsonBody<Pasted>) -> Reply<Done> {
    agent.cancel_invitation(&pasted.invitation.parse()?).await?;
    Ok(Json(Done {}))
}

pub(super) async fn accept(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    timeout: Timeout,
    JsonBody(asked): JsonBody<Accept>,
) -> Reply<Accepted> {
    let invitation: Invitation = asked.invitation.parse()?;
    let did = invitation.did();
    // First, so that a name which cannot be used does not spend the invitation.
    let new_name = match &asked.name {
        Some(name) => give_nickname(&node, name, did)?.then_some(name),
        None => None,
    };
    let my_name = match asked.my_name.as_deref() {
        Some("none") => None,
        given => given.or(agent.default_introduction()),
    };
    let sent = agent.accept_as(&invitation, my_name, asked.skills).await;
    if let (Err(_), Some(name)) = (&sent, new_name) {
        nicknames::write(node.home(), name, None)?;
    }
    let state = sent?.state;
    wait_published(&node, &agent, timeout).await?;
    let Contact { may_write, skills, .. } = agent.as_contact(did).await?;
    Ok(Json(Accepted {
        did,
        state,
        nickname: asked.name,
        my_name: my_name.map(String::from),
        may_write,
        skills,
    }))
}

pub(super) async fn contacts(PathAgent(agent): PathAgent) -> Replies<Contact> {
    list(agent.contacts().await?)
}

pub(super) async fn edit_contact(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    PathParam(contact): PathParam<Address>,
    JsonBody(edit): JsonBody<EditContact>,
) -> Reply<Contact> {
    let did = node.key_of(&contact).await?;
    if let Some(skills) = edit.skills {
        agent.limit_contact(did, skills).await?;
    }
    match (&edit.nickname, edit.adopt_name) {
        (Some(_), true) => {
            return Err(Code::InvalidInput.because("give `nickname` or `adopt_name`, not both").into());
        }
        (Some(name), false) => drop(nicknames::write(node.home(), name, Some(did.into()))?),
        (None, true) => drop(agent.adopt_name(did).await?),
        (None, false) => {}
    }
    Ok(Json(agent.as_contact(did).await?))
}

pub(super) async fn remove_contact(
    State(node): State<Node>,
    PathAgent(agent): PathAgent,
    PathParam(contact): PathParam<Address>,
) -> Reply<RemovedContact> {
    let did = node.key_of(&contact).await?;
    agent.remove_contact(did).await?;
    Ok(Json(RemovedContact { did }))
}

pub(super) async fn approvals(State(node): State<Node>) -> Replies<Waiting> {
    let waiting_at = |agent: Agent| {
        agent.approvals().into_iter().map(move |call| Waiting { agent: agent.name().into(), call })
    };
    list(node.agents().into_iter().flat_map(waiting_at).collect())
}

pub(super) async fn decide(
    State(node): State<Node>,
    PathParam(id): PathParam<String>,
    JsonBody(Decision { approve }): JsonBody<Decision>,
) -> Reply<Waiting> {
    let has_call = |agent: &Agent| agent.approvals().iter().any(|call| call.id == id.trim());
    let agent = node.agents().into_iter().find(has_call).unwrap_or_else(|| node.default_agent());
    Ok(Json(Waiting { call: agent.decide(&id, approve)?, agent: agent.name().into() }))
}

pub(super) async fn audit(PathAgent(agent): PathAgent) -> Replies<Value> {
    lines(agent.audit_log().await?)
}

/// Returns whether the nickname is new.
fn give_nickname(node: &Node, name: &str, did: Did) -> Result<bool> {
    let home = node.home();
    let is_new = nicknames::read(home)?.iter().all(|(taken, _)| taken != name);
    nicknames::write(home, name, Some(did.into())).map(|_| is_new)
}

fn named(shared: &Shared, agent: &Agent) -> Reply<Named> {
    let files = agent.web_files(shared.public_url.as_ref().map(|url| anp::base_url(url, agent)).as_deref());
    let first = files.first().ok_or_else(|| {
        Code::NotFound.because("the agent has no domain name; give it one by naming a domain")
    })?;
    let served = shared.public_url == Some(format!("https://{}", first.host));
    Ok(Json(Named { name: agent.name().into(), did: agent.did(), web_did: agent.web_did(), files, served }))
}
