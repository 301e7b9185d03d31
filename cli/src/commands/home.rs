//! The commands that work on a home folder itself: nicknames, the passphrase, and backups.

use std::path::{Path, PathBuf};

use keryx_gateway::api::{Archive, Nickname, Written};
use keryx_node::{Code, Node, Result, nicknames};
use serde_json::json;

use super::Invocation;
use crate::{
    args::{NicknameCommand, PassphraseCommand},
    client::transfer::Direction,
    input,
    output::{Outcome, inline},
    passphrase,
};

const NO_NICKNAMES: &str = "There are none. Make one with `keryx nickname add`.";

pub(super) async fn nickname(it: &Invocation, command: NicknameCommand) -> Outcome {
    let line = |nickname: &Nickname| format!("{}  {}", inline(&nickname.did), nickname.name);
    match command {
        NicknameCommand::Add { name, did } if it.is_remote() => {
            it.output.item(&it.client()?.post(&["nicknames"], &Nickname { name, did }).one().await?, line)
        }
        NicknameCommand::Add { name, did } => it
            .output
            .item(&Nickname { did: nicknames::write(&it.home, &name, Some(did.parse()?))?, name }, line),
        NicknameCommand::Remove { name } => {
            let gone = if it.is_remote() {
                it.client()?.delete(&["nicknames", &name]).one().await?
            } else {
                Nickname { did: nicknames::write(&it.home, &name, None)?, name }
            };
            it.output.item(&gone, |gone| format!("Removed {} ({}).", gone.name, inline(&gone.did)))
        }
        NicknameCommand::List if it.is_remote() => {
            it.print_all(it.client()?.get(&["nicknames"]), NO_NICKNAMES, line).await
        }
        NicknameCommand::List => {
            let all = nicknames::read(&it.home)?;
            if all.iter().next().is_none() {
                it.output.note(NO_NICKNAMES);
            }
            all.iter().try_for_each(|(name, did)| {
                it.output.item(&Nickname { name: name.into(), did: did.into() }, line)
            })
        }
    }
}

pub(super) fn change_passphrase(it: &Invocation, command: PassphraseCommand) -> Outcome {
    it.ensure_local("passphrase", "it rewrites the folder of a stopped node")?;
    if keryx_gateway::Endpoint::find(&it.home).is_ok() {
        return Err(Code::InvalidInput.because("the node is running; `keryx stop` it first").into());
    }
    let had_one = Node::has_passphrase(&it.home);
    let old = it.passphrase(had_one)?;
    let new = match command {
        PassphraseCommand::Set { new_file } => {
            let file = match &new_file {
                None if !had_one => it.passphrase_file.as_deref(),
                given => given.as_deref(),
            };
            Some(passphrase::new(file, "--new-file")?)
        }
        PassphraseCommand::Remove if had_one => None,
        PassphraseCommand::Remove => {
            return Err(Code::InvalidInput
                .because(format_args!("{} has no passphrase", it.home.display()))
                .into());
        }
    };
    let unchanged = Node::change_passphrase(&it.home, passphrase::text(&old), passphrase::text(&new))?;
    let unchanged: Vec<_> = unchanged.iter().map(|path| path.display().to_string()).collect();
    it.output.item(&json!({"encrypted": new.is_some(), "unchanged": unchanged}), |_| {
        let outcome = match new {
            Some(_) => {
                "The keys and the database are encrypted, and lost without the passphrase. Earlier backups and exports stay as they were."
            }
            None => "The keys and the database are no longer encrypted.",
        };
        let copies = unchanged.iter().map(|path| {
            format!(
                "\n{path} has an earlier passphrase, and keeps it. Delete it, or to open it set that passphrase and then remove it."
            )
        });
        outcome.to_owned() + &copies.collect::<String>()
    })
}

pub(super) async fn backup(it: &Invocation, file: &Path) -> Outcome {
    let archive = archive(it, file)?;
    let client = it.client()?;
    let spinner = it.output.spinner("writing the backup".into());
    client.post(&["backup"], &archive).one::<Written>().await?;
    drop(spinner);
    it.output.item(&Written { file: archive.file }, |written| {
        format!("Wrote {}. It holds every secret key of this node, {}.", written.file, protection(it))
    })
}

/// A backup or an export is encrypted with the command's passphrase, or else with the node's.
pub(super) fn archive(it: &Invocation, file: &Path) -> Result<Archive> {
    let passphrase = it.passphrase(false)?;
    let file = input::carried(file, Direction::FromNode)?;
    Ok(Archive { file, passphrase: passphrase::text(&passphrase).map(Into::into) })
}

/// Says how an [`archive`] is encrypted.
pub(super) fn protection(it: &Invocation) -> String {
    match &it.passphrase_file {
        Some(file) => format!("encrypted with the passphrase in {}", file.display()),
        None if it.is_remote() => "encrypted only if the node has a passphrase".into(),
        None if Node::has_passphrase(&it.home) => "encrypted with the node's passphrase".into(),
        None => "unencrypted".into(),
    }
}

pub(super) async fn restore(
    it: &Invocation,
    file: &Path,
    backup_passphrase_file: Option<PathBuf>,
    force: bool,
) -> Outcome {
    it.ensure_local("restore", "it rewrites the folder of a stopped node")?;
    let was_encrypted = Node::has_passphrase(&it.home);
    let own = it.passphrase(was_encrypted)?;
    let ask = move || passphrase::of_backup(backup_passphrase_file.as_deref());
    let restored = Node::restore_with(&it.home, file, passphrase::text(&own), ask, force).await?;
    let replaced = restored.replaced.as_ref().map(|place| place.display().to_string());
    let encrypted = Node::has_passphrase(&it.home);
    let mut sentences = vec![format!("Restored into {}.", it.home.display())];
    sentences.extend(replaced.iter().map(|place| format!("What was there is in {place}.")));
    if restored.kept > 0 {
        sentences
            .push(format!("Unread messages that came after the backup, and were kept: {}.", restored.kept));
    }
    let protection = match (encrypted, was_encrypted, &own) {
        (false, ..) => "not encrypted",
        (true, true, _) => "still encrypted with its own passphrase",
        (true, false, Some(_)) => "now encrypted with the passphrase of --passphrase-file",
        (true, false, None) => "now encrypted with the backup's passphrase",
    };
    sentences.push(format!("It is {protection}. Start it with `keryx run`."));
    let line = json!({
        "home": it.home.to_string_lossy(),
        "replaced": replaced,
        "encrypted": encrypted,
        "kept": restored.kept,
        "notes": restored.notes,
        "lost": restored.lost,
    });
    it.output.item(&line, |_| {
        let notes = restored.notes.iter().map(|note| format!("\n{}", inline(note)));
        let lost = restored.lost.iter().map(|lost| format!("\nNot kept: {}.", inline(lost)));
        sentences.join(" ") + &notes.chain(lost).collect::<String>()
    })
}
