//! `keryx invite` and `keryx accept`.

use keryx_gateway::api::{Accepted, Done, Invite, Invited, Pasted};
use keryx_node::{Invitation, State};

use super::Invocation;
use crate::{args::InviteArgs, input, launch, output::Outcome};

pub(super) async fn invite(it: &Invocation, InviteArgs { uses, ttl, cancel }: InviteArgs) -> Outcome {
    if let Some(invitation) = cancel {
        let done: Done = it
            .client()?
            .post(&["agents", &it.agent, "invitations", "cancel"], &Pasted { invitation })
            .one()
            .await?;
        return it.output.item(&done, |_| "Cancelled. Those who have accepted it stay.".into());
    }
    let made: Invited =
        it.client()?.post(&["agents", &it.agent, "invitations"], &Invite { uses, ttl }).one().await?;
    it.output.item(&made, |made| made.invitation.clone())?;
    it.output.note(&format!(
        "Send it privately. Whoever first runs `keryx accept` with it, by {}, is let in.",
        made.expires_at.to_the_second()
    ));
    Ok(())
}

pub(super) async fn accept(it: &Invocation, words: Vec<String>) -> Outcome {
    let invitation = input::text(words.concat()).await?;
    let network = invitation.parse::<Invitation>()?.network().to_owned();
    let client = launch::ensure_in(&it.launcher(), &network).await?;
    let spinner = it.output.spinner("accepting".into());
    let accepted = client
        .post(&["agents", &it.agent, "invitations", "accept"], &Pasted { invitation })
        .one::<Accepted>()
        .await;
    drop(spinner);
    it.output.item(&accepted?, |Accepted { did, state }| match state.reached(State::Delivered) {
        true => format!("You and {did} are contacts: each may write to the other, and call all of its skills."),
        false => {
            format!("{did} cannot be reached now. It lets you in once your acceptance reaches it; see `keryx outbox`.")
        }
    })
}
