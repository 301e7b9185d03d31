//! Keeping the mail of the node that a restore replaces. Its senders were told that it is delivered.

use std::{collections::HashSet, fs};

use keryx_identity::Did;
use keryx_messaging::{
    Result, inbox, mailbox, outbox,
    store::{Read, Txn},
};

use super::{holds_mail, restore::Restored, rows_with_documents};
use crate::{
    agent::Settings,
    bridge::Storage,
    home::{Home, absent_is_none, io_error},
    mail::files::received_path,
    store::{
        Database, agents_in,
        tables::{AGENTS, PAPERS},
    },
};

/// Where the gateway keeps the API's tokens and the secrets of endpoints. One that was revoked stays so.
const REVOCABLE: [&str; 2] = ["tokens", "connections"];

/// The node that a restore replaces.
#[derive(Clone, Copy)]
pub(super) struct Former<'a> {
    pub(super) home: &'a Home,
    pub(super) db: &'a dyn Read,
}

/// Adds the former node's unread and undelivered mail to the new one. What cannot be read becomes a note.
pub(super) fn mail(former: Former<'_>, new: &Home, db: &Database, restored: &mut Restored) {
    envelopes(former, db, restored);
    let agents = agents_in(former.db).unwrap_or_else(|error| {
        restored.notes.push(format!("Mail that came after the backup was not kept: {}", error.message()));
        Vec::new()
    });
    for did in agents {
        let carried = match db.read(|db| AGENTS.get(db, &did)) {
            Ok(Some(settings)) => merge(former, new, db, (did, &settings.name), restored),
            Ok(None) => adopt(former, new, db, did, restored),
            Err(error) => Err(error),
        };
        if let Err(error) = carried {
            restored.notes.push(format!("The later mail of {did} was not kept: {}", error.message()));
        }
    }
}

/// Adds the envelopes that the former node kept for others, as their mailbox.
fn envelopes(former: Former<'_>, db: &Database, restored: &mut Restored) {
    let carried = mailbox::agents(former.db).and_then(|agents| {
        agents.into_iter().try_for_each(|agent| db.write(|txn| mailbox::merge(txn, former.db, agent)))
    });
    if let Err(error) = carried {
        restored.notes.push(format!("Not all later mail in its mailboxes was kept: {}", error.message()));
    }
}

/// For an agent that both have.
fn merge(
    former: Former<'_>,
    new: &Home,
    db: &Database,
    (did, name): (Did, &str),
    restored: &mut Restored,
) -> Result<()> {
    for space in REVOCABLE {
        db.write(|txn| Storage::narrow_to(txn, former.db, did, space))?;
    }
    let merged = db.write(|txn| {
        // Its waiting calls are decided by what their callers showed.
        for (key, papers) in PAPERS.list(former.db, &did, &(), usize::MAX)? {
            PAPERS.put(txn, &key, &papers);
        }
        inbox::merge(txn, former.db, did)
    })?;
    restored.kept += merged.added;
    for path in merged.completed.into_iter().map(|id| received_path(new, did, id)) {
        // The backup has only a part of it, which would take the place of the whole.
        absent_is_none(fs::remove_file(&path)).map_err(|error| io_error(&path, error))?;
    }
    let left = db.write(|txn| {
        let left = outbox::merge(txn, former.db, did)?;
        outbox::distrust(txn, did).map(|()| left)
    })?;
    if left > 0 {
        restored.notes.push(format!(
            "{left} undelivered messages of {name} were not kept, as its outbox did not follow from the backup's."
        ));
    }
    Ok(())
}

/// An agent that the backup lacks stays, whole, if it has mail.
fn adopt(former: Former<'_>, new: &Home, db: &Database, did: Did, restored: &mut Restored) -> Result<()> {
    let settings = AGENTS.get(former.db, &did)?.unwrap_or_default();
    if settings.is_exported() || !holds_mail(former.db, did)? {
        return Ok(());
    }
    new.save_secrets(&former.home.secrets(did)?)?;
    let name = db.write(|txn| {
        let name = free_name(txn, &settings.name)?;
        rows_with_documents(former.db, did, |key, value| {
            txn.set(key.to_vec(), Some(value.to_vec()));
            Ok(())
        })?;
        AGENTS.put(txn, &did, &Settings { name: name.clone(), ..settings });
        Ok(name)
    })?;
    restored.notes.push(format!("The backup lacks the agent {did}, which has mail. It stays, as {name}."));
    Ok(())
}

fn free_name(txn: &Txn<'_>, name: &str) -> Result<String> {
    let agents = AGENTS.list(txn, &(), &(), usize::MAX)?;
    let taken: HashSet<_> = agents.into_iter().map(|(_, settings)| settings.name).collect();
    let stem = &name[..name.floor_char_boundary(100)];
    let others = (1..).map(|number| format!("{stem}.kept-{number}"));
    Ok([name.to_owned()].into_iter().chain(others).find(|name| !taken.contains(name)).unwrap_or_default())
}
