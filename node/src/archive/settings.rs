//! Keeping the settings of the node that a restore replaces. They say who gets in, to what, and under
//! which key, so the backup's would undo whatever the operator has closed since.

use std::{
    collections::{HashMap, HashSet},
    fs,
};

use keryx_identity::{Blob, Did, Notice, cbor};
use keryx_io::file::{absent_is_none, io_error, write_private};
use keryx_messaging::{
    Result,
    store::{Read, Txn},
};

use super::{
    backup::CONFIG,
    carry::{Former, free_name},
    limits::{keep_denials, keep_limits, keep_notices},
    restore::Restored,
};
use crate::{
    agents::{AGENTS, Settings},
    home::{Home, NODE_KEY},
    lifecycle::GIVEN_UP,
    roster::agents_in,
    store::Database,
    trust::{NOTICES, PUBLISHED},
};

/// For each key that was replaced, the one that replaced it.
type Successors = HashMap<Did, Did>;

/// Brings the backup's agents up to date. Returns the keys that have replaced theirs.
pub(super) fn keep(former: Former<'_>, db: &Database, restored: &mut Restored) -> HashSet<Did> {
    let notices = db.write(|txn| {
        for (did, reason) in GIVEN_UP.list(former.db, &(), &(), usize::MAX)? {
            GIVEN_UP.put(txn, &did, &reason);
        }
        keep_notices(txn, former.db)
    });
    restored.attempt("later revocations and exports", notices);
    let successors = restored.attempt("later changes of key", successors(former.db)).unwrap_or_default();
    let mut heirs = HashSet::new();
    for did in restored.attempt("later rules", db.read(agents_in)).unwrap_or_default() {
        let updated = db.write(|txn| update(txn, former.db, did, successors.get(&did).copied()));
        let note = restored.attempt(&format!("the later settings and rules of {did}"), updated);
        restored.notes.extend(note.flatten());
        let mut key = did;
        while let Some(heir) = successors.get(&key)
            && heirs.insert(*heir)
        {
            key = *heir;
        }
    }
    heirs
}

/// Keeps the node's own settings, which say where it listens and whom it serves, unless the backup is of
/// another node. Returns what the operator should be told.
pub(super) fn keep_config(former: &Home, new: &Home) -> Result<Option<String>> {
    let read = |home: &Home| {
        let path = home.path().join(CONFIG);
        absent_is_none(fs::read(&path)).map_err(|error| io_error(&path, error))
    };
    let (Some(later), Some(backed_up)) = (read(former)?, read(new)?) else { return Ok(None) };
    let is_same_node =
        new.plain_key_file(&new.path().join(NODE_KEY)).is_ok_and(|key| former.is_node_key(&key));
    if later == backed_up {
        return Ok(None);
    }
    if !is_same_node {
        return Ok(Some(format!("{CONFIG} is the backup's, as that has another node key.")));
    }
    write_private(&new.path().join(CONFIG), &later)?;
    Ok(Some(format!("{CONFIG} stays as it was before the restore. The backup's differs.")))
}

/// A revocation takes the place of a published succession, so the agents' own lineages are read too.
fn successors(db: &dyn Read) -> Result<Successors> {
    let published = PUBLISHED.list(db, &(), &(), usize::MAX)?.into_iter().map(|(_, notice)| notice);
    let lineages = AGENTS.list(db, &(), &(), usize::MAX)?.into_iter().flat_map(|(_, agent)| agent.lineage);
    let notices = published.chain(lineages).filter_map(|bytes| Notice::verify(bytes).ok());
    Ok(notices.filter_map(|notice| Some((notice.subject, notice.successor?))).collect())
}

/// Returns what the operator should be told, unless the agent is as both had it.
fn update(txn: &mut Txn<'_>, former: &dyn Read, did: Did, successor: Option<Did>) -> Result<Option<String>> {
    let backed_up = AGENTS.get(txn, &did)?.unwrap_or_default();
    let is_replaced_since = successor.is_some() && backed_up.successor.is_none();
    let (mut settings, mut news) = match AGENTS.get(former, &did)? {
        // The backup is the later of the two.
        Some(other) if backed_up.successor.is_some() && other.successor.is_none() => return Ok(None),
        Some(mut later) => {
            keep_limits(txn, former, did, &mut later.policy)?;
            later.name.clone_from(&backed_up.name);
            let differs = cbor::to_vec(&later) != cbor::to_vec(&backed_up);
            keep_denials(&mut later.policy, &backed_up.policy);
            let news =
                "keeps the settings and rules that it had before the restore, and the backup's denials";
            (later, differs.then(|| news.to_owned()))
        }
        None => {
            let moved = match successor {
                Some(heir) if is_replaced_since => Some(format!("its key was replaced by {heir}")),
                _ => GIVEN_UP.get(former, &did)?.or(backed_up.moved.clone()),
            };
            let news = "is only in the backup. It is served again, to those whom the backup allows";
            (Settings { moved, successor: backed_up.successor.or(successor), ..backed_up }, Some(news.into()))
        }
    };
    if is_replaced_since {
        // Its heir takes its name.
        settings.name = free_name(txn, &settings.name, "former")?;
        news = Some("is a key that was replaced after the backup. It only finishes its mail".into());
    }
    if is_revoked(txn, did)? {
        settings.moved.get_or_insert_with(|| "its key was revoked; `keryx agent remove` deletes it".into());
    }
    if let Some(reason) = &settings.moved {
        news = Some(format!("is not served: {reason}"));
    }
    AGENTS.put(txn, &did, &settings);
    Ok(news.map(|news| format!("The agent {} ({did}) {news}.", settings.name)))
}

fn is_revoked(db: &dyn Read, did: Did) -> Result<bool> {
    let revokes = |bytes: Blob| Notice::verify(bytes).is_ok_and(|notice| notice.successor.is_none());
    Ok([PUBLISHED.get(db, &(did, did))?, NOTICES.get(db, &did)?].into_iter().flatten().any(revokes))
}
