//! Replacing an agent's key.

use std::sync::Arc;

use futures::future::BoxFuture;
use keryx_identity::{Did, Notice, Presentation, Timestamp};
use keryx_messaging::{
    Code, Result, history, outbox,
    store::{Read, TableScope, Txn},
};

use super::{dismiss, moving};
use crate::{
    agents::{AGENTS, AgentState, Settings},
    audit,
    core::Core,
    home::Secrets,
    trust::{PUBLISHED, key_status},
};

pub(crate) fn rotate<'a>(
    core: &'a Arc<Core>,
    old: &'a Arc<AgentState>,
) -> BoxFuture<'a, Result<Arc<AgentState>>> {
    Box::pin(async move {
        let _changing = core.agents.changing.lock().await;
        let _editing = old.editing.lock().await;
        old.ensure_serving()?;
        let profile = old.profile();
        if profile.is_replica() {
            return Err(profile.only_at_home("cannot replace the agent's key"));
        }
        let from = old.did;
        let secrets = Secrets::generate();
        let settings = &profile.settings;
        let to = secrets.key.did();
        if let Some(successor) = settings.successor {
            return Err(Code::InvalidInput
                .because(format_args!("this key has been replaced already, by {successor}")));
        }
        core.trust.check_key(from, profile.owner, key_status::INBOUND).await?;
        let busy = |_| {
            Code::Overloaded.because("the agent is running a durable call; try again when that has ended")
        };
        let _idle = old.working.try_write().map_err(busy)?;
        // The old key will present no name or credential, so whoever allows it by them would refuse its messages.
        if profile.card.presentation != Presentation::default()
            && core.store.read(move |db| outbox::is_waiting(db, from)).await?
        {
            return Err(Code::InvalidInput.because(
                "the agent has messages that are still on their way; wait for them, or cancel them",
            ));
        }
        crate::history::tidy(&core.store, &core.config.limits, Some(from)).await?;
        let notice = Notice::succession(&old.secrets().key, &secrets.key, Timestamp::now());
        let lineage = [notice.bytes.clone()]
            .into_iter()
            .chain(settings.lineage.clone())
            .take(Presentation::MAX_LINEAGE)
            .collect();
        let naming = settings.naming.as_ref().map(|naming| naming.rotated(&old.secrets().key, &secrets.key));
        let heir = Settings { lineage, naming, ..settings.clone() };
        let stem = &old.name[..old.name.floor_char_boundary(100)];
        let name = (1..)
            .map(|number| format!("{stem}.former-{number}"))
            .find(|name| core.agents.named(name).is_err());
        let former = Settings {
            name: name.unwrap_or_default(),
            successor: Some(to),
            naming: settings.naming.clone(),
            ..Settings::default()
        };

        let shared = core.clone();
        let key = secrets.key.clone();
        core.tasks.blocking(move || shared.home.save_secrets(&secrets)).await?;
        let rows = [(from, former.clone()), (to, heir.clone())];
        let bytes = notice.bytes.clone();
        let retiring = old.clone();
        let swap = move |txn: &mut Txn<'_>| {
            rows.iter().for_each(|(did, settings)| AGENTS.put(txn, did, settings));
            PUBLISHED.put(txn, &(from, from), &bytes);
            audit::hand_over(txn, from, &key)?;
            history::hand_over(txn, from, to)?;
            inherit(txn, from, to)
        };
        core.store
            .write_then(swap, move |()| retiring.retire(format!("its key was replaced by {to}")))
            .await?;
        dismiss(core, old);
        let home = core.home.clone();
        core.tasks.blocking(move || home.delete_group_secrets(from)).await?;
        // If this fails, the upkeep goes on with it. The agent must start either way.
        let _ = crate::history::tidy(&core.store, &core.config.limits, Some(to)).await;
        // The new key starts first, since the old one takes its rules and skills from it.
        let new = moving::start(core, to, heir, false).await?;
        let from_code = profile.from_code.clone();
        core.agents
            .edit(&new, move |_, parts| {
                parts.from_code = from_code;
                Ok(())
            })
            .await?;
        moving::start(core, from, former, false).await?;
        core.trust.publish_notice(notice).await.map(|_| new)
    })
}

/// Moves what is the agent's rather than its key's: routines, agreements, tokens, quotas.
fn inherit(txn: &mut Txn<'_>, from: Did, to: Did) -> Result<()> {
    let mut rows = Vec::new();
    for table in TableScope::Inherited.prefixes().filter(|table| !history::TABLES.contains(table)) {
        let start = [&[table], &from.as_bytes()[..]].concat();
        txn.scan(&start, &[table + 1], &mut |key, value| {
            rows.extend(key.starts_with(&start).then(|| (key.to_vec(), value.to_vec())));
            Ok(key.starts_with(&start))
        })?;
    }
    for (key, value) in rows {
        txn.set([&key[..1], &to.as_bytes()[..], &key[33..]].concat(), Some(value));
        txn.set(key, None);
    }
    Ok(())
}
