//! Replacing an agent's key, and revoking it.

use std::sync::Arc;

use keryx_identity::{Did, Notice, Papers, Timestamp};
use keryx_messaging::{
    Code, Result, outbox,
    store::{Read, Txn},
};

use super::{Agent, AgentState, Settings, give_up, moving, registry::dismiss};
use crate::{
    core::Core,
    discovery::directory,
    home::Secrets,
    store::tables::{AGENTS, INHERITED_TABLES, PUBLISHED},
    trust::{holder, standing},
};

impl Agent {
    /// Gives the agent a new key, and so a new `did:key`, and returns its new handle. Contacts follow
    /// the old DID to the new, and their rules for the old one hold for it.
    ///
    /// The old key stays as the agent `NAME.former-N` until that is removed. It takes the mail that is
    /// on its way, which is read through the new handle.
    pub async fn rotate(&self) -> Result<Self> {
        let (core, old) = (self.core().clone(), self.serving()?.clone());
        let new = self.core().tasks.to_the_end(async move { rotate(&core, &old).await }).await?;
        Ok(Self::new(self.node().clone(), new))
    }

    /// Tells the network, for good, that this key is not to be trusted, and stops serving the agent.
    /// Returns how many other nodes hold the notice; with none, the node goes on trying.
    pub async fn revoke(&self) -> Result<usize> {
        let (core, agent) = (self.core().clone(), self.state.clone());
        let revoke = async move {
            if agent.is_serving() {
                super::edit(&core, &agent, |_, parts| {
                    parts.settings.naming.iter_mut().for_each(crate::web::Naming::deactivate);
                    Ok(())
                })
                .await?;
            }
            let holders =
                holder::publish(&core, Notice::revocation(&agent.secrets().key, agent.did, Timestamp::now()))
                    .await?;
            give_up(&core, &agent, "its key was revoked; `keryx agent remove` deletes it".into()).await?;
            let _ = directory::list(&core, &agent, None).await;
            Ok(holders)
        };
        self.core().tasks.to_the_end(revoke).await
    }

    /// The key that has replaced its own, if it is a former agent.
    pub fn successor(&self) -> Option<Did> {
        self.state.profile().settings.successor
    }

    /// The former agent that this handle's has turned into, once any change of key is complete.
    pub(super) async fn as_former(&self) -> Option<Self> {
        let _changing = self.core().agents.changing.lock().await;
        let former = Self::new(self.node().clone(), self.core().agents.serving(&self.did())?);
        (self.successor().is_none() && former.successor().is_some()).then_some(former)
    }

    /// Its former selves on this node, oldest first, and then itself.
    pub(super) fn selves(&self) -> Vec<Self> {
        let formers = self
            .state
            .profile()
            .ancestors
            .clone()
            .into_iter()
            .rev()
            .filter_map(|did| self.core().agents.serving(&did));
        formers.map(|state| Self::new(self.node().clone(), state)).chain([self.clone()]).collect()
    }
}

async fn rotate(core: &Arc<Core>, old: &Arc<AgentState>) -> Result<Arc<AgentState>> {
    let (_changing, _editing) = (core.agents.changing.lock().await, old.editing.lock().await);
    old.ensure_serving()?;
    let (profile, from, secrets) = (old.profile(), old.did, Secrets::generate());
    let (settings, to) = (&profile.settings, secrets.key.did());
    if let Some(successor) = settings.successor {
        return Err(
            Code::InvalidInput.because(format_args!("this key has been replaced already, by {successor}"))
        );
    }
    standing::check(core, from, profile.owner, standing::INBOUND).await?;
    let busy =
        |_| Code::Overloaded.because("the agent is running a durable call; try again when that has ended");
    let _idle = old.working.try_write().map_err(busy)?;
    // The old key will show no papers, so whoever allows it by them would refuse its messages.
    if profile.card.papers != Papers::default()
        && core.store.read(move |db| outbox::is_waiting(db, from)).await?
    {
        return Err(Code::InvalidInput
            .because("the agent has messages that are still on their way; wait for them, or cancel them"));
    }
    let notice = Notice::succession(&old.secrets().key, &secrets.key, Timestamp::now());
    let lineage = [notice.bytes.clone()]
        .into_iter()
        .chain(settings.lineage.clone())
        .take(Papers::MAX_LINEAGE)
        .collect();
    let naming = settings.naming.as_ref().map(|naming| naming.rotated(&old.secrets().key, &secrets.key));
    let heir = Settings { lineage, naming, ..settings.clone() };
    let stem = &old.name[..old.name.floor_char_boundary(100)];
    let name =
        (1..).map(|number| format!("{stem}.former-{number}")).find(|name| core.agents.named(name).is_err());
    let former = Settings {
        name: name.unwrap_or_default(),
        successor: Some(to),
        naming: settings.naming.clone(),
        ..Settings::default()
    };

    let (shared, key) = (core.clone(), secrets.key.clone());
    core.tasks.blocking(move || shared.home.save_secrets(&secrets)).await?;
    let (rows, bytes, retiring) =
        ([(from, former.clone()), (to, heir.clone())], notice.bytes.clone(), old.clone());
    let swap = move |txn: &mut Txn<'_>| {
        rows.iter().for_each(|(did, settings)| AGENTS.put(txn, did, settings));
        PUBLISHED.put(txn, &(from, from), &bytes);
        crate::audit::hand_over(txn, from, &key)?;
        inherit(txn, from, to)
    };
    core.store.write_then(swap, move |()| retiring.retire(format!("its key was replaced by {to}"))).await?;
    dismiss(core, old);
    // The heir first: its former self takes its rules and skills from it.
    let new = moving::start(core, to, heir, false).await?;
    let from_code = profile.from_code.clone();
    super::edit(core, &new, move |_, parts| {
        parts.from_code = from_code;
        Ok(())
    })
    .await?;
    moving::start(core, from, former, false).await?;
    holder::publish(core, notice).await.map(|_| new)
}

/// Moves what is the agent's rather than its key's: routines, agreements, tokens, quotas.
fn inherit(txn: &mut Txn<'_>, from: Did, to: Did) -> Result<()> {
    let mut rows = Vec::new();
    for table in INHERITED_TABLES {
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
