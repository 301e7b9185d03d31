//! `keryx invite`, `accept` and `contact`.

use keryx_gateway::api::{Accept, Accepted, Done, EditContact, Invite, Invited, Pasted, RemovedContact};
use keryx_node::{Address, Code, Contact, Invitation, InviteeRights, Result, State, nicknames};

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
    let who = match uses {
        None | Some(1) => "Whoever first runs".into(),
        Some(uses) => format!("The first {uses} who run"),
    };
    it.output.note(&format!(
        "Send it privately. {who} `keryx accept` with it, by {}, {}",
        made.expires_at.to_the_second(),
        describe_rights(&it.agent, &made.rights)
    ));
    Ok(())
}

pub(super) async fn accept(it: &Invocation, args: AcceptArgs) -> Outcome {
    let invitation = input::text(args.invitation.concat()).await?;
    let network = invitation.parse::<Invitation>()?.network().to_owned();
    let client = launch::ensure_in(&it.launcher(), &network).await?;
    let spinner = it.output.spinner("accepting".into());
    let login =
        std::env::var("USER").ok().filter(|name| it.agent == "default" && nicknames::check(name).is_ok());
    let asked = Accept { invitation, name: args.name, my_name: args.my_name.or(login), skills: args.skills };
    let accepted =
        client.post(&["agents", &it.agent, "invitations", "accept"], &asked).one::<Accepted>().await;
    drop(spinner);
    it.output.item(&accepted?, |Accepted { did, state, nickname, my_name, may_write, skills }| {
        let who = nickname.clone().unwrap_or_else(|| did.to_string());
        let mut yours = if state.reached(State::Delivered) {
            format!("You and {who} are contacts. `keryx describe {who}` shows the skills that you may call.")
        } else {
            format!("{who} cannot be reached now. It lets you in once your acceptance reaches it; see `keryx outbox`.")
        };
        if let Some(name) = my_name {
            yours += &format!("\nYou have introduced yourself as {name}.");
        }
        if !may_write {
            return format!("{yours}\nA rule denies it, so nothing of it gets in; see `keryx agent show`.");
        }
        format!("{yours}\nIt may write to you, and call {}.", listed(skills))
    })
}

pub(super) async fn contact(it: &Invocation, command: ContactCommand) -> Outcome {
    match command {
        ContactCommand::List => {
            let request = it.client()?.get(&["agents", &it.agent, "contacts"]);
            it.print_all(
                request,
                "The agent has no contacts. Make one with `keryx invite`.",
                describe_contact,
            )
            .await
        }
        ContactCommand::Adopt { who, name } => {
            let edit = EditContact { adopt_name: name.is_none(), nickname: name, skills: None };
            edit_contact(it, offerer(it, &who).await?, edit).await
        }
        ContactCommand::Limit { who, skills } => {
            edit_contact(
                it,
                it.address(&who)?,
                EditContact { skills: Some(skills), ..EditContact::default() },
            )
            .await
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

async fn edit_contact(it: &Invocation, who: Address, edit: EditContact) -> Outcome {
    let request = it.client()?.patch(&["agents", &it.agent, "contacts", &who.to_string()], &edit);
    it.output.item(&request.one::<Contact>().await?, describe_contact)
}

/// The one contact that has offered this name, or else the address that it is.
async fn offerer(it: &Invocation, who: &str) -> Result<Address> {
    let mut contacts = it.client()?.get(&["agents", &it.agent, "contacts"]).all::<Contact>().await?;
    contacts.retain(|contact| contact.offered_name.as_deref() == Some(who));
    match &contacts[..] {
        [] => it.address(who),
        [only] => Ok(only.did.into()),
        _ => Err(Code::InvalidInput.because(format_args!(
            "several contacts call themselves {who}; name one by its DID, from `keryx contact list`"
        ))),
    }
}

fn describe_contact(contact: &Contact) -> String {
    let skills = match contact {
        Contact { may_write: false, .. } => "denied".into(),
        Contact { all_skills: true, .. } => "all skills".into(),
        _ => listed(&contact.skills),
    };
    let line = format!("{}  {}  ({skills})", contact.did, inline(contact.nickname.as_deref().unwrap_or("-")));
    match (&contact.nickname, contact.offered_name.as_deref().map(inline)) {
        (None, Some(name)) => format!("{line}  calls itself {name}; `keryx contact adopt {name}` takes that"),
        _ => line,
    }
}

/// It completes a sentence about whoever accepts.
fn describe_rights(agent: &str, rights: &InviteeRights) -> String {
    let mut text = if !rights.may_write {
        format!("will be refused, as {agent} denies anyone.")
    } else if rights.all_skills {
        format!("may write to {agent} and call all of its skills.")
    } else {
        format!("may write to {agent} and call {}.", listed(&rights.skills))
    };
    if !rights.open_skills.is_empty() {
        text += &format!(" Anyone may call {}, with no invitation.", listed(&rights.open_skills));
    } else if rights.all_skills {
        text += " --skills gives fewer.";
    }
    if rights.has_other_rules {
        text +=
            " A rule about the one who accepts can give more or less; `keryx contact list` will show that.";
    }
    text
}

fn listed(skills: &[String]) -> String {
    if skills.is_empty() { "no skill".into() } else { inline(&skills.join(", ")) }
}
