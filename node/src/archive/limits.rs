//! What a backup or an export must not take back: the use of invitations and quotas, denials and revocations.

use keryx_identity::Did;
use keryx_messaging::{
    Result,
    store::{Read, Txn},
};
use keryx_policy::{Rules, Who};

use crate::{
    admission::{QUOTAS, invitation},
    agents::AGENTS,
    bridge::Storage,
    trust::{NOTICES, PUBLISHED},
};

/// For an agent whose rows have come from a file. Any invitation may have been used or cancelled since.
pub(crate) fn void_invitations(txn: &mut Txn<'_>, agent: Did) -> Result<()> {
    if let Some(mut settings) = AGENTS.get(txn, &agent)?
        && invitation::upgrade(txn, agent, &mut settings.policy)?
    {
        AGENTS.put(txn, &agent, &settings);
    }
    Storage::clear(txn, agent, invitation::GRANTS)
}

/// Keeps what was spent in the `former` database that a backup replaces, and readies the `rules` that are
/// taken from there for a database without its invitations.
pub(crate) fn keep_limits(txn: &mut Txn<'_>, former: &dyn Read, agent: Did, rules: &mut Rules) -> Result<()> {
    invitation::upgrade(former, agent, rules)?;
    // A row is the number of a period and the calls in it, so the greater one is the later.
    Storage::keep_greater::<(u64, u32)>(txn, former, agent, QUOTAS)
}

/// Shuts out whom a backup does, since that may be later than the node that it replaces.
pub(crate) fn keep_denials(rules: &mut Rules, backed_up: &Rules) {
    for who in &backed_up.deny {
        if !rules.deny.contains(who) {
            rules.shut_out(who.clone());
            rules.exact_deny.extend(backed_up.exact_deny.get(who).cloned());
        }
    }
    for (contact, removed_at) in &backed_up.removed {
        rules.end_contact(&Who::Did(*contact));
        rules.removed.entry(*contact).or_insert(*removed_at);
    }
}

/// Keeps the revocations and changes of key that the `former` database knows.
pub(crate) fn keep_notices(txn: &mut Txn<'_>, former: &dyn Read) -> Result<()> {
    for (key, notice) in NOTICES.list(former, &(), &(), usize::MAX)? {
        NOTICES.put(txn, &key, &notice);
    }
    for (key, notice) in PUBLISHED.list(former, &(), &(), usize::MAX)? {
        PUBLISHED.put(txn, &key, &notice);
    }
    Ok(())
}
