//! The commands that work on a home folder itself: nicknames, the passphrase, and backups.

use std::path::Path;

use keryx_gateway::api::{Archive, Nickname};
use keryx_node::{
    Code, Node,
    support::{self, Nicknames},
};
use serde_json::json;

use super::Invocation;
use crate::{
    args::{NicknameCommand, PassphraseCommand},
    input,
    output::{Outcome, inline},
    passphrase,
};

pub(super) fn nickname(it: &Invocation, command: NicknameCommand) -> Outcome {
    let line = |nickname: &Nickname| format!("{}  {}", inline(&nickname.did), nickname.name);
    match command {
        NicknameCommand::Add { name, did } => it
            .output
            .item(&Nickname { did: Nicknames::write(&it.home, &name, Some(did.parse()?))?, name }, line),
        NicknameCommand::Remove { name } => {
            let gone = Nickname { did: Nicknames::write(&it.home, &name, None)?, name };
            it.output.item(&gone, |gone| format!("Removed {} ({}).", gone.name, inline(&gone.did)))
        }
        NicknameCommand::List => {
            let all = Nicknames::read(&it.home)?;
            if all.iter().next().is_none() {
                it.output.note("There are none. Make one with `keryx nickname add`.");
            }
            all.iter().try_for_each(|(name, did)| {
                it.output.item(&Nickname { name: name.into(), did: did.into() }, line)
            })
        }
    }
}

pub(super) fn change_passphrase(it: &Invocation, command: PassphraseCommand) -> Outcome {
    if keryx_gateway::Endpoint::find(&it.home).is_ok() {
        return Err(Code::InvalidInput.because("the node is running; `keryx stop` it first").into());
    }
    let had_one = support::has_passphrase(&it.home);
    let old = it.passphrase(had_one)?;
    let new = match command {
        PassphraseCommand::Set { new_file } => {
            let file = new_file.as_deref().or(it.passphrase_file.as_deref().filter(|_| !had_one));
            Some(passphrase::new(file, "--new-file")?)
        }
        PassphraseCommand::Remove if had_one => None,
        PassphraseCommand::Remove => {
            return Err(Code::InvalidInput
                .because(format_args!("{} has no passphrase", it.home.display()))
                .into());
        }
    };
    Node::change_passphrase(&it.home, passphrase::text(&old), passphrase::text(&new))?;
    it.output.item(&json!({"encrypted": new.is_some()}), |_| match new {
        Some(_) => {
            "The keys are encrypted, and lost without the passphrase. Earlier backups stay as they were."
                .into()
        }
        None => "The keys are no longer encrypted.".into(),
    })?;
    let entries = std::fs::read_dir(&it.home).into_iter().flatten().flatten();
    for aside in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("before-restore-")) {
        it.output.note(&format!(
            "{} has a copy of the keys as they were. Delete it once you need it no more.",
            aside.path().display()
        ));
    }
    Ok(())
}

pub(super) async fn backup(it: &Invocation, file: &Path) -> Outcome {
    let (client, archive) = (it.client()?, Archive { file: input::absolute(file)? });
    let spinner = it.output.spinner("writing the backup".into());
    let written: Archive = client.post(&["backup"], &archive).one().await?;
    drop(spinner);
    it.output
        .item(&written, |written| format!("Wrote {}. It holds every secret key of this node.", written.file))
}

pub(super) async fn restore(it: &Invocation, file: &Path) -> Outcome {
    let attempt =
        async |is_needed| Node::restore(&it.home, file, passphrase::text(&it.passphrase(is_needed)?)).await;
    let replaced = match attempt(false).await {
        Err(error) if error.code() == Code::Refused && it.passphrase_file.is_none() => attempt(true).await,
        restored => restored,
    };
    let replaced = replaced?.map(|folder| folder.display().to_string());
    let kept =
        replaced.as_ref().map_or_else(String::new, |folder| format!(" What was there is in {folder}."));
    let encrypted = support::has_passphrase(&it.home);
    let kept = format!("{kept} Its keys are {}encrypted.", if encrypted { "" } else { "not " });
    let line = json!({"home": it.home.to_string_lossy(), "replaced": replaced, "encrypted": encrypted});
    it.output
        .item(&line, |_| format!("Restored into {}.{kept} Start it with `keryx run`.", it.home.display()))
}
