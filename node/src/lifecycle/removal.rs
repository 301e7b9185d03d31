//! Deleting an agent and its key, but never mail unasked.

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, join_all};
use keryx_identity::Did;
use keryx_messaging::{
    Code, Result,
    store::{Read, Table, Txn},
};

use super::{dismiss, ensure_default, purge};
use crate::{
    agents::{AGENTS, AgentState, DEFAULT, Settings},
    audit::AUDIT_HEADS,
    core::Core,
    groups::has_company,
    mail::holds_mail,
};

/// How long removing an agent waits for its listings and mailboxes to be withdrawn. Those missed expire.
const WITHDRAWAL: Duration = Duration::from_secs(3);
/// Removed agents whose key files are still to be deleted.
pub(crate) const REMOVED: Table<Did, ()> = Table::of_node(0x75);
/// Agents that were no longer served when they were removed, and why. A restore does not serve them again.
pub(crate) const GIVEN_UP: Table<Did, String> = Table::of_node(0x7a);

/// It runs to its end even if the caller gives up.
pub(crate) fn remove<'a>(
    core: &'a Arc<Core>,
    name: &'a str,
    discard_mail: bool,
) -> BoxFuture<'a, Result<Did>> {
    Box::pin(async move {
        let shared = core.clone();
        let name = name.to_owned();
        let removal = async move {
            let deleted = delete(&shared, &name, discard_mail).await;
            let replaced = ensure_default(&shared).await;
            deleted.and_then(|did| replaced.map(|()| did))
        };
        core.tasks.to_the_end(removal).await
    })
}

/// Deletes the key files, spools and history of removed agents. At the start, that finishes what a crash cut off.
pub(super) async fn delete_keys(core: &Arc<Core>) -> Result<()> {
    let shared = core.clone();
    let deleted = core.store.read(move |db| {
        let removed = REMOVED.list(db, &(), &(), usize::MAX)?;
        let mut gone = Vec::new();
        for (did, ()) in &removed {
            if AGENTS.get(db, did)?.is_none() {
                gone.push(*did);
                shared.home.delete_secrets(*did)?;
                shared.home.delete_group_secrets(*did)?;
                let _ = std::fs::remove_dir_all(shared.home.files(*did).join("sending"));
            }
        }
        Ok((removed, gone))
    });
    let (removed, gone) = deleted.await?;
    for did in gone {
        crate::history::erase(&core.store, did).await?;
    }
    let forget = core.store.write(move |txn| {
        removed.iter().for_each(|(did, ())| REMOVED.delete(txn, did));
        Ok(())
    });
    forget.await
}

async fn delete(core: &Arc<Core>, name: &str, discard_mail: bool) -> Result<Did> {
    // Until its files are gone too, or they might be those of an import that came in between.
    let _changing = core.agents.changing.lock().await;
    let agent = core.agents.named(name)?;
    let was_serving = agent.is_serving();
    if name == DEFAULT && was_serving {
        return Err(Code::InvalidInput.because(
            "every node has the agent named default; close it with `keryx agent deny default anyone`",
        ));
    }
    // Checked and stopped in one rule: every rule that adds mail runs before it, or finds the agent stopped.
    let leaving = agent.clone();
    let stop = core.store.write(move |txn| {
        if !discard_mail {
            check_nothing_is_lost(txn, &leaving)?;
        }
        leaving.retire("it was removed".into());
        Ok(())
    });
    stop.await?;
    // A change of its prekeys that is under way would write its key file again.
    let _editing = agent.editing.lock().await;
    if was_serving {
        // Or they would serve on until their delegations expired.
        let replicas: Vec<_> = agent.profile().settings.replicas().collect();
        let revoke =
            join_all(replicas.into_iter().map(|key| core.replication.publish_revocation(&agent, key)));
        let withdraw = async {
            tokio::join!(revoke, core.directory.list(&agent, None), core.publisher.drop_mailboxes(&agent))
        };
        let _ = tokio::time::timeout(WITHDRAWAL, withdraw).await;
    }
    let did = agent.did;
    let forget = move |txn: &mut Txn<'_>| {
        REMOVED.put(txn, &did, &());
        match AGENTS.get(txn, &did)?.and_then(|settings| settings.moved) {
            Some(reason) => GIVEN_UP.put(txn, &did, &reason),
            None => GIVEN_UP.delete(txn, &did),
        }
        purge(txn, did)
    };
    core.store.write(forget).await?;
    dismiss(core, &agent);
    delete_keys(core).await.map(|()| did)
}

fn check_nothing_is_lost(db: &dyn Read, agent: &AgentState) -> Result<()> {
    let refuse =
        |stake| Err(Code::InvalidInput.because(format_args!("{} has {stake} with --force", agent.name)));
    let is_exported =
        |did| AGENTS.get(db, &did).map(|settings| settings.as_ref().is_some_and(Settings::is_exported));
    // Nothing here tells whether the file still exists, or was ever imported.
    if is_exported(agent.did)? && holds_mail(db, agent.did)? {
        return refuse(
            "unacknowledged or undelivered messages that only its export may also have; if that file is lost, \
             export it again. Once it is imported elsewhere, discard this copy",
        );
    }
    // The mail of its former selves is read through it.
    for did in agent.profile().ancestors.iter().copied().chain([agent.did]) {
        if holds_mail(db, did)? && !is_exported(did)? {
            return refuse("unacknowledged or undelivered messages; deal with them, or discard them");
        }
    }
    if agent.is_serving() && has_company(db, agent.did)? {
        return refuse("groups, whose members may lack its messages; leave them, or discard them");
    }
    if AUDIT_HEADS.get(db, &agent.did)?.is_some() {
        return refuse("an audit log; export it, and then discard it");
    }
    Ok(())
}
