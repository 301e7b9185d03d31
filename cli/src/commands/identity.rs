//! An agent's domain name and key, and who gets in: `agent domain`, `explain`, `invite`, `accept`, `approval`.

use std::path::{Path, PathBuf};

use keryx_gateway::api::{
    Accepted, Decision, Done, Explain, Invite, Invited, Named, Pasted, Revoked, Waiting,
};
use keryx_node::{
    Code, Credential, Domain, Explanation, Invitation, Result, State, WebDid, Who, support::io_error,
};
use serde_json::Value;

use super::{Invocation, owner, status::rows};
use crate::{
    args::{ApprovalCommand, DomainArgs, InviteArgs},
    input, launch,
    output::{Outcome, block, inline, pretty},
};

pub(super) async fn domain(it: &Invocation, args: DomainArgs) -> Outcome {
    let (client, route) = (it.client()?, ["agents", &args.name, "domain"]);
    let request = match args.domain {
        Some(host) => {
            let mut domain = Domain::new(host.parse()?);
            (domain.web, domain.path, domain.handle, domain.proof) =
                (args.web, args.path, args.handle, args.proof.unwrap_or_default());
            client.post(&route, &domain)
        }
        None if args.deactivate => client.delete(&route),
        None => client.get(&route),
    };
    let named: Named = it.timed(request).one().await?;
    // A former name's documents are for another web server.
    let here =
        || named.files.iter().filter(|file| Some(&file.host) == named.files.first().map(|first| &first.host));
    let written = args
        .out
        .iter()
        .flat_map(|out| here().map(|file| write(out, &file.path, &file.content, "KeryxAgent")));
    let written = written.collect::<Result<Vec<_>>>()?;
    it.output.item(&named, |named| {
        let name = named.web_did.as_ref().map_or_else(|| "deactivated".into(), WebDid::to_string);
        let urls = named.files.iter().map(|file| format!("https://{}{}", file.host, file.path));
        [
            rows("Name", [name]),
            rows("DID", [named.did.to_string()]),
            rows("Documents", urls),
            rows("Wrote", written),
        ]
        .concat()
        .join("\n")
    })?;
    it.output.note(match (named.served, args.out) {
        (true, _) => "This node serves them.",
        (_, Some(_)) => "They count once the web server has them. Write them again after `keryx agent rotate`.",
        _ => "Nothing serves them yet. Write them out with --out DIR, or run the node with --public and that domain as --public-url.",
    });
    Ok(())
}

/// Writes a document below a web server's root, and returns its path. It replaces a DID document that is
/// in use only if that has the text `mark`, and so is of the same owner, or an agent's as this one is.
pub(super) fn write(root: &Path, location: &str, content: &Value, mark: &str) -> Result<String> {
    let path = root.join(location.trim_start_matches('/'));
    let before = std::fs::read_to_string(&path).unwrap_or_default();
    if before.contains("verificationMethod") && !before.contains(mark) && !before.contains("\"deactivated\"")
    {
        return Err(Code::InvalidInput.because(format_args!(
            "{} is another key's document; delete it first if that key is to lose the name",
            path.display()
        )));
    }
    let written = std::fs::create_dir_all(path.parent().unwrap_or(root))
        .and_then(|()| std::fs::write(&path, format!("{content:#}\n")));
    written.map(|()| path.display().to_string()).map_err(|error| io_error(&path, error))
}

pub(super) fn revoked(revoked: &Revoked) -> String {
    match revoked.holders {
        0 => format!(
            "Revoked {}, but no other node has heard yet. Keep this node running: it goes on trying.",
            revoked.did
        ),
        holders => format!("Revoked {}. Other nodes that hold the revocation: {holders}.", revoked.did),
    }
}

pub(super) fn owner_of(credential: &Credential) -> String {
    let owner =
        credential.owner_name.as_ref().map_or_else(|| credential.owner.to_string(), WebDid::to_string);
    let roles = if credential.roles.is_empty() {
        String::new()
    } else {
        format!(", as {}", credential.roles.join(", "))
    };
    format!("{owner}{}, until {}", inline(&roles), credential.expires.to_the_second())
}

pub(super) async fn explain(
    it: &Invocation,
    name: &str,
    caller: &str,
    skill: Option<String>,
    credential: Option<PathBuf>,
) -> Outcome {
    let asked = Explain {
        caller: it.address(caller)?,
        skill,
        credential: credential.as_deref().map(owner::credential).transpose()?,
    };
    let explained: Explanation =
        it.timed(it.client()?.post(&["agents", name, "explain"], &asked)).one().await?;
    it.output.item(&explained, |explained| {
        let sections = [
            rows(if explained.allowed { "Allowed" } else { "Refused" }, [inline(&explained.reason)]),
            rows(
                "Approval",
                explained.approval.then(|| "each call waits for `keryx approval approve`".into()),
            ),
            rows("Quota", explained.quota_left.map(|left| format!("{left} left"))),
            rows("Known as", explained.known_as.iter().map(Who::to_string)),
            rows("Notes", explained.notes.iter().map(|note| inline(note))),
        ];
        sections.concat().join("\n")
    })
}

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
    let invitation = String::from_utf8_lossy(&input::argument(words.concat()).await?).into_owned();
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

pub(super) async fn approval(it: &Invocation, command: ApprovalCommand) -> Outcome {
    let (id, approve) = match command {
        ApprovalCommand::List => {
            return it.print_all(it.client()?.get(&["approvals"]), "No call is waiting.", waiting).await;
        }
        ApprovalCommand::Approve { id } => (id, true),
        ApprovalCommand::Reject { id } => (id, false),
    };
    let decided: Waiting = it.client()?.post(&["approvals", &id], &Decision { approve }).one().await?;
    it.output.item(&decided, |decided| {
        format!("{} {}", if approve { "Approved" } else { "Rejected" }, waiting(decided))
    })
}

fn waiting(Waiting { agent, call }: &Waiting) -> String {
    let head =
        format!("{}  {agent} {}  until {}", call.id, inline(&call.skill), call.expires_at.to_the_second());
    let from = [
        Some(call.caller.to_string()),
        call.web_did.as_ref().map(WebDid::to_string),
        call.credential.as_ref().map(owner_of),
    ];
    format!(
        "{head}\n    from {}\n{}",
        from.into_iter().flatten().collect::<Vec<_>>().join(", "),
        block(&pretty(&call.request), "    ")
    )
}
