//! Keeping the mail of the node that a restore replaces. Its senders were told that it is delivered.

use std::{collections::HashSet, fs};

use keryx_identity::Did;
use keryx_io::file::{absent_is_none, io_error};
use keryx_messaging::{
    Result, history, inbox, mailbox, outbox,
    store::{Read, Txn, rows_of},
};

use super::{
    documents,
    restore::{EVERYTHING, Restored},
    rows_with_documents,
};
use crate::{
    admission::PRESENTATIONS,
    agents::{AGENTS, Settings},
    bridge::Storage,
    discovery::offers::lend_queued,
    groups::has_company,
    home::Home,
    lifecycle::GIVEN_UP,
    mail::{files::received_path, holds_mail},
    roster::agents_in,
    store::{Bulk, Database},
};

/// Where the gateway keeps the API's tokens and the secrets of endpoints. One that was revoked stays so.
const REVOCABLE: [&str; 2] = ["tokens", "connections"];

/// The node that a restore replaces.
#[derive(Clone, Copy)]
pub(super) struct Former<'a> {
    pub(super) home: &'a Home,
    pub(super) db: &'a dyn Read,
}

/// Adds the former node's unread and undelivered mail to the new one, and the `heirs` of its agents' keys.
pub(super) fn mail(
    former: Former<'_>,
    new: &Home,
    db: &Database,
    heirs: &HashSet<Did>,
    restored: &mut Restored,
) {
    restored.attempt("later mail in its mailboxes", envelopes(former, db));
    for did in restored.attempt(EVERYTHING, agents_in(former.db)).unwrap_or_default() {
        let carried = match db.read(|db| AGENTS.get(db, &did)) {
            Ok(Some(settings)) => merge(former, new, db, (did, &settings.name), restored),
            Ok(None) => {
                adopt(former, new, db, did, heirs.contains(&did)).map(|note| restored.notes.push(note))
            }
            Err(error) => Err(error),
        };
        restored.attempt(&format!("what came to the agent {did} after the backup"), carried);
    }
}

/// Adds the envelopes that the former node kept for others, as their mailbox.
fn envelopes(former: Former<'_>, db: &Database) -> Result<()> {
    let agents = mailbox::agents(former.db)?;
    agents.into_iter().try_for_each(|agent| db.write(|txn| mailbox::merge(txn, former.db, agent)))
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
        for (key, presentation) in PRESENTATIONS.list(former.db, &did, &(), usize::MAX)? {
            PRESENTATIONS.put(txn, &key, &presentation);
        }
        keryx_groups::merge(txn, former.db, did)?;
        keryx_messaging::publishing::merge(txn, former.db, did)?;
        inbox::merge(txn, former.db, did)
    })?;
    restored.kept += merged.added;
    history::merge(former.db, did, &|rule| db.write(rule))?;
    for path in merged.completed.into_iter().map(|id| received_path(new, did, id)) {
        // The backup has only a part of it, which would take the place of the whole.
        absent_is_none(fs::remove_file(&path)).map_err(|error| io_error(&path, error))?;
    }
    let left = db.write(|txn| {
        let left = outbox::merge(txn, former.db, did)?;
        if left == 0 {
            super::jobs::keep(txn, former.db, did)?;
        }
        documents(former.db, did)?.into_iter().for_each(|(key, value)| txn.set(key, value));
        lend_queued(txn, did)?;
        outbox::distrust(txn, did).map(|()| left)
    })?;
    if left > 0 {
        restored.lost.push(format!(
            "{left} undelivered messages of {name} (its outbox does not follow from the backup's)"
        ));
    }
    Ok(())
}

/// An agent that the backup lacks stays, whole, if it has mail or groups, or is an heir. Returns what became of it.
fn adopt(former: Former<'_>, new: &Home, db: &Database, did: Did, is_heir: bool) -> Result<String> {
    let settings = AGENTS.get(former.db, &did)?.unwrap_or_default();
    if !is_heir && !holds_mail(former.db, did)? && !has_company(former.db, did)? {
        if let Some(reason) = &settings.moved {
            db.write(|txn| {
                GIVEN_UP.put(txn, &did, reason);
                Ok(())
            })?;
        }
        return Ok(format!(
            "The agent {} ({did}) is not in the backup, and has no mail. It is now only in what was replaced.",
            settings.name
        ));
    }
    new.save_secrets(&former.home.secrets(did)?)?;
    let mut bulk = Bulk::new(|changes| db.commit(changes));
    rows_of(former.db, did, |key, value| if history::is_bulk(key) { bulk.push(key, value) } else { Ok(()) })?;
    bulk.finish()?;
    let name = db.write(|txn| {
        let name = free_name(txn, &settings.name, "kept")?;
        rows_with_documents(former.db, did, |key, value| {
            if !history::is_bulk(key) {
                txn.set(key.to_vec(), Some(value.to_vec()));
            }
            Ok(())
        })?;
        AGENTS.put(txn, &did, &Settings { name: name.clone(), ..settings });
        lend_queued(txn, did).map(|()| name)
    })?;
    let why = if is_heir {
        "has replaced a key of the backup's"
    } else {
        "is not in the backup, and has mail or groups"
    };
    Ok(format!("The agent {did} {why}. It stays, as {name}."))
}

/// `name`, or if that is taken `NAME.LABEL-N`.
pub(super) fn free_name(txn: &Txn<'_>, name: &str, label: &str) -> Result<String> {
    let agents = AGENTS.list(txn, &(), &(), usize::MAX)?;
    let taken: HashSet<_> = agents.into_iter().map(|(_, settings)| settings.name).collect();
    let stem = &name[..name.floor_char_boundary(100)];
    let others = (1..).map(|number| format!("{stem}.{label}-{number}"));
    Ok([name.to_owned()].into_iter().chain(others).find(|name| !taken.contains(name)).unwrap_or_default())
}
