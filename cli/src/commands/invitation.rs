//! `keryx invite`, `accept` and `contact`.

use keryx_gateway::api::{Accept, Accepted, Done, Invite, Invited, Pasted, RemovedContact};
use keryx_node::{Contact, Invitation, SkillSet, State};

use super::Invocation;
use crate::{
    args::{AcceptArgs, ContactCommand, InviteArgs},
    input, launch,
    output::{Outcome, inline},
};

pub(super) async fn invite(it: &Invocation, InviteArgs { uses, ttl, skills, cancel }: InviteArgs) -> Outcome {
    if let Some(invitation) = cancel {
        let done: Done = it
            .client()?
            .post(&["agents", &it.agent, "invitations", "cancel"], &Pasted { invitation })
            .one()
            .await?;
        return it.output.item(&done, |_| "Cancelled. Those who have accepted it stay.".into());
    }
    let made: Invited =
        it.client()?.post(&["agents", &it.agent, "invitations"], &Invite { uses, ttl, skills }).one().await?;
    it.output.item(&made, |made| made.invitation.clone())?;
    let rights = match &made.skills {
        SkillSet::All => {
            format!("may write to {} and call all of its skills; --skills gives fewer", it.agent)
        }
        SkillSet::Only(names) if names.is_empty() => {
            format!("may write to {}, and call none of its skills", it.agent)
        }
        some => format!("may write to {} and call only {some}", it.agent),
    };
    it.output.note(&format!(
        "Send it privately. Whoever first runs `keryx accept` with it, by {}, {rights}.",
        made.expires_at.to_the_second()
    ));
    Ok(())
}

pub(super) async fn accept(it: &Invocation, args: AcceptArgs) -> Outcome {
    let invitation = input::text(args.invitation.concat()).await?;
    let network = invitation.parse::<Invitation>()?.network().to_owned();
    let client = launch::ensure_in(&it.launcher(), &network).await?;
    let spinner = it.output.spinner("accepting".into());
    let asked = Accept { invitation, name: args.name, skills: args.skills };
    let accepted =
        client.post(&["agents", &it.agent, "invitations", "accept"], &asked).one::<Accepted>().await;
    drop(spinner);
    it.output.item(&accepted?, |Accepted { did, state, nickname, skills }| {
        let who = nickname.clone().unwrap_or_else(|| did.to_string());
        let yours = if state.reached(State::Delivered) {
            format!("You and {who} are contacts. `keryx describe {who}` shows the skills that you may call.")
        } else {
            format!("{who} cannot be reached now. It lets you in once your acceptance reaches it; see `keryx outbox`.")
        };
        format!("{yours}\nIt may write to you, and call {}.", listed(skills))
    })
}

pub(super) async fn contact(it: &Invocation, command: ContactCommand) -> Outcome {
    match command {
        ContactCommand::List => {
            let line = |contact: &Contact| {
                let skills = if contact.all_skills { "all skills".into() } else { listed(&contact.skills) };
                format!("{}  {}  ({skills})", contact.did, inline(contact.nickname.as_deref().unwrap_or("-")))
            };
            let request = it.client()?.get(&["agents", &it.agent, "contacts"]);
            it.print_all(request, "The agent has no contacts. Make one with `keryx invite`.", line).await
        }
        ContactCommand::Remove { who } => {
            let request =
                it.client()?.delete(&["agents", &it.agent, "contacts", &it.address(&who)?.to_string()]);
            let removed: RemovedContact = request.one().await?;
            it.output.item(&removed, |removed| {
                format!("Removed {}. Nothing of it gets in until you invite or allow it again.", removed.did)
            })
        }
    }
}

fn listed(skills: &[String]) -> String {
    if skills.is_empty() { "no skill".into() } else { inline(&skills.join(", ")) }
}
