//! What a backup or an export must not take back: the use of invitations and quotas, denials and revocations.

use keryx_identity::Did;
use keryx_messaging::{
    Result,
    store::{Read, Txn},
};

use super::{Who, allowance::QUOTAS, invite};
use crate::{
    bridge::Storage,
    store::tables::{AGENTS, NOTICES, PUBLISHED},
};

/// For an agent whose rows have come from a file. Any invitation may have been used or cancelled since.
pub(crate) fn void_invitations(txn: &mut Txn<'_>, agent: Did) -> Result<()> {
    if let Some(mut settings) = AGENTS.get(txn, &agent)?
        && invite::upgrade(txn, agent, &mut settings.policy)?
    {
        AGENTS.put(txn, &agent, &settings);
    }
    Storage::clear(txn, agent, invite::GRANTS)
}

/// Keeps what was spent, and who was shut out, in the `former` database that a backup replaces.
pub(crate) fn keep_limits(txn: &mut Txn<'_>, former: &dyn Read) -> Result<()> {
    for (agent, mut settings) in AGENTS.list(txn, &(), &(), usize::MAX)? {
        let Some(later) = AGENTS.get(former, &agent)? else { continue };
        // A row is the number of a period and the calls in it, so the greater one is the later.
        Storage::keep_greater::<(u64, u32)>(txn, former, agent, QUOTAS)?;
        for who in later.policy.deny.difference(&later.policy.exact_deny) {
            settings.policy.shut_out(who.clone());
        }
        for (contact, removed_at) in later.policy.removed {
            settings.policy.end_contact(&Who::Did(contact));
            settings.policy.removed.insert(contact, removed_at);
        }
        AGENTS.put(txn, &agent, &settings);
    }
    for (key, notice) in NOTICES.list(former, &(), &(), usize::MAX)? {
        NOTICES.put(txn, &key, &notice);
    }
    for (key, notice) in PUBLISHED.list(former, &(), &(), usize::MAX)? {
        PUBLISHED.put(txn, &key, &notice);
    }
    Ok(())
}
