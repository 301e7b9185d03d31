//! `keryx owner`. Only spreading a revocation needs a node.

use std::{fs::File, io::Write, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use keryx_gateway::api::{Revocation, Revoked};
use keryx_node::{Code, Credential, Notice, OwnerKey, Result, Timestamp, WebDid, support};
use serde_json::json;

use super::{Invocation, identity, status::rows};
use crate::{args::OwnerCommand, output::Outcome};

const DEFAULT_TTL: f64 = 90.0 * 86_400.0;

pub(super) async fn run(it: &Invocation, command: OwnerCommand) -> Outcome {
    match command {
        OwnerCommand::New { key, domain, out } => {
            let name = domain.map(|domain| WebDid::new(false, &domain.parse()?, &[], None)).transpose()?;
            let owner = OwnerKey::generate(name);
            // Never over an earlier key, which could then revoke nothing.
            let file = File::options().write(true).create_new(true).mode(0o600).open(&key);
            let written =
                file.and_then(|mut file| writeln!(file, "{}", *owner.to_text()).and(file.sync_all()));
            written.map_err(|error| support::io_error(&key, error))?;
            show(it, &owner, out.as_deref())?;
            it.output
                .note(&format!("{} is secret, and no node needs it: it can stay offline.", key.display()));
            Ok(())
        }
        OwnerCommand::Show { key, out } => show(it, &read(&key)?, out.as_deref()),
        OwnerCommand::Issue { key, did, role, ttl } => {
            let (now, ttl) = (Timestamp::now(), Duration::from_secs_f64(ttl.unwrap_or(DEFAULT_TTL)));
            let text = read(&key)?.issue(did.parse()?, &role, now, now + ttl)?;
            let mut line = json!(Credential::read(&text)?);
            line["credential"] = text.as_str().into();
            it.output.item(&line, |_| text)
        }
        OwnerCommand::Revoke { key, did, offline } => {
            let notice = read(&key)?.revoke(did.parse()?, Timestamp::now());
            if offline {
                return it
                    .output
                    .item(&json!({"did": notice.subject, "revocation": notice.to_text()}), |_| {
                        notice.to_text()
                    });
            }
            publish(it, &notice).await
        }
        OwnerCommand::Publish { revocation } => {
            let is_text = revocation.contains(':') && !Path::new(&revocation).exists();
            publish(
                it,
                &Notice::from_text(&if is_text { revocation } else { support::read(revocation.as_ref())? })?,
            )
            .await
        }
    }
}

/// The credential in a file, as `issue` printed it with or without `--json`.
pub(super) fn credential(path: &Path) -> Result<String> {
    let text = support::read(path)?;
    let in_json = serde_json::from_str::<serde_json::Value>(&text)
        .ok()
        .and_then(|line| Some(line["credential"].as_str()?.into()));
    let text: String = in_json.unwrap_or_else(|| text.split_whitespace().collect());
    Credential::read(&text)
        .map(|_| text)
        .map_err(|error| Code::InvalidInput.because(format_args!("{}: {error}", path.display())))
}

fn read(path: &Path) -> Result<OwnerKey> {
    OwnerKey::from_text(&support::read(path)?)
        .map_err(|error| Code::InvalidInput.because(format_args!("{}: {error}", path.display())))
}

fn show(it: &Invocation, owner: &OwnerKey, out: Option<&Path>) -> Outcome {
    let (document, name) = (owner.document(Timestamp::now()), owner.name());
    let written = match (name.zip(document.as_ref()), out) {
        (Some((name, document)), Some(out)) => Some(identity::write(out, &name.location(), document)?),
        (None, Some(_)) => {
            return Err(Code::InvalidInput.because("this owner has no domain, and so no document").into());
        }
        _ => None,
    };
    it.output.item(&json!({"did": owner.did(), "web_did": name, "document": document}), |_| {
        [
            rows("Owner", [owner.did().to_string()]),
            rows("Name", name.map(WebDid::to_string)),
            rows("Wrote", written),
        ]
        .concat()
        .join("\n")
    })?;
    if let Some(name) = name {
        let how = if out.is_none() { " `keryx owner show KEY --out DIR` writes it." } else { "" };
        it.output.note(&format!(
            "The name works once its document is at https://{}{}.{how}",
            name.host(),
            name.location()
        ));
    }
    Ok(())
}

async fn publish(it: &Invocation, notice: &Notice) -> Outcome {
    let client = it.client().map_err(|error| {
        error.about("nothing is revoked until a node spreads it; see `keryx owner revoke --offline`")
    })?;
    let revoked: Revoked =
        client.post(&["revocations"], &Revocation { revocation: notice.to_text() }).one().await?;
    it.output.item(&revoked, identity::revoked)
}
