//! `keryx owner`. Only spreading a revocation needs a node.

use std::{fs::File, io::Write, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use keryx_gateway::api::{Revocation, Revoked};
use keryx_io::{
    file::{io_error, read_credential, read_text},
    passphrase::Locked,
};
use keryx_node::{Address, Code, Credential, CurrentKey, Did, Notice, OwnerKey, Result, Timestamp, WebDid};
use serde_json::json;
use zeroize::Zeroizing;

use super::{Invocation, domain};
use crate::{
    args::OwnerCommand,
    output::{Outcome, inline, rows},
    passphrase,
};

const DEFAULT_TTL: f64 = 90.0 * 86_400.0;

pub(super) async fn run(it: &Invocation, command: OwnerCommand) -> Outcome {
    match command {
        OwnerCommand::New { key, domain, out, encrypt } => {
            let name = domain.map(|domain| WebDid::new(false, &domain.parse()?, &[], None)).transpose()?;
            let owner = OwnerKey::generate(name);
            let mut text = owner.to_text();
            if encrypt || it.passphrase_file.is_some() {
                let passphrase = passphrase::new(it.passphrase_file.as_deref(), "--passphrase-file")?;
                text = Locked::seal(text.as_bytes(), &passphrase)?.into();
            }
            // Never over an earlier key, which could then revoke nothing.
            let file = File::options().write(true).create_new(true).mode(0o600).open(&key);
            let written = file.and_then(|mut file| writeln!(file, "{}", *text).and(file.sync_all()));
            written.map_err(|error| io_error(&key, error))?;
            show(it, &owner, out.as_deref())?;
            it.output
                .note(&format!("{} is secret, and no node needs it: it can stay offline.", key.display()));
            Ok(())
        }
        OwnerCommand::Show { key, out } => show(it, &read(it, &key)?, out.as_deref()),
        OwnerCommand::Issue { key, did, role, ttl } => {
            let now = Timestamp::now();
            let ttl = Duration::from_secs_f64(ttl.unwrap_or(DEFAULT_TTL));
            let text = read(it, &key)?.issue(key_of(it, &did).await?, &role, now, now + ttl)?;
            let mut line = json!(Credential::read(&text)?);
            line["credential"] = text.as_str().into();
            it.output.item(&line, |_| text)
        }
        OwnerCommand::Revoke { key, did, offline } => {
            let owner = read(it, &key)?;
            let named = key_of(it, &did).await?;
            let notice = owner.revoke(named, Timestamp::now());
            if offline {
                return it
                    .output
                    .item(&json!({"did": notice.subject, "revocation": notice.to_text()}), |_| {
                        notice.to_text()
                    });
            }
            let now = current(it, &named.into()).await.ok();
            publish(it, &notice).await?;
            if now.as_ref().is_some_and(|now| now.owner != Some(owner.did())) {
                it.output.note("Its record does not name this owner. Only nodes that it has shown this owner's credential to will heed that.");
            }
            match now.filter(|now| now.did != named) {
                Some(heir) => publish(it, &owner.revoke(heir.did, Timestamp::now())).await,
                None => Ok(()),
            }
        }
        OwnerCommand::Publish { revocation } => {
            let is_text = revocation.contains(':') && !Path::new(&revocation).exists();
            publish(
                it,
                &Notice::from_text(&if is_text { revocation } else { read_text(revocation.as_ref())? })?,
            )
            .await
        }
    }
}

/// The credential in a file, as `issue` printed it with or without `--json`.
pub(super) fn credential(path: &Path) -> Result<String> {
    let text = read_credential(path)?;
    Credential::read(&text).map(|_| text).map_err(|error| {
        Code::InvalidInput
            .because(format_args!("{} must hold what `keryx owner issue` printed: {error}", path.display()))
    })
}

/// Only a name needs a node.
async fn key_of(it: &Invocation, text: &str) -> Result<Did> {
    match it.address(text)? {
        Address::Key(did) => Ok(did),
        name => Ok(current(it, &name).await?.did),
    }
}

async fn current(it: &Invocation, address: &Address) -> Result<CurrentKey> {
    it.client()?
        .get(&["dids", &address.to_string(), "key"])
        .with("timeout", Some(it.timeout.unwrap_or(5.0)))
        .one()
        .await
}

fn read(it: &Invocation, path: &Path) -> Result<OwnerKey> {
    let text = Zeroizing::new(read_text(path)?);
    let key = match Locked::read(&text) {
        Some(locked) => locked
            .open(passphrase::text(&it.passphrase(true)?))
            .and_then(|text| Ok(OwnerKey::from_text(str::from_utf8(&text).unwrap_or_default())?)),
        None => OwnerKey::from_text(&text).map_err(Into::into),
    };
    key.map_err(|error| error.about(path.display()))
}

fn show(it: &Invocation, owner: &OwnerKey, out: Option<&Path>) -> Outcome {
    let document = owner.document(Timestamp::now());
    let name = owner.name();
    let written = match (name.zip(document.as_ref()), out) {
        (Some((name, document)), Some(out)) => Some(domain::write(
            out,
            &name.location(),
            document,
            &owner.did().to_string()["did:key:".len()..],
        )?),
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
    let spread: Revoked =
        client.post(&["revocations"], &Revocation { revocation: notice.to_text() }).one().await?;
    it.output.item(&spread, revoked)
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
